"""A small layer on simulated ranks, and its arithmetic by the textbook."""

import ml_dtypes
import numpy as np

import moecomm
import ranks

BF16 = ml_dtypes.bfloat16
MODEL = moecomm.Model(
    name="small", hidden=70, num_experts=6, top_k=2, width=8, shared_width=12, layers=1
)
WEIGHTS = moecomm.SeededWeights(MODEL)
SMALL = {"model": MODEL, "ranks": 3, "tokens": 5, "backend": "sim"}


def spec_of(**fields):
    return moecomm.ExchangeSpec(
        **{"num_experts": 6, "hidden": 70, "top_k": 2, "max_tokens": 5} | fields
    )


def layer_of(rank, spec, **options):
    return moecomm.Layer(rank, spec, **{"model": MODEL, "weights": WEIGHTS} | options)


def batch(seed, tokens):
    """Tokens, ids and weights. Some ids are -1."""
    rng = np.random.default_rng(seed)
    ids = rng.random((tokens, 6)).argsort()[:, :2]
    ids[rng.random(ids.shape) < 0.3] = -1
    return rng.standard_normal((tokens, 70)).astype(BF16), ids, rng.random(ids.shape, np.float32)


def through(spec, size, x, ids, factors, **options):
    """The output of the last rank. Every rank has these tokens."""

    def program(rank):
        return layer_of(rank, spec, **options)(x, expert_ids=ids, weights=factors).output

    return ranks.run(program, size)[-1]


def textbook(matrices, x):
    gate_up, down = (matrix.astype(float) for matrix in matrices)
    gate, up = np.split(gate_up @ x.astype(float), 2)
    return down @ (gate / (1 + np.exp(-gate)) * up)


def routed_sum(x, ids, factors):
    total = np.zeros(x.shape)
    for (token, k), expert in np.ndenumerate(ids):
        if expert != -1:
            total[token] += factors[token, k] * textbook(WEIGHTS.expert(expert), x[token])
    return total


def error(output, exact):
    return np.linalg.norm(output.astype(float) - exact) / np.linalg.norm(exact)
