"""Turns the routing and placement flags into expert ids and a placement."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from moecomm import _defaults as defaults
from moecomm._arrays import Array, Ints, block_sizes
from moecomm._errors import InputError, require_count
from moecomm._io.free_memory import free_memory
from moecomm._io.reading import PathLike
from moecomm._model.layers import moe_layer
from moecomm._model.model import Model
from moecomm._transport.routing import NO_EXPERT, Slots, sent_ids
from moecomm._transport.spec import ExchangeSpec
from moecomm._workload.balancer import Placement, balanced_placement, require_equal_slots
from moecomm._workload.expert_map import read_expert_map
from moecomm._workload.group_limit import GroupLimit, group_limit_of
from moecomm._workload.recordings import read_recording, recording_of
from moecomm._workload.synthetic import limited_uniform_ids, skewed_model_ids, uniform_ids

_MOST_IDS = 1 << 26  # 1,024 ranks of 8,192 tokens at top-8
_MOST_SLOTS = 1 << 20
_WORKING_COPIES = 5  # of the ids, at the peak of drawing or balancing them
_TWO_IMBALANCES = (
    "The balancer is fitted on half of the tokens and judged on the held-out half. "
    "Rows per rank count all tokens, so their max/mean differs."
)
_KEYWORD = re.compile(r"[\w:=-]{1,99}", re.ASCII)  # more like a mistyped word than a path
_SKEW = re.compile(r"skew[:= ]\s*(.*)|([-+]?[\d.]+(?:e[-+]?\d+)?)", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Balance:
    """What the balancer achieved. It is fitted on half of the tokens and judged on the rest.

    Attributes:
        before, after: Max/mean of the rows that ranks receive, for the held-out tokens.
        spare: The redundant experts that were added.
    """

    before: float
    after: float
    spare: int
    fitted_tokens: int
    held_out_tokens: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Workload:
    """The tokens of all ranks, which take them in order, the first ranks one more.

    Attributes:
        tokens: The total.
        routing: A label for where the ids come from.
        expert_ids: [tokens, top_k], or None where the model's router is to choose.
        placement: The experts of each rank, or None for contiguous blocks.
        balance: The balancer's figures, if it ran.
        notes: What the user should be told.
    """

    tokens: int
    routing: str
    expert_ids: Ints | None = None
    placement: Placement | None = None
    balance: Balance | None = None
    notes: tuple[str, ...] = ()


def build_workload(
    model: Model,
    *,
    ranks: int,
    tokens: int | None,
    routing: str | Array,
    layer: int | None,
    seed: int,
    group_limit: bool = True,
    shared_ranks: int = 0,
    placement: PathLike | None = None,
    spare: int = 0,
    balance: bool = False,
    own_ids: Callable[[int], Ints] | None = None,
    sweep: Sequence[int] = (),
) -> Workload:
    """Make or read the routing, and place the experts.

    Args:
        tokens: The total over all ranks. None is all of a recording, or else 64 a rank.
        routing: "model", "uniform", a max/mean load such as "skew:2.5" or "2.5", or a
            recording: a file or an array.
        layer: The model's layer number. None is its first MoE layer.
        group_limit: Whether ids that are made here obey the model's limit on groups.
        shared_ranks: How many of the ranks hold no routed expert. A placement leaves them out.
        placement: The path of an expert map. The balancer, if asked for, is compared with it.
        spare: Redundant experts to add, which implies `balance`.
        own_ids: Gives the router's choice for so many tokens. Called only to balance "model".
        sweep: All the numbers of ranks that the same flags serve, which advice must suit.
    """
    layer = moe_layer(model, layer)
    holders, sweep = ranks - shared_ranks, [size - shared_ranks for size in sweep]
    given = None
    if placement is not None:
        given = read_expert_map(placement, model, layer, ranks=ranks, shared_ranks=shared_ranks)
    least = 0 if balance else 1  # --spare 0 alone would turn the balancer off
    if balance := balance or require_count("--spare", spare, least=0) > 0:
        if given and not spare:
            spare = holders * len(given[0]) - model.num_experts
        if model.num_experts + spare > _MOST_SLOTS:
            raise InputError(f"--spare is {spare:,}, but the limit is {_MOST_SLOTS:,} slots in all")
        require_equal_slots(
            model.num_experts,
            ranks=holders,
            spare=spare,
            sweep=sweep,
            least=least,
            shared_ranks=shared_ranks,
        )
    default = defaults.TOKENS_A_RANK * ranks
    if isinstance(routing, str) and not names_a_recording(routing):
        limit = group_limit_of(model) if group_limit else None
        routed = _made(model, routing, default if tokens is None else tokens, seed, limit)
    else:
        routed = _recorded(model, routing, layer, tokens)
    routed = replace(routed, placement=given)
    # Balancing comes before repeating, which would put fitted tokens among the held-out ones.
    if balance:
        ids = routed.expert_ids
        if ids is None:
            if own_ids is None:
                raise InputError("balancing needs expert ids: give --routing a file or a skew")
            _require_memory(model, routed.tokens)
            ids = own_ids(routed.tokens)
        routed = _balanced(routed, model, ids, ranks, holders, spare)
    return _repeated(routed, model, tokens)


def rank_imbalance(
    model: Model, ids: Ints, *, ranks: int, placement: Placement | None, holders: int | None = None
) -> float:
    """Max/mean of the rows that ranks receive, when the tokens are split over all of them.

    If only some of them hold routed experts, `holders` is how many, and only those count.
    """
    holders = holders or ranks
    spec = ExchangeSpec(
        num_experts=model.num_experts,
        hidden=model.hidden,
        top_k=model.top_k,
        max_tokens=len(ids),
        placement=placement,
        zero_experts=model.zero_experts,
        copy_experts=model.copy_experts,
    )
    ids = sent_ids(ids, spec)
    slots, active = Slots(spec, holders), ids != NO_EXPERT
    senders = np.repeat(np.arange(ranks), block_sizes(len(ids), ranks))
    places = slots.place(ids[active], np.repeat(senders, active.sum(axis=1)))
    return _max_over_mean(np.bincount(places // slots.per_rank, minlength=holders))


def asks_for_the_router(routing: object) -> bool:
    return isinstance(routing, str) and routing.strip().lower() == "model"


def names_a_recording(routing: object) -> bool:
    """Any text that is neither a keyword nor a skew is a path."""
    if not isinstance(routing, str) or _SKEW.fullmatch(routing.strip()):
        return False
    return routing.strip().lower() not in ("model", "uniform")


def _made(model: Model, routing: str, tokens: int, seed: int, limit: GroupLimit | None) -> Workload:
    """The routing that a keyword or a skew asks for."""
    if asks_for_the_router(routing):
        return Workload(tokens=tokens, routing="model")
    skew = _SKEW.fullmatch(routing.strip())
    _require_memory(model, tokens)
    rng = np.random.default_rng(seed)
    if not skew:
        if limit:
            ids = limited_uniform_ids(tokens, limit, model.top_k, rng)
        else:
            ids = uniform_ids(tokens, model.num_ids, model.top_k, rng)
        return Workload(tokens=tokens, routing="uniform", expert_ids=ids)
    try:
        wanted = float(skew[skew.lastindex or 0])
    except ValueError:
        raise InputError(
            f"--routing is {routing!r}, but a skew is a max/mean load: write it like skew:2.5"
        ) from None
    ids = skewed_model_ids(tokens, model, wanted, rng, limit)
    reached = _max_over_mean(_expert_loads(model, ids))
    missed = tokens and abs(reached / wanted - 1) > 0.02
    notes = (f"The skew is {reached:.2f}: too few tokens to reach {wanted:g}.",) if missed else ()
    return Workload(tokens=tokens, routing=f"skew:{wanted:g}", expert_ids=ids, notes=notes)


def _recorded(model: Model, source: str | Array, layer: int, tokens: int | None) -> Workload:
    if not isinstance(source, str):
        name, recording = "an array", recording_of(source, model, layer)
    elif _KEYWORD.fullmatch(source) and not os.path.lexists(source):
        raise InputError(
            f"--routing is {source!r}, which is not known and not a file: "
            "use model, uniform, a skew such as skew:2.5, or the path of a recording"
        )
    else:
        name, recording = Path(source).name, read_recording(source, model, layer)
    ids, notes = recording.expert_ids[:tokens], recording.notes
    if len(ids) < (recorded := len(recording.expert_ids)):
        notes += (f"Only the first {len(ids):,} of the {recorded:,} recorded tokens are used.",)
    label = name + ("" if recording.layer is None else f", layer {recording.layer}")
    return Workload(tokens=len(ids), routing=label, expert_ids=ids, notes=notes)


def _repeated(workload: Workload, model: Model, tokens: int | None) -> Workload:
    if workload.expert_ids is None or tokens is None or tokens == workload.tokens:
        return workload
    _require_memory(model, tokens, copies=1)
    note = f"The {workload.tokens:,} recorded tokens are repeated to make {tokens:,}."
    ids = np.resize(workload.expert_ids, (tokens, model.top_k))
    return replace(workload, tokens=tokens, expert_ids=ids, notes=(*workload.notes, note))


def _balanced(
    workload: Workload, model: Model, ids: Ints, ranks: int, holders: int, spare: int
) -> Workload:
    if len(ids) < 2:
        raise InputError(
            "the balancer is fitted on half of the tokens and judged on the rest, "
            f"so it needs at least 2, not {len(ids)}: give more tokens"
        )
    fitted, held_out = np.array_split(ids, 2)
    placement = balanced_placement(_expert_loads(model, fitted), ranks=holders, spare=spare)
    before, after = (
        rank_imbalance(model, held_out, ranks=ranks, placement=each, holders=holders)
        for each in (workload.placement, placement)
    )
    figures = Balance(
        before=before,
        after=after,
        spare=spare,
        fitted_tokens=len(fitted),
        held_out_tokens=len(held_out),
    )
    notes = [*workload.notes, _TWO_IMBALANCES]
    if after > before:
        notes.append(f"On {ranks:,} ranks, balancing made the held-out tokens' load less even.")
    return replace(workload, placement=placement, balance=figures, notes=tuple(notes))


def _require_memory(model: Model, tokens: int, *, copies: int = _WORKING_COPIES) -> None:
    if tokens * model.top_k > _MOST_IDS:
        raise InputError(
            f"there are {tokens:,} tokens on all ranks together, but the limit at "
            f"top-{model.top_k} is {_MOST_IDS // model.top_k:,}: use fewer --tokens"
        )
    needed = copies * tokens * model.top_k * np.dtype(np.int64).itemsize
    if needed > (free := free_memory()):
        raise InputError(
            f"the routing of {tokens:,} tokens needs about {needed:,} bytes, but {free:,} bytes "
            "are free: use fewer --tokens or ranks"
        )


def _expert_loads(model: Model, ids: Ints) -> Ints:
    return np.bincount(ids[ids != NO_EXPERT], minlength=model.num_experts)[: model.num_experts]


def _max_over_mean(loads: Ints) -> float:
    return float(loads.max() / loads.mean()) if loads.any() else 1.0
