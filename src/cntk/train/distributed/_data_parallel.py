"""Data-parallel learning: in each step every worker applies the sum of all workers' gradients, exact or quantized.

A gradient is cut into rows along its last axis, and each row has its own lowest and highest level. Every worker adds
up one stripe of the rows, and sends the rounded sum to all. What either rounding loses is added in the next step.
"""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cntk._formats.v2.dictionary import read_dictionary, write_dictionary
from cntk._graph.variables import Parameter
from cntk._values.devices import DeviceDescriptor
from cntk._values.gradients import as_tensor
from cntk._workers.collectives import Collectives
from cntk._workers.handshake import Purpose, Request
from cntk.learners._learner import BLOCK_KEY, Commit, Gradients, LearnerBase, Step
from cntk.learners._schedules import whole_number
from cntk.train.distributed._aggregation import ExactSum, fill, sum_type
from cntk.train.distributed._learner import DistributedLearner

_WORDS = {8: torch.uint8, 16: torch.int16, 32: torch.int32}


def quantize(rows: Tensor, bits: int) -> tuple[Tensor, Tensor]:
    """A code for each number, and the two outer levels of each row.

    One bit gives the sign, and stands for the mean of the row's numbers with that sign. More cover the row's range.
    """
    if bits == 1:
        codes = rows >= 0
        upper = codes.sum(-1)
        low = rows.clamp(max=0).sum(-1) / (rows.shape[-1] - upper).clamp(min=1)
        return codes, torch.stack([low, rows.clamp(min=0).sum(-1) / upper.clamp(min=1)], -1)
    low, high = rows.aminmax(dim=-1, keepdim=True)
    steps = ((rows - low) / (high - low)).nan_to_num_(0).mul_(2**bits - 1).round_()
    return steps.long().clamp_(max=2**bits - 1), torch.cat([low, high], -1)


def dequantize(codes: Tensor, levels: Tensor, bits: int) -> Tensor:
    """The numbers that codes stand for."""
    return torch.lerp(levels[..., :1], levels[..., 1:], codes.to(levels.dtype).div_(2**bits - 1))


def _width(bits: int) -> int:
    return 1 << (bits - 1).bit_length()


def pack(codes: Tensor, bits: int) -> Tensor:
    """A matrix of codes as a matrix of bytes. A code takes 1, 2, 4, 8, 16 or 32 bits."""
    width = _width(bits)
    if width >= 8:
        return codes.to(_WORDS[width]).view(torch.uint8)
    planes = torch.nn.functional.pad(codes.to(torch.uint8), (0, -codes.shape[1] % (8 // width))).chunk(8 // width, 1)
    packed = planes[0].clone()
    for place, plane in enumerate(planes[1:], 1):
        packed.add_(plane, alpha=1 << place * width)
    return packed


def unpack(data: Tensor, bits: int, count: int) -> Tensor:
    """The `count` codes in each row of bytes."""
    width = _width(bits)
    if width > 8:
        return _as_type(data, _WORDS[width]).int() & (2**bits - 1)
    return torch.cat([data >> shift & (2**width - 1) for shift in range(0, 8, width)], 1)[:, :count]


def _as_type(data: Tensor, dtype: torch.dtype) -> Tensor:
    """Rows of bytes, which may start at any address, seen as wider numbers."""
    return data.flatten().clone().view(dtype).view(len(data), -1)


class _Table:
    """The rows of all gradients whose last axis has one size, as `[workers, rows of a stripe, size]`."""

    def __init__(self, shapes: dict[int, tuple[int, ...]], workers: int, like: Tensor, bits: int) -> None:
        self.keys, self._shapes, self._bits = list(shapes), list(shapes.values()), bits
        self._sizes, size = [math.prod(shape) for shape in self._shapes], math.prod(self._shapes[0][-1:])
        self.fresh = like.new_zeros(workers, math.ceil(sum(self._sizes) / size / workers), size)
        self.lost, self.lost_of_stripe = torch.zeros_like(self.fresh), torch.zeros_like(self.fresh[:1])
        self._level_bytes = 2 * self.fresh.shape[1] * like.element_size()
        self.bytes = self._level_bytes + math.ceil(self.fresh[0].numel() * _width(bits) / 8)

    def parts(self, rows: Tensor) -> list[Tensor]:
        """Each gradient's part of a table."""
        pieces = rows.view(-1)[: sum(self._sizes)].split(self._sizes)
        return [piece.view(shape) for piece, shape in zip(pieces, self._shapes, strict=True)]

    def encode(self, rows: Tensor, lost: Tensor) -> Tensor:
        """The bytes of each stripe of `rows + lost`. What they leave out is `lost` afterwards."""
        codes, levels = quantize(lost.add_(rows), self._bits)
        lost.sub_(dequantize(codes, levels, self._bits))
        return torch.cat([levels.flatten(1).view(torch.uint8), pack(codes.flatten(1), self._bits)], 1)

    def decode(self, data: Tensor) -> Tensor:
        """A table from the bytes of its stripes."""
        levels = _as_type(data[:, : self._level_bytes], self.fresh.dtype).view(len(data), -1, 2)
        codes = unpack(data[:, self._level_bytes :], self._bits, self.fresh[0].numel())
        return dequantize(codes.reshape(self.fresh.shape), levels, self._bits)


class QuantizedSum:
    """Sums of rounded gradients, which are always dense."""

    def __init__(self, parameters: Sequence[Parameter], collectives: Collectives, bits: int) -> None:
        self._parameters, self._collectives, self._bits = parameters, collectives, bits
        self._tables: list[_Table] = []
        self._device = ""

    def forget(self) -> None:
        """Drop what rounding has lost so far."""
        self._tables, self._device = [], ""

    def _lay_out(self, device: str) -> None:
        by_size: dict[int, dict[int, tuple[int, ...]]] = {}
        for key, parameter in enumerate(self._parameters):
            by_size.setdefault(math.prod(parameter.shape[-1:]), {})[key] = tuple(parameter.shape)
        like = torch.empty(0, dtype=sum_type(self._parameters), device=device)
        self._tables = [_Table(shapes, self._collectives.count, like, self._bits) for shapes in by_size.values()]
        self._device = device

    def all_reduce(self, gradients: Gradients, device: str) -> Gradients:
        """The sums. All workers get the same."""
        if device != self._device:
            self._lay_out(device)
        tables = self._tables
        for table in tables:
            fill(table.parts(table.fresh), [gradients[key] for key in table.keys])
        sizes = [table.bytes for table in tables]
        received = self._collectives.all_to_all(
            torch.cat([table.encode(table.fresh, table.lost) for table in tables], 1)
        )
        stripes = [
            table.encode(table.decode(data).sum(0, keepdim=True), table.lost_of_stripe)
            for table, data in zip(tables, received.split(sizes, 1), strict=True)
        ]
        sums: dict[int, Tensor] = {}
        for table, data in zip(tables, self._collectives.gather(torch.cat(stripes, 1)[0]).split(sizes, 1), strict=True):
            sums.update(zip(table.keys, table.parts(table.decode(data)), strict=True))
        return [sums[key] for key in range(len(gradients))]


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
        gradients = [as_tensor(gradient, step.device) for gradient in gradients]
        outline = self._exact.outline(gradients) if step.samples and not self._quantized else None
        own = (step.samples, float(step.loss), float(step.metric), step.sweep_end)
        _, rows = self._group.handshake(
            Request(Purpose.STEP, self._number), *own, 0 if outline is None else len(outline)
        )
        samples, losses, metrics, sweep_ends, lengths = zip(*rows, strict=True)
        # Each worker's reader ends a sweep in a step of its own, but the schedules must move together.
        step.samples, step.sweep_end = int(sum(samples)), bool(sweep_ends[0])
        step.loss, step.metric = sum(losses), sum(metrics)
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
