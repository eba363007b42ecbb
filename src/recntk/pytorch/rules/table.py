"""The table of rules. A rule takes the scope, the instruction and its operands, and gives the code for each output."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from cntk._lower.program import Instruction, Pattern, matches_among
from recntk.pytorch.scope import Scope, Steps, Unsupported

Rule = TypeVar("Rule", bound=Callable[..., Any])
_RULES: dict[str, tuple[Callable[..., Any], bool | None]] = {}
_IDIOMS: dict[str, list[tuple[Pattern, Callable[..., str | None]]]] = {}


def rule(*ops: str, on_frames: bool | None = None) -> Callable[[Rule], Rule]:
    """Register a rule. `on_frames` is the form in which it needs sequences; by default it takes them as they are."""

    def register(function: Rule) -> Rule:
        _RULES.update(dict.fromkeys(ops, (function, on_frames)))
        return function

    return register


def idiom(*patterns: tuple[Any, ...]) -> Callable[[Rule], Rule]:
    """Register a shorter way to write several ops. It takes the patterns' slots by name, and may decline with None.

    The code for the earlier ops is dropped in the end, if nothing else reads it.
    """

    def register(function: Rule) -> Rule:
        for pattern in patterns:
            _IDIOMS.setdefault(pattern[0], []).append((pattern, function))
        return function

    return register


def _takes_frames(scope: Scope, step: Instruction, wanted: bool | None) -> bool:
    if scope.outer or wanted is not None:
        return bool(scope.outer or wanted)
    if not step.output.is_dynamic:
        return True
    is_stepwise = all(x.spec.is_sequence for x in (*step.inputs, *step.outputs) if x.is_dynamic)
    return is_stepwise and any(map(scope.is_frames, step.inputs))


def _code_for(scope: Scope, step: Instruction) -> str | list[str] | None:
    if step.op not in _RULES:
        raise Unsupported
    function, wanted = _RULES[step.op]
    scope.on_frames = _takes_frames(scope, step, wanted)
    for pattern, shorter in _IDIOMS.get(step.op, ()):
        for found in matches_among(scope.makers, [(pattern, step.output)]):
            if text := shorter(scope, step, **found):
                return text
    return function(scope, step, *step.inputs)


def translate(scope: Scope, step: Instruction) -> None:
    """Give an instruction's outputs their values, or note that it has no translation and go on."""
    scope.makers[step.output] = step
    try:
        code = _code_for(scope, step)
    except Unsupported as reason:
        op = step.node.op_name if step.node else step.op
        scope.facts.refused.append(f"{op} {reason}".strip())
        code = ["None"] * len(step.outputs)
        if step.new_layout:
            scope.facts.layouts[step.new_layout] = Steps("None", "None")
    for output, text in zip(step.outputs, [code] if isinstance(code, str) else code or (), strict=False):
        scope.define(output, text)
    scope.on_frames = scope.outer is not None
