import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def python(tmp_path):
    """Writes the files that keywords name, `a__b` as a/b.py, and runs Python among them."""

    def run(*words, **files):
        for name, text in files.items():
            path = tmp_path / (name.replace("__", "/") + ".py")
            path.parent.mkdir(exist_ok=True)
            path.write_text(textwrap.dedent(text).lstrip())
        return subprocess.run([sys.executable, *words], cwd=tmp_path, capture_output=True, text=True, timeout=300)

    return run


@pytest.fixture
def launch(python):
    return lambda *words, **files: python("-m", "recntk", "run", *words, **files)
