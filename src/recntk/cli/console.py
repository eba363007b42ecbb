"""Printing tables, and notes that are no part of a result."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

_MOST_FOLDED_COLUMNS = 8
T = TypeVar("T")


def note(message: object) -> None:
    """Print an error or a remark as one line on standard error."""
    print("recntk:", *str(message).splitlines(), file=sys.stderr)


def tracked(items: Iterable[T], total: int | None, title: str) -> Iterator[T]:
    """Pass items on, with a progress bar if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield from items
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns, console = (*Progress.get_default_columns(), MofNCompleteColumn()), Console(stderr=True, soft_wrap=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        yield from bar.track(items, total, description=title)


def print_table(
    titles: Sequence[object], rows: Iterable[Sequence[object]], texts: int = 1, remarks: bool = False
) -> None:
    """Print aligned columns: `texts` of text, then numbers, and with `remarks` a last one of text."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from cntk._base.text import printable

    def cell(value: object) -> Text:
        """Names come from files: neither markup nor control characters in them may take effect."""
        return Text(printable(str(value)))

    table, console = Table(box=None, pad_edge=False), Console()
    for at, title in enumerate(titles):
        is_remark = remarks and at == len(titles) - 1
        table.add_column(cell(title), justify="left" if at < texts or is_remark else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(cell, row))
    if not console.is_terminal or len(titles) > _MOST_FOLDED_COLUMNS:
        console.width = 10_000
    with console.capture() as captured:
        console.print(table)
    print(*map(str.rstrip, captured.get().splitlines()), sep="\n")
