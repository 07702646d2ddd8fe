"""Tells a schedule as a few steps: only those that lead to one finding."""

from collections.abc import Callable, Hashable, Iterable

from ranks._checker import names
from ranks._checker.violation import Violation
from ranks._region import Region
from ranks._sim.effects import exact_result
from ranks._sim.operation import Buffer, Operation
from ranks._sim.verbs import MEANINGS, Verb
from ranks._wording import listed


def story_of(violation: Violation) -> tuple[str, ...]:
    cast, cause = list(violation.operations), violation.cause
    if cause:
        cast += [cause.first, cause.second, *(cause.flag or ())]
    if cause and (heard := cause.heard):
        own = [heard.updates[op.actor] for op in cast if op.actor in heard.updates]
        updates = [update.operation for update in own or list(heard.updates.values())[:3]]
        cast += [heard.observer, *updates, *([cause.update] if cause.update else [])]
    return tell(cast)


def tell(operations: Iterable[Operation]) -> tuple[str, ...]:
    moments = []  # the time, the operation, and whether this is its landing
    for operation in set(operations):
        lands_later = operation.does.lands_later
        start = operation.called if lands_later else max(operation.called, operation.time)
        moments.append((start, operation, False))
        if lands_later and operation.time >= 0:
            moments.append((operation.time, operation, True))
    moments.sort(key=lambda moment: (moment[0], moment[1].key))
    steps: list[str] = []
    issued_in: dict[Hashable, int] = {}
    for _, op, lands in moments:
        call = op.call_id if _is_a_unit(op) else op  # the user made one call for all its units
        if lands:
            steps.append(f"{_noun(op)} of step {issued_in[call]} {_landing(op)}")
        elif call not in issued_in:
            steps.append(f"{names.actor(op)} {_ACTIONS[op.verb](op)} ({op.site})")
            issued_in[call] = len(steps)
    return tuple(steps)


def _is_a_unit(operation: Operation) -> bool:
    does = operation.does
    return does.lands_later and does.on == "window" and operation.buffer.is_flat


def _noun(operation: Operation) -> str:
    is_a_put = operation.does.on == "window" and operation.call != "copy"
    noun = "put" if is_a_put else operation.verb.removesuffix("_signal")
    return f"a unit of the {noun}" if _is_a_unit(operation) else f"the {noun}"


def _landing(operation: Operation) -> str:
    if operation.does.on == "window":
        unit = f" ({names.unit(operation)})" if _is_a_unit(operation) else ""
        return f"lands in {_rows(operation.buffer, operation.region)}{unit}"
    slot, before = operation.slot, operation.before
    exact = exact_result(operation, before)
    return f"lands: {slot} goes from {before} to {before if exact is None else slot.wrapped(exact)}"


def _rows(buffer: Buffer, region: Region) -> str:
    return f"{buffer.name_rows(buffer.rows_of(region.row_numbers()))} of {buffer.name!r}"


def _on(rank: int, operation: Operation) -> str:
    return "" if rank == operation.rank else f" on rank {rank}"


def _target(operation: Operation) -> str:
    pipe = names.pipe_of(operation)
    is_window = operation.does.on == "window"
    if _is_a_unit(operation):
        what = repr(operation.buffer.name)
    else:
        what = _rows(operation.buffer, operation.region) if is_window else str(operation.slot)
    return f"{what}{_on(operation.peer, operation)}{f', on {pipe.name}' if pipe else ''}"


def _data(operation: Operation) -> str:
    if not (sources := operation.sources):
        return str(operation.value)
    parts = [f"{_rows(*part)}{_on(part[0].rank, operation)}" for part in sources.parts]
    parts += [f"{slot}{_on(slot.rank, operation)}" for slot in sources.slots[:3]]
    return listed(parts or ["a constant"])


def _wait(operation: Operation) -> str:
    does = "passes its wait" if operation.time >= 0 else "waits"
    if not operation.conditions:
        return f"{does} for {_target(operation)}"
    met = [c for c in operation.conditions if c.slot in operation.observed]
    slot, cmp, wanted = (met or operation.conditions)[0]
    return f"{does} for {slot} {cmp} {wanted}"


def _load_of_a_slot(operation: Operation) -> str:
    if operation.time < 0:
        return f"keeps polling {_target(operation)}"
    return f"finds {operation.before} in {_target(operation)} by {operation.call}"


def _synchronisation(operation: Operation) -> str:
    if operation.flag:
        return f"calls {operation.call}({operation.flag})"
    return f"{'passes' if operation.time >= 0 else 'waits in'} its {operation.call}"


def _copy(operation: Operation) -> str:
    noun = "copy" if operation.call == "copy" else "put"
    return f"issues a {noun} of {_data(operation)} to {_target(operation)}"


_ACTIONS: dict[Verb, Callable[[Operation], str]] = {
    "put": lambda op: f"issues a put to {_target(op)}",
    "copy": _copy,
    "copy_signal": _copy,
    "load": lambda op: f"reads {_target(op)}",
    "store": lambda op: f"writes {_target(op)}",
    "poll": lambda op: f"polls {_target(op)}",
    "wait_data": _wait,
    "free": lambda op: f"returns, which frees {op.buffer}",
    "add": lambda op: f"issues an add of {_data(op)} to {_target(op)}",
    "set": lambda op: f"issues a set of {_data(op)} to {_target(op)}",
    "fetch_add": _load_of_a_slot,
    "compare_swap": _load_of_a_slot,
    "read": _load_of_a_slot,
    "write": lambda op: f"writes {op.value} to {op.slot}, which held {op.before}",
    "wait": _wait,
    "wait_any": _wait,
    **{verb: _synchronisation for verb, meaning in MEANINGS.items() if not meaning.on},
}
