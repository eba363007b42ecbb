"""Finding the examples in docstrings, and what they may take for granted."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest

import cntk


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """Do not import a module only to find that it has no example."""
    is_module = collection_path.suffix == ".py" and not collection_path.name.startswith("test_")
    return (is_module and b">>> " not in collection_path.read_bytes()) or None


@pytest.fixture(autouse=True)
def _example_setting(request: pytest.FixtureRequest, doctest_namespace: dict[str, Any]) -> None:
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace.update(C=cntk, np=np)
        folder: Path = request.getfixturevalue("tmp_path")
        request.getfixturevalue("monkeypatch").chdir(folder)
