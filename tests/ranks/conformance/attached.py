"""Runs a program on forked processes that attach, and ends as `ranks.run` would."""

import multiprocessing
import tempfile
from pathlib import Path

from ranks import ProtocolError, attach  # lazy names, which each child would otherwise import anew
from ranks._launch import outcome

SECONDS = 60


def run_attached(program, size, args):
    fork = multiprocessing.get_context("fork")
    outcomes = fork.Queue()
    with tempfile.TemporaryDirectory() as folder:
        processes = [
            fork.Process(target=lambda r=r: outcomes.put(_outcome(folder, r, size, program, args)))
            for r in range(size)
        ]
        for process in processes:
            process.start()
        try:
            ended = sorted((outcomes.get(timeout=SECONDS) for _ in processes), key=lambda o: o.rank)
        finally:
            for process in processes:
                process.kill()
                process.join()
        assert not list(Path(folder).iterdir())
    assert len({each.message for each in ended if isinstance(each, outcome.Blocked)}) <= 1
    return outcome.conclude(ended)


def _outcome(folder, number, size, program, args):
    try:
        with attach(folder, number, size, timeout=SECONDS) as rank:
            return outcome.of_result(number, program(rank, *args))
    except ProtocolError as error:
        return outcome.Blocked(number, "\n".join(each.message for each in error.findings))
    except BaseException as error:
        return outcome.of_error(number, error)
