"""What the kernels for convolution and pooling share. Nothing here changes the memory layout of an ordinary image."""

from __future__ import annotations

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from cntk._base.shapes import Shape
from cntk._graph.geometry import Geometry
from cntk._lower.program import Slot
from cntk._runtime.kernel import Run, full_shape


def reshaping(have: Shape, want: Shape) -> Run:
    """The function that reshapes from one shape to the other, and does nothing if they are the same."""
    return (lambda x: x) if have == want else (lambda x: x.reshape(want))


def edges(form: Geometry) -> list[int]:
    """The padding in the order that `torch.nn.functional.pad` takes it."""
    return [edge for pair in zip(form.left[::-1], form.right[::-1], strict=True) for edge in pair]


def padded(x: Tensor, form: Geometry, value: float = 0.0) -> Tensor:
    """`x` extended and trimmed to just the cells that the windows cover."""
    return F.pad(x, edges(form), value=value) if any(form.left + form.right) else x


def in_standard_form(core: Run, operand: Slot, output: Slot, takes: Shape, gives: Shape) -> Run:
    """Wrap a function from `[N, *takes]` to `[N, *gives]` so that it works on the tensors of these slots.

    Further operands are passed on. The CPU works in float32 for float16, which is both quicker and more exact.
    """
    before, after = reshaping(full_shape(operand), (-1, *takes)), reshaping((-1, *gives), full_shape(output))

    def run(x: Tensor, *others: Tensor) -> Tensor:
        return after(core(before(x), *others))

    def run_half(x: Tensor, *others: Tensor) -> Tensor:
        return run(x.float(), *[other.float() for other in others]).half() if x.is_cpu else run(x, *others)

    return run_half if output.spec.dtype is np.float16 else run
