"""A program as text, and the check that it is well formed. Both are for tests and for debugging."""

from __future__ import annotations

from cntk._base.shapes import shape_text
from cntk._lower.program import Instruction, LayoutSlot, Loop, Program, Slot


def program_text(program: Program) -> str:
    """One line for each instruction, with a loop's lines indented."""
    numbers: dict[Slot, int] = {}

    def names(slots: tuple[Slot, ...]) -> str:
        return ", ".join(f"%{numbers.setdefault(slot, len(numbers))}" for slot in slots)

    def line(instruction: Instruction) -> str:
        shape = shape_text(instruction.output.shape)
        return f"{names(instruction.outputs)} = {instruction.op}({names(instruction.inputs)}) {shape}"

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
    return "\n".join([*lines, f"return {names(program.results)}"])


def verify(program: Program) -> None:
    """Raise AssertionError unless every slot and layout is defined once, before it is read."""
    defined: set[Slot | LayoutSlot | None] = {None, *program.stored.values(), *program.arguments.values()}
    defined.update(slot.layout for slot in program.arguments.values())

    def need(what: str, slots: tuple[Slot, ...], known: set[Slot | LayoutSlot | None]) -> None:
        assert all(slot in known and slot.layout in known for slot in slots), f"{what} reads an undefined slot"

    def define(instruction: Instruction, known: set[Slot | LayoutSlot | None]) -> None:
        assert known.isdisjoint(instruction.outputs), f"{instruction.op} defines a slot again"
        known.update((*instruction.outputs, instruction.new_layout))

    for step in program.steps:
        need(step.op if isinstance(step, Instruction) else "a loop", step.inputs, defined)
        if isinstance(step, Instruction):
            define(step, defined)
            continue
        inside = set(defined)
        for delay in step.delays:
            define(delay, inside)
        for instruction in step.body:
            need(instruction.op, instruction.inputs, inside)
            define(instruction, inside)
        need("a loop", (*step.outputs, *(delay.inputs[0] for delay in step.delays)), inside)
        defined.update(step.outputs)
    need("the result", program.results, defined)
