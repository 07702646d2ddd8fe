import pytest


@pytest.fixture(autouse=True)
def simulated_groups(monkeypatch):
    """On the simulator, a `simulated.Group` stands where a group of torch's would."""
    pytest.importorskip("torch", reason="needs the torch extra")
    monkeypatch.setattr(
        "moecomm._clients.deepep.buffer.lane_of", lambda group, user: group.lane(user)
    )
    yield
    from moecomm._clients.device.streams import outstanding

    outstanding.clear()
