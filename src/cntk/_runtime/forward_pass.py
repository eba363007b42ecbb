"""One forward run, and going backward from it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cntk._base.host import uninterrupted
from cntk._base.spans import span
from cntk._graph.variables import Variable
from cntk._runtime.kernel import Context
from cntk._values.batches import Batch
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse

Seeds = Mapping[int, Tensor | None]
"""The gradients of some results, by index. None stands for all ones."""
Backward = Callable[[Seeds, Sequence[Variable], bool], Mapping[Variable, Tensor | None]]


def to_host(data: Tensor | Sparse, keep_sparse: bool = False) -> np.ndarray | Sparse:
    """A copy of run-time data that nothing else refers to. A gradient of some rows is dense unless `keep_sparse`."""
    if isinstance(data, Sparse):
        return data.copy()
    if keep_sparse and data.is_sparse:
        data = data.coalesce()
        rows, values = data.indices()[0].numpy(force=True), data.values().numpy(force=True)
        width = data.shape[1:].numel()
        starts = np.searchsorted(rows, np.arange(len(data) + 1)) * width
        lines = Sparse((len(data), width), starts, np.tile(np.arange(width), len(rows)), values.flatten())
        return lines.reshape(tuple(data.shape))
    return np.array((data.to_dense() if data.is_sparse else data).numpy(force=True), order="C")


def by_autograd(
    values: Sequence[Any],
    leaves: Mapping[Variable, Tensor],
    context: Context,
    seeds: Seeds,
    wrt: Sequence[Variable],
    keep: bool,
) -> Mapping[Variable, Tensor | None]:
    """A `Backward` once its first three arguments are bound."""
    live = [(values[index], seed) for index, seed in seeds.items() if getattr(values[index], "requires_grad", False)]
    reached = [variable for variable in wrt if variable in leaves]
    if not live or not (reached or context.anchors):
        return {}
    # `torch.autograd.grad` would load SymPy to compare shapes, which takes a second and adds warning filters.
    found = torch.autograd.graph._engine_run_backward(
        tuple([value for value, _ in live]),
        tuple([torch.ones_like(value) if seed is None else seed for value, seed in live]),
        keep_graph=keep,
        create_graph=False,
        inputs=(*[leaves[variable] for variable in reached], *context.anchors),
        allow_unreachable=True,
        accumulate_grad=False,
    )
    return dict(zip(reached, found, strict=False))


class Pass:
    """The value and layout of each result, and the means to go backward."""

    def __init__(
        self, context: Context, values: Sequence[Any], layouts: Sequence[Layout | None], backward: Backward
    ) -> None:
        self.context, self.values, self.layouts, self._backward = context, values, layouts, backward
        self._deferred, context.deferred = context.deferred, []

    def batch(self, index: int) -> Batch:
        """A copy of one result in host memory."""
        return Batch(to_host(self.values[index]), self.layouts[index])

    @span("backward")
    def gradients(self, seeds: Seeds, wrt: Sequence[Variable], keep: bool = False) -> list[Tensor | None]:
        """The gradient of each of `wrt`. With `keep`, the pass can go backward again.

        A gradient is None where the results do not depend on the variable, and a sparse COO tensor where only some
        rows of a parameter were read. It may share memory with others, so it must not be written to.
        """
        return list(map(self._backward(seeds, wrt, keep).get, wrt))

    def finish(self) -> None:
        """Carry out the writes that were put off, such as those of `assign`."""
        if self._deferred:
            self._write()

    @uninterrupted
    def _write(self) -> None:
        while self._deferred:
            self._deferred.pop(0)()
