"""Plans as CSV, one a row."""

import csv
import io
import re

from moecomm._plan.plan import Plan

FORMAT_VERSION = 1
_FORMULA_MARKS = ("=", "+", "-", "@")
_COPIED = ("ranks", "nodes", "protocol", "quant", "dtype", "tokens")
_LATER = ("expert_quant", "combine_quant", "shared_ranks", "micro_batches")  # old columns stay put
_SIZES = ("window_bytes", "hccl_buffsize_mib", "host_bytes")


def as_csv(plans: list[Plan]) -> bytes:
    """In UTF-8, whatever the locale."""
    rows, text = [_row(plan) for plan in plans], io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")  # a file's name can hold anything


def _row(plan: Plan) -> dict[str, object]:
    row: dict[str, object] = {
        "model": _as_text(plan.model.name),
        "topology": _as_text(plan.topology.name),
        "routing": _as_text(plan.routing),
        **{key: getattr(plan, key) for key in (*_COPIED, *_SIZES)},
        "hottest_rank": plan.rank_load.hottest,
        "rank_imbalance": round(plan.rank_load.imbalance, 4),
    }
    for name, phase in (("dispatch", plan.dispatch), ("combine", plan.combine)):
        row[f"{name}_bytes"] = phase.bytes
        row[f"{name}_bytes_between_nodes"] = phase.bytes_between_nodes
        row[f"{name}_estimated_us"] = round(phase.time_us, 2)
    if plan.operator_limits:
        row["hccl_buffsize_mib"] = ""  # no value makes the operators run
    return row | {
        "warnings": "; ".join(plan.warnings),
        "schema_version": FORMAT_VERSION,
        "operator_limits": "; ".join(plan.operator_limits),
        **{key: getattr(plan, key) for key in _LATER},
    }


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that begins like a formula, unless an apostrophe leads."""
    name = re.sub(r"[\x00-\x1f]", " ", name)
    return f"'{name}" if name.lstrip().startswith(_FORMULA_MARKS) else name
