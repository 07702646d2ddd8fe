"""A combine, from one that works once to one that works for ever. See docs/tutorial.md."""

import numpy as np

import ranks

TOP_K, HIDDEN = 2, 4


class Combine:
    """Each rank has one token, whose k-th expert is k ranks further round the ring."""

    def __init__(self, rank: ranks.Rank, name: str = "") -> None:
        self.rank = rank
        self.results = rank.window(f"results{name}", (TOP_K, HIDDEN), np.float32)
        self.arrived = rank.signal(f"arrived{name}", 1)

    def send(self, value: float) -> None:
        for k in range(TOP_K):
            source = (self.rank.id - k) % self.rank.size
            self.results.put(source, k, value)
            self.rank.fence()
            self.arrived.add(source, 0, 1)

    def receive(self) -> float:
        self.arrived.wait(0, ">=", TOP_K)
        total = self.results.read(slice(None)).sum(axis=0)
        self.arrived.write(0, 0)
        return float(total[0])


def once(rank: ranks.Rank) -> float:
    combine = Combine(rank)
    combine.send(rank.id)
    return combine.receive()


def repeated(rank: ranks.Rank, rounds: int = 2) -> None:
    combine = Combine(rank)
    for n in range(rounds):
        combine.send(n)
        combine.receive()


def alternating(rank: ranks.Rank, rounds: int = 3) -> None:
    halves = Combine(rank, "_even"), Combine(rank, "_odd")
    for n in range(rounds):
        halves[n % 2].send(n)
        halves[n % 2].receive()


def acknowledged(rank: ranks.Rank, rounds: int = 3) -> None:
    combine = Combine(rank)
    taken = rank.signal("taken", TOP_K)
    for n in range(rounds):
        taken.wait(slice(None), ">=", n)  # each source has finished with the last round
        combine.send(n)
        assert combine.receive() == TOP_K * n
        for k in range(TOP_K):
            taken.add((rank.id + k) % rank.size, k, 1)


if __name__ == "__main__":
    print(ranks.run(once, 4, backend="mpi"))
