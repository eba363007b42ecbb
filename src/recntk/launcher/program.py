"""Runs a script, module or notebook as this process's `__main__`, the way that `python` does."""

from __future__ import annotations

import atexit
import builtins
import io
import os
import pkgutil
import runpy
import sys
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from types import ModuleType, TracebackType

from recntk.launcher.callers import is_ours, report
from recntk.launcher.imports import install


def run(target: str, arguments: Sequence[str], is_module: bool = False) -> None:
    """Run a file, or the module of that name, with the table applied. Its exception or exit is the process's."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    sys.argv = [target, *arguments]
    install()
    atexit.register(report)
    try:
        if is_module:
            _search_first(os.getcwd())
            runpy._run_module_as_main(target)  # type: ignore[attr-defined]
        else:
            _run_file(main, os.path.abspath(target))
    except SystemExit:
        raise
    except BaseException as error:
        _hide_launcher(error)
        raise


def _search_first(folder: str) -> None:
    """Put the program's folder where Python has put that of the `recntk` command."""
    if not sys.flags.safe_path:
        sys.path[0] = folder


def _run_file(main: ModuleType, path: str) -> None:
    if pkgutil.get_importer(path) is not None:
        _search_first(path)
        runpy._run_module_as_main("__main__", False)  # type: ignore[attr-defined]
        return
    try:
        with io.open_code(path) as file:
            source = file.read()
    except OSError as error:
        print(f"recntk: cannot open {path}: {error.strerror}", file=sys.stderr)
        sys.exit(2)
    vars(main).update(__file__=path, __cached__=None)
    _search_first(os.path.dirname(os.path.realpath(path)))
    if path.lower().endswith(".ipynb"):
        # This loads NumPy, which a script may first want to set environment variables for.
        from recntk.launcher.notebook import run_notebook

        run_notebook(main, path, source)
    else:
        main.__loader__ = SourceFileLoader("__main__", path)
        exec(compile(source, path, "exec", dont_inherit=True), vars(main))


def _without_launcher(trace: TracebackType | None) -> TracebackType | None:
    """A traceback without our frames and the import system's, which Python hides unless ours come between."""
    kept = None
    entries = []
    while trace:
        entries.append(trace)
        trace = trace.tb_next
    for entry in reversed(entries):
        if not is_ours(entry.tb_frame) and not entry.tb_frame.f_code.co_filename.startswith("<frozen importlib"):
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return kept


def _hide_launcher(error: BaseException) -> None:
    """Have the error that is about to end the process shown with the program's frames only."""
    trace, hook = _without_launcher(error.__traceback__), sys.excepthook
    seen, link = {id(error)}, error.__cause__ or error.__context__
    while link and id(link) not in seen:
        seen.add(id(link))
        link.__traceback__ = _without_launcher(link.__traceback__)
        link = link.__cause__ or link.__context__
    sys.excepthook = lambda kind, value, _: hook(kind, value.with_traceback(trace), trace)
