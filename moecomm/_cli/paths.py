"""The files that the flags of `run` and `plan` name."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from moecomm._errors import InputError
from moecomm._files.distinct import Use, require_distinct
from moecomm._files.models import _resolve
from moecomm._files.presets import PRESETS
from moecomm._files.reading import read_json_object
from moecomm._files.shards import _INDEX, _SINGLE
from moecomm._files.sources import CONFIG
from moecomm._plan.topology import TOPOLOGIES

STANDARD_OUTPUT = "-"  # for --csv


def require_distinct_paths(options: Namespace) -> None:
    """Call it before anything is written."""
    if written := list(_written(options)):
        require_distinct(written=written, read=_read(options))


def _written(options: Namespace) -> Iterator[Use]:
    for name in ("output", "trace", "report", "csv", "save_placement"):
        path = getattr(options, name, None)
        if path is not None and (name, path) != ("csv", STANDARD_OUTPUT):
            yield f"--{name.replace('_', '-')}", path


def _read(options: Namespace) -> Iterator[Use]:
    yield "--input", getattr(options, "input", None)
    yield "--placement", options.placement
    if options.routing.strip().lower() not in ("model", "uniform"):
        yield "--routing", options.routing
    if "topology" in options and options.topology.lower() not in TOPOLOGIES:
        yield "--topology", options.topology
    for protocol in options.protocol:
        yield "--protocol", protocol.rpartition(":")[0] or None
    for path in _model_files(options.model):
        yield "--model's", path


def _model_files(source: str) -> list[Path]:
    """A lone config, or all the files of a checkpoint, whichever layer is wanted."""
    if source in PRESETS:
        return []
    if isinstance(place := _resolve(source), Path):
        return [place]
    if (config := place.find(CONFIG)) is None:
        return []
    names, index = {CONFIG, _SINGLE, _INDEX}, config.with_name(_INDEX)
    with suppress(InputError):  # there may be no index, and a damaged one is reported elsewhere
        if isinstance(shards := read_json_object(index).get("weight_map"), dict):
            names.update(map(str, shards.values()))
    return [config.parent / name for name in sorted(names)]
