"""Programs whose verdicts were worked out from the rules. Each has a choice, right or wrong."""

from types import SimpleNamespace

import numpy as np
import pytest

import ranks


class Cases:
    """A module's programs. `verdicts` maps each choice to the kinds to be found, and no others."""

    def __init__(self):
        self.params = []

    def program(self, size, **verdicts):
        """Registers `program(rank, choice)`."""
        return lambda program: self._add(program.__name__, program, size, verdicts)

    def kernel(self, cores, size=1, **verdicts):
        """Registers `kernel(k, choice)`, which rank 0 launches. See `kit` for what `k` holds."""

        def register(kernel):
            def program(rank, choice):
                shared = allocate(rank)
                if rank.id == 0:
                    rank.launch(lambda core: kernel(kit(shared, core), choice), cores)

            self._add(kernel.__name__, program, size, verdicts)

        return register

    def _add(self, name, program, size, verdicts):
        for choice, kinds in verdicts.items():
            values = program, size, choice, set(kinds.split())
            self.params.append(pytest.param(*values, id=f"{name}-{choice}"))

    def as_test(self):
        @pytest.mark.parametrize(("program", "size", "choice", "kinds"), self.params)
        @pytest.mark.parametrize("exhaustive", [False, True], ids=["sampled", "exhaustive"])
        def test(program, size, choice, kinds, exhaustive):
            how = {"exhaustive": True} if exhaustive else {"schedules": 24}
            report = ranks.check(program, size, args=(choice,), **how)
            assert {finding.kind for finding in report.findings} == kinds, report
            assert report.exhaustive == exhaustive or choice.endswith("unproved"), report

        return test


def allocate(rank):
    """A window `w`, a signal `s`, and a polled window `p` with two elements in each unit."""
    return SimpleNamespace(
        rank=rank,
        w=rank.window("w", 4, np.int32, fill=0),
        s=rank.signal("s", 4),
        p=rank.window("p", 6, np.int32, fill=0, atomic_bytes=8),
    )


def kit(shared, core):
    """What `allocate` gave, and the `core`, its scratch `t` and its pipes `a`, `b` and `c`."""
    pipes = {name: core.pipe(name.upper()) for name in "abc"}
    scratch = core.scratch("t", 4, np.int32, fill=0)
    return SimpleNamespace(**vars(shared), core=core, t=scratch, **pipes)
