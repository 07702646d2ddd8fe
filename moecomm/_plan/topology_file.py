"""`--topology`: a preset's name, or a TOML file with the fields of a `Topology`."""

import difflib
import re
import tomllib
from pathlib import Path
from typing import Any

from moecomm._errors import InputError
from moecomm._io.reading import as_text, existing_file, parsing, reason
from moecomm._plan.topology import TOPOLOGIES, Topology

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
    "tflops": (0.001, 1_000_000),
    "memory_gb_per_s": (0.001, 1_000_000),
}
_SWITCHES = ("mesh", "gpu")
_KEYS = ("version", "name", *_RANGES, *_SWITCHES)


def load_topology(source: str) -> Topology:
    if preset := TOPOLOGIES.get(source.lower()):
        return preset
    try:
        path = existing_file(source)
    except InputError as error:
        raise InputError(f"{error}, or use a preset: {', '.join(TOPOLOGIES)}") from None
    text = _text(path)
    try:
        values = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{str(path)!r} is not valid TOML: {reason(error)}; correct it") from None
    with parsing(path, "TOML"):  # Python refuses even to print a number of thousands of digits
        problem = _first_problem(values)
    if problem:
        key, cause = problem
        raise InputError(f"{str(path)!r}{_place(text, key)}: {cause}")
    del values["version"]
    values |= {key: float(values[key]) for key in _RANGES if key in values}
    values["name"] = values.get("name") or path.stem
    values["ranks_per_node"] = int(values["ranks_per_node"])
    return Topology(**values)


def _text(path: Path) -> str:
    with parsing(path, "TOML"):
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(
                f"{str(path)!r} is above a topology's limit of {_MAX_BYTES >> 10} KiB; "
                "check that it is the right file"
            )
        text = as_text(path.read_bytes())
    return re.sub(r"\r\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ")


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
    return None


def _place(text: str, key: str) -> str:
    """tomllib keeps no positions, so this looks for the line that sets the key."""
    for number, line in enumerate(text.split("\n"), 1):
        if re.match(rf"""[\s\["']*{re.escape(key)}["']?\s*[=.\]]""", line):
            return f", line {number}"
    return ""
