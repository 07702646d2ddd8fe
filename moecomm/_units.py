"""Numbers as people read them."""

MIB = 1 << 20


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def byte_unit(size: float) -> tuple[str, int]:
    """The unit in which `size` has at most four digits, and that unit's size."""
    for power, name in enumerate(("B", "KiB", "MiB", "GiB")):
        if size < 10_000 * 1024**power:
            return name, 1024**power
    return "TiB", 1024**4


def in_bytes(size: float) -> str:
    name, unit = byte_unit(size * 10)
    return f"{size / unit:.{0 if unit == 1 else 1}f} {name}"


def in_seconds(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.1f} ms"


def as_error(error: float | None) -> str:
    return "not finite" if error is None else f"{error:.3g}"
