import pytest

from tests.moecomm.fit import twin


@pytest.fixture
def table(tmp_path):
    def table(rows, name="timings.csv"):
        (tmp_path / name).write_text(twin.as_csv(rows))
        return tmp_path / name

    return table


@pytest.fixture(scope="session")
def cluster_rows():
    return twin.measured(twin.grid(ranks=[8, 16, 32], tokens=[1, 8, 64, 256]), twin.CLUSTER)
