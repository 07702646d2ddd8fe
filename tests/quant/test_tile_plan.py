from math import ceil

import numpy as np
import pytest

from quant import Platform, plan_matmul

FOUR = Platform(cores=4)


def placed(part):
    return [(tile.round, tile.core, tile.index) for tile in part.tiles]


def test_serpentine_order():
    order = np.full((9, 3), -1)
    for tile in plan_matmul(9, 3, tile=(1, 1)).tiles:
        order[tile.rows, tile.columns] = tile.index
    assert order.T.tolist() == [
        [0, 1, 2, 3, 22, 23, 24, 25, 26],
        [4, 5, 6, 7, 17, 18, 19, 20, 21],
        [8, 9, 10, 11, 12, 13, 14, 15, 16],
    ]


def test_a_slice_starts_on_the_cores_that_the_last_left_idle():
    plan = plan_matmul(4, 3, tile=(1, 1), platform=FOUR, head_slices=2)
    first, second = plan.slices
    assert placed(first) == [(0, 0, 0), (0, 1, 1), (0, 2, 2), (0, 3, 3), (1, 0, 4), (1, 1, 5)]
    assert placed(second) == [(0, 2, 0), (0, 3, 1), (1, 0, 2), (1, 1, 3), (1, 2, 4), (1, 3, 5)]
    assert [(part.carry, part.rounds) for part in plan.slices] == [(0, 2), (2, 2)]
    assert plan.core_elements == (3, 3, 3, 3)


def test_tail_slices_start_again_at_core_0():
    plan = plan_matmul(4, 3, tile=(1, 1), platform=FOUR, tail_slices=2, tail_rows=1)
    assert [part.carry for part in plan.slices] == [0, 0, 3]


@pytest.mark.parametrize("split", [(2, 1), "auto"])
def test_the_split_halves_the_last_two_tiles(split):
    plan = plan_matmul(48, 4, tile=(8, 4), platform=FOUR, split=split)
    assert [(tile.core, tile.index, tile.rows) for tile in plan.tiles[4:]] == [
        (0, 4, slice(32, 36)),
        (1, 4, slice(36, 40)),
        (2, 5, slice(40, 44)),
        (3, 5, slice(44, 48)),
    ]
    assert plan.core_elements == (48, 48, 48, 48)


@pytest.mark.parametrize(
    ("shape", "split", "used"),
    [
        ((8, 16), "auto", (2, 3)),
        ((16, 8), "auto", (3, 2)),
        ((1, 16), "auto", (1, 7)),
        ((16, 16), (2, 4), (1, 1)),
    ],
)
def test_the_split_fits_the_cores(shape, split, used):
    (part,) = plan_matmul(*shape, tile=(16, 16), platform=Platform(cores=7), split=split).slices
    assert part.split == used


def random_case(rng):
    def draw(low, high):
        return int(rng.integers(low, high + 1))

    ranks, heads, tails = draw(1, 4), draw(1, 3), draw(0, 2)
    tail_rows = draw(1, 9) if tails else 0
    return {
        "rows": heads * draw(1, 20) + tails * tail_rows,
        "columns": draw(1, 24),
        "tile": (draw(2, 9), draw(3, 12)),
        "platform": Platform(cores=draw(1, 32)),
        "ranks": ranks,
        "skip_rank": draw(0, ranks - 1) if ranks > 1 and draw(0, 1) else None,
        "head_slices": heads,
        "tail_slices": tails,
        "tail_rows": tail_rows,
        "split": (draw(1, 4), draw(1, 3)),
    }


def test_each_element_is_covered_exactly_once():
    rng = np.random.default_rng(0)
    for number in range(600):
        case = random_case(rng) | ({"split": "auto"} if number % 2 else {})
        plan = plan_matmul(**case)
        covered = np.zeros(plan.shape, int)
        for part in plan.slices:
            assert len({(tile.round, tile.core) for tile in part.tiles}) == len(part.tiles), case
            for tile in part.tiles:
                covered[tile.rows, tile.columns] += 1
        for rank, block in enumerate(np.split(covered, case["ranks"])):
            assert (block == (rank != case["skip_rank"])).all(), case
        assert sum(plan.core_elements) == covered.sum(), case


def kernel_position(i, tile_rows, tile_columns):
    band_rows = min(4, tile_rows)
    full = tile_rows // band_rows - 1
    band = min(i // (band_rows * tile_columns), full)
    if band < full:
        m, n = band * band_rows + i % band_rows, i // band_rows % tile_columns
    else:
        n, m = divmod(i - full * band_rows * tile_columns, tile_rows - full * band_rows)
        m += full * band_rows
    return m, tile_columns - 1 - n if band % 2 else n


def kernel_slice(case, start, height, carry, split):
    """The kernel's view: each core works out its own tile from the round and its number."""
    (tall, wide), cores = case["tile"], case["platform"].cores
    ranks = [rank for rank in range(case["ranks"]) if rank != case["skip_rank"]]
    per_rank, across = ceil(height / tall), ceil(case["columns"] / wide)
    count = per_rank * len(ranks) * across
    for turn, core in np.ndindex(ceil((count + carry) / cores), cores):
        fits = (count + carry - cores * turn) * split[0] * split[1] <= cores
        a, b = split if fits else (1, 1)
        i, piece = turn * cores + core // (a * b) - carry, core % (a * b)
        if not 0 <= i < count:
            continue
        m, n = kernel_position(i, per_rank * len(ranks), across)
        tm, tn = min(tall, height - m % per_rank * tall), min(wide, case["columns"] - n * wide)
        hm, hn = ceil(tm / a), ceil(tn / b)
        row, column = piece % ceil(tm / hm) * hm, piece // ceil(tm / hm) * hn
        top = ranks[m // per_rank] * case["rows"] + start + m % per_rank * tall
        if column < tn:
            rows = slice(top + row, top + min(row + hm, tm))
            yield turn, core, i, rows, slice(n * wide + column, n * wide + min(column + hn, tn))


def test_plans_match_the_kernels_index_arithmetic():
    rng = np.random.default_rng(1)
    for _ in range(300):
        case = random_case(rng)
        heads, tails = case["head_slices"], [case["tail_rows"]] * case["tail_slices"]
        heights = [(case["rows"] - sum(tails)) // heads] * heads + tails
        carry = 0
        for number, (part, height) in enumerate(
            zip(plan_matmul(**case).slices, heights, strict=True)
        ):
            carry = 0 if number == heads else carry
            split = case["split"] if number == len(heights) - 1 else (1, 1)
            expected = list(kernel_slice(case, sum(heights[:number]), height, carry, split))
            assert [(t.round, t.core, t.index, t.rows, t.columns) for t in part.tiles] == expected
            carry = (carry + len(expected)) % case["platform"].cores


@pytest.mark.parametrize(("shape", "skip_rank"), [((0, 5), None), ((5, 0), None), ((5, 5), 0)])
def test_an_empty_output_has_no_work(shape, skip_rank):
    plan = plan_matmul(*shape, tile=(2, 2), platform=FOUR, skip_rank=skip_rank, split="auto")
    assert (plan.tiles, plan.core_elements, plan.slices[0].rounds) == ((), (0, 0, 0, 0), 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": -1}, "rows is -1, but must be an integer, 0 or more"),
        ({"columns": 2.0}, "columns is 2.0"),
        ({"tile": 16}, "tile is 16, but must be a pair"),
        ({"tile": (4, 0)}, r"tile\[1\] is 0"),
        ({"split": "most"}, "split is 'most'"),
        ({"platform": 4}, "must be a quant.Platform"),
        ({"ranks": 2, "skip_rank": 2}, "skip_rank is 2, but must be below ranks, 2"),
        ({"head_slices": 3}, "must divide the 10 rows"),
        ({"tail_rows": 2}, "pass both, or neither"),
        ({"tail_slices": 3, "tail_rows": 4}, "is 12, but must be at most the 10 rows"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        plan_matmul(**{"rows": 10, "columns": 8, "tile": (4, 4)} | options)
