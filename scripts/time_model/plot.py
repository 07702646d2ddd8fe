"""A panel for each preset: time against tokens, the model as lines and measurements as dots."""

from collections import defaultdict
from collections.abc import Iterator
from math import log

from moecomm._fit.cases import Case, Timing
from moecomm._fit.model import Work
from moecomm._plan.topology import Topology
from scripts.time_model.presets import preset_name

_SHAPE = (7168, 256, 8)  # DeepSeek-V3's hidden size, experts and top-k
_COLOURS = {"dispatch": "#0072b2", "combine": "#d55e00"}
_COLUMNS, _LEFT, _TOP = 3, 62, 84
_WIDTH, _HEIGHT, _GAP_X, _GAP_Y = 244, 170, 44, 62
_TOKENS, _TIMES_US = (0.7, 6000), (7, 6000)


def draw(presets: dict[str, Topology], timings: list[Timing]) -> str:
    width = _LEFT + _COLUMNS * (_WIDTH + _GAP_X) - _GAP_X + 16
    height = _TOP + -(-len(presets) // _COLUMNS) * (_HEIGHT + _GAP_Y) - 14
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        'font-family="sans-serif" font-size="11" fill="#222">',
        "<title>Estimated and measured times of dispatch and combine</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        _text(_LEFT, 24, "Lines are estimates, and dots are measurements", 'font-size="15"'),
        _text(_LEFT, 44, "Hidden size 7,168, top-8 of 256 experts. Both axes are logarithmic."),
        _text(width / 2, height - 10, "tokens a rank", 'text-anchor="middle" font-size="12"'),
        _text(-height / 2, 16, "microseconds", 'transform="rotate(-90)" font-size="12"'),
    ]
    for number, (phase, colour) in enumerate(_COLOURS.items()):
        x = width - 190 + 95 * number
        parts += [_line([(x, 30), (x + 20, 30)], colour), _text(x + 26, 34, phase)]
    for number, (name, topology) in enumerate(presets.items()):
        row, column = divmod(number, _COLUMNS)
        x, y = _LEFT + column * (_WIDTH + _GAP_X), _TOP + row * (_HEIGHT + _GAP_Y)
        parts += [f'<g transform="translate({x} {y})">', *_panel(name, topology, timings), "</g>"]
    return "\n".join([*parts, "</svg>", ""])


def _panel(name: str, topology: Topology, timings: list[Timing]) -> Iterator[str]:
    yield _text(0, -8, name, 'font-weight="bold" font-size="12"')
    yield from _grid()
    curves: dict[Case, list[Timing]] = defaultdict(list)
    for row in timings:
        case = row.case
        if preset_name(row.series) == name and (case.hidden, case.experts, case.top_k) == _SHAPE:
            curves[case._replace(tokens=0)].append(row)
    counts = sorted({case.ranks for case in curves})
    for number, ranks in enumerate(counts):
        y = 14 + 15 * number
        yield _line([(8, y), (32, y)], "#555", dashed=bool(number))
        yield _dot(20, y, "#555", hollow=bool(number))
        yield _text(38, y + 4, f"{ranks} ranks")
    for case, rows in curves.items():
        colour, is_larger = _COLOURS[case.phase], case.ranks != counts[0]
        least, most = (extreme(row.case.tokens for row in rows) for extreme in (min, max))
        tokens = sorted({round(least * (most / least) ** (step / 24)) for step in range(25)})
        times = Work.of([case._replace(tokens=count) for count in tokens]).times_us(topology)
        yield _line([*map(_point, tokens, times)], colour, dashed=is_larger)
        for row in rows:
            yield _dot(*_point(row.case.tokens, row.time_us), colour, hollow=is_larger)


def _grid() -> Iterator[str]:
    for tokens in (1, 8, 64, 512, 4096):
        x, _ = _point(tokens, 1)
        yield f'<path d="M{x:.1f} 0V{_HEIGHT}" stroke="#eee"/>'
        yield _text(x, _HEIGHT + 14, f"{tokens:,}", 'text-anchor="middle"')
    for time_us in (10, 100, 1000):
        _, y = _point(1, time_us)
        yield f'<path d="M0 {y:.1f}H{_WIDTH}" stroke="#eee"/>'
        yield _text(-5, y + 4, f"{time_us:,}", 'text-anchor="end"')
    yield f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="none" stroke="#bbb"/>'


def _point(tokens: float, time_us: float) -> tuple[float, float]:
    across = log(tokens / _TOKENS[0]) / log(_TOKENS[1] / _TOKENS[0])
    up = log(time_us / _TIMES_US[0]) / log(_TIMES_US[1] / _TIMES_US[0])
    return _WIDTH * across, _HEIGHT * (1 - up)


def _line(points: list[tuple[float, float]], colour: str, *, dashed: bool = False) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    dashes = ' stroke-dasharray="5 3"' if dashed else ""
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="1.5"{dashes}/>'


def _dot(x: float, y: float, colour: str, *, hollow: bool) -> str:
    fill = "#fff" if hollow else colour
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="2.8" fill="{fill}" stroke="{colour}"/>'


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{words}</text>'
