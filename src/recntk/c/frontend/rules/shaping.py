"""Ops that move elements without changing them."""

from __future__ import annotations

import itertools
import math

import numpy as np

from cntk._onnx.graphs import axis_of
from recntk.c.frontend.builder import Builder, as_view
from recntk.c.frontend.rules.table import Node, known, rule
from recntk.c.ir import Tensor, View


@rule("Identity")
def _identity(b: Builder, node: Node, x: Tensor) -> Tensor:
    return x


@rule("Dropout")
def _dropout(b: Builder, node: Node, x: Tensor, ratio: Tensor | None = None, mode: Tensor | None = None) -> Tensor:
    if mode is not None and known(mode, "training mode").any():
        raise ValueError("it is in training mode")
    return x


@rule("Shape")
def _shape(b: Builder, node: Node, x: Tensor) -> np.ndarray:
    return np.array(x.shape[node.get("start") : node.get("end")], np.int64)


@rule("Size")
def _size(b: Builder, node: Node, x: Tensor) -> np.ndarray:
    return np.array(x.size, np.int64)


@rule("Reshape")
def _reshape(b: Builder, node: Node, x: Tensor, given: Tensor) -> View:
    shape = known(given, "shape").tolist()
    if not node.get("allowzero"):
        shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
    if shape.count(-1) == 1 and 0 not in shape and x.size % math.prod(shape) == 0:
        shape[shape.index(-1)] = x.size // -math.prod(shape)
    return b.reshape(x, shape)


@rule("Flatten")
def _flatten(b: Builder, node: Node, x: View) -> View:
    axis = node.get("axis", 1)
    return b.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@rule("Squeeze")
def _squeeze(b: Builder, node: Node, x: Tensor, given: Tensor | None = None) -> View:
    axes = [axis_of(axis, x.ndim) for axis in node.integers("axes", given) or ()]
    return b.reshape(x, [size for axis, size in enumerate(x.shape) if (axis not in axes if axes else size != 1)])


@rule("Unsqueeze")
def _unsqueeze(b: Builder, node: Node, x: Tensor, given: Tensor | None = None) -> View:
    shape, axes = list(x.shape), node.integers("axes", given) or []
    for axis in sorted(axis_of(axis, x.ndim + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return b.reshape(x, shape)


@rule("Transpose")
def _transpose(b: Builder, node: Node, x: View) -> View:
    order = list(node.get("perm", reversed(range(x.ndim))))
    if sorted(order) != list(range(x.ndim)):
        raise ValueError(f"{order} is no order of {x.ndim} axes")
    return x.transpose(order)


@rule("Expand")
def _expand(b: Builder, node: Node, x: View, shape: Tensor) -> View:
    wanted = tuple(known(shape, "shape").tolist())
    return x.broadcast(np.broadcast_shapes(x.shape, wanted))


@rule("Tile")
def _tile(b: Builder, node: Node, x: View, repeats: Tensor) -> View:
    pairs = list(zip(known(repeats, "repeats").tolist(), x.shape, strict=True))
    spread = b.reshape(x, [n for size in x.shape for n in (1, size)]).broadcast([n for pair in pairs for n in pair])
    return b.reshape(spread, [count * size for count, size in pairs])


def slice_bounds(node: Node, x: Tensor, *given: Tensor | None) -> dict[int, slice]:
    """What a Slice takes from each axis that it names."""
    roles = itertools.zip_longest(("starts", "ends", "axes", "steps"), given)
    starts, ends, axes, steps = (node.integers(role, value) or [] for role, value in roles)
    rows = zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True)
    return {axis_of(axis, x.ndim): slice(*bounds) for axis, *bounds in rows}


@rule("Slice")
def _slice(b: Builder, node: Node, x: View, *given: Tensor | None) -> View:
    for axis, own in slice_bounds(node, x, *given).items():
        # Going backwards from before the first element, ONNX starts at the first and Python takes nothing.
        x = x.narrow(axis, range(x.shape[axis])[max(own.start, -x.shape[axis]) : own.stop : own.step])
    return x


@rule("Split")
def _split(b: Builder, node: Node, x: View, given: Tensor | None = None) -> list[View]:
    axis, count = axis_of(node.get("axis", 0), x.ndim), node.output_count
    sizes = node.integers("split", given) or [-(-x.shape[axis] // count)] * count
    bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [x.narrow(axis, range(x.shape[axis])[start:stop]) for start, stop in bounds]


@rule("Concat")
def _concat(b: Builder, node: Node, *parts: Tensor) -> View:
    return b.concatenate(parts, axis_of(node.get("axis"), max(part.ndim for part in parts)))


@rule("Gather")
def _gather(b: Builder, node: Node, x: Tensor, indices: Tensor) -> View:
    axis = axis_of(node.get("axis", 0), x.ndim)
    shape, size = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.shape[axis]
    if isinstance(indices, np.ndarray):
        if ((indices < -size) | (indices >= size)).any():
            raise ValueError(f"an index is outside axis {axis} of shape {x.shape}")
        if indices.size == 1:
            position = int(indices.item()) % size
            return b.reshape(as_view(x).narrow(axis, range(position, position + 1)), shape)
    else:
        indices = b.whole(indices, -size, size - 1, f"{b.label} has an index outside its axis of size {size}")
    return b.reshape(b.gather(x, axis, indices), shape)


def pad_amounts(node: Node, rank: int, given: Tensor | None, axes: Tensor | None) -> list[tuple[int, int]]:
    """What a Pad adds before and after each axis."""
    amounts, pads = node.integers("pads", given) or [], [(0, 0)] * rank
    for place, axis in enumerate(node.integers("axes", axes) or range(rank)):
        pads[axis] = amounts[place], amounts[place + len(amounts) // 2]
    return pads


@rule("Pad")
def _pad(
    b: Builder,
    node: Node,
    x: View,
    given: Tensor | None = None,
    value: Tensor | None = None,
    axes: Tensor | None = None,
) -> View:
    pads, mode = pad_amounts(node, x.ndim, given, axes), node.get("mode", "constant")
    if mode == "constant":
        return b.pad(x, pads, node.get("value", 0.0) if value is None else float(known(value, "value").item()))
    for axis, (before, after) in enumerate(pads):
        if before or after:
            kept = np.arange(max(-before, 0), x.shape[axis] - max(-after, 0))
            x = b.gather(x, axis, np.pad(kept, (max(before, 0), max(after, 0)), mode))
    return x


@rule("DepthToSpace")
def _depth_to_space(b: Builder, node: Node, x: View) -> View:
    (images, channels, height, width), block = x.shape, node.get("blocksize")
    depth = channels // block**2
    if node.get("mode", "DCR") == "DCR":
        x = b.reshape(x, (images, block, block, depth, height, width)).transpose((0, 3, 4, 1, 5, 2))
    else:
        x = b.reshape(x, (images, depth, block, block, height, width)).transpose((0, 1, 4, 2, 5, 3))
    return b.reshape(x, (images, depth, height * block, width * block))


@rule("SpaceToDepth")
def _space_to_depth(b: Builder, node: Node, x: View) -> View:
    (images, channels, height, width), block = x.shape, node.get("blocksize")
    x = b.reshape(x, (images, channels, height // block, block, width // block, block))
    order = (0, 3, 5, 1, 2, 4) if node.get("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
    return b.reshape(x.transpose(order), (images, channels * block**2, height // block, width // block))
