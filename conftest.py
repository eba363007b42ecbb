"""What the examples in docstrings may take for granted."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest

import cntk

collect_ignore = ["src/cntk/contrib.py"]  # Importing it raises.


@pytest.fixture(autouse=True)
def _example_setting(request: pytest.FixtureRequest, doctest_namespace: dict[str, Any]) -> None:
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace.update(C=cntk, np=np)
        folder: Path = request.getfixturevalue("tmp_path")
        request.getfixturevalue("monkeypatch").chdir(folder)
