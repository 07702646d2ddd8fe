"""Finds the recorded routing in what vLLM and SGLang answer: responses, batch output, streams."""

import json
import re
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

_DONE = "[DONE]"
_LINE_START = r"(?<![^\r\n])"
_OTHER_FIELD = r"(?:event|id|retry)?:[^\r\n]*"
_EVENT_STREAM = re.compile(rf'(?:{_OTHER_FIELD}[\r\n]\s*)*data:\s*\{{\s*("|data:)')
_FRAMING = re.compile(rf"{_LINE_START}[ \t]*(?:data:(?P<done>[ \t]*\[DONE\])?|{_OTHER_FIELD})")
# Some versions of vLLM keep the prompt's tokens apart from those of the choices.
_ID_KEYS = ("prompt_routed_experts", "routed_experts")
_PART_KEYS = ("choices", "meta_info")
_BATCH_KEYS = ("response", "body")
_SGLANG_KEYS = ("sglext", "sgl_ext")
_LIKELY_KEY = re.compile(r"routed[\W_]?experts", re.IGNORECASE)


class Found(NamedTuple):
    """A recording, and its place in the file. Events about one choice have the same `series`."""

    place: str
    value: Any
    series: Hashable


def is_event_stream(start: str) -> bool:
    return bool(_EVENT_STREAM.match(start))


def without_framing(stream: str) -> str:
    """The JSON of a stream's events, each on the line where it was. [DONE] becomes a string."""
    return _FRAMING.sub(lambda framing: json.dumps(_DONE) if framing["done"] else "", stream)


def routed_experts(text: str, *, is_stream: bool) -> tuple[list[Found], list[str]]:
    """Each recording in JSON that holds one value, or several in a row, as a log does.

    Also returns the places of the keys that look like a recording, and are not read.
    """
    events, streams = [], 0
    for document in _documents(text):
        if is_stream and document == _DONE:
            streams += 1
        else:
            events.append((document, _Owner(stream=streams if is_stream else None)))
    reader, found, unread = _Reader(), [], []
    for at, (document, owner) in enumerate(events):
        place = f"[{at}]" if len(events) > 1 else ""
        found += reader.in_value(document, place, owner)
        unread += [key for key in _likely_keys(document, place) if key not in reader.seen]
    return found, unread


def _documents(text: str) -> Iterator[Any]:
    decoder, visible, end = json.JSONDecoder(), re.compile(r"\S"), 0
    while start := visible.search(text, end):
        document, end = decoder.raw_decode(text, start.start())
        yield document


class _Owner(NamedTuple):
    """Whose tokens a part of the file is about, as far as it says."""

    stream: int | None
    request: str | None = None
    choice: int = 0


class _Reader:
    def __init__(self) -> None:
        self.seen: set[str] = set()

    def in_value(self, value: Any, place: str, owner: _Owner) -> list[Found]:
        if isinstance(value, dict):
            return self._in_object(value, place, owner)
        if not _holds_parts(value):
            return [Found(place, value, place)]
        found = []
        for at, item in enumerate(value):
            its = owner._replace(choice=at) if place.endswith(".choices") else owner
            found += self.in_value(item, f"{place}[{at}]", its)
        return found

    def _in_object(self, value: dict[str, Any], place: str, owner: _Owner) -> list[Found]:
        def below(keys: tuple[str, ...], *kinds: type) -> list[Found]:
            held = [key for key in keys if isinstance(value.get(key), kinds)]
            return [one for k in held for one in self.in_value(value[k], f"{place}.{k}", owner)]

        if isinstance(value.get("id"), str):
            owner = owner._replace(request=value["id"])
        if isinstance(value.get("index"), int):
            owner = owner._replace(choice=value["index"])
        known = owner.stream is not None or owner.request
        found = [
            Found(f"{place}.{key}", value[key], (owner if known else place, key))
            for key in _ID_KEYS
            if value.get(key) is not None
        ]
        self.seen.update(one.place for one in found)
        found += below(_PART_KEYS, dict, list) + below(_BATCH_KEYS, dict)
        # SGLang's extension repeats the first choice, so it counts only if the choices say nothing.
        extension = below(_SGLANG_KEYS, dict)
        return found or extension


def _holds_parts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict | str) for item in value)


def _likely_keys(value: Any, place: str) -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            if not _LIKELY_KEY.search(key):
                yield from _likely_keys(inner, f"{place}.{key}")
            elif inner and isinstance(inner, str | list | dict):  # and so no flag or count
                yield f"{place}.{key}"
    elif _holds_parts(value):
        for at, item in enumerate(value):
            yield from _likely_keys(item, f"{place}[{at}]")
