"""The name under which some scripts import CNTK's native module. It answers as `cntk.cntk_py` does."""

from typing import Any

from cntk import cntk_py


def __getattr__(name: str) -> Any:
    return getattr(cntk_py, name)
