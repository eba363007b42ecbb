"""The table of rules by the name of their primitive, and the step that applies one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from cntk._lower.program import Instruction, Pattern, matches_among
from cntk._onnx.arrays import (
    Dim,
)
from cntk._onnx.builder import Value
from cntk._onnx_export.scope import Scope, Unsupported

Rule = Callable[..., Any]
"""Takes the scope, the instruction and each of its operands' slots. Returns a tensor, or one for each output."""

Idiom = Callable[..., Value | None]
"""Takes the scope, the output and the slots that its pattern names. Returns None if they do not suit it after all."""

RULES: dict[str, Rule] = {}
IDIOMS: dict[str, list[tuple[Pattern, Idiom]]] = {}
"""Groups of primitives for which ONNX has one op, by the name of the last. They are tried before its rule."""

_F = TypeVar("_F", bound=Callable[..., Any])


def rule(*ops: str) -> Callable[[_F], _F]:
    """Register a rule for these primitives."""

    def register(function: _F) -> _F:
        RULES.update(dict.fromkeys(ops, function))
        return function

    return register


def idiom(pattern: tuple[Any, ...]) -> Callable[[_F], _F]:
    """Register an idiom for whatever is computed by this pattern."""

    def register(function: _F) -> _F:
        IDIOMS.setdefault(pattern[0], []).append((pattern, function))
        return function

    return register


def _translated(scope: Scope, instruction: Instruction) -> Any:
    for pattern, write in IDIOMS.get(instruction.op, ()):
        for found in matches_among(scope.makers, [(pattern, instruction.output)]):
            if result := write(scope, instruction.output, **found):
                return result
    if instruction.op not in RULES:
        raise Unsupported
    return RULES[instruction.op](scope, instruction, *instruction.inputs)


def _batch_size(scope: Scope, instruction: Instruction) -> Dim | None:
    dynamic = [slot for slot in instruction.inputs if slot.is_dynamic]
    return scope.steps(dynamic[-1]).batch if dynamic else None


def translate(scope: Scope, instruction: Instruction) -> None:
    """Give the outputs of an instruction their tensors."""
    scope.makers[instruction.output] = instruction
    try:
        results = _translated(scope, instruction)
    except Unsupported as error:
        title = instruction.node.op_name if instruction.node else instruction.op
        scope.refuse(f"{title} {error}".strip(), instruction.outputs)
        return
    for slot, x in zip(instruction.outputs, [results] if isinstance(results, Value) else results, strict=True):
        scope.define(slot, x, _batch_size(scope, instruction))
