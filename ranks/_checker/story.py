"""Tells a schedule as a few steps: only those that lead to one finding."""

from collections.abc import Iterable

from ranks._checker.checker import Violation
from ranks._sim.operation import Operation
from ranks._wording import numbered


def story_of(violation: Violation) -> tuple[str, ...]:
    cast, cause = list(violation.operations), violation.cause
    if cause:
        cast += [cause.first, cause.second]
    if cause and (heard := cause.heard):
        own = [heard.updates[op.actor] for op in cast if op.actor in heard.updates]
        updates = own or list(heard.updates.values())[:3]
        cast += [heard.observer, *(update.operation for update in updates)]
    return tell(cast)


def tell(operations: Iterable[Operation]) -> tuple[str, ...]:
    moments = []  # the time, the operation, and whether this is its landing
    for operation in set(operations):
        start = (
            operation.called
            if operation.does.lands_later
            else max(operation.called, operation.time)
        )
        moments.append((start, operation, False))
        if operation.does.lands_later and operation.time >= 0:
            moments.append((operation.time, operation, True))
    moments.sort(key=lambda moment: moment[0])
    issued_in = {op: step for step, (_, op, lands) in enumerate(moments, 1) if not lands}
    return tuple(
        f"the {op.verb} of step {issued_in[op]} {_landing(op)}" if lands else _call(op)
        for _, op, lands in moments
    )


def _call(operation: Operation) -> str:
    return f"rank {operation.rank} {_action(operation)} ({operation.site})"


def _action(operation: Operation) -> str:
    verb, happened = operation.verb, operation.time >= 0
    where = "" if operation.peer == operation.rank else f" on rank {operation.peer}"
    if operation.does.on == "window":
        does = {"put": "issues a put to", "load": "reads", "store": "writes"}[verb]
        return f"{does} {_rows(operation)}{where}"
    if operation.conditions:
        met = [c for c in operation.conditions if c.slot in operation.observed]
        slot, cmp, wanted = (met or operation.conditions)[0]
        return f"{'passes its wait' if happened else 'waits'} for {slot} {cmp} {wanted}"
    if not operation.locations:
        return f"{'passes' if happened else 'waits in'} its {operation.call}"
    slot, value = operation.slot, operation.value
    if operation.does.lands_later:
        return f"issues {'an add of' if verb == 'add' else 'a set of'} {value} to {slot}{where}"
    if verb == "write":
        return f"writes {value} to {slot}, which held {operation.before}"
    if not happened:
        return f"keeps polling {slot}{where}"
    return f"finds {operation.before} in {slot}{where} by {operation.call}"


def _landing(operation: Operation) -> str:
    if operation.does.on == "window":
        return f"lands in {_rows(operation)}"
    slot, before = operation.slot, operation.before
    after = slot.wrapped(before + operation.value if operation.verb == "add" else operation.value)
    return f"lands: {slot} goes from {before} to {after}"


def _rows(operation: Operation) -> str:
    return (
        f"{numbered('row', operation.region.row_numbers().tolist())} of {operation.buffer.name!r}"
    )
