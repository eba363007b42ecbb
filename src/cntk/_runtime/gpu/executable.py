"""A program as calls of PyTorch's kernels on a GPU."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cntk._graph.variables import Stored, Variable
from cntk._lower.execution import Backward, Pass, Seeds
from cntk._lower.program import Loop, Program, Step
from cntk._runtime.executable import Executable
from cntk._runtime.gpu import placement
from cntk._runtime.gpu.cells import ReplayedLoop
from cntk._runtime.gpu.precision import precision
from cntk._runtime.gpu.replay import Replays, can_replay
from cntk._runtime.kernel import Context, Run
from cntk._values.batches import Batch
from cntk._values.devices import CPU, gpu_options
from cntk._values.gradients import by_rows
from cntk._values.layout import Layout


class GpuExecutable(Executable):
    """Takes the arguments of an `Executable`."""

    _addresses: list[int] | None = None
    """Where the parameters and constants lie that the graphs read."""

    def _assemble(self, program: Program, elsewhere: Mapping[Step, Context] = {}) -> Run:
        context, (program, on_host) = self.context, placement.split(program)
        # A pass that the user keeps for `backward` may outlast the next, which would overwrite a graph's memory.
        has_graphs = "graphs" in gpu_options() and context.tuned and (context.is_step or not context.training)
        if has_graphs:
            loops = [step for step in program.steps if isinstance(step, Loop)]
            self._loop_kinds = {loop: ReplayedLoop for loop in loops if ReplayedLoop.suits(loop)}
        steps = list(program.instructions())
        self._replays_whole = has_graphs and not any(self._sparse) and all(map(can_replay, steps))
        self._dropouts = [step.attrs for step in steps if step.op == "Dropout"]
        statistics = [slot.origin for step in steps if step.op == "BatchNormalization" for slot in step.inputs[3:]]
        self._written = [each.get_value() for each in statistics if isinstance(each, Stored) and context.training]
        return super()._assemble(program, dict.fromkeys(on_host, dataclasses.replace(context, device=CPU)))

    def _bind_stored(self) -> None:
        super()._bind_stored()
        if (addresses := [x.data_ptr() for x in self._stored]) != self._addresses:
            self._addresses, self._replays = addresses, Replays(self.context)

    def _run_for(self, steps: int) -> Run:
        return self._replayed if self._replays_whole else self._run

    def _replayed(self, *operands: Any) -> Sequence[Any]:
        """What `_run` does, as CUDA graphs once these sizes and lengths have come often enough."""
        count, context, run = len(self._sparse), self.context, self._run
        layouts: Sequence[Layout] = operands[count : count + len(self._layout_sources)]
        if any(layout.starts is not None or layout.ids is not None for layout in layouts):
            return run(*operands)

        def whole(*tensors: Tensor) -> Sequence[Any]:
            first, *rest = run(*tensors[:count], *layouts, *tensors[count:])
            # A trainer goes backward from its first result alone.
            return first, *[x.detach() if isinstance(x, Tensor) else x for x in rest], dict(context.to_carry)

        key = (*[layout.lengths.tobytes() for layout in layouts], *[attrs["dropoutRate"] for attrs in self._dropouts])
        *results, to_carry = self._replays(key, whole, operands[:count], self._stored)
        context.to_carry.update(to_carry)
        if self._replays.has_replayed:
            for view in self._written:
                view.touch()
        return results

    def __call__(self, batches: Sequence[Batch]) -> Pass:
        """Run forward."""
        with precision:
            done = super().__call__(batches)
        done.backward = functools.partial(_backward, done.backward, self.context)
        return done


def _backward(
    backward: Backward, context: Context, seeds: Seeds, wrt: Sequence[Variable], keep: bool
) -> Mapping[Variable, Any]:
    context.rows_read = rows_read = dict[Variable, list[np.ndarray]]()
    with precision:
        found = dict(backward(seeds, wrt, keep))
    for variable, parts in rows_read.items():
        if len(parts) > 1 and getattr(found.get(variable), "is_sparse", False):
            found[variable] = _coalesced(found[variable], np.unique(np.concatenate(parts)), context)
    return found


def _coalesced(gradient: Tensor, distinct: np.ndarray, context: Context) -> Tensor:
    """The gradient of a table that was read more than once. PyTorch's `coalesce` would wait to count the rows."""
    rows, values = context.tensor(distinct), gradient._values()
    places = torch.searchsorted(rows, gradient._indices()[0])
    sums = values.new_zeros(len(rows), *values.shape[1:]).index_add_(0, places, values)
    return by_rows(rows, sums, gradient.shape)
