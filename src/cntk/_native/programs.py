"""Which loops and which whole programs become regions. Each refusal is an `Unsupported` that gives its reason."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from cntk._base.shapes import is_concrete
from cntk._graph.variables import Variable
from cntk._lower.execution import Pass, Seeds, Setting
from cntk._lower.program import Instruction, Loop, Program
from cntk._native.region import Input, Region
from cntk._native.statements import Origin, Unsupported
from cntk._native.threads import backend
from cntk._native.translation import RULES
from cntk._values.batches import Batch
from cntk._values.sparse import Sparse

_MOST_WEIGHTS = 2**21
"""Every thread reads all weights at each step. Beyond this many, products that divide them are faster."""
_MOST_WEIGHTS_READ = 2**23
"""So a loop may have more of them if the threads are few. This is the limit for all threads together."""
_MOST_WEIGHTS_TRAINED = 2**19
"""Each backward run transposes the weights. Beyond this many, that costs more than the calls that are saved."""
_LARGEST_REPEATED = 1024
"""An instruction without dynamic axes is repeated for each row, which is only cheap if it is small."""
_LARGEST_MADE_DENSE = 1024
_MOST_ELEMENTS = 2**20
"""Every value of a run is kept, for all rows. Beyond this many they leave the cache, and calls cost little anyway."""


def _check_body(body: Sequence[Instruction], most_weights: int) -> None:
    for step in body:
        if step.op not in RULES:
            raise Unsupported(f"{step.op} has no native rule")
        if any(slot.spec.dtype is not np.float32 for slot in (*step.inputs, *step.outputs)):
            raise Unsupported(f"{step.op} is not in float32")
    weights = sum(abs(math.prod(slot.shape)) for step in body for slot in step.inputs if not slot.is_dynamic)
    if weights > most_weights:
        raise Unsupported(f"it reads {weights} weights, and gains with at most {most_weights}")


def check_loop(loop: Loop, threads: int) -> None:
    """Raise unless a loop is worth trying. A binding of its sizes may still not fit on a tape."""
    for delay in loop.delays:
        if delay.attrs["offset"] != 1:
            raise Unsupported("a delay is longer than one step")
        if delay.output.spec.dtype is not np.float32:
            raise Unsupported("a state is not in float32")
    _check_body(loop.body, max(_MOST_WEIGHTS, _MOST_WEIGHTS_READ // threads))


def program_region(program: Program, wrt: Collection[Variable], sparse: Sequence[bool], training: bool) -> Region:
    """A program that works row by row as one step, whose inputs are the arguments and then the stored values."""
    body = [step for step in program.steps if isinstance(step, Instruction)]
    if len(body) < len(program.steps):
        raise Unsupported("it has loops, and each of those is taken on its own")
    _check_body(body, _MOST_WEIGHTS_TRAINED if training else _MOST_WEIGHTS)
    slots = [*program.arguments.values(), *(slot for step in body for slot in step.outputs)]
    dynamic = [slot for slot in slots if slot.is_dynamic]
    made_dense = [slot for slot, flag in zip(program.arguments.values(), sparse, strict=True) if flag]
    kept_sparse = {slot for slot in made_dense if not slot.is_dense_input}
    for step in body:
        if step.op in ("Reshape", "ReconcileDynamicAxis") and step.inputs[0] in kept_sparse:
            kept_sparse.add(step.output)
    faults = {
        "it computes nothing": not body,
        "it has no batch axis": not dynamic,
        "an op reduces over a dynamic axis": any(
            len(slot.spec.axes) > len(step.output.spec.axes) for step in body for slot in step.inputs
        ),
        "its values differ in their dynamic axes": (
            len({(slot.spec.axes, slot.layout) for slot in (*dynamic, *program.results)}) > 1
        ),
        "a size is free": not all(is_concrete(slot.shape) for slot in slots),
        f"a value without a batch axis has over {_LARGEST_REPEATED} elements": any(
            not slot.is_dynamic and math.prod(slot.shape) > _LARGEST_REPEATED for slot in slots
        ),
        f"a sparse input has over {_LARGEST_MADE_DENSE} elements": any(
            math.prod(slot.shape) > _LARGEST_MADE_DENSE for slot in made_dense
        ),
        # Such a product reads only some weights, and learners treat its gradient in their own way.
        "a weight multiplies sparse data": any(
            step.inputs[1] in {*made_dense, *kept_sparse} for step in body if step.op in ("Times", "TransposeTimes")
        ),
    }
    if any(faults.values()):
        raise Unsupported(next(reason for reason, holds in faults.items() if holds))
    inputs = [
        Input(slot, slot.shape, Origin.FRAME if slot.is_dynamic else Origin.SHARED, leaf in wrt, slot in kept_sparse)
        for leaf, slot in (*program.arguments.items(), *program.stored.items())
    ]
    return Region(body, inputs, {}, program.results, training, [])


def most_rows(program: Program) -> int:
    """The largest minibatch with which a program's region gains."""
    return _MOST_ELEMENTS // sum(math.prod(step.output.shape) for step in program.instructions())


def _dense(data: np.ndarray | Sparse) -> np.ndarray:
    return data.toarray() if isinstance(data, Sparse) else data if data.flags.carray else data.copy()


class NativeProgram:
    """A program without loops as one native call forward and one backward. Raises `Unsupported` if it cannot be."""

    def __init__(self, program: Program, wrt: Collection[Variable], sparse: Sequence[bool], setting: Setting) -> None:
        self._region = program_region(program, wrt, sparse, setting.training)
        self._setting, self._leaves = setting, [*program.arguments, *program.stored]
        self._row_source = next(index for index, slot in enumerate(program.arguments.values()) if slot.is_dynamic)
        self._most_rows = most_rows(program)
        setting.accept(None)

    def run(self, batches: Sequence[Batch], stored: Sequence[np.ndarray]) -> Pass | None:
        """Run forward, unless the minibatch is too large to gain."""
        rows, layout = batches[self._row_source]
        if len(rows) > self._most_rows:
            self._setting.decline(None, f"a minibatch has more than {self._most_rows} rows")
            return None
        run = self._region.forward(backend(), (len(rows),), [*[_dense(data) for data, _ in batches], *stored], ())

        def backward(seeds: Seeds, wrt: Sequence[Variable], keep: bool) -> Mapping[Variable, np.ndarray | None]:
            found, _ = run.backward({at: x if x is None else _dense(x) for at, x in seeds.items()})
            return dict(zip(self._leaves, found, strict=True))

        return Pass(run.outputs, [layout] * len(run.outputs), backward)
