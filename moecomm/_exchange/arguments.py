"""Checks what one rank passes to an exchange, so that a refused call has sent nothing."""

import numpy as np
from numpy.typing import ArrayLike

import quant
from moecomm._arrays import Array, Floats, Ints
from moecomm._errors import InputError
from moecomm._protocols.lookup import protocol_for, protocol_name
from moecomm._transport.formats import FORMATS
from moecomm._transport.routing import first_bad_token
from moecomm._transport.spec import ExchangeSpec, id_count
from moecomm._transport.wire import Rows, dispatch_wire


class Arguments:
    def __init__(self, rank_id: int, spec: ExchangeSpec) -> None:
        self._rank_id, self._spec, self._wire = rank_id, spec, dispatch_wire(spec)
        self._part = _summed_part(spec)

    def of_dispatch(
        self, x: Rows, expert_ids: ArrayLike, weights: ArrayLike | None, smooth: Floats | None
    ) -> tuple[Ints, Floats | None]:
        """Checks them all, and gives new arrays of the ids and the weights."""
        spec = self._spec
        if not isinstance(x, quant.Quantized):
            self.require_rows("x", x, None)
        elif not self._wire.carries(x) or smooth is not None:
            raise self.error(
                f"x is already quantised, as {x.format} {x.shape}, so it must be in the format "
                f"{spec.quant!r} and cannot be smoothed: pass the 16-bit tokens instead"
            )
        if self._part and weights is None:
            raise self.error(
                f"{_sums_afar(spec)}, so it needs weights: pass them to dispatch, not to combine"
            )
        if smooth is not None:
            self.require_smoothing(smooth, spec.shared_experts + spec.num_experts)
        tokens = x.shape[0]
        if tokens > spec.max_tokens:
            raise self.error(
                f"x has {tokens} tokens, but max_tokens is {spec.max_tokens}: "
                "send fewer at a time, or raise max_tokens"
            )
        ids = self._expert_ids(expert_ids, tokens)
        return ids, None if weights is None else self.weights(weights, tokens)

    def require_smoothing(self, smooth: Floats, experts: int) -> None:
        if why := why_not_smoothable(self._spec):
            raise self.error(why)
        shape = (experts, self._spec.hidden)
        if _described(smooth) != f"float32 {shape}":
            raise self.error(f"smooth is {_described(smooth)}, but it must be float32 {shape}")

    def weights(self, given: ArrayLike, tokens: int) -> Floats:
        weights = self._per_pair("weights", given, tokens)
        if weights.dtype.kind not in "fiuV":
            raise self.error(f"weights is {weights.dtype}, but it must hold real numbers")
        return weights.astype(np.float32, order="C")

    def require_rows(self, name: str, array: Array, rows: int | None) -> None:
        dtype, hidden = self._spec.dtype, self._spec.hidden
        if not (
            isinstance(array, np.ndarray)
            and (array.dtype, array.shape[1:]) == (dtype, (hidden,))
            and rows in (None, len(array))
        ):
            wanted = f"{dtype} ({'tokens' if rows is None else rows}, {hidden})"
            raise self.error(f"{name} is {_described(array)}, but it must be {wanted}")

    def error(self, message: str) -> InputError:
        return InputError(f"rank {self._rank_id}: {message}")

    def _expert_ids(self, given: ArrayLike, tokens: int) -> Ints:
        ids = self._per_pair("expert_ids", given, tokens)
        if ids.dtype.kind not in "iu" and ids.size:
            raise self.error(f"expert_ids is {ids.dtype}, but ids are integers: convert it")
        if bad := first_bad_token(ids, id_count(self._spec)):
            raise self.error(f"token {bad[0]} {bad[1]}")
        return ids.astype(np.int64, order="C")

    def _per_pair(self, name: str, given: ArrayLike, tokens: int) -> Array:
        shape = (tokens, self._spec.top_k)
        try:
            array = np.asarray(given)
        except ValueError:
            raise self.error(
                f"{name} is ragged, but must be {shape}: fill short rows, with id -1 for no expert"
            ) from None
        if array.shape != shape and not (tokens == 0 and array.shape == (0,)):
            raise self.error(f"{name} has shape {array.shape}, but [tokens, top_k] is {shape}")
        return array.reshape(shape)


def why_not_smoothable(spec: ExchangeSpec) -> str | None:
    if _summed_part(spec):
        return f"{_sums_afar(spec)}, so it cannot smooth by expert: leave smooth out"
    if not FORMATS[spec.quant].takes_smoothing:
        able = ", ".join(name for name, each in FORMATS.items() if each.takes_smoothing)
        return (
            f"smooth was given with quant {spec.quant!r}, but it needs integers: use one of {able}"
        )
    return None


def _summed_part(spec: ExchangeSpec) -> str | None:
    protocol = protocol_for(spec)
    if protocol.sums_by_rank:
        return "rank"
    return "node" if protocol.sums_by_node else None


def _sums_afar(spec: ExchangeSpec) -> str:
    name, part = protocol_name(spec.protocol), _summed_part(spec)
    return f"protocol {name!r} sends a token to a {part} once and sums there"


def _described(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {value.shape}"
    return f"a {type(value).__name__}"
