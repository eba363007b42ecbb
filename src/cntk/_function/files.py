"""Saving, loading and restoring a Function."""

from __future__ import annotations

from cntk._function.view import View

__all__: list[str] = []


class Files(View):
    """`save`, `load` and `restore`."""
