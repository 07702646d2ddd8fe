"""The cores of one launch: their start and end, and what they know of each other's queues."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from ranks._backend import Team
from ranks._misuse import syncs_overlap
from ranks._region import Region
from ranks._sim.actor import Actor
from ranks._sim.machine import NOT_THE_PROGRAMS, Machine
from ranks._sim.operation import Batch, Buffer, Operation
from ranks._sim.queues import Lanes
from ranks._site import Site
from ranks._threads import Flag, Pipe, Thread

_FEWEST_NOTES_TO_MERGE = 512

_Route = tuple[int, int, bool]  # a numbered queue, a lane, and whether the batch is fenced


class _Note(NamedTuple):
    """A core has issued or fenced these batches."""

    mark: object
    batches: dict[_Route, Batch]


class Launch:
    """A numbered queue belongs to the rank, but a core knows only of what happens before it.

    So each core keeps its own view of the queue, and writes down what it does to it. Before a core
    uses the queue, it takes in those notes of the others that it has come to be after.
    """

    def __init__(self, machine: Machine, program: Actor, site: Site) -> None:
        self.cores: list[Actor] = []
        self.flags: dict[int, dict[Flag, Batch | None]] = {}  # those that are set, by actor
        self.scratch: dict[int, list[Buffer]] = {}
        self._machine = machine
        self._program = program
        self._site = site
        self._notes: dict[int, list[_Note]] = {}  # by the actor that wrote them
        self._taken_in: defaultdict[int, Counter[int]] = defaultdict(Counter)  # by reader, writer
        self._notes_kept: Counter[int] = Counter()  # by writer, when its notes were last merged
        self._last_syncs: dict[Team, tuple[int | None, object]] = {}
        self._unfinished = 0
        self._error: BaseException | None = None

    def run(self, kernel: Callable[[], Any], count: int) -> list[Any]:
        """Called by the rank's program, which stays blocked until its cores have ended."""
        machine, program = self._machine, self._program
        self.cores = [self._new_core(index, kernel) for index in range(count)]
        self._unfinished = count
        machine.calls += count - 1  # or the step limit would be no bound on a loop of launches
        self._hand_over([program], self.cores)
        for core in self.cores:
            machine.submit(core, [machine.operation(core, "start", self._site)])
        machine.suspend(program)
        self.catch_up(program)
        program.seconds += sum(core.seconds for core in self.cores)
        if self._error:
            raise self._error
        return [core.result for core in self.cores]

    def note(
        self, writer: Actor, mark: object, queue: int, batches: dict[int, Batch], fenced: bool
    ) -> None:
        notes = self._notes.setdefault(writer.number, [])
        notes.append(_Note(mark, {(queue, lane, fenced): each for lane, each in batches.items()}))
        if len(notes) > _FEWEST_NOTES_TO_MERGE + 2 * self._notes_kept[writer.number]:
            self._merge_notes(writer.number)

    def catch_up(self, reader: Actor) -> None:
        machine, number, taken_in = self._machine, reader.number, self._taken_in[reader.number]
        news: list[_Note] = []
        for writer, notes in self._notes.items():
            taken = len(notes) if writer == number else taken_in[writer]
            while taken < len(notes) and machine.ordering.knows(number, notes[taken].mark):
                news.append(notes[taken])
                taken_in[writer] = taken = taken + 1
        for (queue, lane, fenced), batch in self._joined(news).items() if news else ():
            lanes = reader.queues.setdefault(queue, Lanes(machine.join))
            lanes.include(lane, batch, fenced=fenced)

    def require_its_turn(self, sync: Operation, team: Team) -> None:
        """A rank takes part in a team's syncs one after another, so its cores must too."""
        ordering = self._machine.ordering
        if (last := self._last_syncs.get(team)) and not ordering.knows(sync.actor, last[1]):
            raise syncs_overlap(sync.rank, last[0], sync.core)
        self._last_syncs[team] = sync.core, ordering.mark(sync)

    def _merge_notes(self, writer: int) -> None:
        """Notes that every reader will take in together become one, so a long kernel keeps few."""
        notes, readers = self._notes[writer], self._taken_in.values()
        last_known = self._machine.ordering.last_known([note.mark for note in notes])
        ends = {end for end, note in enumerate(notes, 1) if note.mark in last_known}
        cuts = sorted({0, len(notes), *ends, *(taken_in[writer] for taken_in in readers)})
        notes[:] = [
            _Note(notes[end - 1].mark, self._joined(notes[start:end]))
            for start, end in pairwise(cuts)
        ]
        for taken_in in readers:
            taken_in[writer] = bisect_left(cuts, taken_in[writer])
        self._notes_kept[writer] = len(notes)

    def _joined(self, notes: list[_Note]) -> dict[_Route, Batch]:
        parts: defaultdict[_Route, list[Batch]] = defaultdict(list)
        for note in notes:
            for route, batch in note.batches.items():
                parts[route].append(batch)
        return {route: self._machine.join(each) or each[0] for route, each in parts.items()}

    def _new_core(self, index: int, kernel: Callable[[], Any]) -> Actor:
        machine, program = self._machine, self._program
        number = program.rank + machine.job.size * (index + 1)
        thread, body = Thread(index, program.thread.phase), partial(self._live, index, kernel)
        core = machine.new_actor(number, program.rank, thread, body, program.resumed)
        core.launch, core.last_site, core.traffic = self, self._site, program.traffic
        core.queues = {queue: lanes.for_a_core() for queue, lanes in program.queues.items()}
        self.flags[number], self.scratch[number] = {}, []
        return core

    def _live(self, index: int, kernel: Callable[[], Any]) -> None:
        machine, core = self._machine, self.cores[index]
        error = None
        try:
            core.result = kernel()
        except NOT_THE_PROGRAMS:
            raise
        except BaseException as raised:
            error = raised
        finally:
            core.poller.stop_observing()
        if not machine.is_running(core):
            return
        core.end_loans()
        if error is None:
            machine.announce(machine.operation(core, "return", self._site))
            self._end(core, [core])
        else:
            machine.perform(core, [machine.operation(core, "abort", core.last_site)])
            self._error = error
            self._end(core, self._abandon_all_but(core))

    def _abandon_all_but(self, failed: Actor) -> list[Actor]:
        """Returns all that were unfinished, whose pipes the failed core is left to drain."""
        unfinished = [core for core in self.cores if not core.finished]
        for core in unfinished:
            if core is not failed:
                core.thread.ended = True
                self._machine.cancel(core)
                self._machine.unwind(core)
        self._machine.agenda.let_copies_land(self)
        failed.resumed(failed)
        self._hand_over(self.cores, [failed])
        return unfinished

    def _end(self, actor: Actor, cores: list[Actor]) -> None:
        """Drains the pipes of some cores, and then frees their scratch."""
        machine = self._machine
        pipes = [lanes for core in cores for q, lanes in core.queues.items() if isinstance(q, Pipe)]
        if batches := [batch for lanes in pipes for batch in lanes.everything()]:
            drain = machine.operation(actor, "quiet", self._site)
            drain.call, drain.queue, drain.behind = "drain", None, batches
            machine.perform(actor, [drain])
        for core in cores:
            for buffer in self.scratch[core.number]:
                free = machine.operation(actor, "free", self._site)
                free.call, free.core, free.peer = "return", core.thread.core, core.rank
                free.buffer, free.region = buffer, Region.whole(buffer.shape)
                if free.region.size:
                    machine.announce(free)
            core.finished = core.thread.ended = True
        self._unfinished -= len(cores)
        if not self._unfinished:
            self._hand_over(self.cores, [self._program])
            machine.submit(self._program, [machine.operation(self._program, "join", self._site)])

    def _hand_over(self, sources: list[Actor], targets: list[Actor]) -> None:
        numbers = [each.number for each in sources], [each.number for each in targets]
        for listener in self._machine.listeners:
            listener.handed_over(*numbers)
