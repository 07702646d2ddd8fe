"""Route logs: a row for each token and layer with its ids as a list, in JSON Lines or in CSV."""

import csv
import json
import re
import reprlib
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from moecomm._arrays import Array, Ints
from moecomm._errors import InputError
from moecomm._io.reading import reason, unambiguous
from moecomm._model.layers import listed, model_numbers
from moecomm._model.model import Model
from moecomm._transport.routing import NO_EXPERT, first_bad_token
from moecomm._workload.numerals import number, numbered
from moecomm._workload.table_columns import LAYER_NAMES
from moecomm._workload.table_rows import COMMENT, LONGEST_NAME

_IDS = (
    r"top[ _]?k[ _](?:ids|idx|indices|experts)|expert[ _](?:ids|indices)|(?:selected[ _])?experts"
)
_IDS_NAME = re.compile(_IDS)
_IDS_IN_JSON = re.compile(rf'"(?:{_IDS})"\s*:\s*"?\[', re.IGNORECASE)
_IDS_IN_HEADER = re.compile(rf"""(?:^|([,;\t|]))[ "']*(?:{_IDS})[ "']*(?:([,;\t|])|$)""", re.I)
_LIST_CELL = re.compile(r"[\[(]|\d,?[\s;|]+-?\d|\d,-?\d+,-?\d")  # but 3,0 is one number
# What Python, NumPy and PyTorch print around a list's numbers.
_AROUND_IDS = re.compile(r"(?:np\.\w+|array|tensor)\(|(?:dtype|device)=[\w.:']+|[\[\](),;|']")
_RECORD_START = re.compile(r"[^\s\[\],\0\x1a]")  # a list of records reads as a log of them
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_SETTINGS_CHARACTERS = 1 << 20
# A server warms up on thousands of copies of one token. Real text repeats a choice a few times.
_WARM_UP_ROWS = 64


class _Row(NamedTuple):
    line: int
    layer: Any
    ids: Any


def is_json_log(text: str) -> bool:
    return bool(_IDS_IN_JSON.search(text, 0, _SETTINGS_CHARACTERS)) and "routed_experts" not in text


def csv_log_separator(start: str) -> str | None:
    """None unless `start` is that of a table whose column of ids holds lists."""
    lines = start.splitlines()
    for at, line in enumerate(lines):
        if found := _IDS_IN_HEADER.search(line):
            separator = found[1] or found[2] or ","
            header, *rows = csv.reader(lines[at:], delimiter=separator, skipinitialspace=True)
            if (column := _find(header, _IDS_NAME)) is not None:
                cells = (row[column] for row in rows if len(row) > column)
                return separator if any(map(_LIST_CELL.search, cells)) else None
    return None


class RouteLog:
    """Parses all of `text` at once. Without a `separator` it is JSON."""

    def __init__(self, file: Path, text: str, model: Model, separator: str | None = None) -> None:
        self._file, self._model = file, model
        self._notes: list[str] = []
        self._layers = self._gathered(self._csv(text, separator) if separator else self._json(text))

    def read(self, layer: int) -> tuple[Ints, int | None, tuple[str, ...]]:
        """The ids, [tokens, top_k]; `layer`, if the log has several; and notes for the user."""
        notes, is_layered = [*self._notes], len(self._layers) > 1
        if not is_layered:
            [layer] = self._layers
            if layer >= 0 and len(self._model.moe_layers) > 1:
                notes.append(f"The log holds only layer {layer}, which stands for any.")
        elif layer not in self._layers:
            held = [each for each in self._layers if each in self._model.moe_layers]
            raise InputError(
                f"{str(self._file)!r} has no rows of layer {layer}: "
                f"choose --layer from {listed(held)}"
            )
        rows = np.frombuffer(self._layers[layer], np.int64).reshape(-1, 1 + self._model.top_k)
        is_warm_up = _in_long_runs(rows[:, 1:])
        if is_warm_up.all():
            notes.append("The log has only long runs of identical rows, and may be all warm-up.")
        elif count := int(is_warm_up.sum()):
            notes.append(f"Identical rows left out as warm-up: {count:,} of {len(rows):,}.")
            rows = rows[~is_warm_up]
        if bad := first_bad_token(rows[:, 1:], self._model.num_ids):
            raise self._error(rows[bad[0], 0], f"this token {bad[1]}")
        if (rows[:, 1:] == NO_EXPERT).all():
            raise self._error(rows[0, 0], "all ids of this layer are -1: record it again")
        return rows[:, 1:].copy(), layer if is_layered else None, tuple(notes)

    def _json(self, text: str) -> Iterator[_Row]:
        decode = json.JSONDecoder(object_pairs_hook=unambiguous).raw_decode
        keys_of = cache(lambda keys: (_key(keys, *LAYER_NAMES), _key(keys, _IDS_NAME)))
        line, start, end = 1, 0, 0
        while found := _RECORD_START.search(text, end):
            line, start = line + text.count("\n", start, found.start()), found.start()
            try:
                record, end = decode(text, start)
            except (ValueError, RecursionError) as error:
                why = getattr(error, "msg", None) or reason(error)
                problem = f"this is not whole JSON ({why}): mend it, or delete it if it was cut off"
                raise self._error(line, problem) from None
            if not isinstance(record, dict):
                raise self._error(line, f"{reprlib.repr(record)} is no record: delete it")
            layer, ids = keys_of(tuple(record))
            yield _Row(line, record.get(layer), record.get(ids))
            if record.get(ids) is None:
                self._check_settings(record)

    def _csv(self, text: str, separator: str) -> Iterator[_Row]:
        lines = (line[0] for line in _LINE.finditer(text.rstrip("\0\x1a")))
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        try:
            header = next(row for row in reader if _find(row, _IDS_NAME) is not None)
            layer, ids = _find(header, *LAYER_NAMES), _find(header, _IDS_NAME)
            assert ids is not None
            for row in reader:
                if row == header or not "".join(row).strip() or COMMENT.match(row[0]):
                    continue
                if len(row) <= max(ids, layer or 0) or "".join(row[len(header) :]).strip():
                    problem = f"this row has {len(row)} cells, but the header has {len(header)}"
                    raise self._error(reader.line_num, f"{problem}: keep each list in quotes")
                label = None if layer is None else row[layer].strip() or None
                yield _Row(reader.line_num, label, row[ids].strip() or None)
        except (csv.Error, StopIteration):
            raise self._error(reader.line_num, "this is no table: check its quotes") from None

    def _check_settings(self, settings: dict[str, Any]) -> None:
        """Another model's ids would pass, if it has fewer experts."""
        theirs, model = settings.get("num_experts"), self._model
        if type(theirs) is int and theirs not in (model.num_experts, model.num_ids):
            self._notes = [
                f"The log's settings give {theirs} experts, but the model has {model.num_experts}."
            ]

    def _gathered(self, rows: Iterator[_Row]) -> "dict[int, array[int]]":
        """Each layer's rows, as a line's number and then its ids. No layer at all is -1."""
        layers: dict[int, array[int]] = defaultdict(lambda: array("q"))
        numbers: dict[str, int] = {}
        for at, (line, label, ids) in enumerate(rows):
            if ids is None:
                if label is None or at == 0:  # settings, which logs that were joined repeat
                    continue
                raise self._error(line, "this row has a layer, but no topk_ids: delete it")
            if (layer := numbers.get(str(label))) is None:
                layer = numbers[str(label)] = self._layer(line, label)
            is_batch = isinstance(ids, list) and bool(ids) and isinstance(ids[0], list)
            for token in ids if is_batch else (ids,):
                try:
                    layers[layer].extend([line, *self._ids(line, token)])
                except OverflowError:
                    raise self._no_ids(line, token) from None
        if not layers:
            raise InputError(f"{str(self._file)!r}: no row has topk_ids: record it again")
        if len(held := sorted(layers)) == 1:
            return dict(layers)
        if -1 in layers:
            raise self._error(layers[-1][0], "this row has no layer, though others do: give it one")
        own = model_numbers(self._file, held, self._model)
        return {ours: layers[theirs] for ours, theirs in zip(own, held, strict=True)}

    def _layer(self, line: int, label: Any) -> int:
        if label is None:
            return -1
        if (value := numbered(str(label))) is not None:
            return value
        raise self._error(line, f"{reprlib.repr(label)} is no layer: write its number")

    def _ids(self, line: int, given: Any) -> list[int]:
        ids = given
        if isinstance(given, str):
            if given.count("[") != given.count("]"):
                problem = f"the list {reprlib.repr(given)} is cut off: keep it whole, and in quotes"
                raise self._error(line, problem)
            ids = list(map(_whole, _AROUND_IDS.sub(" ", given).split()))
        if not isinstance(ids, list):
            raise self._no_ids(line, given)
        if {*map(type, ids)} != {int}:
            ids = [_whole(str(each)) for each in ids]
            if None in ids:
                raise self._no_ids(line, given)
        if len(ids) != self._model.top_k:
            raise self._error(
                line,
                f"this token has {len(ids)} ids, but the model chooses {self._model.top_k} "
                "experts: check --model",
            )
        return ids

    def _no_ids(self, line: int, given: Any) -> InputError:
        problem = f"{reprlib.repr(given)} is no list of ids: use whole numbers, -1 for no expert"
        return self._error(line, problem)

    def _error(self, line: int, problem: str) -> InputError:
        return InputError(f"{str(self._file)!r}, line {line}: {problem}")


def _whole(text: str) -> int | None:
    if text.isdecimal() and len(text) < 10:
        return int(text)
    return None if (value := number(text)) is None or value % 1 else int(value)


def _find(names: Sequence[str], *patterns: re.Pattern[str]) -> int | None:
    """The position of the name that matches the earliest pattern."""
    plain = list(enumerate(name[:LONGEST_NAME].strip("#' ").lower() for name in names))
    return next((at for each in patterns for at, name in plain if each.fullmatch(name)), None)


def _key(keys: Sequence[str], *patterns: re.Pattern[str]) -> str | None:
    return None if (at := _find(keys, *patterns)) is None else keys[at]


def _in_long_runs(ids: Ints) -> Array:
    """For each row, whether it is one of very many identical ones in a row."""
    run = np.append(0, np.cumsum((ids[1:] != ids[:-1]).any(axis=1)))
    return np.asarray(np.bincount(run)[run] >= _WARM_UP_ROWS)
