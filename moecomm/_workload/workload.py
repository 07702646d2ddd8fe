"""Turns the routing and placement flags into expert ids and a placement."""

import os
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from moecomm import _defaults as defaults
from moecomm._arrays import Array, Ints
from moecomm._errors import InputError, require_count
from moecomm._io.reading import PathLike
from moecomm._model.layers import moe_layer
from moecomm._model.model import Model
from moecomm._workload.balancer import MOST_SLOTS, Placement, require_equal_slots
from moecomm._workload.choices import Choices, require_memory
from moecomm._workload.counts import Counts, read_counts
from moecomm._workload.expert_map import open_expert_map
from moecomm._workload.from_counts import FromCounts
from moecomm._workload.group_limit import GroupLimit, group_limit_of
from moecomm._workload.placing import Balance, Placer, expert_loads, max_over_mean
from moecomm._workload.recordings import open_recording, recording_of
from moecomm._workload.synthetic import limited_uniform_ids, skewed_model_ids, uniform_ids

# Gives what is kept under a key, and first makes it if there is none.
Once = Callable[[Hashable, Callable[[], Any]], Any]

_KEYWORD = re.compile(r"[\w:=-]{1,99}", re.ASCII)  # more like a mistyped word than a path
_SKEW = re.compile(r"skew[:= ]\s*(.*)|([-+]?[\d.]+(?:e[-+]?\d+)?)", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True, eq=False)
class Workload:
    """The tokens of all ranks, which take them in order, the first ranks one more.

    Attributes:
        tokens: The total.
        routing: A label for where the ids come from.
        choices: The tokens' experts, or None where the model's router is to choose.
        counts: Those that the choices were made from, if any.
        placement: The experts of each rank, or None for contiguous blocks.
        balance: The balancer's figures, if it ran.
        notes: What the user should be told.
    """

    tokens: int
    routing: str
    choices: Choices | None = None
    counts: Array | None = None
    placement: Placement | None = None
    balance: Balance | None = None
    notes: tuple[str, ...] = ()

    @cached_property
    def expert_ids(self) -> Ints | None:
        """The choices in full, [tokens, top_k]. A plan does without."""
        return self.choices.all() if self.choices else None


def build_workload(
    model: Model,
    *,
    ranks: int,
    tokens: int | None,
    routing: str | Array,
    layer: int | None,
    seed: int,
    load: str | Array | None = None,
    group_limit: bool = True,
    shared_ranks: int = 0,
    placement: PathLike | None = None,
    spare: int = 0,
    balance: bool = False,
    ranks_per_node: int | None = None,
    own_ids: Callable[[int], Ints] | None = None,
    sweep: Sequence[int] = (),
    once: Once = lambda _, make: make(),
) -> Workload:
    """Make or read the routing, and place the experts.

    Args:
        tokens: The total over all ranks. None is all of a recording, or else 64 a rank.
        routing: "model", "uniform", a max/mean load such as "skew:2.5" or "2.5", or a
            recording: a file or an array.
        layer: The model's layer number. None is its first MoE layer.
        load: Counts to make the ids from, in place of `routing`: a file or an array.
        group_limit: Whether ids that are made here obey the model's limit on groups.
        shared_ranks: How many of the ranks hold no routed expert. A placement leaves them out.
        placement: The path of an expert map. The balancer, if asked for, is compared with it.
        spare: Redundant experts to add, which implies `balance`.
        ranks_per_node: If given, the balancer keeps each group of experts on one such node.
        own_ids: Gives the router's choice for so many tokens. Called only to balance "model".
        sweep: All the numbers of ranks that the same flags serve, which advice must suit.
        once: Keeps parsed files for calls that differ only in layer, ranks, tokens and spare.
    """
    layer = moe_layer(model, layer)
    holders, sweep = ranks - shared_ranks, [size - shared_ranks for size in sweep]
    given = None
    if placement is not None:
        expert_map = once("placement", partial(open_expert_map, placement, model))
        given = expert_map(layer, ranks, shared_ranks)
    least = 0 if balance else 1  # --spare 0 alone would turn the balancer off
    if balance := balance or require_count("--spare", spare, least=0) > 0:
        if given and not spare and len(set(map(len, given))) == 1:
            spare = sum(map(len, given)) - model.num_experts
        if model.num_experts + spare > MOST_SLOTS:
            raise InputError(f"--spare is {spare:,}, but the limit is {MOST_SLOTS:,} slots in all")
        require_equal_slots(
            model.num_experts,
            ranks=holders,
            spare=spare,
            sweep=sweep,
            least=least,
            shared_ranks=shared_ranks,
        )
    made_up = defaults.TOKENS_A_RANK * ranks if tokens is None else tokens
    limit = group_limit_of(model) if group_limit else None
    if load is not None:
        routed = _counted(model, load, layer, ranks, made_up, seed, limit, once)
    elif isinstance(routing, str) and not names_a_recording(routing):
        routed = _made(model, routing, ranks, made_up, seed, limit)
    else:
        routed = _recorded(model, routing, layer, ranks, tokens, once)
    routed = replace(routed, placement=given)
    # Balancing comes before repeating, which would put fitted tokens among the held-out ones.
    if balance:
        placer = Placer(
            model=model,
            ranks=ranks,
            holders=holders,
            spare=spare,
            given=given,
            ranks_per_node=ranks_per_node,
        )
        routed = _balanced(routed, placer, own_ids)
    return _repeated(routed, tokens)


def asks_for_the_router(routing: object) -> bool:
    return isinstance(routing, str) and routing.strip().lower() == "model"


def is_plain_keyword(routing: object) -> bool:
    return isinstance(routing, str) and routing.strip().lower() in ("model", "uniform")


def names_a_recording(routing: object) -> bool:
    """Any text that is neither a keyword nor a skew is a path."""
    if not isinstance(routing, str) or _SKEW.fullmatch(routing.strip()):
        return False
    return not is_plain_keyword(routing)


def _made(
    model: Model, routing: str, ranks: int, tokens: int, seed: int, limit: GroupLimit | None
) -> Workload:
    """The routing that a keyword or a skew asks for."""
    if asks_for_the_router(routing):
        return Workload(tokens=tokens, routing="model")
    skew = _SKEW.fullmatch(routing.strip())
    require_memory(tokens, model.top_k)
    rng = np.random.default_rng(seed)
    if not skew:
        if limit:
            return _of_ids(limited_uniform_ids(tokens, limit, model.top_k, rng), ranks, "uniform")
        return _of_ids(uniform_ids(tokens, model.num_ids, model.top_k, rng), ranks, "uniform")
    try:
        wanted = float(skew[skew.lastindex or 0])
    except ValueError:
        raise InputError(
            f"--routing is {routing!r}, but a skew is a max/mean load: write it like skew:2.5"
        ) from None
    ids = skewed_model_ids(tokens, model, wanted, rng, limit)
    reached = max_over_mean(expert_loads(model, ids))
    why = "too few tokens, or too few groups for each," if limit else "too few tokens"
    missed = tokens and abs(reached / wanted - 1) > 0.02
    notes = (f"The skew is {reached:.2f}: {why} to reach {wanted:g}.",) if missed else ()
    return _of_ids(ids, ranks, f"skew:{wanted:g}", notes)


def _counted(
    model: Model,
    source: str | Array,
    layer: int,
    ranks: int,
    tokens: int,
    seed: int,
    limit: GroupLimit | None,
    once: Once,
) -> Workload:
    read: Counts = once("counts", partial(read_counts, source, model))
    counts, which = read.of_layer(layer), layer if len(read.rows) > 1 else None
    maker: FromCounts = once(
        ("from counts", which), partial(FromCounts, counts, model.top_k, limit, seed)
    )
    choices, notes = maker.choices(ranks=ranks, tokens=tokens)
    return Workload(
        tokens=tokens,
        routing=f"made from counts in {_label(source, which)}",
        choices=choices,
        counts=counts,
        notes=notes + read.notes,
    )


def _recorded(
    model: Model, source: str | Array, layer: int, ranks: int, tokens: int | None, once: Once
) -> Workload:
    if not isinstance(source, str):
        recording = recording_of(source, model, layer)
    elif _KEYWORD.fullmatch(source) and not os.path.lexists(source):
        raise InputError(
            f"--routing is {source!r}, which is not known and not a file: "
            "use model, uniform, a skew such as skew:2.5, or the path of a recording"
        )
    else:
        recording = once("recording", partial(open_recording, source, model))(layer)
    ids, notes = recording.expert_ids[:tokens], recording.notes
    if len(ids) < (recorded := len(recording.expert_ids)):
        notes += (f"Only the first {len(ids):,} of the {recorded:,} recorded tokens are used.",)
    return _of_ids(ids, ranks, _label(source, recording.layer), notes)


def _label(source: str | Array, layer: int | None) -> str:
    name = Path(source).name if isinstance(source, str) else "an array"
    return name if layer is None else f"{name}, layer {layer}"


def _of_ids(ids: Ints, ranks: int, label: str, notes: tuple[str, ...] = ()) -> Workload:
    choices = Choices(pool=ids, ranks=ranks, tokens=len(ids))
    return Workload(tokens=len(ids), routing=label, choices=choices, notes=notes)


def _repeated(workload: Workload, tokens: int | None) -> Workload:
    if workload.choices is None or tokens is None or tokens == workload.tokens:
        return workload
    note = f"The {workload.tokens:,} recorded tokens are repeated to make {tokens:,}."
    choices = replace(workload.choices, tokens=tokens)
    return replace(workload, tokens=tokens, choices=choices, notes=(*workload.notes, note))


def _balanced(
    workload: Workload, placer: Placer, own_ids: Callable[[int], Ints] | None
) -> Workload:
    if workload.counts is not None:
        placed = placer.by_counts(workload.counts)
    elif workload.choices:
        placed = placer.by_tokens(workload.choices.pool)
    elif own_ids:
        require_memory(workload.tokens, placer.model.top_k)
        placed = placer.by_tokens(own_ids(workload.tokens))
    else:
        raise InputError("balancing needs expert ids: give --routing a file or a skew")
    placement, balance, notes = placed
    return replace(workload, placement=placement, balance=balance, notes=workload.notes + notes)
