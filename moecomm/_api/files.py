"""The files that a run or a plan writes. All are checked before any work is done."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields

from moecomm._errors import InputError, as_flag, require_path
from moecomm._io.atomic import check_writable
from moecomm._io.distinct import Use, require_distinct
from moecomm._io.reading import PathLike
from moecomm._io.targets import names_a_file, split_target
from moecomm._model.loading import files_of
from moecomm._scenario.beta import beta_file
from moecomm._scenario.scenario import Scenario
from moecomm._workload.balancer import Placement
from moecomm._workload.expert_map import write_expert_map
from moecomm._workload.tensors import check_output
from moecomm._workload.workload import names_a_recording

_PLACEHOLDERS = {"ranks": "-n", "tokens": "--tokens", "spare": "--spare"}  # in a map's name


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
            path = require_path(as_flag(field.name), getattr(self, field.name))
            object.__setattr__(self, field.name, path)

    def check(self, scenarios: Sequence[Scenario], *also_read: Use) -> None:
        written: list[Use] = []
        for name, path in vars(self).items():
            if path is None:
                continue
            paths = self._maps(scenarios) if name == "save_placement" else [path]
            for each in paths:
                (check_output if name == "output" else check_writable)(each)
                written.append((as_flag(name), each))
            if name in ("output", "trace") and len(scenarios) > 1:
                raise InputError(
                    f"{as_flag(name)} holds one result, but the lists ask for {len(scenarios)}: "
                    "give only one value of each"
                )
        if written:
            require_distinct(written=written, read=[*_read(scenarios), *also_read])

    def write_placements(
        self, placed: Iterable[tuple[Scenario, Sequence[Placement | None]]]
    ) -> None:
        """Each scenario comes with a placement for each MoE layer."""
        if self.save_placement is None:
            return
        maps: dict[str, list[Placement]] = {}
        for scenario, placements in placed:
            found = [each for each in placements if each is not None]
            if maps.setdefault(self._map_of(scenario), found) != found:
                raise InputError(
                    "--save-placement holds one placement, but after --norm each format routes in "
                    "its own way and gets its own: give --quant one value"
                )
        for path, found in maps.items():
            write_expert_map(path, found)

    def _maps(self, scenarios: Sequence[Scenario]) -> list[str]:
        unplaced = [each for each in scenarios if not each.balances and each.placement is None]
        if unplaced:
            where = " at --spare 0" if unplaced[0].spare == 0 else ""
            raise InputError(
                f"--save-placement has no placement to save{where}: add --balance or --spare auto"
            )
        for name, flag in _PLACEHOLDERS.items():
            values = {getattr(scenario, name) for scenario in scenarios}
            is_named = f"{{{name}}}" in str(self.save_placement)
            if is_named and None in values:
                raise InputError(
                    f"--save-placement has {{{name}}} in its name, but no {flag} is given to "
                    f"fill it in: add {flag}, or leave {{{name}}} out"
                )
            if len(values) > 1 and not is_named:
                raise InputError(
                    f"--save-placement holds one result, but the lists ask for {len(values)}: "
                    f"give {flag} one number, or put {{{name}}} in the file's name"
                )
        return list(dict.fromkeys(map(self._map_of, scenarios)))

    def _map_of(self, scenario: Scenario) -> str:
        path = str(self.save_placement)
        for name in _PLACEHOLDERS:
            value = scenario.spare_count if name == "spare" else getattr(scenario, name)
            path = path.replace(f"{{{name}}}", str(value))
        return path


def _read(scenarios: Sequence[Scenario]) -> Iterator[Use]:
    first = scenarios[0]
    yield "--input", first.input
    yield "--placement", first.placement
    yield "--norm-beta", beta_file(first.norm_beta)
    if isinstance(first.load, str):
        yield "--load", first.load
    if names_a_recording(first.routing):
        yield "--routing", first.routing
    for scenario in scenarios:
        if names_a_file(scenario.protocol):
            yield "--protocol", split_target(scenario.protocol)[0]
    if isinstance(first.source, str):
        for path in files_of(first.source, first.model):
            yield "--model's", path
