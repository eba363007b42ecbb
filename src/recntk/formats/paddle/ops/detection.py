"""Making, decoding and suppressing the boxes of detectors.

A box is (left, top, right, bottom). A detection is a row (class, score, *box), image after image.
"""

from __future__ import annotations

import math

import numpy as np

from cntk._onnx import arrays
from cntk._onnx.arrays import arange, cast, concat, cut, reduce, reshape, size_of, sizes_of, take, transpose, unsqueeze
from cntk._onnx.builder import Value, apply
from recntk.formats.paddle.ops.indexing import top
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


def _corners(boxes: Value) -> tuple[Value, Value]:
    """The (left, top) and the (right, bottom) of boxes."""
    return cut(boxes, -1, 0, 2), cut(boxes, -1, 2)


@rule("box_coder", takes="PriorBox PriorBoxVar TargetBox", gives="OutputBox")
def _box_coder(n: Node) -> Value:
    prior, target, pixel = n["PriorBox"], n["TargetBox"], 0 if n.get("box_normalized", True) else 1
    variance = n.optional("PriorBoxVar") or n.graph.constant(n.get("variance", []) or 1, prior.dtype)
    decodes = n.choice("code_type", {"decode_center_size": True, "encode_center_size": False}, "encode_center_size")
    if decodes and n.get("axis", 0) == 1:
        prior, variance = unsqueeze(prior, [1]), unsqueeze(variance, [1]) if variance.rank == 2 else variance
    low, high = _corners(prior)
    size = high - low + pixel
    centre = low + size / 2
    if decodes:
        shift, growth = _corners(target * variance)
        middle, half = shift * size + centre, apply("Exp", growth) * size / 2
        return concat([middle - half, middle + half - pixel], -1)
    low, high = _corners(unsqueeze(target, [1]))
    growth = apply("Log", apply("Abs", (high - low + pixel) / size))
    return concat([((low + high) / 2 - centre) / size, growth], -1) / variance


def _scores(n: Node) -> Value:
    """The scores as [images, classes, boxes], with those of the background out of reach."""
    n.graph.require(11)
    scores, background = n["Scores"], n.get("background_label", 0)
    if scores.rank != 3 or n["BBoxes"].shape[-1] != 4:
        raise ValueError("only boxes of shape [images, boxes, 4], which all classes share, are supported")
    if background < 0:
        return scores
    return apply("Where", unsqueeze(apply("Equal", arange(size_of(scores, 1)), background), [1]), -math.inf, scores)


def _at_most(count: Value, limit: int) -> Value:
    if limit < 0:
        return count
    return apply("Where", apply("Less", count, limit), count, limit)


def _only_best(scores: Value, limit: int) -> Value:
    """The scores, with all but the best along the last axis out of reach."""
    if limit < 0 or (isinstance(scores.shape[-1], int) and scores.shape[-1] <= limit):
        return scores
    best, places = top(scores, _at_most(size_of(scores, -1), limit), -1)
    cleared = arrays.full(scores.graph, arrays.sizes_of(scores), -math.inf, scores.dtype)
    return apply("ScatterElements", cleared, places, best, axis=scores.rank - 1)


def _rows(x: Value, chosen: Value) -> Value:
    return apply("Compress", x, chosen, axis=0, shape=[None, *x.shape[1:]])


def _belongs(n: Node, images: Value) -> Value:
    """For each image, which detections are its own."""
    return apply("Equal", unsqueeze(arange(size_of(n["Scores"], 0)), [1]), images)


def _results(n: Node, images: Value, classes: Value, places: Value, scores: Value) -> tuple[Value, Value, Value]:
    """The detections, their places among the boxes of all images, and how many each image has."""
    places = images * size_of(n["BBoxes"], 1) + places
    columns = arrays.stack([cast(classes, scores.dtype), scores], 1)
    detections = concat([columns, take(reshape(n["BBoxes"], [-1, 4]), places, 0)], 1)
    counts = reduce("Sum", cast(_belongs(n, images), np.int32), [1])
    return detections, cast(unsqueeze(places, [1]), np.int32), counts


@rule("multiclass_nms multiclass_nms2 multiclass_nms3", takes="BBoxes Scores RoisNum", gives="Out Index NmsRoisNum")
def _multiclass_nms(n: Node) -> tuple[Value, Value, Value]:
    if n.get("nms_eta", 1.0) < 1:
        raise ValueError("nms_eta below 1 is not supported")
    if n.type != "multiclass_nms3":
        n.graph.notes.append("Detections do not say which image they are from. With none, the result has no rows.")
    boxes, scores = n["BBoxes"], _only_best(_scores(n), n.get("nms_top_k"))
    if not n.get("normalized", True):
        boxes = boxes + np.array([0, 0, 1, 1], boxes.dtype)
    limits = [np.array([n.get(name)], np.float32) for name in ("nms_threshold", "score_threshold")]
    most = arrays.vector(n.graph, size_of(boxes, 1))
    found = apply("NonMaxSuppression", boxes, scores, most, *limits, shape=[None, 3])
    kept = apply("GatherND", scores, found, shape=found.shape[:1])
    if (limit := n.get("keep_top_k")) >= 0:
        by_image = apply("Where", _belongs(n, take(found, 0, 1)), kept, -math.inf)
        # One more column keeps the axis from being empty.
        by_image = concat([by_image, arrays.full(n.graph, [size_of(scores, 0), 1], -math.inf, kept.dtype)], 1)
        chosen = apply("Greater", arrays.cut(reduce("Max", _only_best(by_image, limit), [0]), 0, 0, -1), -math.inf)
        found, kept = _rows(found, chosen), _rows(kept, chosen)
    return _results(n, take(found, 0, 1), take(found, 1, 1), take(found, 2, 1), kept)


def _overlaps(boxes: Value, pixel: int) -> Value:
    """The intersection over union of each pair among [..., K, 4] boxes."""
    (low, high), (other_low, other_high) = _corners(unsqueeze(boxes, [-2])), _corners(unsqueeze(boxes, [-3]))

    def area(sides: Value) -> Value:
        return reduce("Prod", apply("Where", apply("Less", sides, 0), 0, sides + pixel), [-1])

    shared = area(apply("Min", high, other_high) - apply("Max", low, other_low))
    union = area(high - low) + area(other_high - other_low) - shared
    return apply("Where", apply("Greater", shared, 0), shared / union, 0)


@rule("matrix_nms", takes="BBoxes Scores", gives="Out Index RoisNum")
def _matrix_nms(n: Node) -> tuple[Value, Value, Value]:
    scores, threshold = _scores(n), n.get("score_threshold")
    passing = reduce("Sum", cast(apply("Greater", scores, threshold), np.float32), [2])
    count = _at_most(cast(apply("Max", reduce("Max", passing, [0, 1]), 1), np.int64), n.get("nms_top_k"))
    best, places = top(scores, count, 2)
    firsts = unsqueeze(arange(size_of(scores, 0)) * size_of(scores, 2), [1, 2])
    boxes = take(reshape(n["BBoxes"], [-1, 4]), places + firsts, 0)

    is_better = apply("Less", arange(count), unsqueeze(arange(count), [1]))
    overlap = apply("Where", is_better, _overlaps(boxes, 0 if n.get("normalized", True) else 1), 0)
    worst = unsqueeze(reduce("Max", overlap, [3]), [2])
    if n.get("use_gaussian", False):
        decay = apply("Exp", (worst * worst - overlap * overlap) * n.get("gaussian_sigma", 2.0))
    else:
        decay = apply("Where", apply("Less", worst, 1), (1 - overlap) / (1 - worst), 1)
    decayed = best * reduce("Min", apply("Where", is_better, decay, 1), [3])
    decayed = reshape(apply("Where", apply("Greater", best, threshold), decayed, -math.inf), [0, -1])

    kept, order = top(decayed, _at_most(size_of(decayed, 1), n.get("keep_top_k")), 1)
    images = arrays.expand(unsqueeze(arange(size_of(scores, 0)), [1]), arrays.sizes_of(order))
    places = apply("GatherElements", reshape(places, [0, -1]), order, axis=1)
    chosen = reshape(apply("Greater", kept, n.get("post_threshold", 0.0)), [-1])
    images, classes, places, kept = (_rows(reshape(x, [-1]), chosen) for x in (images, order / count, places, kept))
    return _results(n, images, classes, places, kept)


@rule("nms", takes="Boxes", gives="KeepBoxesIdxs")
def _nms(n: Node) -> Value:
    boxes = cast(n["Boxes"], np.float32)
    count = size_of(boxes, 0)
    # The boxes come in order of their scores.
    ranks = unsqueeze(cast(count - arange(count), np.float32), [0, 1])
    limits = arrays.vector(n.graph, count), np.array([n.get("iou_threshold threshold", 1.0)], np.float32)
    return take(apply("NonMaxSuppression", unsqueeze(boxes, [0]), ranks, *limits, shape=[None, 3]), 2, 1)
