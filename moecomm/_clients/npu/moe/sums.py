"""The two sums of combine that a flat `Exchange` lacks: with const experts, and by server.

`rows` has a row for each token and term, as `Routed.start_returning` gives them.
"""

from typing import NamedTuple

import numpy as np

from moecomm._arrays import Array, Floats
from moecomm._clients.calls.held_rows import HeldRows
from moecomm._clients.chips import current_chip
from moecomm._clients.npu.moe.layer import Layer
from moecomm._clients.npu.moe.limits import RANKS_A_SERVER
from moecomm._transport.summing import sum_rows
from moecomm._transport.wire import Wire, plain_wire, wire_of


class ConstExperts(NamedTuple):
    """Each field has a row for each const expert."""

    alpha_1: Array
    alpha_2: Array
    v: Array

    def results(self, x: Array, experts: Array) -> Floats:
        """Each row mixed with its expert's `v`, by the softmax of its two dot products."""
        x, (alpha_1, alpha_2, v) = x.astype(np.float32), (a[experts] for a in self)
        scores = np.stack(
            [(x * alpha.astype(np.float32)).sum(axis=1) for alpha in (alpha_1, alpha_2)]
        )
        powers = np.exp(scores - scores.max(axis=0))[..., None]
        own, constant = powers / powers.sum(axis=0)
        return np.asarray(own * x + constant * v.astype(np.float32))


def flat_sum(
    layer: Layer,
    rows: Array,
    weights: Floats,
    *,
    x: Array | None,
    const_experts: ConstExperts | None,
    shared: Array | None,
) -> Array:
    """Copy and const experts take their turns among the routed ones."""
    spec, added = layer.spec, layer.route.active.copy()
    first_copy = layer.experts.moe_expert_num + layer.experts.zero_expert_num
    first_const = first_copy + layer.experts.copy_expert_num
    weights = np.pad(weights, ((0, 0), (0, spec.shared_experts)), constant_values=1)
    with np.errstate(all="ignore"):
        if x is not None:
            tokens, ks = np.nonzero(layer.ids >= first_copy)
            rows[tokens * spec.terms + ks], added[tokens, ks] = x[tokens], True
            if const_experts is not None:
                rows = rows.astype(np.float32)  # a device does not round these experts' results
                tokens, ks = np.nonzero(layer.ids >= first_const)
                experts = layer.ids[tokens, ks] - first_const
                rows[tokens * spec.terms + ks] = const_experts.results(x[tokens], experts)
        wire = wire_of("none", spec.hidden, rows.dtype)
        total = sum_rows(HeldRows(rows), wire, added, weights=weights, shared=shared)
        return total.astype(spec.dtype, copy=False)


def sum_by_server(layer: Layer, rows: Array, weights: Floats, wire: Wire) -> Array:
    """Each server's weighted sum is rounded, and only that row travels in the format of `wire`."""
    experts_a_server = layer.slots * RANKS_A_SERVER[current_chip()]
    servers = np.arange(layer.spec.num_experts // experts_a_server)
    chosen = layer.ids // experts_a_server == servers[:, None, None]  # [servers, tokens, top_k]
    plain = plain_wire(layer.spec)
    parts = [wire.pack(sum_rows(HeldRows(rows), plain, each, weights=weights)) for each in chosen]
    by_token = np.stack(parts, axis=1).reshape(-1, parts[0].shape[1])
    return sum_rows(HeldRows(by_token), wire, chosen.any(axis=2).T)
