"""Importing a library that only one of our extras installs."""

from __future__ import annotations

import importlib
import os
from types import ModuleType

_LIBRARY_PATH = "PATH" if os.name == "nt" else "LD_LIBRARY_PATH"


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or say which extra brings it. `purpose` completes the sentence "... needs"."""
    # OpenCV adds to the path on which the programs that this process starts look for their libraries.
    library_path = os.environ.get(_LIBRARY_PATH)
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{purpose} needs the package {module!r}. In your copy of ReCNTK, run: pip install '.[{extra}]'"
        ) from error
    finally:
        if library_path is None:
            os.environ.pop(_LIBRARY_PATH, None)
        else:
            os.environ[_LIBRARY_PATH] = library_path
