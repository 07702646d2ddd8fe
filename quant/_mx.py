"""MX quantisation: FP8 or FP4 codes, with a power-of-two scale per 32 elements."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from quant._arguments import one_of
from quant._arrays import BFLOAT16, CACHE_ELEMENTS, Array, Rows, as_rows, ceil_div
from quant._blocks import block_maxima, checked_input, padded, tiles
from quant._casts import MAGNITUDE, Bits, Codes, bfloat16_bits, code_table, encode, look_up, widen
from quant._formats import FLOAT_FORMATS, FloatFormat, format_among
from quant._quantized import MX_BLOCK, Quantized, mx_scale_shape

_PAIR = 2 * MX_BLOCK  # the device stores scales in pairs
_FRACTION_BITS = 7  # of a bfloat16
_BIAS = 127
_NAN_SCALE = 255
_WORD = 8  # codes in a uint64
# If a larger share of a tile's words hold a subnormal code, it is faster to look up every code.
_MOST_SUBNORMAL = 1 / 4
# From this scale byte on, a bfloat16 zero or subnormal is nearest to 0 in every format even when
# it is read as a normal number: 2**(1 - 18) is half of e5m2's smallest value.
_SMALLEST_ORDINARY_SCALE = 18


def mx_quant(
    x: ArrayLike, *, format: str = "e4m3", scale_alg: str = "ocp", rounding: str = "rint"
) -> Quantized:
    """Quantise with an e8m0 scale for every 32 elements of the last axis.

    A block of zeros has scale byte 0. One that holds inf or NaN has scale byte 255 and codes 0.
    Everywhere else the sign survives, so -0 and a negative that rounds to zero give -0.

    Args:
        x: bfloat16 or float16 [..., R]. The last block may be short.
        format: "e4m3" or "e5m2"; or "e2m1" or "e1m2", which need an even R.
        scale_alg: "ocp" rounds the scale down, so the top of a block may saturate. "cublas", for
            FP8 only, takes the smallest scale at which nothing does.
        rounding: "rint" (ties to even); for FP4 also "round" (ties away from zero) or "floor".
    """
    x = checked_input(x)
    rule = MxRule.checked(format, scale_alg, rounding)
    out = rule.allocate(x.shape)
    source = Rows(x)
    # Each tile costs some sixty NumPy calls, and only "floor" widens its elements to 32 bits.
    elements = CACHE_ELEMENTS * (2 if rounding == "floor" else 4)
    for rows, columns in tiles(len(source), x.shape[-1], _PAIR, elements):
        rule.fill(out, rows, columns, source[rows, columns])
    return out


@dataclass(frozen=True)
class MxRule:
    """A format, a scale rule and a rounding that the device accepts together."""

    element: FloatFormat
    scale_alg: str
    rounding: str

    @classmethod
    def checked(cls, format: str, scale_alg: str, rounding: str) -> "MxRule":
        element = format_among(format, FLOAT_FORMATS)
        for name, value, offered in (
            ("rounding", rounding, element.roundings),
            ("scale_alg", scale_alg, element.scale_algs),
        ):
            if not isinstance(value, str) or value not in offered:
                choices = one_of([repr(choice) for choice in offered])
                raise ValueError(f"{name} is {value!r}, but must be {choices} for {format}")
        return cls(element, scale_alg, rounding)

    def allocate(self, shape: tuple[int, ...]) -> Quantized:
        """A result for `fill` to write."""
        return Quantized(
            codes=np.empty(self.element.packed_shape(shape), np.uint8),
            scale=np.empty(mx_scale_shape(shape), np.uint8),
            format=self.element.name,
            shape=shape,
            block=MX_BLOCK,
        )

    def fill(self, out: Quantized, rows: slice, columns: slice, tile: Array) -> None:
        """Quantise a 16-bit tile, whose columns start at a multiple of 64, into its place."""
        codes, scale = self._quantize(padded(bfloat16_bits(tile), _PAIR).reshape(-1, MX_BLOCK))
        packed = self.element.pack(codes.reshape(len(tile), -1))
        start, stop = (at * self.element.bits // 8 for at in (columns.start, columns.stop))
        as_rows(out.codes).view(np.uint8)[rows, start:stop] = packed[:, : stop - start]
        pairs = slice(columns.start // _PAIR, ceil_div(columns.stop, _PAIR))
        scales = out.scale.reshape(-1, *out.scale.shape[-2:])
        scales[rows, pairs] = scale.reshape(len(tile), -1, 2)

    def _quantize(self, blocks: Bits) -> tuple[Codes, Codes]:
        """A byte per element and a scale byte per block, from bfloat16 bits [blocks, 32]."""
        exponents = (blocks >> _FRACTION_BITS).astype(np.uint8)
        largest = self._largest(blocks, exponents)
        scale = look_up(_scale_table(self), largest)
        if self.rounding == "floor":  # it tells -0 from a tiny negative, which shifting does not
            return self._by_multiplying(blocks, largest, scale), scale
        codes = self._by_rounding(blocks, exponents, largest, scale)
        del exponents  # so that the next temporary takes its place in the cache
        if codes is None:
            codes = self._by_shifting(blocks, _spread(_shift_table(self).take(largest)))
        unusual = ((scale < _SMALLEST_ORDINARY_SCALE) & (largest > 0)) | (scale == _NAN_SCALE)
        if unusual.any():
            codes[unusual] = self._by_multiplying(blocks[unusual], largest[unusual], scale[unusual])
        return codes, scale

    def _largest(self, blocks: Bits, exponents: Codes) -> Array:
        """The bits of each block's largest magnitude, as far as the scale rule reads them."""
        if self.scale_alg == "cublas":
            return block_maxima(blocks & MAGNITUDE, MX_BLOCK).astype(np.intp)
        return block_maxima(exponents, MX_BLOCK).astype(np.intp) << _FRACTION_BITS

    def _by_multiplying(self, blocks: Bits, largest: Array, scale: Codes) -> Codes:
        """The device's own steps, right for every block."""
        with np.errstate(all="ignore"):
            multiplier = np.ldexp(np.float32(1), _BIAS - scale.astype(np.int32))
            multiplier[scale == _NAN_SCALE] = np.nan
            multiplier[largest == 0] = 0
            scaled = (widen(blocks.view(BFLOAT16)) * multiplier[:, None]).astype(BFLOAT16)
        return look_up(code_table(self.element, self.rounding), scaled.view(np.uint16))

    def _by_shifting(self, bits: Bits, shifts: Bits) -> Codes:
        """Scale by adding to the exponent fields, until the format's top binade is field 255."""
        shifts += bits
        return look_up(_shifted_code_table(self), shifts)

    def _by_rounding(
        self, blocks: Bits, exponents: Codes, largest: Array, scale: Codes
    ) -> Codes | None:
        """Faster than a table, where nearly every code is a normal number. None elsewhere.

        Such a code is the bfloat16 itself, rounded to fewer bits, with another exponent bias. It
        is built from bytes, in place, since a pass over 16-bit integers takes twice as long.
        Overwrites `exponents`, unless it returns None.
        """
        if self.element.bits < 8:
            return None
        bias, fraction_bits, top_code = _fields(self.element)
        spare = _spread(scale - np.uint8(bias))  # the exponent that becomes field 0
        small_words = np.flatnonzero((exponents <= spare).view(np.uint64) != 0)
        if len(small_words) * _WORD > blocks.size * _MOST_SUBNORMAL:
            return None
        codes = exponents
        codes -= spare
        codes *= 1 << fraction_bits
        codes += _rounded_fractions(blocks, fraction_bits, spare)
        codes.clip(np.uint8(0), top_code, out=codes)  # `minimum` with a scalar is ten times slower
        np.less(blocks.view(np.int16), 0, out=spare.view(bool))
        spare *= 0x80
        codes |= spare
        # Finding subnormal codes one by one costs more than looking up their neighbours too.
        small = blocks.reshape(-1, _WORD).take(small_words, axis=0).ravel()
        shifts = _shift_table(self).take(largest[small_words // (MX_BLOCK // _WORD)]).repeat(_WORD)
        codes.view(np.uint64).put(small_words, self._by_shifting(small, shifts).view(np.uint64))
        return codes


def _rounded_fractions(bits: Bits, kept: int, spare: Codes) -> Codes:
    """Each fraction in `kept` bits, ties to even. `2**kept` is a carry. Overwrites `spare`."""
    dropped = _FRACTION_BITS - kept
    half = np.uint8(1 << dropped - 1)
    fractions = bits.astype(np.uint8)
    fractions &= (1 << _FRACTION_BITS) - 1
    # Add half a step where the last kept bit is odd, and just under half where it is even.
    np.bitwise_and(fractions, 1 << dropped, out=spare)
    fractions += spare.clip(half - 1, half, out=spare)
    fractions >>= dropped
    return fractions


def _spread(per_block: Array) -> Array:
    """[blocks, 32] of bytes or shifts. Copying rows of a table is much faster than `repeat`."""
    if per_block.dtype == np.uint8:
        return _rows_of(np.uint8, 1).take(per_block, axis=0, mode="clip")
    return _rows_of(np.uint16, 1 << _FRACTION_BITS).take(per_block >> _FRACTION_BITS, axis=0)


@cache
def _rows_of(dtype: type, step: int) -> Array:
    return (np.arange(256) * step).astype(dtype).repeat(MX_BLOCK).reshape(256, MX_BLOCK)


@cache
def _fields(element: FloatFormat) -> tuple[int, int, np.uint8]:
    """An 8-bit format's exponent bias, its number of fraction bits, and its largest code."""
    one, two, top = encode(np.array([1.0, 2.0, element.highest]), element, "rint").tolist()
    return one // (two - one), (two - one).bit_length() - 1, np.uint8(top)


@cache
def _scale_table(rule: MxRule) -> Codes:
    """The scale byte of a block, by the bfloat16 bits of its largest magnitude."""
    exponent, fraction = np.divmod(np.arange(MAGNITUDE + 1), 1 << _FRACTION_BITS)
    scale = exponent - rule.element.emax
    if rule.scale_alg == "cublas":
        significand = 1 + fraction / (1 << _FRACTION_BITS)
        scale += significand * 2**rule.element.emax > rule.element.highest
    return np.where(exponent == 255, _NAN_SCALE, np.maximum(scale, 0)).astype(np.uint8)


@cache
def _shift_table(rule: MxRule) -> Array:
    """What `_by_shifting` adds, indexed like the scales."""
    fields = np.maximum(255 - rule.element.emax - _scale_table(rule).astype(np.int32), 0)
    fields[0] = 0  # a block that counts as zero stays as it is
    return (fields << _FRACTION_BITS).astype(np.uint16)


@cache
def _shifted_code_table(rule: MxRule) -> Codes:
    exponent, fraction = np.divmod(np.arange(MAGNITUDE + 1), 1 << _FRACTION_BITS)
    sizes = np.ldexp(1 + fraction / (1 << _FRACTION_BITS), exponent - 255 + rule.element.emax)
    return encode(np.concatenate([sizes, -sizes]), rule.element, rule.rounding)
