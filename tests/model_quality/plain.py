"""The whole measurement as plain loops, with no exchange and none of the package's quantisers."""

import math
import statistics
from functools import partial
from types import SimpleNamespace

import ml_dtypes
import numpy as np

from tests.moecomm.exchange.plain import integer_codes, nvfp4_values, weighted_sum
from tests.quant.twins import slow_block_int8, slow_mx

BF16, f32 = ml_dtypes.bfloat16, np.float32


def _integers(row, top):
    codes, scale = integer_codes(row.astype(f32), top)
    return codes * scale


def _block_int8(row):
    [codes], [scales] = slow_block_int8(row[None], 8)
    return codes * np.repeat(scales.astype(f32), 8)


def _mxfp8(row):
    [codes], scales = slow_mx(row[None], "e4m3", "ocp", "rint")
    factors = np.repeat(2.0 ** (scales.ravel() - 127.0), 32)[: len(row)]
    return codes.view(ml_dtypes.float8_e4m3fn).astype(f32) * factors


DISPATCH = {
    "none": np.copy,
    "int8": partial(_integers, top=127),
    "int4": partial(_integers, top=7),
    "nvfp4": lambda row: nvfp4_values(row.astype(f32)),
}
COMBINE = {"none": np.copy, "int8": _block_int8, "mxfp8": _mxfp8}


def experts_behind_a_wire(experts, dispatch, combine, tokens, ids, weights):
    sums = []
    for token, chosen, shares in zip(tokens.numpy(), ids.tolist(), weights.tolist(), strict=True):
        row, terms = DISPATCH[dispatch](token.astype(BF16)).astype(BF16).astype(float), []
        for expert, share in zip(chosen, shares, strict=True):
            gate, up = np.split(experts.gate_up_proj[expert].numpy() @ row, 2)
            result = experts.down_proj[expert].numpy() @ (gate / (1 + np.exp(-gate)) * up)
            terms.append((share, COMBINE[combine](result.astype(BF16)).astype(BF16)))
        sums.append(weighted_sum(terms, SimpleNamespace(hidden=len(row), dtype=BF16), "round"))
    return tokens.new_tensor(np.array(sums, f32))


def put_wire_into(model, dispatch, combine):
    for name, module in model.named_modules():
        if name.endswith(".experts"):
            module.forward = partial(experts_behind_a_wire, module, dispatch, combine)
    return model


def scores(changed, unchanged, window):
    """One window's loss, KL and agreement. The loss is transformers' own."""
    ids = next(changed.parameters()).new_tensor([window]).long()
    ours, theirs = (model(input_ids=ids, labels=ids) for model in (changed, unchanged))
    kl, agreed = [], []
    for position in range(len(window) - 1):
        q, p = (out.logits[0, position].double().softmax(0).tolist() for out in (ours, theirs))
        kl.append(sum(a * math.log(a / b) for a, b in zip(p, q, strict=True)))
        agreed.append(p.index(max(p)) == q.index(max(q)))
    return float(ours.loss), statistics.fmean(kl), statistics.fmean(agreed)


def estimate(samples):
    error = statistics.stdev(samples) / math.sqrt(len(samples))
    return {"value": statistics.fmean(samples), "standard_error": error}
