"""What `run` and `plan` make of the flags that they share, so that the two describe one thing."""

from argparse import Namespace
from dataclasses import replace
from functools import partial

import numpy as np

from moecomm._arrays import Ints
from moecomm._errors import InputError
from moecomm._io.atomic import check_writable
from moecomm._model.layers import moe_layer
from moecomm._model.loading import load_weights
from moecomm._model.model import Model, Weights
from moecomm._model.seeded import SeededWeights
from moecomm._scenario.tokens import Tokens
from moecomm._transport.spec import ExchangeSpec
from moecomm._workload.expert_map import write_expert_map
from moecomm._workload.tensors import Batch
from moecomm._workload.workload import Workload, build_workload

_DTYPE_NAMES = {"bf16": "bfloat16", "fp16": "float16"}


def weights_of(options: Namespace, model: Model) -> Weights:
    stored = load_weights(options.model, model, layer=moe_layer(model, options.layer))
    return stored or SeededWeights(model, options.seed)


def workload_of(
    options: Namespace, model: Model, ranks: int, quant: str = "none", batch: Batch | None = None
) -> Workload:
    """The routing that will run, and the placement for it. `quant` matters only after the norm."""
    ids_given = batch is not None and batch.topk_ids is not None
    tokens = len(batch.hidden_states) if batch else None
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
        own_ids=partial(_own_ids, options, model, quant, batch),
    )
    if ids_given and workload.expert_ids is None:
        workload = replace(workload, routing="from the input")
    return replace(workload, notes=notes + workload.notes)


def planned_workload(options: Namespace, model: Model, ranks: int) -> Workload:
    """The workload of a run with the same flags, with the router's choice filled in."""
    workload = workload_of(options, model, ranks)
    if workload.expert_ids is not None:
        return workload
    notes = workload.notes
    if model.unsupported:
        notes += (f"the router's weights are seeded, since {model.unsupported}",)
    ids = _own_ids(options, model, "none", None, workload.tokens)
    return replace(workload, expert_ids=ids, notes=notes)


def _own_ids(options: Namespace, model: Model, quant: str, batch: Batch | None, count: int) -> Ints:
    tokens = Tokens(
        batch=batch,
        seed=options.seed,
        hidden=model.hidden,
        dtype=token_dtype(options, model),
        norm=getattr(options, "norm", False),
    )
    return tokens.own_ids(count, model=model, weights=weights_of(options, model), quant=quant)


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
