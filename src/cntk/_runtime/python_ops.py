"""What every path does for the ops that run in Python: users' functions, assignments, and making dynamic axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from cntk._graph.user import UserNode
from cntk._graph.variables import Stored
from cntk._lower.execution import Setting
from cntk._lower.program import Instruction
from cntk._values.batches import Batch
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse

AXIS_TRADES = ("ToBatchAxis", "UnpackBatchAxis", "ToSequenceOp")


def assigned_variable(instruction: Instruction) -> Stored:
    """The target of an assignment, if it can be written to."""
    target = instruction.inputs[0].origin
    if not isinstance(target, Stored):
        raise ValueError(f"Only a parameter or a constant can be assigned to, not {target}.")
    view = target.get_value()
    if view.is_read_only or view.is_sparse:
        raise ValueError(f"{target} is {'sparse' if view.is_sparse else 'read-only'}, so it cannot be assigned to.")
    return target


def _dense_copy(batch: Batch) -> np.ndarray:
    return batch.data.toarray() if isinstance(batch.data, Sparse) else batch.data.copy()


class UserCall:
    """One call of the user's `forward`, with what its `backward` needs. The user may write to all that it is given."""

    def __init__(self, instruction: Instruction, setting: Setting, operands: Sequence[Batch]) -> None:
        assert isinstance(instruction.node, UserNode)
        self._node, self._slots, self._device = instruction.node, instruction.outputs, setting.device
        self._shapes = [tuple(batch.data.shape) for batch in operands]
        self._state, self._results = self._node.user._run_forward(operands, setting.device, setting.training)
        self.layouts = [batch.layout for batch in self._results]
        given = {slot.layout: batch.layout for slot, batch in zip(instruction.inputs, operands, strict=True)}
        for slot, layout in zip(self._slots, self.layouts, strict=True):
            expected = given.get(slot.layout, self.layouts[0]) if slot.layout else None
            if layout is not None and expected is not None and not layout.same_lengths(expected):
                raise RuntimeError(
                    f"{self._node.op_name} gave sequences of lengths {layout.lengths.tolist()} on an axis that has "
                    f"{expected.lengths.tolist()}. Declare the output on a sequence axis of its own."
                )

    def take_results(self, keep_sparse: bool = False) -> list[np.ndarray | Sparse]:
        """Copies of what `forward` gave, which is then let go of."""
        results, self._results = self._results, []
        return [batch.data.copy() if keep_sparse else _dense_copy(batch) for batch in results]

    def backward(self, gradients: Sequence[np.ndarray | Sparse]) -> list[np.ndarray | None]:
        """The gradient of each operand, from those of the outputs."""
        roots = [
            Batch(gradient, layout) if slot.spec.needs_gradient else None
            for slot, gradient, layout in zip(self._slots, gradients, self.layouts, strict=True)
        ]
        found = self._node.user._run_backward(self._state, roots, self._device)
        for operand, batch, shape in zip(self._node.inputs, found, self._shapes, strict=True):
            if batch is not None and tuple(batch.data.shape) != shape:
                raise RuntimeError(
                    f"{self._node.op_name} gave a gradient of shape {batch.data.shape} for {operand}, "
                    f"whose data has shape {shape}."
                )
        return [None if batch is None else _dense_copy(batch) for batch in found]


def sequence_layout(shape: Sequence[int], given: np.ndarray | None) -> Layout:
    """The layout that `to_sequence` makes of padded data of this shape, with the given lengths if there are any."""
    count, steps = shape[:2]
    lengths = np.full(count, steps) if given is None else given.ravel()
    if len(lengths) != count or not ((lengths >= 1) & (lengths < steps + 1)).all():
        raise ValueError(
            f"to_sequence: data of shape {tuple(shape)} needs {count} lengths from 1 to {steps}, "
            f"got {lengths.tolist()}."
        )
    return Layout(lengths)


class AxisTrade:
    """One of `AXIS_TRADES` on host data. They make a static axis dynamic or the reverse, and compute nothing."""

    def __init__(self, instruction: Instruction, x: Any, lengths: Any = None) -> None:
        self._shape = x.shape
        self._taken: Any = slice(None)
        self.layout: Layout | None = None
        if instruction.op == "ToSequenceOp":
            self.layout = layout = sequence_layout(x.shape, lengths)
            self._taken = layout.sequence_of_row * x.shape[1] + layout.step_of_row
            x = x.reshape((x.shape[0] * x.shape[1], *x.shape[2:]))
        elif instruction.op == "UnpackBatchAxis" and not instruction.inputs[0].is_dynamic:
            x = x.reshape((1, *x.shape))
        self._padded = x.shape
        self.result = x.take(self._taken) if isinstance(x, Sparse) else x[self._taken]

    def backward(self, gradient: np.ndarray) -> np.ndarray:
        """The operand's gradient, which is zero in the padding."""
        whole = np.zeros(self._padded, gradient.dtype)
        whole[self._taken] = gradient
        return whole.reshape(self._shape)
