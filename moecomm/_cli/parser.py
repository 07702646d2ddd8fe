"""The flags. This module imports nothing heavy, so that `--help` is instant."""

import argparse
import re
from collections.abc import Callable
from typing import Any, NoReturn

from moecomm import __version__
from moecomm import _defaults as defaults
from moecomm._cli.matmul_flags import matmul_flags
from moecomm._clients.chips import A3, CHIPS
from moecomm._errors import InputError
from moecomm._transport.formats import COMBINE_FORMATS, FORMATS
from moecomm._transport.protocol_names import BUILT_IN_PROTOCOLS

_PROTOCOLS = ", ".join(BUILT_IN_PROTOCOLS)
_DEFAULT = "default: %(default)s"
_MODELS = (
    "a config.json, checkpoint folder or Hugging Face id[@revision], or one of granite-1b, "
    "deepseek-v3, kimi-k2, qwen3-30b, qwen3-235b, mixtral-8x7b and gpt-oss-20b"
)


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
        ("check", "search a protocol for races, deadlocks and other faults", _check_flags),
        ("plan", "size windows and estimate device time, without starting ranks", _plan_flags),
        ("fit", "fit the link model to measured times, and write a topology", _fit_flags),
        ("matmul", "run and verify a matmul that is fused with communication", matmul_flags),
        ("doctor", "check this machine's MPI, launcher and shared memory", None),
    ):
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if add_flags:
            add_flags(command)
        command.add_argument("--json", action="store_true", help="print one JSON object instead")
    summary = "run a command's own torch_npu or DeepEP code on the CPU"
    _exec_flags(commands.add_parser("exec", help=summary, description=summary, allow_abbrev=False))
    return parser


def _exec_flags(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [--chip NAME] [--timeout SECONDS] COMMAND..."
    add = parser.add_argument
    add("words", nargs=argparse.REMAINDER, metavar="COMMAND", help="such as pytest or torchrun")
    add("--chip", default=A3, metavar="NAME", help=f"{', '.join(CHIPS)} ({_DEFAULT})")
    add(
        "--timeout",
        type=_real,
        default=defaults.EXEC_TIMEOUT_SECONDS,
        metavar="SECONDS",
        help=f"how long a rank waits while no other makes a call ({_DEFAULT})",
    )


def _run_flags(parser: argparse.ArgumentParser) -> None:
    _scenario_flags(parser, ranks=None, routing=defaults.RUN_ROUTING)
    add = parser.add_argument_group("the run").add_argument
    add("--backend", default=defaults.BACKEND, metavar="{mpi,sim}", help=_DEFAULT)
    add(
        "--rounds",
        type=_number,
        default=defaults.ROUNDS,
        metavar="N",
        help=f"on the same windows ({_DEFAULT})",
    )
    add("--input", metavar="FILE", help="real tokens, from .safetensors or .npz")
    add("--smooth", action="store_true", help="smooth tokens for each expert (integer formats)")
    add(
        "--rounding",
        default=defaults.ROUNDING,
        help=f"combine's ties: round (away from zero) or rint (to even) ({_DEFAULT})",
    )
    add(
        "--exchange-only",
        action=argparse.BooleanOptionalAction,
        help="load no experts, so that the error is the wire's alone "
        "(default: only if they are unsupported, or seeded and huge)",
    )
    add("--output", metavar="FILE", help="write the result to .safetensors or .npz")
    add("--trace", metavar="FILE", help="write a Chrome trace, for ui.perfetto.dev")
    add("--report", metavar="FILE", help="write a self-contained HTML report")

    add = parser.add_argument_group("the norm").add_argument
    add("--norm", action="store_true", help="start with the fused add + RMS norm (MX formats)")
    add("--norm-beta", metavar="BETA", help="add a number, or a .npy file with one for each column")
    add("--norm-scale-alg", metavar="RULE", help="ocp (the default), or for FP8 cublas")
    add("--norm-rounding", metavar="MODE", help="rint (the default), or for FP4 round or floor")


def _plan_flags(parser: argparse.ArgumentParser) -> None:
    _scenario_flags(parser, ranks=[defaults.PLAN_RANKS], routing=defaults.PLAN_ROUTING)
    add = parser.add_argument_group("the plan").add_argument
    add(
        "--topology",
        default=defaults.TOPOLOGY,
        help=f"a TOML file, or a preset such as ascend-a3 or h100-deepep-ll-2025 ({_DEFAULT})",
    )
    add(
        "--library",
        default=defaults.LIBRARY,
        help=f"whose buffer to size: {', '.join(defaults.LIBRARIES)} ({_DEFAULT})",
    )
    for flag, default, peak in (
        ("--flops-efficiency", defaults.FLOPS_EFFICIENCY, "FLOPS"),
        ("--memory-efficiency", defaults.MEMORY_EFFICIENCY, "memory bandwidth"),
    ):
        words = f"the share of the peak {peak} that the experts reach ({_DEFAULT})"
        add(flag, type=_real, default=default, metavar="SHARE", help=words)
    add(
        "--attention-us",
        type=_real,
        default=defaults.ATTENTION_US,
        metavar="US",
        help="a layer's time besides its experts and their exchange, for the step time",
    )
    add(
        "--timeline",
        action="store_true",
        help="run the exchange on a simulated clock, for its timeline and critical path "
        "(a protocol of your own always is)",
    )
    add("--trace", metavar="FILE", help="write that timeline for ui.perfetto.dev")
    add("--csv", metavar="FILE", help="write the table as CSV; - is standard output")
    add("--report", metavar="FILE", help="write a self-contained HTML report")


def _fit_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("timings", metavar="TABLE", help="a CSV file with a measured dispatch or combine a row")
    add("--series", metavar="NAME", help="the machine and kernel to fit, if there are several")
    add("--output", metavar="FILE", help="write the topology as TOML, for plan --topology")
    add("--predict", metavar="TABLE", help="estimate the times of these rows, which need none")


def _scenario_flags(
    parser: argparse.ArgumentParser, *, ranks: list[int] | None, routing: str
) -> None:
    add = parser.add_argument_group("what to compare (each takes a list, as in 2,4)").add_argument
    add(
        "-n",
        "--ranks",
        action=_List,
        item=_number,
        default=ranks,
        metavar="N",
        help=f"default: {ranks[0]}"
        if ranks
        else f"default: the launcher's, or {defaults.RUN_RANKS}",
    )
    add(
        "--quant",
        action=_List,
        default=[defaults.QUANT],
        help=f"the format of dispatched rows, and by default also of the experts' weights and "
        "activations: "
        f"{', '.join(FORMATS)} (default: {defaults.QUANT})",
    )
    add(
        "--protocol",
        action=_List,
        default=[defaults.PROTOCOL],
        metavar="NAME",
        help=f"{_PROTOCOLS} or file.py:Class (default: {defaults.PROTOCOL})",
    )

    add = parser.add_argument_group("model and traffic").add_argument
    add("--model", default=defaults.MODEL, help=f"{_MODELS} ({_DEFAULT})")
    is_plan = ranks is not None
    sizes: dict[str, Any] = {"action": _List, "item": _number, "gathers": False}
    sizes, or_list = (sizes, ", or a list") if is_plan else ({"type": _number}, "")
    add(
        "--layer",
        type=_number,
        metavar="N",
        help=f"a number{', or all' if is_plan else ''} (default: the first MoE layer)",
    )
    add(
        "--tokens",
        **sizes,
        metavar="N",
        help=f"per rank{or_list} (default: {defaults.TOKENS_A_RANK}, or a whole file's)",
    )
    add(
        "--expert-quant",
        metavar="QUANT",
        help="the format of the experts' weights and activations; with none, the error is the "
        "wire's alone (default: follows --quant)",
    )
    add(
        "--combine-quant",
        default=defaults.COMBINE_QUANT,
        metavar="QUANT",
        help=f"the format of the rows that come back: {', '.join(COMBINE_FORMATS)} ({_DEFAULT})",
    )
    add(
        "--micro-batches",
        type=_number,
        default=defaults.MICRO_BATCHES,
        metavar="{1,2}",
        help=f"with 2, each half's traffic overlaps the other's experts ({_DEFAULT})",
    )
    add("--dtype", default=defaults.DTYPE, help=f"bfloat16 or float16 ({_DEFAULT})")
    add(
        "--routing",
        default=routing,
        help=f"model, uniform, skew:MAX_OVER_MEAN or a recorded file ({_DEFAULT})",
    )
    add("--load", metavar="FILE", help="make the routing from each expert's count in a server")
    add(
        "--group-limit",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="keep made-up routing to as few groups a token as the model allows (default: on)",
    )
    add("--seed", type=_number, default=defaults.SEED, metavar="N", help=_DEFAULT)

    add = parser.add_argument_group("where ranks and experts lie").add_argument
    add("--ranks-per-node", type=_number, metavar="N", help="split the ranks into nodes")
    add(
        "--shared-ranks",
        type=_number,
        default=defaults.SHARED_RANKS,
        metavar="N",
        help="give the shared expert the first N ranks (default: it runs on every rank)",
    )
    add("--placement", metavar="FILE", help="an expert map of vllm-ascend, SGLang or omni-infer")
    add("--balance", action="store_true", help="place experts by --load, or by half the tokens")
    add(
        "--balancer",
        metavar="{global,node}",
        help="balance; node keeps each group of experts on one node (default: global)",
    )
    add(
        "--spare",
        **sizes,
        metavar="N",
        help=f"add redundant experts, and balance; auto is the fewest that divide{or_list}",
    )
    add(
        "--save-placement",
        metavar="FILE",
        help="write the placement as an expert map; with lists, name it like map-{ranks}.json",
    )


def _check_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "target",
        metavar="TARGET",
        help=f"file.py:function, file.py:ProtocolClass, or one of {_PROTOCOLS}",
    )
    add("-n", "--ranks", type=_count(1), default=defaults.CHECK_RANKS, metavar="N", help=_DEFAULT)
    add("--ranks-per-node", type=_count(1), metavar="N", help="split the ranks into nodes")
    add(
        "--rounds",
        type=_count(1),
        metavar="N",
        help=f"of a protocol (default: {defaults.CHECK_ROUNDS}); a function gets it as rounds=",
    )
    add(
        "--schedules",
        type=_count(1),
        metavar="N",
        help="how many to sample (default: 200); with --exhaustive, the most to try",
    )
    add("--seed", type=_count(0), default=0, metavar="N", help="of the sample (default: 0)")
    add("--jobs", type=_count(1), metavar="N", help="processes that share the sample (default: 1)")
    add("--exhaustive", action="store_true", help="try every distinct behaviour, for a proof")
    add(
        "--max-steps",
        type=_count(1),
        metavar="N",
        help="a schedule of more calls counts as a deadlock; unless this is given, a protocol on "
        "many ranks gets more (default: 200000)",
    )
    add(
        "--mutate",
        action="store_true",
        help="leave out each fence, quiet, flag, wait and sync in turn, and say which are needed",
    )
    add("--replay", metavar="TOKEN", help="instead of searching, run a finding's schedule again")
    add("--trace", metavar="FILE", help="write one schedule as a Chrome trace, for ui.perfetto.dev")


class _List(argparse.Action):
    """Gathers `--flag a,b`, `--flag a b` and `--flag a --flag b` alike, without repeats.

    Without `gathers`, a flag that is given again replaces its list.
    """

    def __init__(
        self, *, item: Callable[[str], Any] = str, gathers: bool = True, **options: Any
    ) -> None:
        super().__init__(nargs="+", **options)
        self._item, self._gathers = item, gathers

    def __call__(
        self, parser: Any, namespace: argparse.Namespace, values: Any, flag: str | None = None
    ) -> None:
        earlier = getattr(namespace, self.dest) if self._gathers else self.default
        words = [word.strip() for word in ",".join(values).split(",") if word.strip()] or [""]
        items = [*([] if earlier is self.default else earlier), *map(self._item, words)]
        setattr(namespace, self.dest, list(dict.fromkeys(items)))


def _number(text: str) -> int | str:
    """What is no number stays text, so that the command refuses it as the Python call would."""
    return int(text) if re.fullmatch(r"\s*-?\d{1,1000}\s*", text) else text


def _real(text: str) -> float | str:
    try:
        return _number(text) if text.strip().lstrip("-").isdecimal() else float(text)
    except ValueError:
        return text


def _count(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} must be a whole number, at least {least}")
        return int(text)

    return parse
