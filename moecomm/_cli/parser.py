"""The flags. This module imports nothing heavy, so that `--help` is instant."""

import argparse
from collections.abc import Callable
from typing import Any, NoReturn

from moecomm import __version__
from moecomm._errors import InputError

_FORMATS = "none, int8, int4, fp8, mxfp8, mxfp8-e5m2, mxfp4 or mxfp4-e1m2"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="moecomm",
        description="A simulator for the communication in Mixture-of-Experts layers.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"moecomm {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary, add_flags in (
        ("run", "run one MoE layer on N ranks, and verify it bit for bit", _run_flags),
        ("doctor", "check this machine's MPI, launcher and shared memory", None),
    ):
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if add_flags:
            add_flags(command)
        command.add_argument("--json", action="store_true", help="print one JSON object instead")
    return parser


def _run_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-n", "--ranks", type=_count(1), metavar="N", help="default: the launcher's, or 4")
    add("--ranks-per-node", type=_count(1), metavar="N", help="split the ranks into nodes")
    add("--backend", choices=("mpi", "sim"), default="mpi", help="default: mpi")
    add(
        "--model",
        default="granite-1b",
        help="a preset, config.json, checkpoint folder or Hugging Face id (default: granite-1b)",
    )
    add("--layer", type=_count(0), default=0, metavar="N", help="which layer (default: 0)")
    add("--tokens", type=_count(0), metavar="N", help="seeded tokens per rank (default: 128)")
    add("--input", metavar="FILE", help="real tokens instead, from .safetensors or .npz")
    add("--output", metavar="FILE", help="write the result to .safetensors or .npz")
    add(
        "--quant",
        action=_List,
        default=["int8"],
        metavar="FORMAT",
        help=f"{_FORMATS} (default: int8); several, as in none,fp8, are compared in one table",
    )
    add("--norm", action="store_true", help="start with the fused add + RMS norm (MX formats)")
    add("--dtype", default="bfloat16", help="bfloat16 or float16 (default: bfloat16)")
    add("--rounding", default="round", help="combine's ties: round (away; default) or rint (even)")
    add("--protocol", default="counter", help="default: counter")
    add("--rounds", type=_count(1), default=1, metavar="N", help="default: 1")
    add("--seed", type=_count(0), default=0, metavar="N", help="default: 0")


class _List(argparse.Action):
    """Gathers `--flag a,b`, `--flag a b` and `--flag a --flag b` alike, without repeats."""

    def __init__(self, *, item: Callable[[str], Any] = str, **options: Any) -> None:
        super().__init__(nargs="+", **options)
        self._item = item

    def __call__(
        self, parser: Any, namespace: argparse.Namespace, values: Any, flag: str | None = None
    ) -> None:
        earlier = getattr(namespace, self.dest)
        try:
            words = ",".join(values).replace(",", " ").split() or [""]
            items = [*([] if earlier is self.default else earlier), *map(self._item, words)]
        except argparse.ArgumentTypeError as error:
            raise argparse.ArgumentError(self, str(error)) from None
        setattr(namespace, self.dest, list(dict.fromkeys(items)))


def _count(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} must be a whole number, at least {least}")
        return int(text)

    return parse
