import pytest

from tests.support.shell import checkout
from vlsft.options.environment import VARIABLES


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    launching = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "NPROC_PER_NODE", "NNODES", "MODEL", "OUTPUT")
    for name in (*launching, *VARIABLES.values()):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def clone(tmp_path):
    return checkout(tmp_path / "my clone")
