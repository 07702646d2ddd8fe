"""The values that describe the work of a run or a plan, checked. No file is read here."""

import numbers
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from moecomm import _defaults as defaults
from moecomm._arrays import Array
from moecomm._errors import (
    InputError,
    as_flag,
    require_choice,
    require_count,
    require_flag,
    require_path,
    shown,
)
from moecomm._exchange.micro_batches import require_micro_batches
from moecomm._io.reading import PathLike
from moecomm._layer.expert_checks import expert_format
from moecomm._model.model import Model
from moecomm._model.soundness import require_sound
from moecomm._protocols.base import Protocol
from moecomm._transport.formats import COMBINE_FORMATS, FORMATS
from moecomm._transport.spec import ROUNDINGS, require_protocol, token_dtype
from moecomm._workload.counts import counts_source
from moecomm._workload.placing import BALANCERS
from moecomm._workload.workload import asks_for_the_router, is_plain_keyword, names_a_recording

_AUTO = "auto"  # for --spare
_DTYPE_NAMES = {"bf16": "bfloat16", "fp16": "float16"}
_IF_GIVEN = {  # the least number, and what else the flag takes
    "layer": (0, "all in a plan"),
    "tokens": (0, None),
    "ranks_per_node": (1, None),
    "spare": (0, _AUTO),
}


@dataclass(frozen=True, kw_only=True, eq=False)
class ScenarioSettings:
    """One value of each flag that describes the work. `moecomm.run` says what they mean.

    Attributes:
        source: What `--model` names, or the model itself.
    """

    source: Any
    ranks: int
    quant: str
    protocol: str | type[Protocol]
    layer: int | None
    tokens: int | None
    dtype: Any
    routing: Any
    seed: int
    ranks_per_node: int | None
    placement: PathLike | None
    balance: bool
    spare: int | str | None
    balancer: str | None = None
    load: Any = None
    group_limit: bool = True
    expert_quant: str | None = None
    combine_quant: str = defaults.COMBINE_QUANT
    shared_ranks: int = defaults.SHARED_RANKS
    micro_batches: int = defaults.MICRO_BATCHES
    input: PathLike | None = None
    norm: bool = False
    norm_beta: Any = None
    norm_scale_alg: str | None = None
    norm_rounding: str | None = None
    rounding: str = defaults.ROUNDING

    def __post_init__(self) -> None:
        self._set("ranks", require_count("-n/--ranks", self.ranks))
        self._set("seed", require_count("--seed", self.seed, least=0))
        self._set("shared_ranks", require_count("--shared-ranks", self.shared_ranks, least=0))
        self._set("micro_batches", require_micro_batches("--micro-batches", self.micro_batches))
        for name, (least, other) in _IF_GIVEN.items():
            value = getattr(self, name)
            if value is not None and not (name == "spare" and self.has_auto_spare):
                self._set(name, require_count(as_flag(name), value, least=least, other=other))
        for name in ("balance", "norm", "group_limit"):
            self._set(name, require_flag(as_flag(name), getattr(self, name)))
        for name in ("placement", "input"):
            self._set(name, require_path(as_flag(name), getattr(self, name)))
        if self.balancer is not None:
            require_choice("--balancer", self.balancer, BALANCERS)
        require_choice("quant", self.quant, FORMATS)
        expert_format(self.quant, self.expert_quant)
        require_choice("--combine-quant", self.combine_quant, COMBINE_FORMATS)
        require_choice("rounding", self.rounding, ROUNDINGS)
        require_protocol(self.protocol)
        dtype = self.dtype
        self._set(
            "dtype", token_dtype(_DTYPE_NAMES.get(dtype, dtype) if type(dtype) is str else dtype)
        )
        self._set("source", _source(self.source))
        self._set("routing", _routing(self.routing))
        self._set("load", counts_source(self.load))
        if self.load is not None and not is_plain_keyword(self.routing):
            raise InputError("--load makes the routing, but --routing gives one too: give only one")
        if self.input is not None and self.tokens is not None:
            raise InputError("--tokens makes seeded tokens, but --input has its own: give only one")
        for name in ("norm_beta", "norm_scale_alg", "norm_rounding"):
            if (value := getattr(self, name)) is not None and not self.norm:
                raise InputError(f"{as_flag(name)} is {shown(value)}, but no norm runs: add --norm")

    @property
    def expert_format(self) -> str:
        return expert_format(self.quant, self.expert_quant)

    @property
    def differs_by_layer(self) -> bool:
        """Whether another layer can have other traffic."""
        routing = self.routing
        is_made_up = isinstance(routing, str) and not (
            names_a_recording(routing) or asks_for_the_router(routing)
        )
        return not is_made_up or self.placement is not None or self.load is not None

    @property
    def balances(self) -> bool:
        """`--spare 0` alone leaves the experts where they are."""
        return self.balance or bool(self.spare) or self.balancer is not None

    @property
    def has_auto_spare(self) -> bool:
        return isinstance(self.spare, str) and self.spare == _AUTO

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)


def _source(given: object) -> str | Model:
    if isinstance(given, Model):
        require_sound(given)
        return given
    if isinstance(given, str | os.PathLike):
        return os.fsdecode(given)
    raise InputError(f"model is {shown(given)}, but it must be a name, a path or a moecomm.Model")


def _routing(given: Any) -> str | Array:
    """A number is a skew, as it is on the command line."""
    if isinstance(given, os.PathLike):
        return os.fsdecode(given)
    if isinstance(given, str | numbers.Real) and not isinstance(given, bool):
        return str(given)
    if isinstance(given, np.ma.MaskedArray):  # `asarray` would bring the hidden ids back
        raise InputError("routing is a masked array, but no expert is -1: pass routing.filled(-1)")
    try:
        ids = np.asarray(given)
    except ValueError:
        raise InputError(
            "routing is ragged, but every token needs top_k ids: use -1 for no expert"
        ) from None
    if ids.ndim == 0:
        raise InputError(
            f"routing is {shown(given)}, but it must be a name, a skew, a path or an array of ids"
        )
    return ids
