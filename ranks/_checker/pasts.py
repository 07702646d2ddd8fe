"""Sets of events, each of which has a number: its bit.

An int is the quickest such set, but is as long as its highest bit. A run on n ranks has about n * n
events and as many sets, so ints alone would take memory as the fourth power of n. Most of those
sets are a few events, or a few more than their actor knew, and a large run keeps them in that form.
"""

from collections.abc import Set

_MOST_LISTED = 64


class Listed:
    """The events of `shared`, which is never copied to add one, and those listed in `bits`."""

    __slots__ = ("bits", "shared")

    def __init__(self, shared: int, bits: tuple[int, ...]) -> None:
        self.shared = shared
        self.bits = bits

    def __or__(self, other: "Past") -> "Past":
        if isinstance(other, int):
            if not other or other is self.shared:
                return self
            return Listed(_union(self.shared, other), self.bits)
        bits, more = self.bits, other.bits
        if len(more) > 1:
            bits = tuple({*bits, *more})
        elif more[0] not in bits:  # the common case, made quick
            bits += more
        joined = Listed(_union(self.shared, other.shared), bits)
        return joined if len(bits) <= _MOST_LISTED else int(joined)

    __ror__ = __or__

    def __int__(self) -> int:
        whole = self.shared
        for bit in self.bits:
            whole |= 1 << bit
        return whole

    def __rshift__(self, bit: int) -> int:
        """Right only in its lowest bit, so that `past >> bit & 1` serves both forms."""
        return bit in self.bits or self.shared >> bit

    def within(self, shared: int, live: Set[int]) -> "Past":
        """Without the listed events that are not `live`, and with another shared part."""
        bits = tuple([bit for bit in self.bits if bit in live])
        if shared is self.shared and len(bits) == len(self.bits):
            return self
        return Listed(shared, bits) if bits else shared


Past = int | Listed


def listed_if_few(past: Past) -> Past:
    if not (isinstance(past, int) and 0 < past.bit_count() <= _MOST_LISTED):
        return past
    bits = []
    while past:
        bits.append(past.bit_length() - 1)
        past ^= 1 << bits[-1]
    return Listed(0, tuple(bits))


def _union(left: int, right: int) -> int:
    """One of the two itself if that will do, which `|` would copy."""
    if not right or left is right:
        return left
    return left | right if left else right
