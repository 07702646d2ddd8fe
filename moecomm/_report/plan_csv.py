"""Plans as CSV, one a row."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import asdict

from moecomm._plan.plan import Plan
from moecomm._plan.refused import Refused

FORMAT_VERSION = 1
_FORMULA_MARKS = ("=", "+", "-", "@")
_COPIED = ("ranks", "nodes", "protocol", "quant", "dtype", "tokens")
_LATER = (  # these follow the first release's columns, which keep their places
    *("expert_quant", "combine_quant", "shared_ranks", "micro_batches", "layer", "max_tokens"),
    *("spare", "library", "worst_case_rows", "served_by"),
)
_SIZES = ("window_bytes", "hccl_buffsize_mib", "host_bytes")


def as_csv(points: Sequence[Plan | Refused]) -> bytes:
    """In UTF-8, whatever the locale."""
    rows = [_row(each) if isinstance(each, Plan) else _refused(each) for each in points]
    text = io.StringIO()
    columns = next(list(row) for row in rows if not row["error"])
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")  # a file's name can hold anything


def _row(plan: Plan) -> dict[str, object]:
    row: dict[str, object] = {
        "model": _as_text(plan.model.name),
        "topology": _as_text(plan.topology.name),
        "routing": _as_text(plan.routing),
        **{key: getattr(plan, key) for key in (*_COPIED, *_SIZES)},
        "protocol": _as_text(plan.protocol),
        "hottest_rank": plan.rank_load.hottest,
        "rank_imbalance": round(plan.rank_load.imbalance, 4),
    }
    for name, phase in (("dispatch", plan.dispatch), ("combine", plan.combine)):
        row[f"{name}_bytes"] = phase.bytes
        row[f"{name}_bytes_between_nodes"] = phase.bytes_between_nodes
        row[f"{name}_estimated_us"] = round(phase.time_us, 2)
    if plan.operator_limits:
        row["hccl_buffsize_mib"] = ""  # no value makes the operators run
    saved = plan.step.overlap_saves_us
    return row | {
        "warnings": "; ".join(plan.warnings),
        "schema_version": FORMAT_VERSION,
        "operator_limits": "; ".join(plan.operator_limits),
        **{key: getattr(plan, key) for key in _LATER},
        "experts_estimated_us": plan.experts and round(plan.experts.time_us, 2),
        "step_estimated_us": round(plan.step.time_us, 2),
        "overlap_saves_estimated_us": None if saved is None else round(saved, 2),
        "error": "",
    }


def _refused(point: Refused) -> dict[str, object]:
    texts = {"protocol": _as_text(point.protocol), "error": _as_text(point.error)}
    return asdict(point) | texts | {"schema_version": FORMAT_VERSION}


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that begins like a formula, unless an apostrophe leads."""
    name = re.sub(r"[\x00-\x1f]", " ", name)
    return f"'{name}" if name.lstrip().startswith(_FORMULA_MARKS) else name
