"""The flags. This module imports nothing heavy, so that `--help` is instant."""

import argparse
from collections.abc import Callable
from typing import NoReturn

from moecomm import __version__
from moecomm._errors import InputError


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
    add("--quant", default="int8", help="none, int8 or int4 (default: int8)")
    add("--dtype", default="bfloat16", help="bfloat16 or float16 (default: bfloat16)")
    add("--rounding", default="round", help="combine's ties: round (away; default) or rint (even)")
    add("--protocol", default="counter", help="default: counter")
    add("--rounds", type=_count(1), default=1, metavar="N", help="default: 1")
    add("--seed", type=_count(0), default=0, metavar="N", help="default: 0")


def _count(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} must be a whole number, at least {least}")
        return int(text)

    return parse
