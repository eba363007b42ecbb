import shutil
import sys

import pytest

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")


@pytest.fixture(scope="session")
def quick_command(tmp_path_factory):
    """A `cc` that does not optimise, for tests that are not about the kernels."""
    if sys.platform == "win32" or not shutil.which("cc"):
        return ""
    script = tmp_path_factory.mktemp("compiler") / "quick-cc"
    script.write_text('#!/bin/sh\nexec cc "$@" -O0 -DRECNTK_PORTABLE -Wall -Wextra -Werror\n')
    script.chmod(0o755)
    return f"'{script}'"


@pytest.fixture
def quick_compiler(quick_command, monkeypatch):
    monkeypatch.setenv("CC", quick_command)
