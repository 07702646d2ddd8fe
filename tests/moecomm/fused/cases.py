"""Seeded operands in every format and scale mode, and what the two operators must make of them."""

import dataclasses

import numpy as np
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2, float8_e8m0fnu

import moecomm
import quant

f32 = np.float32
OPERATORS = {"all-gather": moecomm.AllGatherMatmul, "reduce-scatter": moecomm.MatmulReduceScatter}


class Draw:
    """Makes the arguments of one rank's [m, k] by [k, n]."""

    def __init__(self, random, m, k, n):
        self.random, self.m, self.k, self.n = random, m, k, n

    def values(self, dtype, *shape):
        if dtype == np.int8:
            return self.random.integers(-128, 128, shape, np.int8)
        return (4 * self.random.standard_normal(shape)).astype(dtype)

    def plain(self, a_type, b_type=None, **more):
        a, b = self.values(a_type, self.m, self.k), self.values(b_type or a_type, self.k, self.n)
        return {"a": a, "b": b, **more}

    def quantized(self, quantizer, **options):
        k = self.k + self.k % 2  # 4-bit codes come in pairs
        a, b = (quantizer(self.values(bfloat16, rows, k), **options) for rows in (self.m, self.n))
        return {"a": a, "b": b, "transpose_b": True}

    def mx(self, *, transpose_b, scale_type):
        pairs = -(-self.k // 64)
        a_scale, b_scale = (
            self.random.integers(122, 130, shape, np.uint8).view(scale_type)
            for shape in ((self.m, pairs, 2), (pairs, self.n, 2))
        )
        call = self.plain(float8_e4m3fn, a_scale=a_scale, b_scale=b_scale, bias=self.bias())
        swapped = {"b": call["b"].T, "b_scale": b_scale.swapaxes(0, 1), "transpose_b": True}
        return call | swapped if transpose_b else call

    def per_token(self, dtype=f32):
        return self.random.uniform(0.01, 0.1, self.m).astype(dtype)

    def per_channel(self):
        return f32(self.random.uniform(0.001, 0.01, self.n))

    def bias(self, dtype=f32):
        return (50 * self.random.standard_normal(self.n)).astype(dtype)


MODES = {
    "bfloat16": lambda d: d.plain(bfloat16, bias=d.bias()),
    "float16": lambda d: d.plain(np.float16, dtype=np.float16),
    "int8, no scale": lambda d: d.plain(np.int8, dtype=f32),
    "int8, per tensor": lambda d: d.plain(np.int8, b_scale=0.1, bias=d.bias(np.int32)),
    "int8, double": lambda d: d.plain(np.int8, a_scale=d.random.uniform(), b_scale=0.3),
    "int8, packed": lambda d: d.plain(np.int8, b_scale=quant.pack_scale(d.per_channel())),
    "int8, per channel": lambda d: d.plain(np.int8, b_scale=d.per_channel(), bias=d.bias()),
    "int8, per token": lambda d: d.plain(np.int8, a_scale=d.per_token(), b_scale=d.per_channel()),
    "int8, bfloat16 per token": lambda d: d.plain(np.int8, a_scale=d.per_token(bfloat16)),
    "fp8, double": lambda d: d.plain(float8_e4m3fn, a_scale=f32(0.7), b_scale=0.3, bias=d.bias()),
    "fp8, per token": lambda d: d.plain(
        float8_e5m2, float8_e4m3fn, a_scale=d.per_token(), b_scale=0.1, bias=d.bias(), dtype=f32
    ),
    "MX bytes": lambda d: d.mx(transpose_b=False, scale_type=np.uint8),
    "MX e8m0, transposed": lambda d: d.mx(transpose_b=True, scale_type=float8_e8m0fnu),
    "dynamic int8": lambda d: d.quantized(quant.dynamic_quant),
    "dynamic int4": lambda d: d.quantized(quant.dynamic_quant, format="int4"),
    "dynamic fp8": lambda d: d.quantized(quant.dynamic_quant, format="e4m3"),
    "block fp8": lambda d: d.quantized(quant.block_quant, block=32),
    "mxfp8": lambda d: d.quantized(quant.mx_quant, format="e5m2") | {"dtype": f32},
    "mxfp4": lambda d: d.quantized(quant.mx_quant, format="e2m1"),
    "nvfp4": lambda d: d.quantized(quant.nvfp4_quant),
}
INTEGER_RESULTS = {
    "to int32": lambda d: d.plain(np.int8, bias=d.bias(np.int32), dtype=np.int32),
    "to int8": lambda d: d.plain(
        np.int8, b_scale=quant.pack_scale(d.per_channel() / 9, offset=-3), dtype=np.int8
    ),
}


def modes_of(operator):
    return MODES | INTEGER_RESULTS if operator == "all-gather" else MODES


def seeded_case(operator, mode, size, seed):
    """A tiling, and five calls, each with the arguments of every rank."""
    random = np.random.default_rng([seed, size, *mode.encode()])

    def pick(*choices):
        return choices[random.integers(len(choices))]

    head_slices, (tail_slices, tail_rows) = pick(1, 2, 3), pick((0, 0), (1, 1), (2, 3))
    tiling = moecomm.Tiling(
        tile=(pick(2, 3, 16), pick(4, 5, 16)),
        cores=pick(1, 2, 5, 8),
        head_slices=head_slices,
        tail_slices=tail_slices,
        tail_rows=tail_rows,
        split=pick((1, 1), (2, 1), (2, 2), "auto"),
    )
    rows = head_slices * pick(0 if tail_slices else 1, 1, 4) + tail_slices * tail_rows
    depth, columns = pick(1, 33, 131), pick(1, 6, 9)

    def shape():
        """What may differ between ranks and between calls does."""
        if operator == "all-gather":
            return rows, depth, pick(1, 6, 9)
        return size * rows, pick(1, 33, 131), columns

    make = modes_of(operator)[mode]
    return tiling, [[make(Draw(random, *shape())) for _ in range(size)] for _ in range(5)]


def perform(rank, operator, tiling, calls, name="matmul"):
    matmul = OPERATORS[operator](rank, tiling, name=name)
    return [matmul(**call[rank.id]) for call in calls]


def expected(operator, call, rank):
    return (_gathered_product if operator == "all-gather" else _summed_products)(call, rank)


def all_rows(call):
    """`a`, and `a_scale` if it has rows, of all ranks together."""
    a, a_scale = call[0]["a"], call[0].get("a_scale")
    if isinstance(a, quant.Quantized):
        names = "codes", "scale", *(() if a.row_scale is None else ("row_scale",))
        parts = {name: np.concatenate([getattr(own["a"], name) for own in call]) for name in names}
        return {"a": dataclasses.replace(a, shape=(len(parts["codes"]), a.shape[1]), **parts)}
    names = ("a", "a_scale") if np.ndim(a_scale) else ("a",)
    return {name: np.concatenate([own[name] for own in call]) for name in names}


def _gathered_product(call, rank):
    return quant.quant_matmul(**call[rank] | all_rows(call))


def _summed_products(call, rank):
    parts = [quant.quant_matmul(**own | {"dtype": f32}) for own in call]
    rows, columns = len(parts[0]) // len(call), parts[0].shape[1]
    out = np.empty((rows, columns), call[rank].get("dtype", bfloat16))
    for row, column in np.ndindex(out.shape):
        total = parts[0][rank * rows + row, column]
        for part in parts[1:]:
            total = f32(total + part[rank * rows + row, column])
        out[row, column] = total
    return out


def bits(array):
    return array.dtype, array.shape, array.tobytes()


def assert_right(operator, calls, outputs):
    """`outputs` is by rank, then by call."""
    for rank, own in enumerate(outputs):
        assert [bits(out) for out in own] == [bits(expected(operator, c, rank)) for c in calls]


def sent(rank):
    """The bytes that this rank has put to each other."""
    phases = rank.profile().values()
    return [sum(phase.bytes_put[peer] for phase in phases) for peer in range(rank.size)]
