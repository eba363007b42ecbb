import os

import pytest
from hypothesis import settings

from cntk._base.seeds import reset_random_seed
from cntk._values import devices
from tests.native_fixtures import memory, no_executable_memory, no_small_images, three_threads, vector_width  # noqa: F401

os.environ["RECNTK_VERIFY"] = "1"
settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _seeds_from_zero():
    reset_random_seed(0)


@pytest.fixture
def on_cpu(monkeypatch):
    """Makes the CPU the default device, where a GPU would be."""
    monkeypatch.setattr(devices._choice, "default", devices.CPU)
