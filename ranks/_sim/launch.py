"""The cores of one launch: their start and end, and what they know of each other's queues."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ranks._backend import Team, syncs_overlap
from ranks._region import Region
from ranks._sim.actor import Actor
from ranks._sim.machine import NOT_THE_PROGRAMS, Machine
from ranks._sim.operation import Batch, Buffer, Operation
from ranks._sim.queues import Lanes
from ranks._site import Site
from ranks._threads import Flag, Pipe, Thread


class _Note(NamedTuple):
    """A core has issued or fenced these batches, by lane, on a numbered queue."""

    mark: object
    queue: int
    batches: dict[int, Batch]
    fenced: bool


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
        self._taken_in: Counter[tuple[int, int]] = Counter()  # by reader and writer
        self._last_syncs: dict[Team, tuple[int | None, object]] = {}
        self._unfinished = 0
        self._error: BaseException | None = None

    def run(self, kernel: Callable[[], Any], count: int) -> list[Any]:
        """Called by the rank's program, which stays blocked until its cores have ended."""
        machine, program = self._machine, self._program
        self.cores = [self._new_core(index, kernel) for index in range(count)]
        self._unfinished = count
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
        self._notes.setdefault(writer.number, []).append(_Note(mark, queue, batches, fenced))

    def catch_up(self, reader: Actor) -> None:
        machine = self._machine
        for writer, notes in self._notes.items():
            taken = len(notes) if writer == reader.number else self._taken_in[reader.number, writer]
            while taken < len(notes) and machine.ordering.knows(reader.number, notes[taken].mark):
                _, queue, batches, fenced = notes[taken]
                lanes = reader.queues.setdefault(queue, Lanes(machine.join))
                for lane, batch in batches.items():
                    lanes.include(lane, batch, fenced=fenced)
                self._taken_in[reader.number, writer] = taken = taken + 1

    def require_its_turn(self, sync: Operation, team: Team) -> None:
        """A rank takes part in a team's syncs one after another, so its cores must too."""
        ordering = self._machine.ordering
        if (last := self._last_syncs.get(team)) and not ordering.knows(sync.actor, last[1]):
            raise syncs_overlap(sync.rank, last[0], sync.core)
        self._last_syncs[team] = sync.core, ordering.mark(sync)

    def _new_core(self, index: int, kernel: Callable[[], Any]) -> Actor:
        machine, program = self._machine, self._program
        number = program.rank + machine.job.size * (index + 1)
        thread, body = Thread(index, program.thread.phase), partial(self._live, index, kernel)
        core = machine.new_actor(number, program.rank, thread, body, program.resumed)
        core.launch, core.last_site = self, self._site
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
            core.stop_observing()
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
