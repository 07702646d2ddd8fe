import pytest

from tests.moecomm.clients.support import free_port


@pytest.fixture(autouse=True)
def own_port(monkeypatch):
    """Several jobs start from one process, and none may meet the store of the one before."""
    monkeypatch.setenv("MASTER_PORT", str(free_port()))


@pytest.fixture
def small_rings():
    """Real processes keep rings of the real size."""
