"""`recntk run`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Annotated

import typer


def launch(words: Sequence[str]) -> bool:
    """Run the program that the words after `recntk run` name. False if they name none.

    This comes before Typer, which would read the program's options and catch its errors.
    """
    is_module = list(words[:1]) == ["-m"]
    target, *arguments = words[is_module:] or ["-"]
    if target.startswith("-"):
        return False
    if target.lower().endswith(".cntk") and not is_module:
        from recntk.brainscript.command import main

        sys.exit(main([f"configFile={target}", *arguments]))
    from recntk.launcher.program import run

    run(target, arguments, is_module)
    return True


def run(
    program: Annotated[
        list[str],
        typer.Argument(metavar="SCRIPT.py | NOTEBOOK.ipynb | CONFIG.cntk | -m MODULE [ARGS]...", help="What to run."),
    ],
) -> None:
    """Run a script, notebook or module of 2016 to 2019 on today's libraries.

    It gets back what Python, NumPy, SciPy, Pillow, pandas, seaborn, PyYAML, Matplotlib, h5py and scikit-learn have
    dropped. At the end, each place that needed this is listed with today's spelling. A configuration runs as with
    `cntk configFile=CONFIG.cntk`.

    \b
    Examples:
      recntk run train.py --epochs 10
      recntk run CNTK_101_LogisticRegression.ipynb
      recntk run lr.cntk command=Train
      recntk run -m mypackage.train
    """
    raise typer.BadParameter(f"put the program right after `recntk run`, as in: recntk run {program[0]}")
