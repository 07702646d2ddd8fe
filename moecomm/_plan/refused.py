"""A point of a sweep that cannot work."""

from dataclasses import dataclass
from typing import Self

from moecomm._errors import InputError
from moecomm._protocols.lookup import protocol_name
from moecomm._scenario.scenario import Scenario


@dataclass(frozen=True, kw_only=True)
class Refused:
    """It takes a plan's place in a list, and has the settings that tell the points apart.

    Attributes:
        max_tokens: What `--tokens` gave, if anything.
        error: The line that the point would have got on its own.
    """

    ranks: int
    protocol: str
    quant: str
    max_tokens: int | None
    spare: int | str
    error: str

    @classmethod
    def of(cls, scenario: Scenario, error: InputError) -> Self:
        return cls(
            ranks=scenario.ranks,
            protocol=protocol_name(scenario.protocol),
            quant=scenario.quant,
            max_tokens=scenario.tokens,
            spare=scenario.spare or 0,
            error=str(error),
        )
