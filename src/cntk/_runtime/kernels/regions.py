"""Kernels that read rectangles of an image: cropping and the pooling of regions."""

from __future__ import annotations

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from cntk._graph.cropping import crop_offsets
from cntk._lower.program import Instruction
from cntk._runtime.context import Context
from cntk._runtime.kernel import Run, full_shape, kernel


@kernel("Crop")
def _crop(instruction: Instruction, context: Context) -> Run:
    assert instruction.node is not None
    (top, left), (height, width) = crop_offsets(instruction.node), instruction.output.shape[-2:]
    shape = instruction.inputs[0].shape
    if top + height > shape[-2] or left + width > shape[-1]:
        raise RuntimeError(f"Crop: {height} x {width} cells from row {top} and column {left} are not in shape {shape}.")
    return lambda x, *referents: x[..., top : top + height, left : left + width]


def _bins(first: np.ndarray, last: np.ndarray, count: int, size: int, dtype: type) -> tuple[np.ndarray, np.ndarray]:
    """The start and length of each of a region's `count` bins along one axis. Rounding in `dtype` decides the edges."""
    step = np.maximum(last - first + 1, 1).astype(dtype) / dtype(count)
    marks = step[..., None] * np.arange(count + 1, dtype=dtype)
    starts = (np.floor(marks[..., :-1]) + first[..., None]).clip(0, size).astype(np.int64)
    return starts, (np.ceil(marks[..., 1:]) + first[..., None]).clip(0, size).astype(np.int64) - starts


@kernel("ROIPooling")
def _roi_pooling(instruction: Instruction, context: Context) -> Run:
    channels, height, width = instruction.inputs[0].shape
    count, _, rows, columns = instruction.output.shape
    scale, result = instruction.attrs["spatialScale"], full_shape(instruction.output)
    dtype = np.float64 if instruction.output.spec.dtype is np.float64 else np.float32

    def run(x: Tensor, regions: Tensor) -> Tensor:
        images = x.reshape(-1, channels, height * width)
        scaled = regions.numpy(force=True).reshape(-1, count, 4).astype(np.float64) * scale
        if not np.isfinite(scaled).all():
            raise ValueError("ROIPooling: a region has a corner that is not a finite number.")
        x1, y1, x2, y2 = np.moveaxis(np.trunc(scaled + np.copysign(0.5, scaled)), -1, 0)
        (top, tall), (left, wide) = _bins(y1, y2, rows, height, dtype), _bins(x1, x2, columns, width, dtype)
        corner = (np.arange(len(images))[:, None, None, None] * height + top[..., None]) * width + left[..., None, :]
        corner, tall, wide = (a.ravel() for a in np.broadcast_arrays(corner, tall[..., None], wide[..., None, :]))

        # Each bin is a bag of pixels, and a bag's maximum is one call. An empty bag gives zeros.
        areas = tall * wide
        starts = np.cumsum(areas) - areas
        down, across = np.divmod(np.arange(areas.sum()) - starts.repeat(areas), wide.repeat(areas))
        pixels = context.tensor(corner.repeat(areas) + down * width + across)
        table = images.transpose(1, 2).reshape(-1, channels).contiguous()
        maxima = F.embedding_bag(pixels, table, context.tensor(starts), mode="max")
        return maxima.view(-1, rows * columns, channels).transpose(1, 2).reshape(result)

    return run
