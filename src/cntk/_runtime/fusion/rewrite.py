"""Applying rules to a program in one sweep."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from cntk._lower.program import Instruction, Loop, Program, Slot, Step, needed
from cntk._runtime.kernel import Context


class Graph:
    """What a rule may ask about the steps before the one that it looks at, as they have been rewritten so far."""

    def __init__(self, program: Program, context: Context) -> None:
        self.context = context
        self.stored = set(program.stored.values())
        self.makers: dict[Slot, Instruction] = {}
        self.plain_makers = {step.output: step for step in program.steps if isinstance(step, Instruction)}
        """What computed each slot before any rule was applied."""
        self._uses = Counter([*program.results, *(slot for step in program.steps for slot in step.inputs)])

    def maker(self, slot: Slot, *ops: str) -> Instruction | None:
        """The instruction that computes a slot, if it is one of these ops."""
        found = self.makers.get(slot)
        return found if found is not None and found.op in ops else None

    def sole_source(self, slot: Slot, *ops: str) -> Instruction | None:
        """Like `maker`, for a slot that nothing else reads, so that its instruction can be merged with its reader."""
        return self.maker(slot, *ops) if self._uses[slot] <= 1 else None


Rule = Callable[[Instruction, Graph], Sequence[Instruction] | None]
"""Returns instructions that define the same outputs, or None. What they no longer need is dropped afterwards."""


def rewrite(
    program: Program,
    context: Context,
    rules: Mapping[str, Sequence[Rule]],
    loop_rule: Callable[[Loop, Graph], Sequence[Instruction] | None],
) -> Program:
    """Replace each step by what the first rule that matches makes of it."""
    graph, steps = Graph(program, context), list[Step]()
    for step in program.steps:
        if isinstance(step, Loop):
            replacement = loop_rule(step, graph)
        else:
            replacement = next(filter(None, (rule(step, graph) for rule in rules.get(step.op, ()))), None)
        chosen: Sequence[Step] = replacement if replacement else [step]
        for new in chosen:
            steps.append(new)
            if isinstance(new, Instruction):
                graph.makers.update(dict.fromkeys(new.outputs, new))
    return dataclasses.replace(program, steps=needed(steps, program.results))


def either_order(instruction: Instruction) -> list[tuple[Slot, Slot]]:
    """The two operands of an op that does not care about their order, both ways round."""
    left, right = instruction.inputs
    return [(left, right), (right, left)]
