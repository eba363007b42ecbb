import tarfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """The folder of the models that make_models.py saved with Paddle 1.8.5, 2.6.2 and 3.3.1."""
    folder = tmp_path_factory.mktemp("paddle")
    with tarfile.open(Path(__file__).with_name("models.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder
