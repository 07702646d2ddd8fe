"""The files that the flags of `run` and `plan` name."""

from argparse import Namespace
from collections.abc import Iterator

from moecomm._io.distinct import Use, require_distinct
from moecomm._model.loading import files_of
from moecomm._model.model import Model
from moecomm._plan.topology import TOPOLOGIES

STANDARD_OUTPUT = "-"  # for --csv


def require_distinct_paths(options: Namespace, model: Model) -> None:
    """Call it before anything is written."""
    if written := list(_written(options)):
        require_distinct(written=written, read=_read(options, model))


def _written(options: Namespace) -> Iterator[Use]:
    for name in ("output", "trace", "report", "csv", "save_placement"):
        path = getattr(options, name, None)
        if path is not None and (name, path) != ("csv", STANDARD_OUTPUT):
            yield f"--{name.replace('_', '-')}", path


def _read(options: Namespace, model: Model) -> Iterator[Use]:
    yield "--input", getattr(options, "input", None)
    yield "--placement", options.placement
    if options.routing.strip().lower() not in ("model", "uniform"):
        yield "--routing", options.routing
    if "topology" in options and options.topology.lower() not in TOPOLOGIES:
        yield "--topology", options.topology
    for protocol in options.protocol:
        yield "--protocol", protocol.rpartition(":")[0] or None
    for path in files_of(options.model, model):
        yield "--model's", path
