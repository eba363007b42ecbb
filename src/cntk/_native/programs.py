"""Running a program as native code, if it suits. Each refusal is an `Unsupported` that gives its reason."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from cntk._base.shapes import Shape
from cntk._graph.variables import Variable
from cntk._lower.execution import Pass, Seeds, Setting, to_host
from cntk._lower.program import LayoutSlot, Loop, Program, Slot
from cntk._lower.schedule import continued
from cntk._lower.semantics import check_indices
from cntk._lower.sequences import simplified
from cntk._native.draws import Masks, distributed
from cntk._native.job import address
from cntk._native.plan import RULES, Input, Plan
from cntk._native.sequences import taking
from cntk._native.statements import Lines, Origin, Space, Unsupported
from cntk._native.threads import backend
from cntk._native.translation import Carry, Minibatch, space_of
from cntk._native.workspace import Workspace
from cntk._values.batches import Batch
from cntk._values.gradients import Rows
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse

_MOST_WEIGHTS = 2**21
"""Every thread reads all weights. Beyond this many, products that divide them are faster."""
_MOST_WEIGHTS_READ = 2**23
"""So a loop may have more of them if the threads are few. This is the limit for all threads together."""
_MOST_ELEMENTS = 2**23
"""Every value of a run is kept, for all rows. Beyond this many they leave the cache, and calls cost little anyway."""
_MOST_TILEABLE = 80_000_000
_PLANS_KEPT = 256
_PRODUCTS = ("Times", "TransposeTimes")
_KEEP_SPARSE = ("Reshape", "ReconcileDynamicAxis", "FirstFrame", "LastFrame", "UnpackSequenceOp")


def _check(program: Program, sparse: Collection[Slot], most_weights: int) -> None:
    for delay in (delay for step in program.steps if isinstance(step, Loop) for delay in step.delays):
        if delay.attrs["offset"] != 1:
            raise Unsupported("a delay is longer than one step")
    moved, weights = set[Slot](), 0
    for step in program.instructions():
        if step.op not in RULES:
            raise Unsupported(f"{step.op} has no native rule")
        if any(slot.spec.dtype is not np.float32 for slot in (*step.inputs, *step.outputs)):
            raise Unsupported(f"{step.op} is not in float32")
        source = step.inputs[0] if step.op in _KEEP_SPARSE else None
        if source and (source in moved or (source in sparse and not source.is_dense_input)):
            moved.add(step.output)
        # Such a product reads only some weights, and learners treat its gradient in their own way.
        if step.op in _PRODUCTS and step.inputs[1] in moved:
            raise Unsupported("a weight multiplies sparse data that was moved")
        if step.op not in _PRODUCTS or step.inputs[1] not in sparse:
            weights += sum(abs(math.prod(slot.shape)) for slot in step.inputs if not slot.is_dynamic)
    if weights > most_weights:
        raise Unsupported(f"it reads {weights} weights, and gains with at most {most_weights}")
    if not program.steps:
        raise Unsupported("it computes nothing")
    if not moved.isdisjoint(program.results) or any(slot in sparse for slot in program.results):
        raise Unsupported("a result is sparse")


def _dense(data: np.ndarray | Sparse) -> np.ndarray:
    return data.toarray() if isinstance(data, Sparse) else data if data.flags.carray else data.copy()


def _compressed(data: Sparse, columns: int) -> Sparse:
    """A matrix with the arrays that `Lines` are. They are its own."""
    data = data.reshape((math.prod(data.shape) // columns, columns))
    starts, places = data.indptr.astype(np.int64), data.indices.astype(np.int64)
    if len(places) and places.view(np.uint64).max() >= columns:
        raise ValueError(f"Sparse data with {columns} columns has indices from {places.min()} to {places.max()}.")
    return Sparse(data.shape, starts, places, data.values.astype(np.float32))


class NativeProgram:
    """A program as one native call forward and one backward. Raises `Unsupported` if it cannot be.

    As a `part` of a larger program, which PyTorch runs, it is a single loop, and takes minibatches of any size.
    """

    def __init__(
        self,
        program: Program,
        wrt: Collection[Any],
        sparse: Sequence[bool],
        setting: Setting,
        part: Variable | None = None,
    ) -> None:
        program = simplified(program)
        self._program, self._setting, self._part = program, setting, part
        self._arguments, self._leaves = list(program.arguments.values()), [*program.arguments, *program.stored]
        fed_sparse = {slot for slot, flag in zip(self._arguments, sparse, strict=True) if flag}
        _check(program, fed_sparse, max(_MOST_WEIGHTS, _MOST_WEIGHTS_READ // backend().threads if part else 0))
        self._inputs = [
            Input(slot, slot.shape, leaf in wrt, slot in fed_sparse)
            for leaf, slot in (*program.arguments.items(), *program.stored.items())
        ]
        self._source_of = {slot.layout: at for at, slot in reversed([*enumerate(self._arguments)]) if slot.layout}
        self._result_sources = [self._source_of[slot.layout] if slot.layout else None for slot in program.results]
        instructions = list(program.instructions())
        self._unpacked = [step.inputs[0].layout for step in instructions if step.op == "UnpackSequenceOp"]
        self._begun = [
            self._source_of[x.layout]
            for step in instructions
            if step.op == "FirstFrame"
            for x in step.inputs
            if x.layout
        ]
        self._masks = {step.node: Masks(step) for step in instructions if step.op == "Dropout" and setting.training}
        self._plans: dict[Hashable, Plan | Unsupported] = {}
        self._idle: list[Workspace] = []

    def _plan(self, shapes: tuple[Shape, ...], longest: dict[LayoutSlot, int], threads: int) -> Plan:
        key, program = (shapes, *longest.values(), threads), self._program
        if key not in self._plans:
            if len(self._plans) == _PLANS_KEPT:
                del self._plans[next(iter(self._plans))]
            inputs = [x._replace(shape=shape) for x, shape in zip(self._inputs, shapes, strict=False)]
            try:
                plan = Plan(
                    program.steps,
                    inputs + self._inputs[len(shapes) :],
                    program.results,
                    longest,
                    self._setting.training,
                    threads,
                )
                plan.backward(((0, self._setting.is_step and not self._part),)) if self._setting.training else None
                self._plans[key] = plan
            except Unsupported as reason:
                self._plans[key] = Unsupported(*reason.args)
        found = self._plans[key]
        if isinstance(found, Unsupported):
            raise Unsupported(*found.args)
        return found

    def _workspace(self, batches: Sequence[Batch], key: object, former: Workspace | None) -> Workspace:
        pairs, threads = list(zip(self._arguments, batches, strict=True)), backend().threads
        counts = {layout.count if layout else len(data) for slot, (data, layout) in pairs if slot.is_dynamic}
        if len(counts) > 1:
            raise Unsupported("its arguments differ in their numbers of items")
        layouts: dict[Any, Any] = {slot: batches[at].layout for slot, at in self._source_of.items()}
        rows: dict[Space, int] = {Origin.SHARED: 1, Origin.LANE: max(counts, default=0)}
        rows.update((slot, layout.rows) for slot, layout in layouts.items())
        if any(slot.is_dynamic and len(data) != rows[space_of(slot)] for slot, (data, _) in pairs):
            raise Unsupported("its arguments differ in their numbers of frames")
        shapes = tuple(tuple(data.shape[slot.is_dynamic :]) for slot, (data, _) in pairs)
        plan = self._plan(shapes, {slot: layouts[slot].longest for slot in self._unpacked if slot}, threads)
        elements = sum(count * rows[space] for space, count in plan.elements.items())
        most = _MOST_ELEMENTS * (1 if self._setting.training else 2)  # Training also keeps a gradient for each.
        if elements > most and not self._part:
            raise Unsupported(f"a minibatch takes more than {most} numbers")
        tileable = sum(work * rows[space] for space, work in plan.translator.tileable.items())
        if self._setting.is_step and tileable > _MOST_TILEABLE:
            raise Unsupported("its convolutions are large enough to gain by Winograd's method")
        workspace = Workspace(plan, Minibatch(rows, layouts), backend(), key, former)
        self._setting.accept(self._part)
        return workspace

    def run(
        self, batches: Sequence[Batch], stored: Sequence[np.ndarray], carried: dict[Any, Any] | None = None
    ) -> Pass | None:
        """Run forward, unless this minibatch does not suit. What delays keep goes to `carried`, or to the setting.

        The pass's gradients last until it goes backward again, or until it is gone and the program runs again.
        """
        key = backend(), [(data.shape, layout and layout.lengths.tobytes()) for data, layout in batches]
        try:
            workspace = None if (last := self._idle.pop()).user() else last
        except IndexError:
            workspace = None
        try:
            if self._begun and any(batches[at].layout.starts is not None for at in self._begun):  # type: ignore[union-attr]
                raise Unsupported("it takes the first frames of sequences that go on")
            if workspace is None or workspace.key != key:
                workspace = self._workspace(batches, key, workspace)
        except Unsupported as reason:
            self._setting.decline(self._part, reason)
            return None
        plan, addresses, index = workspace.plan, workspace.addresses, workspace.index
        t, held, matrices = plan.translator, list[Any](), dict[Lines, Sparse]()
        if workspace.stored is not stored:
            workspace.stored = stored
            for place, array in enumerate(stored, len(batches)):
                addresses[place] = address(array)
        for place in plan.dense:
            if place >= len(batches):
                break
            held.append(array := _dense(batches[place].data))
            addresses[place] = address(array)
        for lines, (at, columns) in t.sparse_lines.items():
            matrix = matrices[lines] = _compressed(batches[at].data, columns)  # type: ignore[arg-type]
            for buffer, data in zip(lines, (matrix.indptr, matrix.indices, matrix.values), strict=True):
                addresses[index[buffer]] = address(data)
        for lines, (at, size) in t.index_lines.items():
            indices = _dense(batches[at].data if at < len(batches) else stored[at - len(batches)])
            check_indices(indices.min(), indices.max(), size)
            held += (arrays := taking(indices.ravel()))
            for buffer, data in zip(lines, arrays, strict=True):
                addresses[index[buffer]] = address(data)
        carrying = [batches[self._source_of[carry.delay.output.layout]].layout for carry in t.carries]  # type: ignore[index]
        for carry, layout in zip(t.carries, carrying, strict=True):
            held += (pair := self._history(carry, layout, workspace.zeros))  # type: ignore[arg-type]
            addresses[index[carry.flags]], addresses[index[carry.history]] = address(pair[0]), address(pair[1])
        for dropout, view, steps in t.masks:
            layout = batches[self._source_of[dropout.output.layout]].layout if dropout.output.layout else None
            factors = self._masks[dropout.node].factors(
                workspace.shape_of(view), layout, steps.backwards if steps else None
            )
            factors = np.moveaxis(factors, -len(view.shape), -1) if view.is_channels_last else factors
            held.append(array := _dense(factors))
            addresses[index[view.buffer]] = address(array)
        for instruction, view in t.draws:
            held.append(array := distributed(instruction, workspace.shape_of(view)))
            addresses[index[view.buffer]] = address(array)
        for statistic in plan.updated:
            statistic.get_value().touch()

        values = workspace.run()
        if t.carries:
            tails, values = values[len(plan.results) :], values[: len(plan.results)]
            (self._setting.carried if carried is None else carried).update(
                {
                    carry.delay.node: (layout, tail.swapaxes(0, 1).view)
                    for carry, layout, tail in zip(t.carries, carrying, tails, strict=True)
                }
            )
        layouts = [at if at is None else batches[at].layout for at in self._result_sources]
        backward = functools.partial(self._backward, workspace, matrices, [held, values])
        if self._setting.training:
            workspace.user = weakref.ref(backward)
        if workspace.is_worth_keeping:
            self._idle[:] = [workspace]
        return Pass(values, layouts, backward)

    def _history(self, carry: Carry, layout: Layout, zeros: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each sequence whether it goes on, and if so what the delay has kept of it."""
        found = layout.starts is not None and continued(carry.delay, layout, self._setting.carried)
        if not found:
            return zeros, zeros
        tail, places = found
        kept = (tail if isinstance(tail, np.ndarray) else to_host(tail)).swapaxes(0, 1)  # type: ignore[union-attr]
        if kept.size != len(kept) * carry.history.size:
            raise RuntimeError(f"{carry.delay.output.origin!r} cannot go on from a state of shape {kept.shape[2:]}.")
        if places is None:
            return _ones(layout.count), _dense(kept)
        flags, history = np.zeros(layout.count, np.float32), np.zeros((layout.count, *kept.shape[1:]), np.float32)
        flags[places[0]], history[places[0]] = 1, kept[places[1]]
        return flags, history

    def _backward(
        self, workspace: Workspace, matrices: Mapping[Lines, Sparse], held: object, seeds: Seeds, *_: object
    ) -> Mapping[Variable, Any]:
        way = workspace.backward({at: x if x is None else _dense(x) for at, x in seeds.items()})
        found: dict[Any, Any] = dict(zip(self._leaves, way.gradients, strict=True))
        for at, lookups in way.lookups:
            found[self._leaves[at]] = _rows(self._inputs[at].shape, [(matrices[lines], x) for lines, x in lookups])
        return found


@functools.lru_cache(16)
def _ones(count: int) -> np.ndarray:
    return np.ones(count, np.float32)


@np.errstate(all="ignore")
def _rows(shape: Shape, lookups: Sequence[tuple[Sparse, np.ndarray]]) -> Rows:
    """A table's gradient, from the matrices that it was multiplied by and the gradients of those products."""
    parts = [x.reshape(len(lines), -1).take(lines.line_of_entry, 0) for lines, x in lookups]
    for part, (lines, _) in zip(parts, lookups, strict=True):
        part *= lines.values[:, None]
    values = np.concatenate(parts) if len(parts) > 1 else parts[0]
    return Rows(shape, np.concatenate([lines.indices for lines, _ in lookups]), values.reshape(len(values), *shape[1:]))
