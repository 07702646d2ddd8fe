"""Stretches of virtual time. Each names the one that it followed, back to the start of the run."""

from dataclasses import replace
from typing import NamedTuple

from ranks._clock.result import PathStep
from ranks._sim.operation import Operation
from ranks._site import Site


class Call(NamedTuple):
    """What the user is told of an operation. It keeps none of the simulator's records alive."""

    name: str
    rank: int
    core: int | None
    site: Site
    issued: float
    peer: int | None = None
    bytes: int = 0


class Event(NamedTuple):
    call: Call
    start: float
    end: float
    previous: "Event | None"
    port: str | None = None


def name_of(operation: Operation) -> str:
    if operation.conditions:
        return f"{operation.call} {operation.conditions[0].slot.name}"
    if operation.does.on == "window":
        return f"{operation.call} {operation.buffer.name}"
    if operation.does.on == "signal":
        return f"{operation.call} {operation.slot.name}"
    return operation.call


def path_to(event: Event | None) -> list[PathStep]:
    """The events of one call, such as a get's request and its answer, are one step."""
    steps: list[PathStep] = []
    later: Call | None = None
    while event:
        call = event.call
        if call is later:
            steps[-1] = replace(steps[-1], start_us=event.start, port=steps[-1].port or event.port)
        else:
            steps.append(_step(event))
        later, event = call, event.previous
    return steps[::-1]


def _step(event: Event) -> PathStep:
    call = event.call
    return PathStep(
        rank=call.rank,
        core=call.core,
        operation=call.name,
        source=call.site.source_line,
        phase=call.site.phase,
        issued_us=call.issued,
        start_us=event.start,
        end_us=event.end,
        peer=call.peer,
        bytes=call.bytes,
        port=event.port,
    )
