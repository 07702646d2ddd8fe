"""`--topology`: a preset's name, or a TOML file with the fields of a `Topology`."""

import difflib
import json
import re
import tomllib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from moecomm._errors import InputError
from moecomm._io.reading import as_text, existing_file, parsing, reason
from moecomm._plan.topology import ONCE_PER, SIZES, TOPOLOGIES, Topology, topology_of

FORMAT_VERSION = 1
_MAX_BYTES = 1 << 16
# The upper limits catch bytes given for gigabytes, and keep every estimate finite.
_REQUIRED = {
    "ranks_per_node": (1, 1_000_000),
    "within_node_gb_per_s": (0.001, 1_000_000),
    "between_nodes_gb_per_s": (0.001, 1_000_000),
    "dispatch_fixed_us": (0, 1_000_000),
    "combine_fixed_us": (0, 1_000_000),
}
_RANGES = {
    **_REQUIRED,
    "within_node_latency_us": (0, 1_000_000),
    "between_nodes_latency_us": (0, 1_000_000),
    "row_us": (0, 1_000_000),
    "peer_us": (0, 1_000_000),
    "dispatch_expert_us": (0, 1_000_000),
    "combine_expert_us": (0, 1_000_000),
    "combine_us_per_row_kb": (0, 1_000_000),
    "tflops": (0.001, 1_000_000),
    "memory_gb_per_s": (0.001, 1_000_000),
}
# tomllib's time and memory grow as the square of the parts in a dotted key.
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){100}""")
_SWITCHES = ("mesh", "gpu")
_KEYS = ("version", "name", *_RANGES, *_SWITCHES, "fitted")


def load_topology(source: str) -> Topology:
    if preset := TOPOLOGIES.get(source.lower()):
        return preset
    try:
        path = existing_file(source)
    except InputError as error:
        raise InputError(f"{error}, or use a preset: {', '.join(TOPOLOGIES)}") from None
    text = _text(path)
    if _DEEP_KEY.search(text):
        raise InputError(f"{str(path)!r} has a key of over 100 parts; check that it is a topology")
    try:
        values = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{str(path)!r} is not valid TOML: {reason(error)}; correct it") from None
    with parsing(path, "TOML"):  # Python refuses even to print a number of thousands of digits
        problem = _first_problem(values)
    if problem:
        key, cause = problem
        raise InputError(f"{str(path)!r}{_place(text, key)}: {cause}")
    values |= {key: float(values[key]) for key in _RANGES if key in values}
    values["name"] = values.get("name") or path.stem
    values["ranks_per_node"] = int(values["ranks_per_node"])
    return topology_of(values)


def as_toml(topology: Topology, remarks: Sequence[str]) -> str:
    """The text of a file that reads back as `topology`. Keys that have no effect are left out."""
    values = {"version": FORMAT_VERSION, **asdict(topology)}
    # Dotted keys, so that a line that is added at the end does not fall into the table.
    values |= {f"fitted.{key}": ends for key, ends in (values.pop("fitted") or {}).items()}
    # JSON spells numbers, lists and printable text as TOML does.
    lines = [
        f"{key} = {json.dumps(value, ensure_ascii=False)}"
        for key, value in values.items()
        if value or key in _REQUIRED
    ]
    return "\n".join([*(f"# {remark}" for remark in remarks), *lines, ""])


def _text(path: Path) -> str:
    with parsing(path, "TOML"):
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(
                f"{str(path)!r} is above a topology's limit of {_MAX_BYTES >> 10} KiB; "
                "check that it is the right file"
            )
        return as_text(path.read_bytes()).replace("\N{NO-BREAK SPACE}", " ")


def _first_problem(values: dict[str, Any]) -> tuple[str, str] | None:
    """A key, and what is wrong with it."""
    version = values.get("version", FORMAT_VERSION)
    if version != FORMAT_VERSION or isinstance(version, bool):
        return "version", f"version is {version!r:.40}, but it must be the number {FORMAT_VERSION}"
    for key in values:
        if key not in _KEYS:
            close = difflib.get_close_matches(key, _KEYS, n=1)
            fix = f"did you mean {close[0]}?" if close else f"use {', '.join(_KEYS)}"
            return key, f"the key {key!r:.60} is not known: {fix}"
    if "version" not in values:
        return "version", f"the format's version is missing: add version = {FORMAT_VERSION}"
    if missing := [key for key in _REQUIRED if key not in values]:
        return missing[0], f"a topology needs {', '.join(missing)}: add each as key = number"
    name = values.get("name", "")
    if not isinstance(name, str) or re.search(r"[\x00-\x1f\x7f-\x9f]", name):
        return "name", f"name is {name!r:.40}, but it must be one line of text, in quotes"
    for key in _SWITCHES:
        if not isinstance(values.get(key, False), bool):
            return key, f"{key} is {values[key]!r:.40}, but it must be true or false, unquoted"
    for key, (least, most) in _RANGES.items():
        value, whole = values.get(key, least), key == "ranks_per_node"
        if type(value) not in (int, float) or not least <= value <= most or (whole and value % 1):
            kind = "whole number" if whole else "number"
            return key, f"{key} is {value!r:.40}, but it must be a {kind} from {least} to {most:,}"
    return _range_problem(values["fitted"]) if "fitted" in values else None


def _range_problem(fitted: Any) -> tuple[str, str] | None:
    keys = (*SIZES, "once_per")
    if not isinstance(fitted, dict) or {*fitted} != {*keys}:
        return "fitted", f"fitted must have the keys {', '.join(keys)}: correct it, or delete it"
    for key, value in fitted.items():
        items = value if isinstance(value, list) else []
        if key == "once_per":
            is_sound = bool(items) and all(item in ONCE_PER for item in items)
            rule = f"a list of some of {', '.join(ONCE_PER)}"
        else:
            is_sound = [*map(type, items)] == [int, int] and 1 <= items[0] <= items[1] < 1 << 63
            rule = "the least and the most, as in [1, 512]"
        if not is_sound:
            return f"fitted.{key}", f"fitted.{key} is {value!r:.40}, but it must be {rule}"
    return None


def _place(text: str, key: str) -> str:
    """tomllib keeps no positions, so this looks for the line that sets the key."""
    for number, line in enumerate(text.split("\n"), 1):
        if re.match(rf"""[\s\["']*{re.escape(key)}["']?\s*[=.\]]""", line):
            return f", line {number}"
    return ""
