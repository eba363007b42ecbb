"""The `recntk` command. Each module here whose name has no underscore adds its command through `register(app)`."""

from __future__ import annotations

import importlib
import pkgutil
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from recntk import __version__
from recntk.cli.run import launch

USER_ERRORS = (ValueError, RuntimeError, OSError, ImportError)
"""What bad input raises. These end the command with one line and exit status 1; wrong usage gives 2."""


def _show_version(asked: bool) -> None:
    if asked:
        print(f"recntk {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Run CNTK scripts, and open, run, convert, retarget and compile CNTK models."""


def _report(message: object) -> None:
    print("recntk:", *str(message).splitlines(), file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line and exit."""
    words = sys.argv[1:] if arguments is None else list(arguments)
    if words[:1] == ["run"] and launch(words[1:]):
        sys.exit(0)
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_options)
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            importlib.import_module(f"{__name__}.{module.name}").register(app)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *place: _report(message)
            app(args=arguments, prog_name="recntk")
    except USER_ERRORS as error:
        _report(error)
        sys.exit(1)
