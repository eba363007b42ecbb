"""Training and testing a criterion Function in one call."""

from __future__ import annotations

from cntk._function.view import View


class Fitting(View):
    """`train` and `test`."""
