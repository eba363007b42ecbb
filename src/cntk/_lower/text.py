"""A program as text, for people to read."""

from __future__ import annotations

from collections.abc import Collection

from cntk._base.shapes import shape_text
from cntk._graph.variables import Variable
from cntk._lower.program import Instruction, Loop, Program, Slot

Remark = tuple[Variable | None, str]
"""A comment on the instruction that computes a variable, or with None on the whole program."""


def program_text(program: Program, remarks: Collection[Remark] = ()) -> str:
    """One line for each instruction, with a loop's lines indented."""
    numbers: dict[Slot, int] = {}

    def names(slots: tuple[Slot, ...]) -> str:
        return ", ".join(f"%{numbers.setdefault(slot, len(numbers))}" for slot in slots)

    def line(instruction: Instruction) -> str:
        shape = shape_text(instruction.output.shape)
        comments = "".join(
            f"  # {text}" for about, text in remarks if about is not None and about is instruction.output.origin
        )
        return f"{names(instruction.outputs)} = {instruction.op}({names(instruction.inputs)}) {shape}{comments}"

    lines = [
        f"{names((slot,))} = {leaf!r}"
        for leaves in (program.arguments, program.stored)
        for leaf, slot in leaves.items()
    ]
    for step in program.steps:
        if isinstance(step, Loop):
            lines.append("loop backwards:" if step.backwards else "loop:")
            lines.extend("  " + line(instruction) for instruction in (*step.delays, *step.body))
        else:
            lines.append(line(step))
    lines.append(f"return {names(program.results)}")
    return "\n".join(lines + [f"# {text}" for about, text in remarks if about is None])
