"""The `recntk` command: options and printing only. Each command imports what does its work when it runs."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from recntk import __version__
from recntk.cli import compare, compile, convert, data, evaluate, inspect, predict, retarget, run
from recntk.cli.console import note
from recntk.pipes import print_any_text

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


def make_app() -> typer.Typer:
    """The commands with their options."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_options)
    running = run.run, inspect.inspect, predict.predict, evaluate.evaluate
    for command in *running, convert.convert, compare.compare, compile.compile:
        app.command()(command)
    app.command(cls=retarget.Command)(retarget.retarget)
    app.add_typer(data.group, name="data")
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line and exit."""
    words = sys.argv[1:] if arguments is None else list(arguments)
    if words[:1] == ["run"] and run.launch(words[1:]):
        sys.exit(0)
    print_any_text()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *place: note(message)
            make_app()(args=arguments, prog_name="recntk")
    except USER_ERRORS as error:
        note(error)
        sys.exit(1)
