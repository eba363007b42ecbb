"""Giving a tensor the dynamic axes that an image op or a recurrence needs, and taking them away again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from cntk import ops
from cntk._graph.specs import Spec
from cntk._graph.variables import Kind, Variable, as_variable
from cntk._onnx_import.shape_ops import move, squeeze, unsqueeze
from cntk._onnx_import.sizes import (
    Dim,
    DynamicAxisError,
    dynamic_symbols,
    is_batch,
    is_dynamic,
    is_time,
    laid_along,
    retyped,
    size_of,
)
from cntk._onnx_import.tensors import Tensor


def _to_batch(x: Tensor) -> Variable:
    node = x.variable._node
    if node is not None and node.op_name == "UnpackBatchAxis" and not node.name:
        return node.inputs[0]
    return ops.to_batch(x.exact()).output


def _samples(x: Tensor) -> tuple[Variable, Callable[[Variable], Any]]:
    """A variable whose samples are the entries along the first axis, and the way back."""
    variable = x.spread(x.exact())
    if is_dynamic(x.dims[0]):
        return variable, lambda result: result
    if not variable.dynamic_axes:
        return _to_batch(x), ops.unpack_batch
    if x.dims[0] == 1:
        return squeeze(x, 0).exact(), lambda result: ops.reshape(result, 1, 0, 0)
    if variable.has_sequence_axis():
        raise DynamicAxisError(f"the first axis of shape {list(x.dims)} would be a third dynamic axis")
    return ops.to_sequence(variable).output, lambda result: ops.sequence.unpack(result, 0, no_mask_output=True)


def per_sample(x: Tensor, op: Callable[[Variable], Any], sizes: Sequence[Dim | None] | None = None) -> Tensor:
    """An op on each entry along the first axis. `sizes` has those of a result that are known beforehand."""
    if dynamic_symbols(*x.dims[1:]):
        raise DynamicAxisError(f"it needs the batch axis in the first place, and got shape {list(x.dims)}")
    samples, restore = _samples(x)
    result = as_variable(op(samples))
    given = [None] * len(result.shape) if sizes is None else sizes
    dims = [size_of(result, place) if size is None else size for place, size in enumerate(given)]
    return x.holding(restore(result), [x.dims[0], *dims])


class LoopAxes:
    """The sequences in which a loop runs along the first axis of tensors.

    With `batched`, the second axis tells the sequences apart, and frames lack it. Otherwise frames keep all other axes.
    """

    def __init__(self, x: Tensor, batched: bool = False) -> None:
        self._time, self._batch = x.dims[0], x.dims[1] if batched else None
        if dynamic_symbols(self._time) and not is_time(self._time):
            raise DynamicAxisError(f"it steps along the first axis of shape {list(x.dims)}, which is no sequence axis")
        if self._batch is not None and dynamic_symbols(*x.dims[1:]) and not is_batch(self._batch):
            raise DynamicAxisError(f"it needs the batch axis in the second place, and got shape {list(x.dims)}")
        if not is_time(self._time) and x.variable.has_sequence_axis():
            raise DynamicAxisError("it is a loop inside a loop, or along a static axis of a sequence")
        self._makes_batch = not dynamic_symbols(*x.dims) and not x.variable.dynamic_axes
        self._like: Variable | None = None
        self.first = self.frames(x)
        self._like = self.first.variable

    @property
    def sequence(self) -> Variable:
        """A variable with the dynamic axes of the loop."""
        return self.first.variable

    def state(self, x: Tensor) -> Tensor:
        """A tensor without the time axis as the loop sees it."""
        if self._batch is None:
            return x
        if x.dims[0] == 1:
            return squeeze(x, 0)
        return x.holding(_to_batch(x) if self._makes_batch else x.variable, x.dims[1:])

    def frames(self, x: Tensor) -> Tensor:
        """A tensor whose first axis is time as the loop sees it."""
        dims = x.dims[1 if self._batch is None else 2 :]
        if is_time(self._time):
            return x.holding(x.spread(x.exact()), dims)
        if self._makes_batch:
            variable = ops.to_batch((unsqueeze(x, 0) if self._batch is None else move(x, 1, 0)).exact()).output
        else:
            x = squeeze(x, 1) if self._batch == 1 else x
            variable = x.spread(x.exact())
        if len(variable.shape) == 1:
            # CNTK 2.7 makes no sequence of scalars.
            return x.holding(ops.reshape(self._as_sequence(ops.reshape(variable, 1, 1, 1).output), ()), dims)
        return x.holding(self._as_sequence(variable), dims)

    def _as_sequence(self, variable: Variable) -> Any:
        if self._like is None:
            return ops.to_sequence(variable)
        return ops.to_sequence_like(variable, retyped(self._like, variable.dtype))

    def _unbatched(self, x: Tensor, variable: Any, dims: Sequence[Dim]) -> Tensor:
        if self._makes_batch:
            whole = x.holding(ops.unpack_batch(variable), [self._batch or 1, *dims])
            return squeeze(whole, 0) if self._batch is None else whole.holding(whole.exact())
        if self._batch == 1:
            return unsqueeze(x.holding(variable, dims), 0)
        return x.holding(variable, dims if self._batch is None else [self._batch, *dims])

    def along(self, x: Tensor) -> Variable:
        """A frame's variable with the axes of the loop, even if it is the same at each step."""
        variable = x.variable
        is_inside = variable.dynamic_axes == self.sequence.dynamic_axes
        return variable if is_inside else laid_along(variable, self.sequence)

    def stacked(self, x: Tensor) -> Tensor:
        """All frames as a tensor whose first axis is time."""
        if is_time(self._time):
            return x.holding(self.along(x), [self._time, *([] if self._batch is None else [self._batch]), *x.dims])
        whole = self._unbatched(x, ops.sequence.unpack(self.along(x), 0, no_mask_output=True), [self._time, *x.dims])
        whole = whole if self._batch is None else move(whole, 0, 1)
        return whole.holding(whole.exact())

    def final(self, x: Tensor, backwards: bool = False) -> Tensor:
        """The frame of the step that runs last."""
        return self._unbatched(x, (ops.sequence.first if backwards else ops.sequence.last)(self.along(x)), x.dims)

    def recur(
        self, initial: Sequence[Tensor], step: Callable[..., Sequence[Tensor]], backwards: bool = False
    ) -> list[Tensor]:
        """The results of `step`, which takes the previous states and gives the new ones and then anything else."""
        delay = ops.sequence.future_value if backwards else ops.sequence.past_value
        specs = [Spec(x.exact().shape, x.variable.dtype, self.sequence.dynamic_axes) for x in initial]
        holes = [Variable._make(Kind.Placeholder, spec) for spec in specs]
        before = [x.holding(delay(hole, x.exact())) for hole, x in zip(holes, initial, strict=True)]
        results = list(step(*before))
        states = [
            self.along(x.holding(retyped(x.exact(), hole.dtype))) for hole, x in zip(holes, results, strict=False)
        ]
        for old, new in zip(before, states, strict=True):
            if len(old.variable.shape) != len(new.shape):
                raise DynamicAxisError(f"a state of shape {old.variable.shape} has shape {new.shape} after a step")
        root = ops.combine([x.variable for x in [*results, *before]] + states)
        root.replace_placeholders(dict(zip(holes, states, strict=True)))
        return results
