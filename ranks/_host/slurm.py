"""Tells a task of `srun` from the many other processes that have its variables."""

import os
from itertools import takewhile

from ranks._host.processes import Process


def is_in_session() -> bool:
    """Whether this process was started from `srun --pty`, salloc's shell or a batch script."""
    task = _task()
    return task is not None and (_is_batch_script(task) or (_has_pty(task) and not _is_me(task)))


def is_plain_task() -> bool:
    """Whether `srun` started this process, or a wrapper of it, in a step with no terminal."""
    task = _task()
    if task is None or _has_pty(task) or _is_batch_script(task):
        return False
    below_task = takewhile(lambda process: process != task, Process(os.getpid()).lineage())
    # A Python program is no wrapper: it is the task, and this is its subprocess.
    return not any(process.runs_python() for process in [*below_task, task][1:])


def _task() -> Process | None:
    """The process that Slurm itself started, if it is this one or an ancestor."""
    lineage, wanted = Process(os.getpid()).lineage(), os.environ.get("SLURM_TASK_PID")
    return next((process for process in lineage if str(process.pid) == wanted), None)


def _is_me(task: Process) -> bool:
    return task.pid == os.getpid()


def _has_pty(task: Process) -> bool:
    """The variable is handed down to steps started from the terminal, but their tasks get pipes.

    With --pty, task 0 has the terminal and the others have /dev/null.
    """
    streams = task.file(0) or "", task.file(2) or ""
    return "SLURM_PTY_PORT" in os.environ and all(path.startswith("/dev/") for path in streams)


def _is_batch_script(task: Process) -> bool:
    """sbatch copies the variables of the step that it is called from, so only slurmstepd knows."""
    parent = task.parent()
    return parent is not None and f"[{os.environ.get('SLURM_JOB_ID')}.batch" in parent.title()
