import pytest

from moecomm._clients.calls import rings


@pytest.fixture(autouse=True)
def small_rings(monkeypatch):
    """The simulator fills every rank's rings in one process, which would take most of the time."""
    monkeypatch.setattr(rings, "_BYTES_A_RANK", 0)
    monkeypatch.setattr(rings, "_LEAST_CAPACITY", 1 << 15)
