"""A whole program without loops as one native call forward and one backward, with no autograd."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from torch import Tensor

from cntk._base.shapes import is_concrete
from cntk._graph.variables import Variable
from cntk._lower.program import Instruction, Program
from cntk._native.loops import MOST_WEIGHTS, translatable
from cntk._native.region import Input, Region
from cntk._native.statements import Origin, Unsupported
from cntk._runtime.context import Context
from cntk._runtime.forward_pass import Pass, Seeds
from cntk._runtime.kernel import is_dense_input
from cntk._values.batches import Batch
from cntk._values.sparse import Sparse

_LARGEST_REPEATED = 1024
"""An instruction without dynamic axes is repeated for each row, which is only cheap if it is small."""
_LARGEST_MADE_DENSE = 1024
_MOST_WEIGHTS_TRAINED = 2**19
"""Each backward run transposes the weights. Beyond this many, that costs more than the calls that are saved."""
MOST_ELEMENTS = 2**20
"""Every value of a run is kept, for all rows. Beyond this many they leave the cache, and calls cost little anyway."""


class NativeProgram:
    """Raises `Unsupported` unless all instructions work row by row on one set of rows."""

    def __init__(self, program: Program, wrt: set[Variable], sparse: Sequence[bool], context: Context) -> None:
        body = [step for step in program.steps if isinstance(step, Instruction)]
        slots = [*program.arguments.values(), *(slot for step in body for slot in step.outputs)]
        dynamic = [slot for slot in slots if slot.is_dynamic]
        made_dense = [slot for slot, flag in zip(program.arguments.values(), sparse, strict=True) if flag]
        kept_sparse = {slot for slot in made_dense if not is_dense_input(slot)}
        for step in body:
            if step.op in ("Reshape", "ReconcileDynamicAxis") and step.inputs[0] in kept_sparse:
                kept_sparse.add(step.output)
        products = [step for step in body if step.op in ("Times", "TransposeTimes")]
        fits = (
            body
            and len(body) == len(program.steps)
            and translatable(body, _MOST_WEIGHTS_TRAINED if context.training else MOST_WEIGHTS)
            and len({(slot.spec.axes, slot.layout) for slot in (*dynamic, *program.results)}) == 1
            and dynamic
            and all(is_concrete(slot.shape) for slot in slots)
            and all(slot.is_dynamic or math.prod(slot.shape) <= _LARGEST_REPEATED for slot in slots)
            and all(step.output.is_dynamic or not any(slot.is_dynamic for slot in step.inputs) for step in body)
            and all(math.prod(slot.shape) <= _LARGEST_MADE_DENSE for slot in made_dense)
            # A product with sparse data reads only some weights, and learners treat its gradient in their own way.
            and not any(step.inputs[1] in {*made_dense, *kept_sparse} for step in products)
        )
        if not fits:
            raise Unsupported("the program")
        leaves = dict([*program.arguments.items(), *program.stored.items()])
        inputs = [
            Input(
                slot,
                slot.shape,
                Origin.FRAME if slot.is_dynamic else Origin.SHARED,
                variable in wrt,
                slot in kept_sparse,
            )
            for variable, slot in leaves.items()
        ]
        self._region = Region(body, inputs, {}, program.results, context.training, [])
        self._context, self._leaves = context, list(leaves)
        self._row_source = next(index for index, slot in enumerate(program.arguments.values()) if slot.is_dynamic)
        self._most_rows = MOST_ELEMENTS // sum(math.prod(step.output.shape) for step in body)

    def takes(self, batches: Sequence[Batch]) -> bool:
        """Whether the minibatch is small enough to gain."""
        return len(batches[self._row_source].data) <= self._most_rows

    def run(self, batches: Sequence[Batch], stored: Sequence[Tensor]) -> Pass:
        """Run forward."""
        tensor = self._context.tensor
        inputs = [tensor(data.toarray() if isinstance(data, Sparse) else data) for data, _ in batches]
        rows, layout = batches[self._row_source]
        run = self._region.forward((len(rows),), [*inputs, *stored])

        def backward(seeds: Seeds, wrt: Sequence[Variable], keep: bool) -> Mapping[Variable, Tensor | None]:
            given = {index: seed if seed is None else seed.contiguous() for index, seed in seeds.items()}
            return dict(zip(self._leaves, run.backward(given)[0], strict=True))

        return Pass(self._context, run.outputs, [layout] * len(run.outputs), backward)
