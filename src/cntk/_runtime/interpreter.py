"""Turning instructions into plain calls, and running them: one by one, or as one generated Python function.

The interpreter is kept simple on purpose: it is the judge of every faster path.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from cntk._base.shapes import Shape, is_concrete
from cntk._lower.program import Instruction, LayoutSlot, Loop, Slot
from cntk._lower.semantics import bind_sizes
from cntk._runtime.kernel import KERNELS, Context, Kernel, Run, dense
from cntk._runtime.layout_checks import Agreement
from cntk._runtime.paths import timed

Ref = Slot | LayoutSlot | None
"""What a call reads or defines. None reads as None."""

BINDINGS_KEPT = 256
"""How many bindings of its free sizes an instruction keeps a kernel for."""

_PRODUCTS = ("Times", "Affine", "LabelOfBest")
"""Sparse data for a dense input stays sparse for these ops alone, as a vocabulary may be too wide to spell out."""


class Call(NamedTuple):
    """`results = run(*arguments)`, with a tuple unpacked if there are several. A check has none."""

    run: Run
    arguments: tuple[Ref, ...]
    results: tuple[Ref, ...]


def sample_shape(slot: Slot, data: Any) -> Shape:
    """The static shape that a slot's data has in this call."""
    return tuple(data.shape[slot.is_dynamic :])


def _build(found: Kernel, instruction: Instruction, context: Context) -> Run:
    if found.any_size or all(is_concrete(slot.shape) for slot in instruction.inputs):
        return found.build(instruction, context)
    built = functools.lru_cache(BINDINGS_KEPT)(lambda shapes: found.build(bind_sizes(instruction, shapes), context))
    return lambda *values: built(tuple(map(sample_shape, instruction.inputs, values)))(*values)


class Planner:
    """Collects the calls for a list of instructions, and makes sparse data dense for the kernels that need it so.

    `context` may be changed between instructions, for those that run on another device.
    """

    def __init__(self, context: Context, maybe_sparse: set[Slot], in_loop: bool = False) -> None:
        self.context, self.calls = context, list[Call]()
        self._maybe_sparse, self._in_loop = maybe_sparse, in_loop
        self._dense_twins: dict[tuple[Slot, Context], Slot] = {}
        self._agreement = Agreement()

    def dense(self, slot: Slot) -> Slot:
        """A slot with the same data that is sure to be dense."""
        if slot not in self._maybe_sparse:
            return slot
        if (key := (slot, self.context)) not in self._dense_twins:
            self._dense_twins[key] = dataclasses.replace(slot)
            self.calls.append(Call(functools.partial(dense, context=self.context), (slot,), (self._dense_twins[key],)))
        return self._dense_twins[key]

    def add(self, instruction: Instruction) -> None:
        """Append the call for one instruction."""
        found = KERNELS.get(instruction.op)
        if found is None:
            raise NotImplementedError(f"The op {instruction.op} cannot be run; see docs/compatibility.md.")
        if not self._in_loop:
            self.calls += [Call(*check, ()) for check in self._agreement.checks(instruction)]
        arguments: list[Ref] = [
            slot if found.sparse and (instruction.op in _PRODUCTS or not slot.is_dense_input) else self.dense(slot)
            for slot in instruction.inputs
        ]
        is_given_sparse = not self._maybe_sparse.isdisjoint(arguments)
        if found.layouts:
            arguments += [None if self._in_loop else slot.layout for slot in instruction.inputs]
        if found.makes_sparse or is_given_sparse:
            self._maybe_sparse.update(instruction.outputs)
        results: tuple[Ref, ...] = (*instruction.outputs, *([instruction.new_layout] if instruction.new_layout else []))
        run = _build(found, instruction, self.context)
        if self.context.watch:
            run = self.context.watch(run, instruction)
        elif not self.context.tuned and instruction.node is not None:
            run = timed(run, instruction.node, self.context.device)
        self.calls.append(Call(run, tuple(arguments), results))

    def add_loop(self, loop: Loop, run: Run) -> None:
        """Append the call for a loop. `run` takes its layout, its inputs, and the layout of each input."""
        frames = [slot for slot in loop.captured if slot.spec.axes == loop.delays[0].output.spec.axes]
        self.calls += [Call(*check, ()) for check in self._agreement.between(frames)]
        operands = (loop.layout, *map(self.dense, loop.inputs), *(slot.layout for slot in loop.inputs))
        self.calls.append(Call(run, operands, loop.outputs))


def interpret(calls: Sequence[Call], parameters: Sequence[Ref], results: Sequence[Ref]) -> Run:
    """A function from the values of `parameters` to a tuple with those of `results`."""

    def run(*given: Any) -> tuple[Any, ...]:
        values: dict[Ref, Any] = {None: None, **dict(zip(parameters, given, strict=True))}
        for call in calls:
            returned = call.run(*[values[ref] for ref in call.arguments])
            if call.results:
                values.update(zip(call.results, returned if len(call.results) > 1 else (returned,), strict=True))
        return tuple(values[ref] for ref in results)

    return run


def generate(calls: Sequence[Call], parameters: Sequence[Ref], results: Sequence[Ref]) -> Run:
    """Does what `interpret` does, without the lookups, and lets go of each tensor after its last use."""
    names: dict[Ref, str] = {None: "None"}
    header = [f"p{index}" for index in range(len(parameters))]
    names.update((ref, name) for ref, name in zip(parameters, header, strict=True) if ref is not None)
    last_use = {ref: index for index, call in enumerate(calls) for ref in (*call.results, *call.arguments)}
    kept = {None, *parameters, *results}
    scope: dict[str, Any] = {}
    lines = [f"def run({', '.join(header)}):"]
    for index, call in enumerate(calls):
        scope[f"k{index}"] = call.run
        arguments = ", ".join(names[ref] for ref in call.arguments)
        names.update((ref, f"v{index}_{place}") for place, ref in enumerate(call.results))
        lines.append(f"    {', '.join(names[ref] for ref in call.results) or '_'} = k{index}({arguments})")
        done = {names[ref] for ref in (*call.arguments, *call.results) if last_use[ref] == index and ref not in kept}
        if done:
            lines.append(f"    del {', '.join(sorted(done))}")
    lines.append(f"    return ({''.join(names[ref] + ', ' for ref in results)})")
    exec(compile("\n".join(lines), "<cntk program>", "exec"), scope)
    return scope.pop("run")
