import pytest

from moecomm._clients.chips import A3, A5, CHIP_VARIABLE


@pytest.fixture(autouse=True)
def default_chip(monkeypatch):
    monkeypatch.setenv(CHIP_VARIABLE, A3)


@pytest.fixture
def ascend950(default_chip, monkeypatch):
    monkeypatch.setenv(CHIP_VARIABLE, A5)
