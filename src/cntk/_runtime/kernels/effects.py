"""Kernels that reach outside a pass."""

from __future__ import annotations

from torch import Tensor

from cntk._graph.variables import Stored
from cntk._lower.program import Instruction
from cntk._runtime.context import Context, torch_dtype
from cntk._runtime.kernel import Run, kernel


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
