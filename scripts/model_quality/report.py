"""The result as data, and that data as a Markdown table."""

from dataclasses import asdict
from typing import Any

from scripts.model_quality.measures import (
    TELLING_ERRORS,
    Estimate,
    Scores,
    kl_differs,
    perplexity,
    summarize,
)
from scripts.model_quality.wiring import Formats

SCHEMA_VERSION = 1
_HEADS = (
    "dispatch/combine",
    "perplexity",
    "change, %",
    "KL, millinats",
    "top-1 agreement, %",
    "KL ties with",
)


def as_data(
    unchanged: list[Scores], changed: dict[Formats, list[Scores]], **setting: Any
) -> dict[str, Any]:
    rows = [
        {
            "formats": str(formats),
            **asdict(summarize(windows, unchanged)),
            "kl_ties": [
                str(other)
                for other in changed
                if other != formats and not kl_differs(windows, changed[other])
            ],
            "windows": [window._asdict() for window in windows],
        }
        for formats, windows in changed.items()
    ]
    return {
        "schema_version": SCHEMA_VERSION,
        **setting,
        "unchanged": {
            "perplexity": perplexity(unchanged),
            "windows": [window._asdict() for window in unchanged],
        },
        "rows": rows,
    }


def as_text(data: dict[str, Any]) -> str:
    unchanged = data["unchanged"]
    table = [_HEADS, *map(_cells, data["rows"])]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, tuple("-" * width for width in widths))
    return "\n".join(
        [
            f"{data['model']}: {data['moe_layers']} MoE layers, "
            f"{len(unchanged['windows'])} windows of {data['window']} tokens, "
            f"perplexity {unchanged['perplexity']:.2f} unchanged",
            "",
            *(f"| {' | '.join(map(str.ljust, cells, widths))} |" for cells in table),
            "",
            f"± is one standard error over the windows. A gap of at most {TELLING_ERRORS} standard "
            "errors may be chance.",
            "Such a change in perplexity is in brackets, and such a gap in KL is a tie.",
        ]
    )


def _cells(row: dict[str, Any]) -> tuple[str, ...]:
    change, kl, agreement = (
        Estimate(**row[key]) for key in ("perplexity_change", "kl", "top1_agreement")
    )
    percent = f"{100 * change.value:+z.2f} ± {100 * change.standard_error:.2f}"
    return (
        row["formats"],
        f"{row['perplexity']:.2f}",
        percent if change.differs_from_zero else f"({percent})",
        f"{1000 * kl.value:.2f} ± {1000 * kl.standard_error:.2f}",
        f"{100 * agreement.value:.1f} ± {100 * agreement.standard_error:.1f}",
        ", ".join(row["kl_ties"]),
    )
