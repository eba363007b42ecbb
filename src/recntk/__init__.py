"""The tools around the `cntk` package: the command line, the launcher, conversion, retargeting and compiling to C."""

import importlib
from typing import Any

__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """`to_torch` and `from_torch` load PyTorch, so they are imported when they are asked for."""
    if name not in ("to_torch", "from_torch"):
        raise AttributeError(f"module 'recntk' has no attribute {name!r}")
    return getattr(importlib.import_module("recntk.pytorch"), name)


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext recntk`: restore what `recntk run` does, and list after each cell the places that needed it."""
    from recntk.launcher.callers import report
    from recntk.launcher.imports import install

    def name_of(file: str) -> str:
        return " ".join(shell.compile.format_code_name(file) or [file])

    install()
    shell.events.register("post_run_cell", lambda result: report(name_of))
