"""Why something that a rank does later can take effect before what it has issued, and the fix."""

from ranks._checker import names
from ranks._checker.event import Handover
from ranks._sim.operation import Operation
from ranks._threads import Pipe


def why_it_overtakes(
    issued: Operation, later: Operation, flag: Handover | None = None
) -> list[str]:
    if later.verb == "free":
        return [
            f"a core's return frees its scratch, and drains its pipes but not queue {issued.queue}",
            f"fix: call {names.quiet(issued)} before the kernel returns, or use a pipe",
        ]
    if issued.actor != later.actor:
        return _on_two_cores(issued, later)
    if pipe := names.pipe_of(issued):
        return _on_a_pipe(issued, pipe, later, flag)
    return _on_a_numbered_queue(issued, later)


def source_rank(operation: Operation) -> int | None:
    """The other rank that a copy reads from, if any."""
    return operation.sources.remote_rank(operation.rank) if operation.sources else None


def _on_two_cores(issued: Operation, later: Operation) -> list[str]:
    this, that = f"this {issued.call}", f"that {later.call}"
    if issued.launch is not later.launch:
        return [
            f"a launch completes no numbered queue, so {this} may still be in flight",
            f"fix: call {names.quiet(issued)} between them",
        ]
    cores = f"{this} is core {issued.core}'s and {that} is core {later.core}'s"
    if not issued.does.lands_later:
        return [f"{cores}, and nothing orders the two", "fix: call core.sync() between them"]
    return [
        f"{cores}, and core.sync() alone completes nothing, so {this} may still be in flight",
        f"fix: call {names.quiet(issued)} on core {issued.core}, and then core.sync(), "
        f"before {that}",
    ]


def _on_a_pipe(issued: Operation, pipe: Pipe, later: Operation, flag: Handover | None) -> list[str]:
    other, cure = names.pipe_of(later), names.quiet(issued)
    if other is pipe:
        both = (
            "both are"
            if later.does.on == "window"
            else f"the {issued.call} and the {later.call} are"
        )
        why, cure = f"{both} on {pipe.name}, which may overlap them", names.fence(issued)
    elif other:
        why = f"no flag from {pipe.name} to {other.name} orders them"
        cure = f"core.order({pipe.name}, {other.name})"
    elif later.does.lands_later:
        why = f"the {later.call} on queue {later.queue} is on no pipe, so no flag can hold it back"
    else:
        why = f"the {later.call} acts at once, and the core has not waited for {pipe.name}"
        cure += f", or rank.quiet({pipe.name}),"
    fix = f"call {cure} between them"
    if not flag or not (ends := flag.wait.flag):
        return [why, f"fix: {fix}"]
    src, dst = (each.name if each else "the core" for each in (ends.src, ends.dst))
    the_flag = f"the flag at {flag.wait.site.source_line}"
    if ends.src is not pipe:
        lack = f"{the_flag} waits for {src}, but the earlier {issued.call} is on {pipe.name}"
    elif ends.dst and ends.dst is not other:
        where = f"is on {other.name}" if other else "is not on that pipe"
        lack = f"{the_flag} holds back {dst}, but the later {later.call} {where}"
    else:
        lack = (
            f"{the_flag} was set too early: at {flag.set.site.source_line}, before the "
            f"{names.call(issued)} was issued"
        )
        fix = f"move that set_flag after {issued.site.source_line}, or {fix}"
    return [why, lack, f"fix: {fix}"]


def _on_a_numbered_queue(issued: Operation, later: Operation) -> list[str]:
    this, that = f"this {issued.call}", f"that {later.call}"
    if pipe := names.pipe_of(later):
        why = f"{this} is on queue {issued.queue}, which no flag covers, and {that} on {pipe.name}"
    elif source_rank(issued) is not None:
        why = f"no fence covers a copy from another rank, and nothing has completed {this}"
    elif not later.does.lands_later:
        why = f"{that} acts at once, and no fence orders it after {this}, which may be in flight"
    elif source_rank(later) is not None:
        why = f"no fence holds back a copy from another rank, so {that} can land first"
    elif later.queue != issued.queue:
        why = (
            f"{this} is on queue {issued.queue} and {that} on queue {later.queue}, "
            "but a fence orders only its own queue"
        )
    elif later.peer != issued.peer:
        why = (
            f"{this} goes to rank {issued.peer} and {that} to rank {later.peer}, "
            "but a fence orders only what goes to the same peer"
        )
    else:
        queue = f" on queue {issued.queue}" if issued.queue else ""
        why = f"there is no fence{queue} between {this} and {that}, so either can land first"
        fix = f"fix: call {names.fence(issued)} between them"
        if later.call == "put_signal" and later.does.on == "signal":
            why += ": a put_signal orders only its own data"
            if issued.call == "put_signal":
                fix += ", or use a counter for each"
        return [why, fix]
    return [why, f"fix: call {names.quiet(issued)} between them"]
