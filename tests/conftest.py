import os
from contextlib import closing

import pytest
import torch
from hypothesis import HealthCheck, settings

# No limit is a matter of time, so a busy machine fails nothing.
settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=25,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests never read or fill the user's own cache."""
    os.environ["CARSTUDY_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def kernel(private_cache):
    from tests.kernels import Kernel  # here, since a bare GPU machine has no Jupyter

    with closing(Kernel()) as kernel:
        yield kernel


@pytest.fixture
def detector(monkeypatch):
    """It sees a car in each whole 96 pixels of a photo's width."""

    def find(photo):
        boxes = torch.tensor([[left, 0, left + 96, 64] for left in range(0, photo.shape[2] - 95, 96)]).view(-1, 4)
        return {"boxes": boxes, "scores": torch.ones(len(boxes)), "labels": torch.zeros(len(boxes), dtype=torch.long)}

    monkeypatch.setattr("lib.data.detect._hub_detector", lambda *_: (find, {0: "car"}))
    return "strips"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
