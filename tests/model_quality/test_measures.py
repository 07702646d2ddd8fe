"""The scores and their table, on examples that are worked out here. These need no torch."""

import math

import numpy as np
import pytest

from scripts.model_quality import report
from scripts.model_quality.measures import Scores, score
from scripts.model_quality.wiring import Formats


def test_kl_is_weighted_by_the_unchanged_model_and_the_loss_is_the_changed_models():
    unchanged = np.log([[0.5, 0.25, 0.25], [0.1, 0.2, 0.7]]) + 900  # exp would overflow
    changed = np.log([[0.125, 0.75, 0.125], [0.1, 0.2, 0.7]]) - 900
    kl = 0.5 * math.log(4) + 0.25 * math.log(1 / 3) + 0.25 * math.log(2)
    loss = math.log(8) + math.log(5)
    assert score(changed, unchanged, np.array([0, 1])) == pytest.approx((loss / 2, kl / 2, 0.5))


def test_the_table_marks_what_may_be_chance():
    # Over these two windows, a standard error is half of the gap between them.
    unchanged = [Scores(math.log(2), 0, 1), Scores(math.log(50), 0, 1)]

    def windows(extra_losses, kls, agreements):
        each = zip(unchanged, extra_losses, kls, agreements, strict=True)
        return [Scores(old.loss + extra, kl, agreed) for old, extra, kl, agreed in each]

    changed = {
        Formats(): windows((-0.01, 0.01), (0.001, 0.003), (1, 0.9)),
        Formats("int8"): windows((0.01, 0.03), (0.002, 0.0034), (0.9, 0.9)),
        # Its KL overlaps the others' errors, but is higher by about the same in each window.
        Formats("int4", "int8"): windows(np.log((1.9, 4 / 1.9)), (0.0025, 0.004), (0.5, 0.7)),
    }
    data = report.as_data(unchanged, changed, model="m", moe_layers=3, window=4)
    head, _, _, _, *rows = report.as_text(data).splitlines()
    assert head == "m: 3 MoE layers, 2 windows of 4 tokens, perplexity 10.00 unchanged"
    assert [[cell.strip() for cell in row.split("|")[1:-1]] for row in rows[:3]] == [
        ["none/none", "10.00", "(+0.00 ± 1.00)", "2.00 ± 1.00", "95.0 ± 5.0", "int8/none"],
        ["int8/none", "10.20", "(+2.02 ± 1.02)", "2.70 ± 0.70", "90.0 ± 0.0", "none/none"],
        ["int4/int8", "20.00", "+100.00 ± 10.26", "3.25 ± 0.75", "60.0 ± 10.0", ""],
    ]
