"""Rewriting a program so that it runs faster, with the same results up to rounding.

Rules match structure and never a block's name, so a loaded file and a user's own layer get them too. Each file has
rules and the kernels of the instructions that they make.
"""

from __future__ import annotations

from collections.abc import Callable

from cntk._lower.program import Loop, Program
from cntk._runtime.fusion import dense, lstm, sequences, spatial
from cntk._runtime.fusion.rewrite import Rule, rewrite
from cntk._runtime.kernel import Context

_RULES: dict[str, list[Rule]] = {}
for _family in (dense, spatial, sequences):
    for _op, _rule in _family.RULES:
        _RULES.setdefault(_op, []).append(_rule)


def fuse(program: Program, context: Context, leave: Callable[[Loop], bool]) -> Program:
    """The program with every rule applied. The loops that `leave` is true of stay as they are."""
    return rewrite(program, context, _RULES, lambda loop, graph: None if leave(loop) else lstm.fuse(loop, graph))
