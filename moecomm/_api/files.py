"""The files that a run or a plan writes. All are checked before any work is done."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields

from moecomm._errors import InputError, require_path
from moecomm._io.atomic import check_writable
from moecomm._io.distinct import Use, require_distinct
from moecomm._io.reading import PathLike
from moecomm._io.targets import names_a_file, split_target
from moecomm._model.loading import files_of
from moecomm._scenario.beta import beta_file
from moecomm._scenario.scenario import Scenario
from moecomm._workload.expert_map import write_expert_map
from moecomm._workload.tensors import check_output
from moecomm._workload.workload import names_a_recording


@dataclass(frozen=True, kw_only=True)
class Files:
    """A path for each flag that writes one, or None."""

    output: PathLike | None = None
    trace: PathLike | None = None
    report: PathLike | None = None
    csv: PathLike | None = None
    save_placement: PathLike | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            path = require_path(_flag(field.name), getattr(self, field.name))
            object.__setattr__(self, field.name, path)

    def check(self, scenarios: Sequence[Scenario], *also_read: Use) -> None:
        given = {name: path for name, path in vars(self).items() if path is not None}
        sizes = {scenario.ranks for scenario in scenarios}
        results = {"output": len(scenarios), "trace": len(scenarios), "save_placement": len(sizes)}
        for name, path in given.items():
            (check_output if name == "output" else check_writable)(path)
            if results.get(name, 1) > 1:
                fix = "-n one number" if name == "save_placement" else "only one value of each"
                raise InputError(
                    f"{_flag(name)} holds one result, but the lists ask for {results[name]}: "
                    f"give {fix}"
                )
        if given:
            written = [(_flag(name), path) for name, path in given.items()]
            require_distinct(written=written, read=[*_read(scenarios), *also_read])

    def write_placement(self, scenarios: Sequence[Scenario]) -> None:
        if self.save_placement is None:
            return
        placement, *others = {scenario.workload.placement for scenario in scenarios}
        if others:
            raise InputError(
                "--save-placement holds one placement, but after --norm each format routes in its "
                "own way and gets its own: give --quant one value"
            )
        if placement is None:
            raise InputError("--save-placement has no placement to save: add --balance or --spare")
        write_expert_map(self.save_placement, placement, scenarios[0].model)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _read(scenarios: Sequence[Scenario]) -> Iterator[Use]:
    first = scenarios[0]
    yield "--input", first.input
    yield "--placement", first.placement
    yield "--norm-beta", beta_file(first.norm_beta)
    if names_a_recording(first.routing):
        yield "--routing", first.routing
    for scenario in scenarios:
        if names_a_file(scenario.protocol):
            yield "--protocol", split_target(scenario.protocol)[0]
    if isinstance(first.source, str):
        for path in files_of(first.source, first.model):
            yield "--model's", path
