"""How often a server's tokens chose each expert, from an array, JSON or a table."""

import os
import re
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from moecomm._arrays import Array
from moecomm._errors import InputError, require_path, shown
from moecomm._io.reading import PathLike, as_text, existing_file, parsed_json, parsing, read_text
from moecomm._model.layers import layers_held, listed
from moecomm._model.model import Model
from moecomm._workload.count_table import MOST_COUNT, read_count_table
from moecomm._workload.kinds import NPY, head_of, mapped_npy, refuse_text_above_json
from moecomm._workload.route_log import csv_log_separator, is_json_log

_KEY = "logical_count"  # SGLang's
_SHAPES = "[layers, experts] or [steps, layers, experts]"
_CONVERT = (
    "save the counts as .npy or CSV; for SGLang's recorder that is "
    f'numpy.save("counts.npy", torch.load(FILE, map_location="cpu")["{_KEY}"].numpy())'
)
_SAVE_AS_NPY = "save the counts as .npy"
_JSON = re.compile(r'\{|\[\s*[-\d\[\]{"]')
_MOST_JSON_MIB = 256
_MOST_TABLE_MIB = 64
_MOST_COUNTS = 1 << 28
_COUNTS_AT_A_TIME = 1 << 20


@dataclass(frozen=True, kw_only=True, eq=False)
class Counts:
    """The counts of all steps together.

    Attributes:
        rows: [layers, experts], with or without the zero and copy experts.
        layers: The model's number for each row, if the file gives them.
    """

    file: Path
    model: Model
    rows: Array
    layers: Sequence[int] | None = None
    notes: tuple[str, ...] = ()

    def of_layer(self, layer: int) -> Array:
        """A count for each of the model's ids. A file of one layer serves for any."""
        model, where = self.model, repr(str(self.file))
        numbers = self.layers or layers_held(self.file, len(self.rows), model, layer)
        counts = self.rows[numbers.index(layer)] if layer in numbers else np.zeros(1)
        if not counts[: model.num_experts].any():
            rows = zip(numbers, self.rows[:, : model.num_experts], strict=True)
            others = [number for number, row in rows if row.any() and number in model.moe_layers]
            place = f", layer {layer}" if len(numbers) > 1 else ""
            problem = "all counts are 0" if layer in numbers else "there are no counts"
            fix = f"choose --layer from {listed(others)}" if others else "record it again"
            raise InputError(f"{where}{place}: {problem}, which means not recorded: {fix}")
        # Servers do not count zero and copy experts, so each gets the mean, as in uniform routing.
        return np.append(counts, np.full(model.num_ids - len(counts), counts.mean()))


def counts_source(given: Any) -> str | Array | None:
    """What `--load` or its keyword names: a path or an array."""
    if given is None or isinstance(given, str | os.PathLike):
        return require_path("--load", given)
    try:
        array = np.ma.filled(given, 0) if np.ma.isMaskedArray(given) else np.asarray(given)
    except ValueError:
        raise InputError(f"load is ragged, but it must be {_SHAPES}: make the rows equal") from None
    if array.ndim == 0:
        raise InputError(f"load is {shown(given)}, but it must be a path or an array of counts")
    return array


def read_counts(source: PathLike | Array, model: Model) -> Counts:
    """Errors call an array "load". A file's kind is told from its content."""
    if isinstance(source, np.ndarray):
        return _of_array(Path("load"), source, model)
    file = existing_file(source)
    head = head_of(file, "load", convert=_CONVERT)
    if head.startswith(NPY):
        return _of_array(file, mapped_npy(file, head, _SHAPES), model)
    start = as_text(head).lstrip()
    try:
        return _of_text(file, start, model)
    except InputError:
        if (is_json_log(start) and _KEY not in start) or csv_log_separator(as_text(head)):
            raise InputError(
                f"{str(file)!r} is a route log, which has each token's experts and no counts: "
                "give it to --routing"
            ) from None
        raise


def _of_text(file: Path, start: str, model: Model) -> Counts:
    if _JSON.match(start):
        return _of_array(file, _from_json(file), model)
    refuse_text_above_json(file, start)
    text = read_text(file, _MOST_TABLE_MIB, _SAVE_AS_NPY)
    rows, layers, notes = read_count_table(file, text, model)
    return Counts(file=file, model=model, rows=rows, layers=layers, notes=notes)


def _from_json(file: Path) -> Array:
    with parsing(file, "JSON"):
        value = parsed_json(file, read_text(file, _MOST_JSON_MIB, _SAVE_AS_NPY))
        place = _KEY if isinstance(value, dict) else ""
        if place and _KEY not in value:
            raise InputError(
                f"{str(file)!r} has no {_KEY}, only {reprlib.repr(list(value))}: put the counts "
                f"there, as {_SHAPES}; a recording is for --routing, and a map for --placement"
            )
        value = value[_KEY] if place else value
        shape, first = [], value
        while isinstance(first, list) and first:
            shape.append(len(first))
            first = first[0]
        if len(shape) > 3:
            raise InputError(
                f"{str(file)!r}: the lists are nested {len(shape)} deep: give {_SHAPES}"
            )
        _require_numbers(file, place, value, shape or [0])
        return np.array(value, np.float64)


def _require_numbers(file: Path, place: str, value: Any, shape: list[int]) -> None:
    """NumPy would take true for 1 and "3" for 3, and not say which list is too short."""
    if not shape:
        if type(value) in (int, float):
            return
        problem = f"{reprlib.repr(value)} is no count: use a number, 0 or more"
    elif not isinstance(value, list):
        problem = f"{reprlib.repr(value)} is no list: give the counts as {_SHAPES}"
    elif len(value) != shape[0]:
        problem = f"this list has {len(value)} entries, and the first {shape[0]}: make them equal"
    else:
        if len(shape) > 1 or not {*map(type, value)} <= {int, float}:
            for at, item in enumerate(value):
                _require_numbers(file, f"{place}[{at}]", item, shape[1:])
        return
    raise InputError(f"{str(file)!r}, {place or 'top level'}: {problem}")


def _of_array(file: Path, array: Array, model: Model) -> Counts:
    where = repr(str(file))
    if array.dtype.kind not in "iuf":
        kind = f"{array.dtype!s:.40}"
        raise InputError(f"{where}: the values are {kind}, not numbers: save the counts")
    if not array.size or array.ndim not in (1, 2, 3) or array.shape[-1] not in _widths(model):
        raise InputError(
            f"{where}: the shape is {list(array.shape)}, but it must be {_SHAPES} with the model's "
            f"{model.num_experts} experts: check --model and the order of axes"
        )
    if array.size > _MOST_COUNTS:
        raise InputError(
            f"{where}: there are {array.size:,} counts, but the limit is {_MOST_COUNTS:,}: "
            "add up the steps"
        )
    steps = array.reshape((1,) * (3 - array.ndim) + array.shape)
    layers_held(file, steps.shape[1], model, model.moe_layers[0])
    rows, at_a_time = np.zeros(steps.shape[1:]), max(1, _COUNTS_AT_A_TIME // steps[0].size)
    for start in range(0, len(steps), at_a_time):
        with np.errstate(invalid="ignore", over="ignore"):  # NaN and infinity are refused next
            part = np.asarray(steps[start : start + at_a_time], np.float64)
        if not (is_count := (part >= 0) & (part <= MOST_COUNT)).all():
            step, *rest = first = np.argwhere(~is_count)[0].tolist()
            raise InputError(
                f"{where}, at {[start + step, *rest][-array.ndim :]}: {part[tuple(first)]:g} is "
                f"no count: use a number from 0 to {MOST_COUNT:g}"
            )
        rows += part.sum(axis=0)
    return Counts(file=file, model=model, rows=rows)


def _widths(model: Model) -> tuple[int, int]:
    return model.num_experts, model.num_ids
