"""Data-parallel learning: in each step every worker applies the sum of all workers' gradients."""

from __future__ import annotations

import io
from typing import Any

import numpy as np
import torch

from cntk._formats.v2.dictionary import read_dictionary, write_dictionary
from cntk._values.devices import DeviceDescriptor
from cntk._workers.handshake import Purpose, Request
from cntk.eval.evaluator import sum_of
from cntk.learners._learner import BLOCK_KEY, Commit, Gradients, LearnerBase, Step
from cntk.learners._schedules import whole_number
from cntk.train.distributed._aggregation import ExactSum
from cntk.train.distributed._learner import DistributedLearner
from cntk.train.distributed._quantization import QuantizedSum


class DataParallel(DistributedLearner):
    """See `data_parallel_distributed_learner`."""

    def __init__(self, learner: LearnerBase, distributed_after: int, bits: int) -> None:
        self._bits = min(whole_number(bits, "num_quantization_bits", 1), 32)
        super().__init__(learner, distributed_after)
        self._exact = ExactSum(self._learned, self._group.collectives)
        self._quantized = QuantizedSum(self._learned, self._group.collectives, self._bits) if self._bits < 32 else None
        self._types = [getattr(torch, np.dtype(parameter.dtype).name) for parameter in self._learned]
        self._is_aligned = self._group.count == 1

    def _describe(self) -> str:
        return f"{super()._describe()}, with {self._bits} bits"

    def _step(self, gradients: Gradients, step: Step) -> bool:
        if self._samples_seen >= self._after and self._group.count > 1:
            self._align(step.device)
            gradients = self._all_reduce(gradients, step)
        if not step.samples:
            return False
        self._count(step)
        learnt = self._local._step(gradients, step)
        if self._samples_seen >= self._after:
            self._align(step.device)
        return learnt

    def _align(self, device: DeviceDescriptor) -> None:
        """Workers that apply the same changes must start alike, which dropout in the steps before can prevent."""
        if self._is_aligned:
            return
        self._group.handshake(Request(Purpose.START, self._number))
        views = [parameter.get_value() for parameter in self._learned]
        if self._have_drifted(views, device):
            self._copy_from_main(views, device)
            state = io.BytesIO()
            write_dictionary(state, self._state())
            self._prepare_restore(read_dictionary(self._group.collectives.broadcast_bytes(state.getvalue())))()
        self._is_aligned = True

    def _all_reduce(self, gradients: Gradients, step: Step) -> Gradients:
        """The sums of the gradients. Those of the counts, the loss and the metric go into `step`."""
        outline = self._exact.outline(gradients) if step.samples and not self._quantized else None
        own = (step.samples, sum_of(step.loss), sum_of(step.metric), step.sweep_end)
        _, rows = self._group.handshake(
            Request(Purpose.STEP, self._number), *own, 0 if outline is None else len(outline)
        )
        samples, losses, metrics, sweep_ends, lengths = zip(*rows, strict=True)
        # Each worker's reader ends a sweep in a step of its own, but the schedules must move together.
        step.samples, step.sweep_end = int(sum(samples)), bool(sweep_ends[0])
        step.loss, step.metric = torch.tensor([sum(losses), sum(metrics)], dtype=torch.float64)
        if not step.samples:
            return gradients
        if self._quantized:
            sums = self._quantized.all_reduce(gradients, step.device.torch_name)
        else:
            outlines = None
            if any(lengths):
                told = torch.empty(0, dtype=torch.int64) if outline is None else outline
                heard = self._group.collectives.gather_lists(told, [int(length) for length in lengths])
                outlines = [each for each, count in zip(heard, samples, strict=True) if count]
            sums = self._exact.all_reduce(gradients, outlines, step.device.torch_name)
        return [each if each is None else each.to(dtype) for each, dtype in zip(sums, self._types, strict=True)]

    def _before_checkpoint(self) -> None:
        """What rounding has lost is in no checkpoint, so a run that goes on must lose it like one that resumes."""
        if self._quantized:
            self._quantized.forget()

    def _prepare_restore(self, state: dict[str, Any]) -> Commit:
        if BLOCK_KEY in state:
            raise ValueError("This is the state of a learner with block momentum, not of a data-parallel one.")
        commit_counts = super()._prepare_restore(state)

        def commit() -> None:
            commit_counts()
            self._before_checkpoint()

        return commit
