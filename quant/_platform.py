"""The chip that a tiling plan is made for."""

from dataclasses import dataclass

from quant._arguments import whole_number


@dataclass(frozen=True, kw_only=True)
class Platform:
    """What a tiling plan needs to know of a chip. The defaults are those of CANN's unit tests.

    Attributes:
        cores: How many cores share the work.
        buffer_bytes: The size of one core's unified buffer.
    """

    cores: int = 64
    buffer_bytes: int = 245760

    def __post_init__(self) -> None:
        for name in ("cores", "buffer_bytes"):
            object.__setattr__(self, name, whole_number(name, getattr(self, name), least=1))


def checked_platform(platform: object) -> Platform:
    """None stands for the default chip."""
    if not isinstance(platform, Platform | None):
        raise ValueError(f"platform is {platform!r}, but must be a quant.Platform")
    return platform or Platform()
