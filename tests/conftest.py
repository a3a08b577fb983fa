import functools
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


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    """`tiny_models(model_type, **shape)` gives a model's folder, built once. Copy it before changing it."""

    @functools.cache
    def built(model_type="qwen2_5_vl", **shape):
        from vlsft.demo.tiny_model import build_model

        return build_model(tmp_path_factory.mktemp(model_type), model_type, **shape)

    return built


@pytest.fixture(scope="session")
def tiny_model(tiny_models):
    return tiny_models("qwen2_5_vl")


@pytest.fixture(scope="session", params=["qwen2_5_vl", "qwen3_vl", "idefics3"])
def family_model(request, tiny_models):
    """Runs the test once for each family."""
    return tiny_models(request.param)
