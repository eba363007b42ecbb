"""Runs a notebook's code cells in order, in this process. IPython gives their magics and shell lines a meaning."""

from __future__ import annotations

import ast
import codeop
import json
import linecache
import os
import sys
import traceback
from types import ModuleType
from typing import Any

from cntk._base.extras import require


def code_cells(content: bytes) -> list[str]:
    """The source of each code cell of a notebook in format 3 or 4."""
    try:
        notebook = json.loads(content)
        language = notebook.get("metadata", {}).get("kernelspec", {}).get("language") or "python"
        cells = [cell for sheet in notebook.get("worksheets", [notebook]) for cell in sheet["cells"]]
        sources = ["".join(cell.get("source", cell.get("input"))) for cell in cells if cell["cell_type"] == "code"]
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not a notebook, as it is not JSON: {error}") from None
    except (KeyError, TypeError, AttributeError):
        raise ValueError("it is not a notebook, as it has no list of cells with a type and a source") from None
    if not str(language).lower().startswith("python"):
        raise ValueError(f"its language is {language}, not Python")
    return sources


def _shell(main: ModuleType) -> Any:
    shells = require("IPython.core.interactiveshell", "notebook", "Running a notebook")

    class Shell(shells.InteractiveShell):  # type: ignore[name-defined]
        """A shell with no screen: a figure is drawn and closed, and never waits for a window."""

        def enable_gui(self, gui: str | None = None) -> None:
            pass

        def enable_matplotlib(self, gui: str | None = None) -> Any:
            return super().enable_matplotlib("inline")

    os.environ.setdefault("MPLBACKEND", "module://matplotlib_inline.backend_inline")
    config = sys.modules["traitlets.config"].Config(HistoryManager={"enabled": False})
    shell = Shell.instance(user_module=main, user_ns=vars(main), config=config, colors="nocolor")
    shell.display_formatter.active_types = ["text/plain"]
    # IPython hides the built-in `open`, which has a row.
    shell.user_ns.pop("open", None)
    return shell


def _run_cell(shell: Any, compiler: codeop.Compile, name: str, cell: str) -> None:
    """Run the statements one by one, as `from __future__` may stand anywhere, and show the value of the last."""
    source = shell.transform_cell(cell)
    # IPython drops blank lines at the top, which would shift the line numbers.
    source = "\n" * cell[: len(cell) - len(cell.lstrip())].count("\n") + source
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    statements = compile(source, name, "exec", ast.PyCF_ONLY_AST, dont_inherit=True).body  # type: ignore[attr-defined]
    for statement in statements:
        if statement is statements[-1] and isinstance(statement, ast.Expr):
            value = eval(compiler(ast.Expression(statement.value), name, "eval"), shell.user_ns)  # type: ignore[arg-type]
            if value is not None and not shell.displayhook.semicolon_at_end_of_expression(source):
                shell.user_ns["_"] = value
                sys.modules["IPython.display"].display(value)
        else:
            exec(compiler(ast.Module([statement], []), name, "exec"), shell.user_ns)  # type: ignore[arg-type]


def run_notebook(main: ModuleType, path: str, content: bytes) -> None:
    """Run a notebook in its own folder, as Jupyter does. The first error ends it. The file is not changed."""
    try:
        cells = code_cells(content)
        shell, compiler = _shell(main), codeop.Compile()
    except (ValueError, ImportError) as error:
        sys.exit(f"recntk: cannot run {path}: {error}")
    os.chdir(os.path.dirname(path))
    # Python's own hook reads source lines from files, and a cell has none.
    sys.excepthook = traceback.print_exception
    with shell.builtin_trap:
        for number, cell in enumerate(cells, 1):
            shell.events.trigger("pre_execute")
            _run_cell(shell, compiler, f"{os.path.basename(path)}, cell {number}", cell)
            shell.events.trigger("post_execute")
