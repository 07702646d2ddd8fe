"""Tells `_deadlock` where a run's ranks are stuck."""

from collections import defaultdict

from ranks import _deadlock as deadlock
from ranks._sim.actor import Actor
from ranks._sim.launch import Launch
from ranks._sim.machine import MOST_FUTILE_LOADS, Machine
from ranks._sim.operation import REMEMBERED_CHANGES, Buffer, Operation, Slot
from ranks._wording import thread_name


class Standstill:
    """A run in which no rank can move."""

    def __init__(self, machine: Machine, slots: list[Slot]) -> None:
        self._size = machine.job.size
        self._senders: defaultdict[tuple[str, int], int] = defaultdict(int)
        for slot in slots:
            self._senders[slot.name, slot.rank] |= slot.senders
        # A core that polls by a copy is blocked in the flag behind it.
        copies = {poll.actor: [poll] for poll in machine.agenda.parked if poll.does.lands_later}
        actors = [actor for actor in machine.actors.values() if actor.pending]
        self._blockers: dict[tuple[int, int | None], list[Operation]] = {}
        stuck = []
        for actor in actors:
            blockers = list(actor.pending)
            if blockers[0].does.blocks_until == "landed":
                blockers = copies.get(actor.number) or next(iter(copies.values()))
            self._blockers[actor.rank, actor.thread.core] = blockers
            stuck.append(self._record(actor, blockers))
        self._stuck = deadlock.in_telling_order(stuck)

    @property
    def lines(self) -> frozenset[object]:
        """Deadlocks at the same lines, on the same signals, are one finding."""
        return frozenset(
            (each.site[:2], each.awaited[0].signal if each.awaited else each.window)
            for each in self._stuck
        )

    @property
    def depth_of_cause(self) -> int:
        """Higher if the report can name the update that is to blame."""
        return self._stuck[0].knows_why

    def message(self) -> str:
        return deadlock.describe(self._stuck, self._size)

    def cast(self) -> list[Operation]:
        """The operations that tell how the first rank got stuck."""
        first = self._stuck[0]
        pending = self._blockers[first.rank, first.core]
        if not first.awaited:
            return pending[:1]
        index = first.most_telling.slot
        blocker, slot = next(
            (operation, location)
            for operation in pending
            for location in operation.locations
            if isinstance(location, Slot) and location.index == index
        )
        return [blocker, *slot.last_updates]

    def _record(self, actor: Actor, blockers: list[Operation]) -> deadlock.Stuck:
        blocker = blockers[0]
        where = deadlock.Stuck(actor.rank, blocker.verb, blocker.site, core=actor.thread.core)
        if blocker.does.blocks_until == "gathered":
            return self._in_a_collective(where, actor, blocker)
        slots = [self._awaited(each) for each in blocker.locations if isinstance(each, Slot)]
        window = next((each.name for each in blocker.locations if isinstance(each, Buffer)), None)
        if blocker.verb == "idle":
            return where._replace(awaited=slots, window=window)
        if actor.futile_loads >= MOST_FUTILE_LOADS or not blocker.does.blocks_until:
            return where._replace(verb="poll", awaited=slots[:1], window=window)
        if window:
            rows = blocker.buffer.rows_of(blocker.region.row_numbers())
            elements = deadlock.wanted_elements(rows, blocker.cmp, blocker.wanted)
            return where._replace(verb="wait", window=window, elements=elements)
        conditions = [condition for wait in blockers for condition in wait.conditions]
        return where._replace(awaited=[self._awaited(*each) for each in conditions])

    def _in_a_collective(
        self, where: deadlock.Stuck, actor: Actor, call: Operation
    ) -> deadlock.Stuck:
        if not call.team:
            assert isinstance(actor.launch, Launch)
            return where._replace(verb="sync_cores", cores=len(actor.launch.cores))
        team = call.team.members if call.team.number else None
        return where._replace(verb="team" if call.call == "team" else call.verb, team=team)

    def _awaited(self, slot: Slot, cmp: str | None = None, wanted: int = 0) -> deadlock.Awaited:
        unseen = slot.updates - (slot.updates_at_wait if cmp is None else slot.updates_at_look)
        changes, senders = slot.changes(), self._senders[slot.name, slot.rank]
        history = deadlock.SlotHistory(
            changes,
            changes[-unseen:] if unseen else [],
            {rank for rank in range(self._size) if senders >> rank & 1},
            complete=unseen < REMEMBERED_CHANGES,
        )
        return deadlock.Awaited(slot.name, slot.rank, slot.index, slot.value, history, cmp, wanted)


def describe_step_limit(machine: Machine) -> str:
    running = [actor for actor in machine.actors.values() if not (actor.finished or actor.error)]
    running.sort(key=lambda actor: -actor.operations)
    return "\n  ".join(
        [
            f"the program has not ended after {machine.max_steps:,} steps, the step limit",
            *(
                f"{thread_name(each.rank, each.thread.core)} is at {each.last_site}"
                for each in running[: deadlock.MOST_RANKS]
            ),
            "fix: look for a loop that never ends; if the program is just long, raise max_steps",
        ]
    )
