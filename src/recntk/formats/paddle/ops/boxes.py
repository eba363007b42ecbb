"""Making and decoding the boxes of detectors. A box is (left, top, right, bottom)."""

from __future__ import annotations

import math

import numpy as np

from cntk._onnx import arrays
from cntk._onnx.arrays import arange, cast, concat, cut, reshape, size_of, sizes_of, transpose, unsqueeze
from cntk._onnx.builder import Value, apply
from recntk.formats.paddle.ops.table import Node, rule


def _cells(x: Value) -> tuple[Value, Value]:
    """The (column, row) of each cell of a feature map, as [H, W, 2], and their numbers."""
    rows, columns = size_of(x, 2), size_of(x, 3)
    lines = arange(columns, x.dtype), unsqueeze(arange(rows, x.dtype), [1])
    grid = arrays.stack([arrays.expand(line, [rows, columns]) for line in lines], -1)
    return grid, _width_and_height(x)


def _width_and_height(x: Value) -> Value:
    return cast(arrays.vector(x.graph, [size_of(x, 3), size_of(x, 2)]), x.dtype)


@rule("yolo_box", takes="X ImgSize", gives="Boxes Scores")
def _yolo_box(n: Node) -> tuple[Value, Value]:
    x, anchors = n.x, np.reshape(n.ints("anchors"), (-1, 1, 1, 2)).astype(n.x.dtype)
    count, classes, stretch = len(anchors), n.get("class_num"), n.get("scale_x_y", 1.0)
    overlap = n.get("iou_aware", False)
    fields = reshape(cut(x, 1, count if overlap else 0), [0, count, 5 + classes, sizes_of(x, 2)])
    fields = transpose(fields, [0, 1, 3, 4, 2])
    confidence = apply("Sigmoid", cut(fields, 4, 4, 5))
    if overlap:
        share, predicted = n.get("iou_aware_factor", 0.5), unsqueeze(apply("Sigmoid", cut(x, 1, 0, count)), [4])
        confidence = apply("Pow", confidence, 1 - share) * apply("Pow", predicted, share)
    doubtful = apply("Less", confidence, n.get("conf_thresh"))

    grid, extent = _cells(x)
    image = unsqueeze(cast(arrays.take(n["ImgSize"], [1, 0], 1), x.dtype), [1, 2, 3])
    centre = (apply("Sigmoid", cut(fields, 4, 0, 2)) * stretch + (grid - (stretch - 1) / 2)) * image / extent
    half = apply("Exp", cut(fields, 4, 2, 4)) * anchors * image / (extent * (2 * n.get("downsample_ratio", 32)))
    low, high = centre - half, centre + half
    if n.get("clip_bbox", True):
        low, high = apply("Relu", low), apply("Min", high, image - 1)
    boxes = apply("Where", doubtful, 0, concat([low, high], 4))
    scores = apply("Where", doubtful, 0, confidence * apply("Sigmoid", cut(fields, 4, 5)))
    return reshape(boxes, [0, -1, 4]), reshape(scores, [0, -1, classes])


def _prior_sides(n: Node) -> list[tuple[float, float]]:
    """The width and height of each box around a cell."""
    ratios = [1.0]
    for ratio in n.get("aspect_ratios", []):
        if all(abs(ratio - seen) >= 1e-6 for seen in ratios):
            ratios += [ratio, 1 / ratio] if n.get("flip", True) else [ratio]
    sides, largest = [], n.get("max_sizes", [])
    for index, size in enumerate(n.get("min_sizes")):
        shapes = [(size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in ratios]
        if largest:
            side = math.sqrt(size * largest[index])
            shapes.insert(1 if n.get("min_max_aspect_ratios_order", False) else len(shapes), (side, side))
        sides += shapes
    return sides


def _with_variances(n: Node, boxes: Value) -> tuple[Value, Value]:
    return boxes, arrays.expand(n.graph.constant(n.get("variances"), boxes.dtype), sizes_of(boxes))


@rule("prior_box", takes="Input Image", gives="Boxes Variances")
def _prior_box(n: Node) -> tuple[Value, Value]:
    (grid, extent), image = _cells(n.x), _width_and_height(n["Image"])
    given = np.array([n.get("step_w", 0.0), n.get("step_h", 0.0)], n.x.dtype)
    centres = unsqueeze((grid + n.get("offset", 0.5)) * (given if given.all() else image / extent), [2])
    half = np.array(_prior_sides(n), n.x.dtype) / 2
    boxes = concat([(centres - half) / image, (centres + half) / image], 3)
    return _with_variances(n, apply("Clip", boxes, 0.0, 1.0) if n.get("clip", True) else boxes)


@rule("anchor_generator", gives="Anchors Variances")
def _anchors(n: Node) -> tuple[Value, Value]:
    stride, sides = np.array(n.get("stride"), n.x.dtype), []
    for ratio in n.get("aspect_ratios"):
        width = math.floor(math.sqrt(stride.prod() / ratio) + 0.5)
        base = np.array([width, math.floor(width * ratio + 0.5)])
        sides += [base * size / stride for size in n.get("anchor_sizes")]
    centres = unsqueeze(_cells(n.x)[0] * stride + (stride - 1) * n.get("offset", 0.5), [2])
    half = (np.array(sides, n.x.dtype) - 1) / 2
    return _with_variances(n, concat([centres - half, centres + half], 3))


def corners(boxes: Value) -> tuple[Value, Value]:
    """The (left, top) and the (right, bottom) of boxes."""
    return cut(boxes, -1, 0, 2), cut(boxes, -1, 2)


@rule("box_coder", takes="PriorBox PriorBoxVar TargetBox", gives="OutputBox")
def _box_coder(n: Node) -> Value:
    prior, target, pixel = n["PriorBox"], n["TargetBox"], 0 if n.get("box_normalized", True) else 1
    variance = n.optional("PriorBoxVar") or n.graph.constant(n.get("variance", []) or 1, prior.dtype)
    decodes = n.choice("code_type", {"decode_center_size": True, "encode_center_size": False}, "encode_center_size")
    if decodes and n.get("axis", 0) == 1:
        prior, variance = unsqueeze(prior, [1]), unsqueeze(variance, [1]) if variance.rank == 2 else variance
    low, high = corners(prior)
    size = high - low + pixel
    centre = low + size / 2
    if decodes:
        shift, growth = corners(target * variance)
        middle, half = shift * size + centre, apply("Exp", growth) * size / 2
        return concat([middle - half, middle + half - pixel], -1)
    low, high = corners(unsqueeze(target, [1]))
    growth = apply("Log", apply("Abs", (high - low + pixel) / size))
    return concat([((low + high) / 2 - centre) / size, growth], -1) / variance
