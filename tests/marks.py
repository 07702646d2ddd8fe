import pytest

BACKENDS = ["sim", pytest.param("mpi", marks=pytest.mark.mpi)]
BACKENDS_WITH_SLOW_MPI = ["sim", pytest.param("mpi", marks=[pytest.mark.mpi, pytest.mark.slow])]


def first_quick(cases, count=1):
    """For `parametrize`. Every case after the first `count` is marked slow."""
    cases = list(cases)
    later = (case if isinstance(case, tuple) else (case,) for case in cases[count:])
    return [*cases[:count], *(pytest.param(*case, marks=pytest.mark.slow) for case in later)]
