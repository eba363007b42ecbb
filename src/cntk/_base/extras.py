"""Importing a library that only one of our extras installs."""

from __future__ import annotations

import importlib
import os
from types import ModuleType


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or say which extra brings it. `purpose` completes the sentence "... needs"."""
    # OpenCV adds to the path on which the programs that this process starts look for their libraries.
    library_path = os.environ.get("LD_LIBRARY_PATH")
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{purpose} needs the package {module!r}. In your copy of ReCNTK, run: pip install '.[{extra}]'"
        ) from error
    finally:
        if library_path is None:
            os.environ.pop("LD_LIBRARY_PATH", None)
        else:
            os.environ["LD_LIBRARY_PATH"] = library_path
