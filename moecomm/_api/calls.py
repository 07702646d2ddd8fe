"""`moecomm.run` and `moecomm.plan`: the two commands, for one value of each flag."""

import inspect
import os
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from moecomm import _defaults as defaults
from moecomm._api.files import Files
from moecomm._api.keywords import record_of, scenario_of
from moecomm._api.plans import for_a_plan, plan_all
from moecomm._api.runs import Runner
from moecomm._api.stages import blaming_the_input, calling
from moecomm._errors import InputError, shown
from moecomm._io.reading import PathLike
from moecomm._model.model import Model
from moecomm._plan.plan import Plan
from moecomm._protocols.base import Protocol
from moecomm._run.rank_count import default_ranks
from moecomm._run.result import RunResult
from moecomm._run.settings import RunSettings


def run(
    *,
    model: PathLike | Model = defaults.MODEL,
    ranks: int | None = None,
    quant: str = defaults.QUANT,
    expert_quant: str | None = None,
    combine_quant: str = defaults.COMBINE_QUANT,
    micro_batches: int = defaults.MICRO_BATCHES,
    protocol: str | type[Protocol] = defaults.PROTOCOL,
    layer: int | None = None,
    tokens: int | None = None,
    dtype: DTypeLike = defaults.DTYPE,
    routing: PathLike | ArrayLike = defaults.RUN_ROUTING,
    load: PathLike | ArrayLike | None = None,
    group_limit: bool = True,
    seed: int = defaults.SEED,
    ranks_per_node: int | None = None,
    shared_ranks: int = defaults.SHARED_RANKS,
    placement: PathLike | None = None,
    balance: bool = False,
    balancer: str | None = None,
    spare: int | str | None = None,
    save_placement: PathLike | None = None,
    backend: str = defaults.BACKEND,
    rounds: int = defaults.ROUNDS,
    input: PathLike | None = None,
    smooth: bool = False,
    norm: bool = False,
    norm_beta: PathLike | ArrayLike | None = None,
    norm_scale_alg: str | None = None,
    norm_rounding: str | None = None,
    rounding: str = defaults.ROUNDING,
    exchange_only: bool | None = None,
    output: PathLike | None = None,
    trace: PathLike | None = None,
    report: PathLike | None = None,
    progress: Callable[[], object] | None = None,
) -> RunResult:
    """Runs one MoE layer on many ranks and verifies it, as `moecomm run` does. It prints nothing.

    A run that is not verified still returns, with `verified` false. Under a launcher every process
    must make the call, and all get the same result.

    Args:
        model: A preset, a config.json, a checkpoint folder or a Hugging Face id. A `Model` gets
            seeded weights.
        ranks: How many. The default is the launcher's number, or 4.
        quant: The format of the dispatched rows.
        expert_quant: The format of the experts' weights and activations. By default it follows
            `quant`. With "none", the error is the wire's alone.
        combine_quant: The format of the rows that come back: "none", "int8", "mxfp8" or
            "mxfp8-e5m2".
        micro_batches: With 2, half of each rank's tokens travel while the other half's experts run.
        protocol: A built-in protocol's name, a subclass of `Protocol`, or its "file.py:Name".
        layer: The model's layer. The default is its first MoE layer.
        tokens: On each rank. The default is 64, or all of a recording or an input.
        dtype: bfloat16 or float16.
        routing: "model", "uniform", a skew such as "skew:2.5", or a recording: a file, or an array
            of expert ids, [tokens, top_k] or [tokens, layers, top_k].
        load: Each expert's count, to make the routing from and to balance by: a file, or an array
            of [layers, experts] or [steps, layers, experts].
        group_limit: Whether made-up routing keeps a token to as few groups of experts as the
            model's router does.
        seed: Of the weights, the tokens, the routing and the simulator's schedule.
        ranks_per_node: Splits the ranks into nodes of this many.
        shared_ranks: How many ranks, from the first, hold the model's shared expert and no other.
            With 0, it runs on each token's own rank.
        placement: An expert map of vllm-ascend, SGLang or omni-infer.
        balance: Whether to place the experts by `load`, or else by half of the tokens.
        balancer: "global", or "node", which keeps each of the model's groups of experts on one
            node. Either implies `balance`.
        spare: Redundant experts to add, which implies `balance`. "auto" is the fewest that give
            all ranks equally many.
        save_placement: Where to write the placement, as an expert map.
        backend: "mpi" for real processes, or "sim", which also checks its one schedule for races.
        rounds: How many to run on the same windows.
        input: Real tokens, from a .safetensors or .npz file.
        smooth: Whether to even out the tokens' columns before they are quantised, and undo that in
            each expert's weights. It needs an integer format.
        norm: Whether to start with the fused residual add and RMS norm. It needs an MX format.
        norm_beta: What the norm adds last: a number, or one for each column, as an array or a .npy
            file.
        norm_scale_alg: How the norm picks a block's scale: "ocp" by default, or for FP8 "cublas".
        norm_rounding: How it rounds elements: "rint" by default, or for FP4 "round" or "floor".
        rounding: Of combine's ties: "round" (away from zero) or "rint" (to even).
        exchange_only: Whether to leave the experts out. The default is to do so only if they are
            unsupported, or seeded and huge.
        output: Where to write the output if it is verified, as .safetensors or .npz.
        trace: Where to write a trace for Perfetto.
        report: Where to write an HTML report.
        progress: Called with no arguments when the ranks have finished, and then after each expert
            that is verified. Under a launcher, only rank 0 verifies.

    Raises:
        InputError: A value or a file breaks a rule, or this machine cannot run the job.
        ranks.ProtocolError: A protocol of your own showed a fault.
    """
    given = dict(locals())
    _require_one_value_each(given)
    with blaming_the_input():
        settings = record_of(RunSettings, given)
        scenario = scenario_of(
            given | {"ranks": default_ranks(backend) if ranks is None else ranks}
        )
        runner = Runner(settings, record_of(Files, given), calling(progress), _as_call(run, given))
        return runner.run([scenario])[0]


def plan(
    *,
    model: PathLike | Model = defaults.MODEL,
    ranks: int = defaults.PLAN_RANKS,
    quant: str = defaults.QUANT,
    expert_quant: str | None = None,
    combine_quant: str = defaults.COMBINE_QUANT,
    micro_batches: int = defaults.MICRO_BATCHES,
    protocol: str | type[Protocol] = defaults.PROTOCOL,
    layer: int | str | None = None,
    tokens: int | None = None,
    dtype: DTypeLike = defaults.DTYPE,
    routing: PathLike | ArrayLike = defaults.PLAN_ROUTING,
    load: PathLike | ArrayLike | None = None,
    group_limit: bool = True,
    seed: int = defaults.SEED,
    ranks_per_node: int | None = None,
    shared_ranks: int = defaults.SHARED_RANKS,
    placement: PathLike | None = None,
    balance: bool = False,
    balancer: str | None = None,
    spare: int | str | None = None,
    save_placement: PathLike | None = None,
    topology: PathLike = defaults.TOPOLOGY,
    library: str = defaults.LIBRARY,
    flops_efficiency: float = defaults.FLOPS_EFFICIENCY,
    memory_efficiency: float = defaults.MEMORY_EFFICIENCY,
    attention_us: float = defaults.ATTENTION_US,
    timeline: bool = False,
    trace: PathLike | None = None,
    csv: PathLike | None = None,
    report: PathLike | None = None,
    progress: Callable[[], object] | None = None,
) -> Plan:
    """Sizes windows and estimates device time, as `moecomm plan` does. It prints nothing.

    It starts no process and never uses MPI. The keywords that `run` also has mean the same here.

    Args:
        protocol: One of your own is run on a simulated clock, which gives its times and bytes.
        layer: Also "all", which plans each MoE layer with its own routing and placement.
        ranks_per_node: The default is the topology's.
        topology: A TOML file, or a preset such as "ascend-a3" or "h100-deepep-ll-2025".
        library: Whose buffer to size: "cann-a3", "cann-a2", "deepep-low-latency" or
            "deepep-normal".
        flops_efficiency, memory_efficiency: The share of the device's peak that the experts reach.
        attention_us: The time of all that a layer does besides its experts and their exchange.
        timeline: Runs a built-in protocol on that clock too, for the result's `timeline`.
        trace: Where to write the timeline, for Perfetto. It implies `timeline`.
        csv: Where to write the plan as a row of CSV.
        progress: Called with no arguments after each layer that is planned.

    Raises:
        InputError: A value or a file breaks a rule.
        ranks.ProtocolError: A protocol of your own deadlocked or raised an error on the clock.
    """
    given = dict(locals())
    _require_one_value_each(given)
    with blaming_the_input():
        of_scenario, settings = for_a_plan(given)
        scenarios, files = [scenario_of(of_scenario)], record_of(Files, given)
        origin = _as_call(plan, given)
        [made] = plan_all(scenarios, settings, topology, files, calling(progress), origin)
    assert isinstance(made, Plan)  # a lone scenario raises if it is refused
    return made


def _require_one_value_each(given: Mapping[str, Any]) -> None:
    """These flags take lists, so their keywords invite them."""
    for name in ("ranks", "quant", "protocol", "tokens", "spare"):
        if isinstance(given[name], list | tuple | set | range):
            raise InputError(
                f"{name} is {shown(given[name])}, but a call takes one value: "
                "make a call for each, in a loop"
            )


def _as_call(function: Callable[..., object], given: Mapping[str, Any]) -> str:
    """The call as a report shows it, with the keywords that were given."""
    words = []
    for name, parameter in inspect.signature(function).parameters.items():
        if (value := given[name]) is not parameter.default and name != "progress":
            is_text = isinstance(value, str | os.PathLike)
            words.append(f"{name}={repr(os.fspath(value)) if is_text else reprlib.repr(value)}")
    return f"moecomm.{function.__name__}({', '.join(words)})"
