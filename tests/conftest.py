from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of public samples beside the checkout."""
    if not (SHARED / "data").is_dir():
        pytest.skip("the public samples in ../shared are absent")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLSFT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
