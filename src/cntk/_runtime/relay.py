"""A program as native parts, with Python's turns between them: users' functions, assignments and new dynamic axes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from cntk._graph.user import USER
from cntk._graph.variables import Variable
from cntk._lower.execution import Pass, Seeds, Setting, to_host
from cntk._lower.program import Instruction, LayoutSlot, Program, Slot, Step
from cntk._native.statements import Unsupported
from cntk._runtime.python_ops import AXIS_TRADES, AxisTrade, UserCall, assigned_variable
from cntk._values.batches import Batch
from cntk._values.layout import Layout

Forward = Callable[[Sequence[Batch]], Pass]
_IN_PYTHON = (USER.name, "Assign", *AXIS_TRADES)


def has_python_ops(program: Program) -> bool:
    """Whether there is any outside the loops."""
    return any(getattr(step, "op", None) in _IN_PYTHON for step in program.steps)


def _turns(program: Program) -> list[Instruction | list[Step]]:
    """Python's ops, and the steps between them in as few runs as can be. Each kind keeps its order."""
    turns: list[Instruction | list[Step]] = []
    run, waiting, awaited = list[Step](), list[Instruction](), set[Slot]()
    for step in program.steps:
        if isinstance(step, Instruction) and step.op in _IN_PYTHON:
            waiting.append(step)
            awaited.update(step.outputs)
            continue
        if not awaited.isdisjoint(step.inputs):
            turns += [run, *waiting]
            run, waiting, awaited = [], [], set()
        run.append(step)
    turns += [run, *waiting]
    return [turn for turn in turns if turn]


def _reads(turn: Instruction | list[Step]) -> dict[Slot, None]:
    steps = turn if isinstance(turn, list) else [turn]
    made = {slot for step in steps for slot in step.outputs}
    return dict.fromkeys(slot for step in steps for slot in step.inputs if slot not in made)


class Relay:
    """Runs a program as a `Runner` does. `prepare` gives that for each part, or raises `Unsupported`."""

    def __init__(
        self,
        program: Program,
        wrt: Collection[Variable],
        sparse: Sequence[bool],
        setting: Setting,
        prepare: Callable[[Program, Sequence[Any], Sequence[bool]], Forward],
    ) -> None:
        self._program, self._setting = program, setting
        self._leaves: dict[Any, Slot] = dict([*program.arguments.items(), *program.stored.items()])
        stored = {slot: variable for variable, slot in program.stored.items()}
        fed_sparse = {slot for slot, flag in zip(program.arguments.values(), sparse, strict=True) if flag}
        tracked = {slot for leaf, slot in self._leaves.items() if leaf in wrt}
        if {"UnpackSequenceOp", "Convolution", "ToSequenceOp"} <= {step.op for step in program.instructions()}:
            raise Unsupported("it convolves along sequences, which fusion does without padding")
        turns = _turns(program)
        reads = list(map(_reads, turns))
        if fed_sparse and any(sum(slot in each for each in reads) > 1 for slot in tracked):
            raise Unsupported("a weight that may get a sparse gradient is read on both sides of an op in Python")
        self._turns: list[tuple[Instruction | Forward, list[Slot], Sequence[Slot], dict[Any, Slot]]] = []
        """What runs, on which slots, those that it gives, and those that it gives gradients for, by its keys."""
        for at, turn in enumerate(turns):
            if isinstance(turn, Instruction):
                if turn.op == "ToSequenceOp" and fed_sparse.intersection(turn.inputs) == {turn.inputs[0]}:
                    if turn.inputs[0].is_dense_input or turn.output in program.results:
                        raise Unsupported("its sequences of sparse data must be made dense")
                    fed_sparse.add(turn.output)
                elif not fed_sparse.isdisjoint(turn.inputs):
                    raise Unsupported(f"{turn.op} is given sparse data")
                if turn.op == "Assign":
                    assigned_variable(turn)
                setting.decline(turn.output.origin, "it runs in Python")
                tracked.update(slot for slot in turn.outputs if slot.spec.needs_gradient and setting.training)
                self._turns.append((turn, list(turn.inputs), turn.outputs, {}))
                continue
            later = {*program.results, *(slot for each in reads[at + 1 :] for slot in each)}
            results = tuple(slot for step in turn for slot in step.outputs if slot in later)
            arguments: dict[Any, Slot] = {
                f"operand {n}": slot for n, slot in enumerate(reads[at]) if slot not in stored
            }
            weights = {stored[slot]: slot for slot in reads[at] if slot in stored}
            wanted = {key: slot for key, slot in {**arguments, **weights}.items() if slot in tracked}
            tracked.update(slot for slot in results if wanted and slot.spec.needs_gradient)
            part = Program(arguments, weights, tuple(turn), results)
            forward = prepare(part, list(wanted), [slot in fed_sparse for slot in arguments.values()])
            self._turns.append((forward, list(arguments.values()), results, wanted))
        self._tracked = tracked
        in_python = {
            *program.results,
            *(slot for turn in turns if isinstance(turn, Instruction) for slot in turn.inputs),
        }
        self._stored = {slot: variable for slot, variable in stored.items() if slot in in_python}
        setting.accept(None)

    def __call__(self, batches: Sequence[Batch]) -> Pass:
        """Run forward. A call that fails leaves all delays as they were."""
        carried = self._setting.carried
        before = dict(carried)
        try:
            return self._forward(batches)
        except BaseException:
            carried.clear()
            carried.update(before)
            raise

    def _forward(self, batches: Sequence[Batch]) -> Pass:
        values: dict[Slot, Any] = {slot: variable.get_value().array() for slot, variable in self._stored.items()}
        layouts: dict[LayoutSlot | None, Layout | None] = {None: None}
        for slot, (values[slot], layout) in zip(self._program.arguments.values(), batches, strict=True):
            layouts.setdefault(slot.layout, layout)
        done, deferred, made = list[Any](), list[Callable[[], None]](), list[Any]()
        for turn, inputs, outputs, _ in self._turns:
            operands = [Batch(values[slot], layouts[slot.layout]) for slot in inputs]
            if not isinstance(turn, Instruction):
                done.append(run := turn(operands))
                deferred.append(run.finish)
                made = [x if type(x) is np.ndarray else to_host(x) for x in run.values]
                layouts.update(zip([slot.layout for slot in outputs], run.layouts, strict=True))
            elif turn.op == "Assign":
                # A copy, since the new value may be a variable that another assignment overwrites first.
                made = [operands[1].data.astype(turn.output.spec.dtype or np.float32)]
                deferred.append(functools.partial(_assign, turn, made[0]))
                done.append(None)
            elif turn.op in AXIS_TRADES:
                done.append(trade := AxisTrade(turn, *(x for x, _ in operands)))
                made = [trade.result]
                layouts.setdefault(turn.new_layout, trade.layout)
            else:
                done.append(call := UserCall(turn, self._setting, [Batch(x.copy(), layout) for x, layout in operands]))
                made = call.take_results()
                layouts.setdefault(turn.new_layout, call.layouts[0])
            values.update(zip(outputs, made, strict=True))
        results = self._program.results
        backward = functools.partial(self._backward, done, values)
        return Pass([values[slot] for slot in results], [layouts[slot.layout] for slot in results], backward, deferred)

    def _backward(
        self, done: Sequence[Any], values: Mapping[Slot, Any], seeds: Seeds, wrt: Sequence[Variable], keep: bool
    ) -> Mapping[Variable, Any]:
        found: dict[Slot, Any] = {}

        def add(slot: Slot, gradient: Any) -> None:
            if gradient is not None and slot in self._tracked:
                with np.errstate(all="ignore"):
                    found[slot] = np.asarray(_copy(found[slot]) + _copy(gradient)) if slot in found else gradient

        for at, seed in seeds.items():
            slot = self._program.results[at]
            add(slot, np.ones(values[slot].shape, values[slot].dtype) if seed is None else seed)
        for (_, inputs, outputs, wanted), run in zip(self._turns[::-1], done[::-1], strict=True):
            arrived = {at: _copy(found.pop(slot)) for at, slot in enumerate(outputs) if slot in found}
            if not arrived:
                continue
            if isinstance(run, Pass):
                pairs = zip(wanted.values(), run.gradients(arrived, list(wanted), keep), strict=True)
            elif isinstance(run, AxisTrade):
                pairs = zip(inputs[:1], [run.backward(arrived[0])], strict=True)
            elif isinstance(run, UserCall):
                roots = [arrived[at] if at in arrived else np.zeros_like(values[x]) for at, x in enumerate(outputs)]
                pairs = zip(inputs, run.backward(roots), strict=True)
            else:
                pairs = zip(inputs[1:], [arrived[0].astype(values[inputs[1]].dtype)], strict=True)
            for slot, gradient in pairs:
                add(slot, gradient)
        return {leaf: found.get(slot) for leaf, slot in self._leaves.items()}


def _copy(gradient: Any) -> np.ndarray:
    return np.asarray(to_host(gradient))


def _assign(instruction: Instruction, value: np.ndarray) -> None:
    assigned_variable(instruction).get_value().copy_from(value)
