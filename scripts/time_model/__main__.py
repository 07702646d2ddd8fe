"""python -m scripts.time_model TIMINGS.csv

Writes the fitted presets and the plot of docs/time-model.md, and prints that page's two tables.
"""

import argparse
from pathlib import Path

from moecomm._fit.table import read_timings
from moecomm._plan.topology import PRESET_FOLDER
from scripts.time_model import plot, presets

PLOT = Path(__file__).parents[2] / "docs" / "images" / "time-model.svg"

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("timings", type=Path)
table = parser.parse_args().timings

fits = presets.fit_all(table)
for name, fit in fits.items():
    (PRESET_FOLDER / f"{name}.toml").write_text(presets.preset_text(name, fit))
timings = read_timings(table, timed=True)
PLOT.write_text(plot.draw({name: fit.topology for name, fit in fits.items()}, timings))
print(*presets.range_rows(fits), "", *presets.error_rows(fits, timings), sep="\n")
