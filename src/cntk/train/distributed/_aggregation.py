"""Adding up the workers' gradients in one bucket. Of a sparse one, only the rows that some worker has are sent."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cntk._base.options import get_global_option
from cntk._base.shapes import Shape
from cntk._graph.variables import Parameter
from cntk._values.gradients import by_rows
from cntk._workers.collectives import Collectives
from cntk.learners._learner import Gradients


def sum_type(parameters: Sequence[Parameter]) -> torch.dtype:
    """The type in which the workers add up what belongs to these parameters."""
    return torch.float64 if any(each.dtype is np.float64 for each in parameters) else torch.float32


class Bucket:
    """A vector, which is kept from step to step and grows when it must."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = dtype
        self._memory = self.whole = torch.empty(0, dtype=dtype)
        self._layout: tuple[list[Shape], str] | None = None
        self._parts: list[Tensor] = []

    def parts(self, shapes: list[Shape], device: str) -> list[Tensor]:
        """Tensors of these shapes, which together are `whole`. They hold whatever was there."""
        if self._layout != (shapes, device):
            sizes = [math.prod(shape) for shape in shapes]
            if sum(sizes) > len(self._memory) or self._memory.device != torch.device(device):
                self._memory = torch.empty(sum(sizes), dtype=self._dtype, device=device)
            self.whole, self._layout = self._memory[: sum(sizes)], (shapes, device)
            self._parts = [part.view(shape) for part, shape in zip(self.whole.split(sizes), shapes, strict=True)]
        return self._parts


def fill(parts: Sequence[Tensor], gradients: Sequence[Tensor | None]) -> None:
    """Copy dense, sparse or absent gradients into dense tensors."""
    for part, gradient in zip(parts, gradients, strict=True):
        if gradient is None:
            part.zero_()
        elif gradient.is_sparse:
            part.zero_().index_add_(0, gradient._indices()[0], gradient._values().to(part.dtype))
        else:
            part.copy_(gradient)


_DENSE, _ABSENT = -1, -2


class ExactSum:
    """Sums in one bucket. A worker first tells the others of any gradient that is not dense, in an outline."""

    def __init__(self, parameters: Sequence[Parameter], collectives: Collectives) -> None:
        self._shapes, self._collectives = [tuple(each.shape) for each in parameters], collectives
        self._bucket = Bucket(sum_type(parameters))

    def outline(self, gradients: Gradients) -> Tensor | None:
        """None if all gradients are dense. Else the number of rows of each, and then which rows these are."""
        is_regular = all(gradient is not None and not gradient.is_sparse for gradient in gradients)
        if is_regular or not get_global_option("sparse_gradient_aggregation", True):
            return None
        rows = [each._indices()[0].cpu() if each is not None and each.is_sparse else None for each in gradients]
        counts = [
            _ABSENT if gradient is None else _DENSE if own is None else len(own)
            for gradient, own in zip(gradients, rows, strict=True)
        ]
        return torch.cat([torch.tensor(counts), *(own for own in rows if own is not None)])

    def all_reduce(self, gradients: Gradients, outlines: Sequence[Tensor] | None, device: str) -> Gradients:
        """The sums, which last until the next call.

        `outlines` has one for each worker with data, which is empty if its gradients are dense. None says so of all.
        """
        if outlines is None:
            parts = self._bucket.parts(self._shapes, device)
            fill(parts, gradients)
            self._collectives.all_reduce(self._bucket.whole)
            return parts
        unions = self._unions(outlines, device)
        shapes = [
            self._shapes[key] if rows is None else (len(rows), *self._shapes[key][1:]) for key, rows in unions.items()
        ]
        parts = self._bucket.parts(shapes, device)
        sums: list[Tensor | None] = [None] * len(gradients)
        for (key, rows), part in zip(unions.items(), parts, strict=True):
            gradient = gradients[key]
            if rows is None or gradient is None:
                fill([part], [gradient])
            else:
                places = torch.searchsorted(rows, gradient._indices()[0].contiguous())
                part.zero_().index_add_(0, places, gradient._values().to(part.dtype))
        self._collectives.all_reduce(self._bucket.whole)
        for (key, rows), part in zip(unions.items(), parts, strict=True):
            sums[key] = part if rows is None else by_rows(rows, part, self._shapes[key])
        return sums

    def _unions(self, outlines: Sequence[Tensor], device: str) -> dict[int, Tensor | None]:
        """For each parameter that any worker has a gradient for, the rows of all; None if one of them is dense."""
        total = len(self._shapes)
        outlines = [outline if len(outline) else torch.full((total,), _DENSE) for outline in outlines]
        counts = [outline[:total].tolist() for outline in outlines]
        rows = [each[total:].split([max(n, 0) for n in own]) for each, own in zip(outlines, counts, strict=True)]
        return {
            key: None if _DENSE in kinds else torch.cat([own[key] for own in rows]).unique().to(device)
            for key, kinds in enumerate(zip(*counts, strict=True))
            if set(kinds) != {_ABSENT}
        }
