"""Recorded routing: arrays, the responses of vLLM and SGLang, route logs and tables.

A file's kind is told from its content, never from its name.
"""

import base64
import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from moecomm._arrays import Array, Ints
from moecomm._errors import InputError
from moecomm._io.reading import PathLike, as_text, existing_file, parsing, read_text
from moecomm._model.layers import layer_counts, layers_held, listed
from moecomm._model.model import Model
from moecomm._transport.routing import NO_EXPERT, first_bad_token
from moecomm._workload.choices import MOST_IDS
from moecomm._workload.kinds import NPY, embedded_npy, head_of, mapped_npy, refuse_text_above_json
from moecomm._workload.responses import is_event_stream, routed_experts, without_framing
from moecomm._workload.route_log import RouteLog, csv_log_separator, is_json_log
from moecomm._workload.routing_table import read_table
from moecomm._workload.table_columns import Table

_MOST_TEXT_MIB = 512
_MOST_TABLE_MIB = 32
_SHAPE = "[tokens, layers, top_k]"
# Base64 of a .npy file, or of int32 ids, whose high bytes are all zeros or all ones.
_BASE64 = re.compile(r"k05VTVBZ|(?=[\w+/]{0,4}(AA|//))[A-Za-z0-9+/=]{8,}[ \t]*(\r|\n|$)")
_JSON = re.compile(r'\{|\[\s*[\[\]{"]|"[A-Za-z0-9+/=\\]+"\s*$')
_SAMPLED_TOKENS = 4096
_OTHER_KINDS = {  # by a key of their JSON
    "logical_count": "give counts to --load",
    "physical_to_logical_map": "give a map to --placement",
    "layer_list": "give a map to --placement",
}


class _Part(NamedTuple):
    """One value of a file, with all its layers."""

    place: str
    array: Array
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Recording:
    """One layer's ids, [tokens, top_k]. `layer` is None if the file has no others."""

    expert_ids: Ints
    layer: int | None = None
    notes: tuple[str, ...] = ()


def open_recording(path: PathLike, model: Model) -> Callable[[int], Recording]:
    """Parses a file once. What it returns gives any of the file's layers, with every id checked."""
    file = existing_file(path)
    head = head_of(file, "routing", convert=f"save the ids as CSV, or with numpy.save as {_SHAPE}")
    if head.startswith(NPY):
        return partial(_one_layer, file, "", mapped_npy(file, head, _SHAPE), model)
    start, text = as_text(head).lstrip(), partial(read_text, file, fix="save the ids as .npy")
    if _BASE64.match(start):
        return partial(_read, file, _part(file, "", text(_MOST_TEXT_MIB), model), model)
    if _JSON.match(start) or _BASE64.match(start.removeprefix('"')):
        if is_json_log(whole := text(_MOST_TEXT_MIB)):
            return _from_log(RouteLog(file, whole, model))
        return _from_json(file, whole, model)
    if is_event_stream(start):
        return _from_json(file, without_framing(text(_MOST_TEXT_MIB)), model, is_stream=True)
    refuse_text_above_json(file, start)
    if separator := csv_log_separator(as_text(head)):  # a leading tab is an empty cell
        return _from_log(RouteLog(file, text(_MOST_TEXT_MIB), model, separator))
    table = Table(file, text(_MOST_TABLE_MIB), model)
    return lambda layer: Recording(*read_table(table, layer))


def recording_of(array: Array, model: Model, layer: int) -> Recording:
    """One layer of an array that is already in memory. Errors call it "routing"."""
    return _one_layer(Path("routing"), "", array, model, layer)


def _from_log(log: RouteLog) -> Callable[[int], Recording]:
    return lambda layer: Recording(*log.read(layer))


def _from_json(
    file: Path, text: str, model: Model, *, is_stream: bool = False
) -> Callable[[int], Recording]:
    with parsing(file, "JSON"):
        found, unread = routed_experts(text, is_stream=is_stream)
    more = f" and {len(unread) - 1:,} more" if len(unread) > 1 else ""
    listing = f"{unread[0].lstrip('.')!r:.120}{more}" if unread else ""
    if not found:
        for key, advice in _OTHER_KINDS.items():
            if f'"{key}"' in text:
                raise InputError(f"{str(file)!r} has {key}, and no token's experts: {advice}")
        fix = (
            f"move the ids at {listing} there"
            if unread
            else "start the server with --enable-return-routed-experts, for SGLang also send "
            "return_routed_experts: true with the request, and save the whole response "
            "(vLLM's chat and completions streams have none); a route log needs lists as topk_ids"
        )
        raise InputError(
            f"{str(file)!r} has no routed_experts in choices, sglext or meta_info: {fix}"
        )
    series: dict[Hashable, list[_Part]] = {}
    filled = 0
    for one in found:
        place = f", {one.place.lstrip('.'):.120}" if one.place else ""
        if (part := _part(file, place, one.value, model)).array.size:
            _require_numbers(f"{str(file)!r}{place}", part.array)
            filled += 1
            _extend(series.setdefault(one.series, []), part)
    parts = [part for held in series.values() for part in held]
    if not parts:
        raise InputError(f"{str(file)!r}: there are no tokens: record it again")
    notes = []
    if len(parts) < filled:
        notes.append("Some events repeat their request's earlier tokens, which count once.")
    if unread:
        notes.append(f"This looks like routing, and is not read: {listing}.")
    return partial(_joined, file, parts, notes, model)


def _joined(
    file: Path, parts: list[_Part], notes: list[str], model: Model, layer: int
) -> Recording:
    found = [_read(file, part, model, layer) for part in parts]
    notes = [*(note for each in found for note in each.notes), *notes]
    ids = np.concatenate([each.expert_ids for each in found])
    return Recording(ids, found[0].layer, tuple(dict.fromkeys(notes)))


def _extend(held: list[_Part], part: _Part) -> None:
    """An event of a stream has either the new tokens alone, or all that came before as well."""
    if _starts_with(part.array, held):
        held.clear()
    elif _starts_with(part.array, held[-1:]):  # after a request that nothing sets apart
        held.pop()
    held.append(part)


@np.errstate(invalid="ignore")  # a signalling NaN is refused later, like any other
def _starts_with(array: Array, parts: list[_Part]) -> bool:
    rest = np.atleast_1d(array)
    for part in parts:
        start, rest = np.split(rest, [len(np.atleast_1d(part.array))])
        if not np.array_equal(start, part.array):
            return False
    return True


def _part(file: Path, place: str, value: Any, model: Model) -> _Part:
    """Decode nested lists, or base64 of a .npy file or of bare int32."""
    # NumPy would make every number as long as the longest text.
    if isinstance(value, list) and str in _innermost_types(value):
        raise _not_numbers(f"{str(file)!r}{place}")
    try:
        if not isinstance(value, str):
            return _Part(place, np.array(value))
        data = base64.b64decode("".join(value.split()), validate=True)
    except ValueError:
        raise InputError(
            f"{str(file)!r}{place}: this is neither whole base64 nor lists of equal lengths: "
            "save the response again"
        ) from None
    if data.startswith(NPY):
        return _Part(place, embedded_npy(file, data, _SHAPE))
    note = "The recording has no header, and is read as int32 [tokens, layers, top_k]."
    return _Part(place, _shaped(file, place, data, model), (note,))


def _innermost_types(items: list[Any]) -> set[type]:
    while (types := set(map(type, items))) == {list}:
        items = list(chain.from_iterable(items))
    return types


def _read(file: Path, part: _Part, model: Model, layer: int) -> Recording:
    found = _one_layer(file, part.place, part.array, model, layer)
    return replace(found, notes=found.notes + part.notes)


def _shaped(file: Path, place: str, data: bytes, model: Model) -> Array:
    """SGLang's bytes as [tokens, layers, top_k], with or without the dense layers."""
    fitting = [
        np.frombuffer(data, "<i4").reshape(-1, layers, model.top_k)
        for layers in (model.layers, len(model.moe_layers))
        if len(data) % (4 * layers * model.top_k) == 0
    ]
    dense = sorted(set(range(model.layers)).difference(model.moe_layers))
    for array in fitting:
        # Either count may divide the length, but only one leaves the dense layers blank.
        if array.shape[1] < model.layers or (array[:, dense] <= 0).all():
            return array
    raise InputError(
        f"{str(file)!r}{place}: {len(data):,} bytes do not make int32 [tokens, layers, "
        f"{model.top_k}] with {layer_counts(model)} layers: check --model, and that none is cut off"
    )


@np.errstate(invalid="ignore", over="ignore")  # NaN, and float16 beside a larger number
def _one_layer(file: Path, place: str, array: Array, model: Model, layer: int) -> Recording:
    where = f"{str(file)!r}{place}"
    _require_shape(where, array, model)
    array = array.reshape(len(array), -1, model.top_k)
    numbers = layers_held(file, array.shape[1], model, layer)
    ids, layered = np.array(array[:, numbers.index(layer)]), len(numbers) > 1
    if layered:
        where += f", layer {layer}"
    if ((ids == 0) | (ids == NO_EXPERT)).all() and (layered or model.top_k > 1 or (ids < 0).all()):
        others = [n for at, n in enumerate(numbers) if (array[:_SAMPLED_TOKENS, at] > 0).any()]
        fix = f"choose --layer from {listed(others)}" if others else "record it again"
        raise InputError(f"{where}: all ids are zeros or -1, which means not recorded: {fix}")
    # A token that was not recorded is zeros in every layer, which no top-2 or more can be.
    blank = np.flatnonzero(~ids.any(axis=1) & (layered and model.top_k > 1))
    blank = blank[~array[blank].any(axis=(1, 2))]
    if len(blank):
        ids[blank] = np.arange(model.top_k)  # passes the checks, which keep the file's numbering
    _require_ids(where, ids, model.num_ids)
    notes = (f"Tokens left out as not recorded: {len(blank):,}.",) if len(blank) else ()
    return Recording(np.delete(ids, blank, 0).astype(np.int64), layer if layered else None, notes)


def _require_numbers(where: str, array: Array) -> None:
    if array.dtype.kind not in "iuf":
        raise _not_numbers(where)


def _not_numbers(where: str) -> InputError:
    return InputError(f"{where}: the values are not all numbers: save expert ids as integers")


def _require_shape(where: str, array: Array, model: Model) -> None:
    top_k = model.top_k
    _require_numbers(where, array)
    if array.size == 0:
        raise InputError(f"{where}: there are no tokens: record it again")
    if array.ndim not in (2, 3) or array.shape[-1] != top_k:
        has_each_expert = array.shape[-1:] == (model.num_experts,)
        raise InputError(
            f"{where}: the shape is {list(array.shape)}, but the model needs "
            f"[tokens, layers, {top_k}] or [tokens, {top_k}]: check --model and the order of axes"
            + (", or give counts to --load" if has_each_expert else "")
        )
    if len(array) * top_k > MOST_IDS:
        raise InputError(
            f"{where}: there are {len(array):,} tokens, but the limit is "
            f"{MOST_IDS // top_k:,}: save a part of them"
        )


def _require_ids(where: str, ids: Array, num_experts: int) -> None:
    if ids.dtype.kind == "f" and len(broken := np.argwhere(ids != np.floor(ids))):
        raise InputError(
            f"{where}: token {broken[0, 0]} has {ids[tuple(broken[0])]}, but ids are whole "
            f"numbers: save the ids, not the weights, with {NO_EXPERT} for no expert"
        )
    if bad := first_bad_token(ids, num_experts):
        raise InputError(f"{where}: token {bad[0]} {bad[1]}")
