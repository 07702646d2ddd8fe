"""What `run` and `plan` make of the flags that they share, so that the two describe one thing."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from moecomm._arrays import Ints
from moecomm._errors import InputError
from moecomm._exchange.spec import ExchangeSpec
from moecomm._files.atomic import check_writable
from moecomm._files.expert_map import write_expert_map
from moecomm._files.layers import moe_layer
from moecomm._files.models import load_weights
from moecomm._layer.model import Model, Weights
from moecomm._layer.router import Router
from moecomm._layer.seeded import SeededWeights, seeded_tokens
from moecomm._workload.workload import Workload, build_workload

_TOKENS_ROUTED_AT_A_TIME = 2048
_DTYPE_NAMES = {"bf16": "bfloat16", "fp16": "float16"}


def weights_of(options: Namespace, model: Model) -> Weights:
    stored = load_weights(options.model, model, layer=moe_layer(model, options.layer))
    return stored or SeededWeights(model, options.seed)


def workload_of(
    options: Namespace,
    model: Model,
    ranks: int,
    own_ids: Callable[[int], Ints],
    tokens: int | None = None,
    *,
    ids_given: bool = False,
) -> Workload:
    if options.save_placement is not None:
        check_writable(options.save_placement)
    routing, notes = options.routing, model.notes
    if model.unknown_routing and routing.strip().lower() == "model" and not ids_given:
        routing = "uniform"
        notes += (f"uniform routing, since the router is not supported: {model.unknown_routing}",)
    workload = build_workload(
        model,
        ranks=ranks,
        tokens=tokens if options.tokens is None else options.tokens * ranks,
        routing=routing,
        layer=options.layer,
        seed=options.seed,
        placement=options.placement,
        spare=options.spare or 0,
        balance=options.balance,
        own_ids=own_ids,
    )
    return replace(workload, notes=notes + workload.notes)


def planned_workload(options: Namespace, model: Model, ranks: int) -> Workload:
    """The workload of a run with the same flags, with the router's choice filled in."""

    def own_ids(tokens: int) -> Ints:
        return seeded_routing(options, model, weights_of(options, model), tokens)

    workload = workload_of(options, model, ranks, own_ids)
    if workload.expert_ids is not None:
        return workload
    return replace(workload, expert_ids=own_ids(workload.tokens))


def seeded_routing(options: Namespace, model: Model, weights: Weights, tokens: int) -> Ints:
    """The experts that the router picks for the seeded tokens."""
    router, ids = Router(model, weights), np.empty((tokens, model.top_k), np.int64)
    dtype = token_dtype(options, model)
    for start in range(0, tokens, _TOKENS_ROUTED_AT_A_TIME):
        stop = min(start + _TOKENS_ROUTED_AT_A_TIME, tokens)
        x = seeded_tokens(options.seed, start, stop, model.hidden)
        ids[start:stop] = router(x.astype(dtype))[0]
    return ids


def token_dtype(options: Namespace, model: Model) -> np.dtype[np.generic]:
    dtype: np.dtype[np.generic] = _bare_spec(options, model).dtype
    return dtype


def exchange_spec(
    options: Namespace, model: Model, workload: Workload, ranks: int, quant: str, protocol: str
) -> ExchangeSpec:
    return replace(
        _bare_spec(options, model),
        max_tokens=-(-workload.tokens // ranks),
        quant=quant,
        protocol=protocol,
        rounding=getattr(options, "rounding", "round"),
        placement=workload.placement,
    )


def save_placement(options: Namespace, model: Model, workload: Workload) -> None:
    if options.save_placement is None:
        return
    if workload.placement is None:
        raise InputError("--save-placement has no placement to save: add --balance or --spare")
    write_expert_map(options.save_placement, workload.placement, model)


def _bare_spec(options: Namespace, model: Model) -> ExchangeSpec:
    return ExchangeSpec(
        num_experts=model.num_experts,
        hidden=model.hidden,
        top_k=model.top_k,
        max_tokens=0,
        dtype=_DTYPE_NAMES.get(options.dtype, options.dtype),
    )
