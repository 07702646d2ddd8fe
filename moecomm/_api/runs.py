"""Runs scenarios one after the other. All are checked before the first one starts."""

import json
import operator
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from moecomm._api.files import Files
from moecomm._api.stages import Stage
from moecomm._io.rank_zero import is_rank_zero, on_rank_zero
from moecomm._run.experiment import Experiment
from moecomm._run.prepare import prepare
from moecomm._run.program import RankResult, execute
from moecomm._run.rank_count import require_ranks
from moecomm._run.result import RunResult, summarize
from moecomm._run.settings import RunSettings
from moecomm._run.starting import few_blas_threads
from moecomm._run.trace_file import scratch_trace, trace_file
from moecomm._run.verify import verify
from moecomm._scenario.scenario import Scenario
from moecomm._units import counted
from moecomm._workload.tensors import write_output


class Runner:
    """Under a launcher every process runs this. Rank 0 reads, verifies and writes for them all.

    `origin` is the command or the call, for the report to show.
    """

    def __init__(
        self, settings: RunSettings, files: Files, stage: Stage, origin: list[str] | str
    ) -> None:
        self._settings, self._files, self._stage, self._origin = settings, files, stage, origin
        joined = settings.joins_a_launcher
        self._once: Callable[[Callable[[], Any]], Any] = on_rank_zero if joined else operator.call
        self._writes = not joined or is_rank_zero()

    def run(self, scenarios: Sequence[Scenario]) -> list[RunResult]:
        for scenario in scenarios:
            require_ranks(scenario.ranks, self._settings.backend)
        with few_blas_threads():
            first, *others = self._once(partial(self._prepare, scenarios))
            results, trace = self._execute_traced(first)
            runs = [self._once(partial(self._conclude, first, results))]
            for experiment in others:
                results = self._execute(experiment, None)
                runs.append(self._once(partial(self._conclude, experiment, results)))
            if self._files.report is not None:
                self._once(partial(self._report, runs, trace))
        return runs

    def _prepare(self, scenarios: Sequence[Scenario]) -> list[Experiment]:
        self._files.check(scenarios)
        experiments = [prepare(scenario, self._settings) for scenario in scenarios]
        self._files.write_placements(
            (each, [each.workload.placement] * len(each.model.moe_layers)) for each in scenarios
        )
        return experiments

    def _execute_traced(self, experiment: Experiment) -> tuple[list[RankResult], Any]:
        """Also returns the trace, if this process is to draw it in a report."""
        draws = self._writes and self._files.report is not None
        path = self._files.trace if self._writes else None  # rank 0's wish makes all ranks record
        with scratch_trace() if draws and path is None else trace_file(path) as trace:
            results = self._execute(experiment, trace)
            return results, json.loads(trace.read_bytes()) if draws and trace else None

    def _execute(self, experiment: Experiment, trace: Path | None) -> list[RankResult]:
        what = f"Running {experiment.spec.quant} on {counted(experiment.ranks, 'rank')}"
        with self._stage(what, None):
            return execute(experiment, trace)

    def _conclude(self, experiment: Experiment, results: list[RankResult]) -> RunResult:
        with self._stage("Verifying", experiment.spec.num_experts) as advance:
            run = summarize(experiment, results, verify(experiment, results, advance))
        if self._files.output is not None and run.verified:
            write_output(self._files.output, run.output)
        return run

    def _report(self, runs: list[RunResult], trace: Any) -> None:
        from moecomm._report.html import write_report  # its libraries are slow to import

        assert self._files.report is not None
        write_report(self._files.report, runs, origin=self._origin, trace=trace)
