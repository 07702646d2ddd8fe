"""Finds the recorded routing in what vLLM and SGLang answer: responses, batch output, streams."""

import json
import re
from collections.abc import Iterator
from typing import Any

# A value that was found, and its place in the file.
Found = tuple[str, Any]

_LINE_START = r"(?<![^\r\n])"
_OTHER_FIELD = r"(?:event|id|retry)?:[^\r\n]*"
_EVENT_STREAM = re.compile(rf'(?:{_OTHER_FIELD}[\r\n]\s*)*data:\s*\{{\s*("|data:)')
_FRAMING = re.compile(rf"{_LINE_START}[ \t]*(?:data:(?:[ \t]*\[DONE\])?|{_OTHER_FIELD})")
# Some versions of vLLM keep the prompt's tokens apart from those of the choices.
_ID_KEYS = ("prompt_routed_experts", "routed_experts")
_PART_KEYS = ("choices", "meta_info")
_BATCH_KEYS = ("response", "body")
_SGLANG_KEYS = ("sglext", "sgl_ext")


def is_event_stream(start: str) -> bool:
    return bool(_EVENT_STREAM.match(start))


def without_framing(stream: str) -> str:
    """The JSON of a stream's events, each on the line where it was."""
    return _FRAMING.sub("", stream)


def routed_experts(text: str) -> list[Found]:
    """Each recording in JSON that holds one value, or several in a row, as a log does."""
    documents = list(_documents(text))
    return _in_value(documents[0] if len(documents) == 1 else documents, "")


def _documents(text: str) -> Iterator[Any]:
    decoder, visible, end = json.JSONDecoder(), re.compile(r"\S"), 0
    while start := visible.search(text, end):
        document, end = decoder.raw_decode(text, start.start())
        yield document


def _in_value(value: Any, place: str) -> list[Found]:
    if isinstance(value, dict):
        return _in_object(value, place)
    if isinstance(value, list) and all(isinstance(item, dict | str) for item in value):
        return [one for at, item in enumerate(value) for one in _in_value(item, f"{place}[{at}]")]
    return [(place, value)]


def _in_object(value: dict[str, Any], place: str) -> list[Found]:
    def below(keys: tuple[str, ...], *kinds: type) -> list[Found]:
        held = [key for key in keys if isinstance(value.get(key), kinds)]
        return [one for key in held for one in _in_value(value[key], f"{place}.{key}")]

    found = [(f"{place}.{key}", value[key]) for key in _ID_KEYS if value.get(key) is not None]
    found += below(_PART_KEYS, dict, list) + below(_BATCH_KEYS, dict)
    # SGLang's extension repeats the first choice, so it counts only where the choices say nothing.
    return found or below(_SGLANG_KEYS, dict)
