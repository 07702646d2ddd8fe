"""What every form of placement file must satisfy."""

import reprlib
from pathlib import Path
from typing import Any

from moecomm._errors import InputError
from moecomm._model.model import Model
from moecomm._workload.balancer import MOST_SLOTS, Placement


def checked_experts(file: Path, place: str, experts: list[Any], model: Model) -> tuple[int, ...]:
    for slot, expert in enumerate(experts):
        if type(expert) not in (int, float) or not 0 <= expert < model.num_experts or expert % 1:
            raise bad_map(
                file,
                f"{place}[{slot}]",
                f"{reprlib.repr(expert)} is no expert: "
                f"use a whole number from 0 to {model.num_experts - 1}, or check --model",
            )
    return tuple(map(int, experts))


def require_devices(file: Path, place: str, devices: int, ranks: int, shared_ranks: int) -> None:
    if devices != ranks - shared_ranks:
        besides = " besides the shared ones" if shared_ranks else ""
        raise bad_map(
            file,
            place,
            f"the map is for {devices} devices, but there are {ranks - shared_ranks} "
            f"ranks{besides}: use -n {devices + shared_ranks}, or another map",
        )


def require_few_slots(file: Path, place: str, slots: int) -> None:
    if slots > MOST_SLOTS:
        raise bad_map(file, place, f"there are {slots:,} slots: the limit is {MOST_SLOTS:,}")


def require_all(file: Path, place: str, placement: Placement, model: Model) -> None:
    if missing := set(range(model.num_experts)).difference(*placement):
        raise bad_map(
            file,
            place,
            f"no device holds expert {min(missing)} of {model.num_experts}: "
            "give every expert a slot, or check --model",
        )


def bad_map(file: Path, place: str, problem: str) -> InputError:
    return InputError(f"{str(file)!r}, {place or 'top level'}: {problem}")
