"""Checked look-ups in a config.json, where one setting goes by several names."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from moecomm._errors import InputError


@dataclass
class Notes:
    """What to tell of a config. A doubt also means that the block may not be what we compute."""

    all: list[str] = field(default_factory=list)
    in_doubt: bool = False

    def add(self, text: str) -> None:
        self.all.append(text)

    def doubt(self, text: str) -> None:
        self.add(text)
        self.in_doubt = True


@dataclass(frozen=True)
class Keys:
    """One JSON object of the file `source`, found at `prefix`. A null counts as absent.

    `spellings` has what the file calls the keys that were renamed or moved here.
    """

    values: dict[str, Any]
    source: str
    prefix: str = ""
    spellings: Mapping[str, str] = field(default_factory=dict)

    def find(self, *names: str) -> str | None:
        """The name that this config uses for a setting. If it uses several, they must agree."""
        found = [name for name in names if self.has(name)]
        for other in found[1:]:
            if self.values[other] != self.values[found[0]]:
                self.refuse(other, f"agree with {found[0]}, which is {self.values[found[0]]!r:.40}")
        return found[0] if found else None

    def first(self, *names: str) -> str | None:
        """The first of these that the config has, whatever the others say."""
        return next(filter(self.has, names), None)

    def has(self, *names: str) -> bool:
        return any(self.values.get(name) is not None for name in names)

    def count(self, *names: str, most: int, least: int = 1, default: int | None = None) -> int:
        name = self.find(*names)
        if name is None and default is not None:
            return default
        value = _whole(self.values[name]) if name else None
        if value is None or not least <= value <= most:
            self.refuse(name or names[0], f"be an integer from {least} to {most:,}")
        return value

    def counts(self, name: str, *, most: int, least: int = 0) -> list[int]:
        values = self.values[name] if self.has(name) else []
        numbers = [_whole(value) for value in values] if isinstance(values, list) else [None]
        good = [number for number in numbers if number is not None and least <= number <= most]
        if len(good) < len(numbers):
            self.refuse(name, f"be a list of integers from {least} to {most:,}")
        return good

    def number(self, *names: str, least: float, most: float, default: float) -> float:
        if (name := self.find(*names)) is None:
            return default
        if type(self.values[name]) not in (int, float) or not least <= self.values[name] <= most:
            self.refuse(name, f"be a number from {least:g} to {most:g}")
        return float(self.values[name])

    def flag(self, *names: str, default: bool) -> bool:
        if (name := self.find(*names)) is None:
            return default
        if self.values[name] not in (True, False):
            self.refuse(name, "be true or false")
        return bool(self.values[name])

    def text(self, *names: str) -> str | None:
        if (name := self.find(*names)) is None:
            return None
        if not isinstance(self.values[name], str):
            self.refuse(name, "be text")
        return str(self.values[name])

    def inside(self, name: str) -> "Keys":
        if self.has(name) and not isinstance(self.values[name], dict):
            self.refuse(name, "be an object")
        return Keys(self.values.get(name) or {}, self.source, f"{self.prefix}{name}.")

    def changed(
        self, values: Mapping[str, Any], spellings: Mapping[str, str] | None = None
    ) -> "Keys":
        return replace(
            self,
            values={**self.values, **values},
            spellings={**self.spellings, **(spellings or {})},
        )

    def without(self, names: Iterable[str]) -> "Keys":
        return self.changed(dict.fromkeys(names))

    def path(self, name: str) -> str:
        """Where the file has this key."""
        return self.prefix + self.spellings.get(name, name)

    def told(self, name: str) -> str:
        """A key and its value, for a message."""
        found = f"{self.values[name]!r:.40}" if self.has(name) else "missing"
        return f"{self.path(name)} is {found}"

    def refuse(self, name: str, rule: str) -> NoReturn:
        raise InputError(f"{self.source!r}: {self.told(name)}, but must {rule}; correct the config")


def _whole(value: object) -> int | None:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if type(value) is int else None
