"""Importing a library that only one of our extras installs."""

from __future__ import annotations

import importlib
from types import ModuleType


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or say which extra brings it. `purpose` completes the sentence "... needs"."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{purpose} needs the package {module!r}. In your copy of ReCNTK, run: pip install '.[{extra}]'"
        ) from error
