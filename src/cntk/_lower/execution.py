"""What each way of running a program is given, and what it gives: a `Setting` and a `Pass`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cntk._base.host import uninterrupted
from cntk._base.spans import span
from cntk._graph.nodes import Node
from cntk._graph.variables import Variable
from cntk._lower.text import Remark
from cntk._values.batches import Batch
from cntk._values.devices import DeviceDescriptor
from cntk._values.gradients import Rows
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse

Seeds = Mapping[int, np.ndarray | None]
"""The gradients of some results, by index. None stands for all ones."""
Backward = Callable[[Seeds, Sequence[Variable], bool], Mapping[Variable, Any]]


class Carried(dict[Node | None, Any]):
    """For each delay, the layout of its last minibatch and a function that gives the end of those sequences."""


@dataclass(eq=False)
class Setting:
    """The device, the mode, and the state that outlives a call."""

    device: DeviceDescriptor
    training: bool
    """Whether state is kept for a backward pass. That is also what turns on dropout and batch statistics."""
    tuned: bool
    carried: dict[Node | None, Any]
    """What each delay has to know to go on with its sequences in the next call of the same function."""
    is_step: bool = False
    """Whether this is a trainer's step. Only there may a convolution round as Winograd's method does."""
    verdicts: dict[Remark, None] = field(default_factory=dict)
    """Which parts of the program run as native code, and why others do not."""

    def decline(self, part: Variable | None, reason: object) -> None:
        """Note why the part that computes a variable, or with None the whole program, does not run as native code."""
        self.verdicts[part, f"not native: {reason}"] = None

    def accept(self, part: Variable | None) -> None:
        """Note that a part does."""
        self.verdicts[part, "native"] = None


def to_host(data: Any, keep_sparse: bool = False) -> np.ndarray | Sparse:
    """A copy of run-time data that nothing else refers to. A gradient of some rows is dense unless `keep_sparse`."""
    if isinstance(data, np.ndarray | Sparse):
        return data.copy()
    if isinstance(data, Rows):
        return data.tosparse() if keep_sparse else data.toarray()
    if keep_sparse and data.is_sparse:
        data = data.coalesce()
        return Rows(tuple(data.shape), data.indices()[0].numpy(force=True), data.values().numpy(force=True)).tosparse()
    return np.array((data.to_dense() if data.is_sparse else data).numpy(force=True), order="C")


class Pass:
    """One forward run: the value and layout of each result, and the means to go backward.

    Dense values and gradients are NumPy arrays if native code ran, and PyTorch's tensors if kernels did.
    """

    def __init__(
        self,
        values: Sequence[Any],
        layouts: Sequence[Layout | None],
        backward: Backward,
        deferred: list[Callable[[], None]] | None = None,
    ) -> None:
        self.values, self.layouts, self.backward, self._deferred = values, layouts, backward, deferred

    def batch(self, index: int) -> Batch:
        """A copy of one result in host memory."""
        return Batch(to_host(self.values[index]), self.layouts[index])

    @span("backward")
    def gradients(self, seeds: Seeds, wrt: Sequence[Variable], keep: bool = False) -> list[Any]:
        """The gradient of each of `wrt`. With `keep`, the pass can go backward again.

        A gradient is None where the results do not depend on the variable, and `Rows` or a sparse COO tensor where
        only some rows of a parameter were read. It must not be written to, and the next backward pass may overwrite it.
        """
        return list(map(self.backward(seeds, wrt, keep).get, wrt))

    def finish(self) -> None:
        """Carry out the writes that were put off, such as those of `assign`."""
        if self._deferred:
            self._write()

    @uninterrupted
    def _write(self) -> None:
        while self._deferred:
            self._deferred.pop(0)()
