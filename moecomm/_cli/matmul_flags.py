"""The flags of `moecomm matmul`. Like the parser, this module imports nothing heavy."""

import argparse
import re

from moecomm import _defaults as defaults
from moecomm._fused.names import OPERAND_FORMATS, OPERATORS

_DEFAULT = "default: %(default)s"


def matmul_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "operator",
        choices=OPERATORS,
        help="all-gather comes before the matmul, reduce-scatter after it",
    )

    work = parser.add_argument_group("the operands, which are seeded")
    _count(work, "--rows", 128, "of A on each rank; for reduce-scatter, of the sum")
    _count(work, "--depth", 512, "K, on each rank")
    _count(work, "--columns", 256, "N, on each rank")
    formats = ", ".join(OPERAND_FORMATS)
    work.add_argument("--quant", default=defaults.QUANT, help=f"{formats} ({_DEFAULT})")
    work.add_argument("--dtype", default=defaults.DTYPE, help=f"bfloat16 or float16 ({_DEFAULT})")
    _count(work, "--seed", defaults.SEED, "also of the simulator's schedule")

    tiling = parser.add_argument_group("the tile plan")
    tiling.add_argument("--tile", type=_pair, default="32x128", metavar="RxC", help=_DEFAULT)
    _count(tiling, "--cores", 4, "of each rank")
    _count(tiling, "--head-slices", 2, "equal slices of a rank's rows before the tail")
    _count(tiling, "--tail-slices", 0, "slices that follow those")
    _count(tiling, "--tail-rows", 0, "in each tail slice")
    tiling.add_argument(
        "--split",
        type=lambda text: text if text == "auto" else _pair(text),
        default="auto",
        metavar="RxC",
        help=f"pieces of each tile of the last round, or auto ({_DEFAULT})",
    )

    run = parser.add_argument_group("the run")
    add = run.add_argument
    launcher = f"default: the launcher's, or {defaults.RUN_RANKS}"
    add("-n", "--ranks", type=_whole, metavar="N", help=launcher)
    add("--ranks-per-node", type=_whole, metavar="N", help="split the ranks into nodes")
    add("--backend", default=defaults.BACKEND, choices=defaults.BACKENDS, help=_DEFAULT)
    _count(run, "--rounds", 3, "calls on the same window")
    add("--trace", metavar="FILE", help="write a Chrome trace, for ui.perfetto.dev")


def _count(group: argparse._ArgumentGroup, flag: str, default: int, meaning: str) -> None:
    group.add_argument(
        flag, type=_whole, default=default, metavar="N", help=f"{meaning} ({_DEFAULT})"
    )


def _whole(text: str) -> int:
    if not re.fullmatch(r"\s*\d{1,20}\s*", text):
        raise argparse.ArgumentTypeError(f"{text!r} must be a whole number of up to 20 digits")
    return int(text)


def _pair(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*([1-9]\d{0,19})\s*[xX,]\s*([1-9]\d{0,19})\s*", text)):
        raise argparse.ArgumentTypeError(f"{text!r} must be rows and columns, as in 2x4")
    return int(match[1]), int(match[2])
