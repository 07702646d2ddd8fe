from dataclasses import dataclass

import ranks
from tests.ranks.conformance.attached import run_attached

SIZE = 4


@dataclass(frozen=True)
class Setup:
    backend: str
    ranks_per_node: int | None
    nodes: tuple[int, ...]

    def run(self, program, *args):
        if self.backend == "attach":
            return run_attached(program, SIZE, args)
        return ranks.run(
            program, SIZE, args=args, backend=self.backend, ranks_per_node=self.ranks_per_node
        )


SETUPS = {
    "sim": Setup("sim", None, (0, 0, 0, 0)),
    "sim-split": Setup("sim", 3, (0, 0, 0, 1)),
    "mpi": Setup("mpi", None, (0, 0, 0, 0)),
    "mpi-split": Setup("mpi", 3, (0, 0, 0, 1)),
    "mpi-two-hosts": Setup("mpi", None, (0, 1, 0, 1)),
    "attach": Setup("attach", None, (0, 0, 0, 0)),
}


class Cases(dict):
    def case(self, function):
        self[function.__name__] = function
        return function

    def program(self, program, *args, name=None):
        """Registers a program that makes its own assertions on each rank."""
        self[name or program.__name__] = lambda setup: setup.run(program, *args)
        return program


def neighbours(rank):
    return (rank.id - 1) % rank.size, (rank.id + 1) % rank.size
