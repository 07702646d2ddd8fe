"""What all ranks of an exchange must agree on."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from moecomm._errors import InputError, require_choice, require_count, shown
from moecomm._io.targets import names_a_file, split_target
from moecomm._transport.formats import COMBINE_FORMATS, FORMATS
from moecomm._transport.protocol_names import BUILT_IN_PROTOCOLS

DTYPES: dict[str, np.dtype[Any]] = {
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
    "float16": np.dtype(np.float16),
}
ROUNDINGS = ("round", "rint")
_LEAST = {"num_experts": 1, "hidden": 1, "top_k": 1, "max_tokens": 0}
_LEAST |= dict.fromkeys(("shared_experts", "shared_ranks", "zero_experts", "copy_experts"), 0)
_HALVES = ("send_dispatch", "receive_dispatch", "send_combine", "receive_combine")


@dataclass(frozen=True, kw_only=True)
class ExchangeSpec:
    """The sizes and formats of an `Exchange`.

    Attributes:
        num_experts: Routed experts, over all ranks.
        hidden: Elements in a token.
        top_k: Experts that a token may name.
        max_tokens: The most tokens that one rank dispatches at a time.
        dtype: bfloat16 or float16.
        quant: Dispatch's wire format.
        protocol: "counter", "flags", "hierarchical", "payload" or "dedup"; or a `Protocol`, or its
            "file.py:Name". Such a file is run when an `Exchange` first needs it, and again after
            an edit.
        rounding: How combine's sum becomes `dtype`: ties away from zero ("round") or to even.
        placement: `placement[r]` lists the expert in each of rank r's slots. An expert may have
            copies. Without it experts lie in contiguous blocks, the first ranks taking one more.
            Shared ranks have empty lists, or are left out.
        combine_quant: Combine's wire format: "none", "int8", "mxfp8" or "mxfp8-e5m2". Its rows are
            dequantised to `dtype` before they are summed.
        shared_experts, shared_ranks: The first `shared_ranks` ranks hold one shared expert each,
            and the routed experts lie on the rest. Every token with an id other than -1 also goes
            to each shared expert, whose results are added unweighted after the routed ones.
        zero_experts, copy_experts: Ids from `num_experts` up, which are never sent: first those
            that add nothing, and then those that add the weighted token itself.
    """

    num_experts: int
    hidden: int
    top_k: int
    max_tokens: int
    dtype: Any = ml_dtypes.bfloat16
    quant: str = "none"
    protocol: str | type[Any] = "counter"
    rounding: str = "round"
    placement: Sequence[Sequence[int]] | None = None
    combine_quant: str = "none"
    shared_experts: int = 0
    shared_ranks: int = 0
    zero_experts: int = 0
    copy_experts: int = 0

    def __post_init__(self) -> None:
        for name, least in _LEAST.items():
            object.__setattr__(self, name, require_count(name, getattr(self, name), least=least))
        if self.top_k > id_count(self):
            raise InputError(
                f"top_k is {self.top_k}, but a token cannot name more than the "
                f"{id_count(self)} experts: lower top_k"
            )
        _require_shared_ranks(self.shared_ranks, self.shared_experts)
        object.__setattr__(self, "dtype", token_dtype(self.dtype))
        require_choice("quant", self.quant, FORMATS)
        require_choice("combine_quant", self.combine_quant, COMBINE_FORMATS)
        require_choice("rounding", self.rounding, ROUNDINGS)
        require_protocol(self.protocol)
        if not FORMATS[self.quant].can_pack(self.hidden):
            raise InputError(
                f"hidden is {self.hidden}, but {self.quant} packs two elements to a byte: "
                "use an even size or an 8-bit format"
            )
        if self.placement is not None:
            object.__setattr__(self, "placement", _placement(self.placement, self.num_experts))

    @property
    def terms(self) -> int:
        """How many results a token can get: `top_k`, and one from each shared expert."""
        return self.top_k + self.shared_experts


def id_count(spec: ExchangeSpec) -> int:
    """How many ids a token can choose from. Shared experts are numbered from here."""
    return spec.num_experts + spec.zero_experts + spec.copy_experts


def _require_shared_ranks(ranks: int, experts: int) -> None:
    if ranks and not experts:
        raise InputError(
            f"shared_ranks is {ranks}, but shared_experts is 0, so those ranks would hold nothing: "
            "give shared_experts too"
        )
    if experts and not ranks:
        raise InputError(
            f"shared_experts is {experts}, but shared_ranks is 0, so no rank holds them: give "
            f"a multiple of {experts}, or compute them on each rank and pass shared= to combine"
        )
    if experts and ranks % experts:
        raise InputError(
            f"shared_ranks is {ranks}, but each of the {experts} shared_experts needs equally "
            f"many ranks: use a multiple of {experts}"
        )


def require_protocol(protocol: object) -> None:
    """Refuses what is known to be no protocol without running a user's file."""
    if names_a_file(protocol):
        split_target(protocol)
    elif not (isinstance(protocol, str) and protocol in BUILT_IN_PROTOCOLS):
        require_protocol_class(protocol, given=protocol)


def require_protocol_class(found: object, *, given: object) -> None:
    """`found` is what `given` names."""
    if not (isinstance(found, type) and all(hasattr(found, half) for half in _HALVES)):
        raise unknown_protocol(given)
    if inspect.isabstract(found):
        missing = ", ".join(sorted(vars(found)["__abstractmethods__"]))
        raise InputError(f"protocol {given!r} lacks {missing}: define all four halves")


def unknown_protocol(given: object) -> InputError:
    return InputError(
        f"protocol is {shown(given)}, which is not known: "
        f"use one of {', '.join(BUILT_IN_PROTOCOLS)}, "
        "or a subclass of moecomm.Protocol, as file.py:Name"
    )


def token_dtype(given: Any) -> np.dtype[Any]:
    try:
        name = "None" if given is None else np.dtype(given).name  # NumPy reads None as float64
    except (TypeError, ValueError, SyntaxError):
        name = shown(given)
    if name not in DTYPES:
        raise InputError(f"dtype is {name}, but tokens are 16-bit: use bfloat16 or float16")
    return DTYPES[name]


def _expert(rank: int, given: object) -> int:
    return require_count(f"an expert in placement[{rank}]", given, least=0)


def _placement(given: Sequence[Sequence[int]], num_experts: int) -> tuple[tuple[int, ...], ...]:
    try:
        placement = tuple(
            tuple(e if type(e) is int and e >= 0 else _expert(rank, e) for e in experts)
            for rank, experts in enumerate(given)
        )
    except TypeError:
        raise InputError(f"placement is {given!r}: give a list of experts for each rank") from None
    placed = {expert for experts in placement for expert in experts}
    if unknown := placed - set(range(num_experts)):
        raise InputError(
            f"placement names expert {min(unknown)}, but the experts are 0 to {num_experts - 1}"
        )
    if missing := set(range(num_experts)) - placed:
        raise InputError(f"placement leaves out expert {min(missing)}: give every expert a slot")
    return placement
