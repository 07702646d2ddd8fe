"""Real processes, which say how they ended."""

import multiprocessing
import os
import signal

from ranks import ProtocolError, attach  # lazy names, which each child would otherwise import anew

SECONDS = 60
FORK = multiprocessing.get_context("fork")


def in_processes(*calls, method="fork"):
    """What each (function, *args) returned or raised. It is None if its process died."""
    context = multiprocessing.get_context(method)
    pipes = [context.Pipe(duplex=False) for _ in calls]
    processes = [
        context.Process(target=_tell, args=(sender, *call))
        for (_, sender), call in zip(pipes, calls, strict=True)
    ]
    for process in processes:
        process.start()
    try:
        for process in processes:
            process.join(SECONDS)
            assert process.exitcode is not None, "a process hangs"
        return [receiver.recv() if receiver.poll() else None for receiver, _ in pipes]
    finally:
        for process in processes:
            process.kill()
            process.join()


def job(folder, size, program, *, present=None, timeout=SECONDS, method="fork"):
    numbers = range(size) if present is None else present
    calls = [(attached, folder, number, size, program, timeout) for number in numbers]
    return in_processes(*calls, method=method)


def attached(folder, number, size, program, timeout=SECONDS):
    with attach(folder, number, size, timeout=timeout) as rank:
        return program(rank)


def findings_of(*errors):
    """Those that all these ranks got, as text."""
    assert all(isinstance(error, ProtocolError) for error in errors), errors
    assert all(error.findings == errors[0].findings for error in errors)
    return [str(finding) for finding in errors[0].findings]


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def _tell(sender, function, *args):
    try:
        sender.send(function(*args))
    except Exception as error:
        sender.send(error)
