"""Kernels that reach outside a pass: writes to variables, and users' Python ops."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from cntk._graph.user import USER
from cntk._lower.execution import to_host
from cntk._lower.program import Instruction, Slot
from cntk._runtime.kernel import Context, Run, kernel, torch_dtype
from cntk._runtime.python_ops import UserCall, assigned_variable
from cntk._values.batches import Batch
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse


@kernel("Assign")
def _assign(instruction: Instruction, context: Context) -> Run:
    target, dtype = assigned_variable(instruction), torch_dtype(instruction.output)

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


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: UserCall, context: Context, anchor: Tensor, *operands: Any) -> tuple[Tensor, ...]:
        ctx.call, ctx.context = call, context
        return tuple([context.tensor(data) for data in call.take_results() if isinstance(data, np.ndarray)])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        pairs = zip(ctx.call.backward(list(map(to_host, gradients))), ctx.needs_input_grad[3:], strict=True)
        return (
            None,
            None,
            None,
            *(ctx.context.tensor(x) if is_needed and x is not None else None for x, is_needed in pairs),
        )


@kernel(USER.name, layouts=True, sparse=True, any_size=True)
def _user(instruction: Instruction, context: Context) -> Run:
    count = len(instruction.inputs)
    passes_gradient = [slot.spec.needs_gradient and context.training for slot in instruction.outputs]
    anchor = torch.zeros((), requires_grad=True)
    if any(passes_gradient):
        context.anchors.append(anchor)

    def run(*arguments: Any) -> Any:
        operands, layouts = arguments[:count], arguments[count:]
        call = UserCall(instruction, context, list(map(_batch, instruction.inputs, operands, layouts)))
        outputs: list[Any]
        if any(passes_gradient):
            tensors = _Differentiable.apply(call, context, anchor, *operands)
            outputs = [each if passes else each.detach() for each, passes in zip(tensors, passes_gradient, strict=True)]
        else:
            may_be_sparse = any(isinstance(operand, Sparse) for operand in operands)
            outputs = [x if isinstance(x, Sparse) else context.tensor(x) for x in call.take_results(may_be_sparse)]
        if instruction.new_layout:
            outputs.append(call.layouts[0])
        return outputs if len(outputs) > 1 else outputs[0]

    return run
