"""Kernels that reach outside a pass: writes to variables, and users' Python ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cntk._graph.user import USER, UserNode
from cntk._graph.variables import Stored
from cntk._lower.program import Instruction, Slot
from cntk._runtime.kernel import Context, Run, kernel, torch_dtype
from cntk._values.batches import Batch
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse


@kernel("Assign")
def _assign(instruction: Instruction, context: Context) -> Run:
    target, dtype = instruction.inputs[0].origin, torch_dtype(instruction.output)
    if not isinstance(target, Stored):
        raise ValueError(f"Only a parameter or a constant can be assigned to, not {target}.")
    view = target.get_value()
    if view.is_read_only or view.is_sparse:
        raise ValueError(f"{target} is {'sparse' if view.is_sparse else 'read-only'}, so it cannot be assigned to.")

    def run(old: Tensor, new: Tensor) -> Tensor:
        # A copy, since the new value may be a view of a variable that another assignment overwrites first.
        kept = new.to(dtype, copy=True)

        def write() -> None:
            storage = target.get_value()
            storage.tensor(context.device).copy_(kept.detach())
            storage.touch()

        context.deferred.append(write)
        return kept

    return run


@kernel("CustomProxyOp", any_size=True)
def _proxy(instruction: Instruction, context: Context) -> Run:
    raise NotImplementedError(
        f"The op {instruction.attrs['customOp']!r} is a custom_proxy_op: it stands for native code, and running that "
        "is left out of ReCNTK. Write it as a UserFunction; see docs/compatibility.md."
    )


def _batch(slot: Slot, data: Tensor | Sparse, layout: Layout | None) -> Batch:
    """A copy on the host. Inside a loop there is no layout, and each row is a sequence of one step."""
    if layout is None and slot.spec.is_sequence:
        layout = Layout(np.ones(len(data)))
    return Batch(data.copy() if isinstance(data, Sparse) else data.numpy(force=True).copy(), layout)


def _tensor(batch: Batch, context: Context) -> Tensor:
    return context.tensor(batch.data.toarray() if isinstance(batch.data, Sparse) else batch.data.copy())


class _UserCall:
    """One call of the user's `forward`, with what its `backward` needs."""

    def __init__(self, instruction: Instruction, context: Context, operands: Sequence[Batch]) -> None:
        assert isinstance(instruction.node, UserNode)
        self._node, self._slots, self._context = instruction.node, instruction.outputs, context
        self._shapes = [tuple(batch.data.shape) for batch in operands]
        self._state, self.results = self._node.user._run_forward(operands, context.device, context.training)
        self.layouts = [batch.layout for batch in self.results]
        given = {slot.layout: batch.layout for slot, batch in zip(instruction.inputs, operands, strict=True)}
        for slot, layout in zip(self._slots, self.layouts, strict=True):
            expected = given.get(slot.layout, self.layouts[0]) if slot.layout else None
            if layout is not None and expected is not None and not layout.same_lengths(expected):
                raise RuntimeError(
                    f"{self._node.op_name} gave sequences of lengths {layout.lengths.tolist()} on an axis that has "
                    f"{expected.lengths.tolist()}. Declare the output on a sequence axis of its own."
                )

    def backward(self, gradients: Sequence[Tensor]) -> list[Tensor | None]:
        roots = [
            _batch(slot, gradient, layout) if slot.spec.needs_gradient else None
            for slot, gradient, layout in zip(self._slots, gradients, self.layouts, strict=True)
        ]
        found = self._node.user._run_backward(self._state, roots, self._context.device)
        for operand, batch, shape in zip(self._node.inputs, found, self._shapes, strict=True):
            if batch is not None and tuple(batch.data.shape) != shape:
                raise RuntimeError(
                    f"{self._node.op_name} gave a gradient of shape {batch.data.shape} for {operand}, "
                    f"whose data has shape {shape}."
                )
        return [None if batch is None else _tensor(batch, self._context) for batch in found]


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _UserCall, context: Context, anchor: Tensor, *operands: Any) -> tuple[Tensor, ...]:
        results, call.results, ctx.call = call.results, [], call
        return tuple(_tensor(batch, context) for batch in results)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        pairs = zip(ctx.call.backward(gradients), ctx.needs_input_grad[3:], strict=True)
        return None, None, None, *(gradient if is_needed else None for gradient, is_needed in pairs)


@kernel(USER.name, layouts=True, sparse=True, any_size=True)
def _user(instruction: Instruction, context: Context) -> Run:
    count = len(instruction.inputs)
    passes_gradient = [slot.spec.needs_gradient and context.training for slot in instruction.outputs]
    anchor = torch.zeros((), requires_grad=True)
    if any(passes_gradient):
        context.anchors.append(anchor)

    def run(*arguments: Any) -> Any:
        operands, layouts = arguments[:count], arguments[count:]
        call = _UserCall(instruction, context, list(map(_batch, instruction.inputs, operands, layouts)))
        outputs: list[Any]
        if any(passes_gradient):
            tensors = _Differentiable.apply(call, context, anchor, *operands)
            outputs = [each if passes else each.detach() for each, passes in zip(tensors, passes_gradient, strict=True)]
        else:
            may_be_sparse = any(isinstance(operand, Sparse) for operand in operands)
            outputs = [
                batch.data.copy() if may_be_sparse and isinstance(batch.data, Sparse) else _tensor(batch, context)
                for batch in call.results
            ]
        if instruction.new_layout:
            outputs.append(call.layouts[0])
        return outputs if len(outputs) > 1 else outputs[0]

    return run
