"""Making, decoding and suppressing the boxes of detectors.

A box is (left, top, right, bottom). A detection is a row (class, score, *box), image after image.
"""

from __future__ import annotations

import math

import numpy as np

from cntk._onnx import arrays
from cntk._onnx.arrays import arange, cast, concat, cut, reduce, reshape, size_of, sizes_of, take, transpose, unsqueeze
from cntk._onnx.builder import Value, apply, bounded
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


@rule("density_prior_box", takes="Input Image", gives="Boxes Variances")
def _density_prior_box(n: Node) -> tuple[Value, Value]:
    """Each size of box is repeated on a grid within the cell, whose spacing is a whole number of pixels."""
    (grid, extent), image = _cells(n.x), _width_and_height(n["Image"])
    given = np.array([n.get("step_w", 0.0), n.get("step_h", 0.0)], n.x.dtype)
    step = n.graph.constant(given) if given.all() else image / extent
    cell = apply("Floor", (take(step, 0, 0) + take(step, 1, 0)) / 2)
    rows = [
        (density, column + 0.5, row + 0.5, size * math.sqrt(ratio) / 2, size / math.sqrt(ratio) / 2)
        for size, density in zip(n.get("fixed_sizes"), n.ints("densities"), strict=True)
        for ratio in n.get("fixed_ratios")
        for row, column in np.ndindex(bounded(density, "its density", 32), density)
    ]
    densities, places, half = np.split(np.array(rows, n.x.dtype), [1, 3], 1)
    centres = (
        unsqueeze((grid + n.get("offset", 0.5)) * step, [2]) - cell / 2 + apply("Floor", cell / densities) * places
    )
    boxes = concat([apply("Relu", (centres - half) / image), apply("Min", (centres + half) / image, 1)], 3)
    boxes = apply("Clip", boxes, 0.0, 1.0) if n.get("clip", True) else boxes
    return _with_variances(n, reshape(boxes, [-1, 4]) if n.get("flatten_to_2d", False) else boxes)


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


def images_of(n: Node, regions: Value, counts: Value | None) -> Value:
    """The number of each region's image, given how many regions each image has."""
    if counts is None:
        n.graph.notes.append("The model's regions carry no image numbers. In ONNX it takes one image at a time.")
        return arrays.full(n.graph, sizes_of(regions, 0, 1), 0, np.int64)
    ends = apply("CumSum", reshape(cast(counts, np.int64), [-1]), np.int64(0))
    beyond = apply("Not", apply("Less", arange(size_of(regions, 0)), unsqueeze(ends, [1])))
    return _count(beyond, 0)


def _count(flags: Value, axis: int) -> Value:
    return reduce("Sum", cast(flags, np.int64), [axis])


def _belongs(images: Value, count: Value) -> Value:
    """For each of `count` images, which rows are its own."""
    return apply("Equal", unsqueeze(arange(count), [1]), images)


def counts_of(images: Value, count: Value) -> Value:
    """How many rows each of `count` images has."""
    return cast(_count(_belongs(images, count), 1), np.int32)


def suppressed(boxes: Value, scores: Value, most: Value, overlap: float, least_score: float, pixel: int) -> Value:
    """The (image, class, box) of what non-maximum suppression keeps.

    In Paddle a box that ends before it starts overlaps none, and one without an area suppresses its equals.
    """
    low, high = corners(boxes)
    is_inverted = apply("Less", reduce("Min", high - low, [2], True), 0)
    high = high + pixel if pixel else apply("Max", high, low + (apply("Abs", low) * 2e-7 + 1e-12))
    boxes = apply("Where", is_inverted, 0, concat([low, high], 2))
    limits = arrays.vector(boxes.graph, most), *np.array([[overlap], [least_score]], np.float32)
    return apply("NonMaxSuppression", boxes, scores, *limits, shape=[None, 3])


def _scores(n: Node) -> Value:
    """The scores as [images, classes, boxes], with those of the background out of reach."""
    n.graph.require(11)
    scores, background = n["Scores"], n.get("background_label", 0)
    if n["BBoxes"].shape[-1] not in (4, str(n["BBoxes"].shape[-1])):
        raise ValueError("only boxes of 4 numbers are supported")
    if scores.rank == 2:
        counts = n.optional("RoisNum")
        own = _belongs(images_of(n, scores, counts), size_of(counts, 0) if counts else n.graph.constant(1, np.int64))
        scores = apply("Where", unsqueeze(own, [1]), transpose(scores, [1, 0]), -math.inf)
    if background < 0:
        return scores
    return apply("Where", unsqueeze(apply("Equal", arange(size_of(scores, 1)), background), [1]), -math.inf, scores)


def at_most(count: Value, limit: int) -> Value:
    """The smaller of the two. A negative limit is none."""
    if limit < 0:
        return count
    return apply("Where", apply("Less", count, limit), count, limit)


def _only_best(scores: Value, limit: int) -> Value:
    """The scores, with all but the best along the last axis out of reach."""
    if limit < 0 or (isinstance(scores.shape[-1], int) and scores.shape[-1] <= limit):
        return scores
    best, places = top(scores, at_most(size_of(scores, -1), limit), -1)
    cleared = arrays.full(scores.graph, arrays.sizes_of(scores), -math.inf, scores.dtype)
    return apply("ScatterElements", cleared, places, best, axis=scores.rank - 1)


def rows_where(x: Value, chosen: Value) -> Value:
    """The rows whose flag is set."""
    return apply("Compress", x, chosen, axis=0, shape=[None, *x.shape[1:]])


def _results(n: Node, count: Value, images: Value, classes: Value, places: Value, scores: Value) -> tuple[Value, ...]:
    """The detections, their places among the boxes of all images, and how many each of `count` images has."""
    boxes = n["BBoxes"]
    places = places * size_of(boxes, 1) + classes if n["Scores"].rank == 2 else images * size_of(boxes, 1) + places
    columns = arrays.stack([cast(classes, scores.dtype), scores], 1)
    detections = concat([columns, take(reshape(boxes, [-1, 4]), places, 0)], 1)
    return detections, cast(unsqueeze(places, [1]), np.int32), counts_of(images, count)


def _survivors(n: Node, scores: Value) -> Value:
    """The (image, class, box) of each. Where each class has its own boxes, they stay in the order of those."""
    boxes, count = n["BBoxes"], size_of(scores, 2)
    limits = count, n.get("nms_threshold"), n.get("score_threshold"), int(not n.get("normalized", True))
    if n["Scores"].rank == 3:
        return suppressed(boxes, scores, *limits)
    boxes = apply(
        "Tile", transpose(boxes, [1, 0, 2]), arrays.vector(n.graph, [size_of(scores, 0), 1, 1]), shape=[None] * 2 + [4]
    )
    found = suppressed(boxes, unsqueeze(arrays.merge_axes(scores, 0, 2), [1]), *limits)
    keys = take(found, 0, 1) * count + take(found, 2, 1)
    keys, classes = top(keys, size_of(keys, 0), 0, largest=False)[0], size_of(scores, 1)
    return arrays.stack([keys / count / classes, apply("Mod", keys / count, classes), apply("Mod", keys, count)], 1)


@rule("multiclass_nms multiclass_nms2 multiclass_nms3", takes="BBoxes Scores RoisNum", gives="Out Index NmsRoisNum")
def _multiclass_nms(n: Node) -> tuple[Value, ...]:
    if n.get("nms_eta", 1.0) < 1:
        raise ValueError("nms_eta below 1 is not supported")
    if n.type != "multiclass_nms3":
        n.graph.notes.append("Detections do not say which image they are from. With none, the result has no rows.")
    scores = _only_best(_scores(n), n.get("nms_top_k"))
    found, count = _survivors(n, scores), size_of(scores, 0)
    kept = apply("GatherND", scores, found, shape=found.shape[:1])
    if (limit := n.get("keep_top_k")) >= 0:
        by_image = apply("Where", _belongs(take(found, 0, 1), count), kept, -math.inf)
        # One more column keeps the axis from being empty.
        by_image = concat([by_image, arrays.full(n.graph, [size_of(scores, 0), 1], -math.inf, kept.dtype)], 1)
        chosen = apply("Greater", arrays.cut(reduce("Max", _only_best(by_image, limit), [0]), 0, 0, -1), -math.inf)
        found, kept = rows_where(found, chosen), rows_where(kept, chosen)
    return _results(n, count, take(found, 0, 1), take(found, 1, 1), take(found, 2, 1), kept)


def _overlaps(boxes: Value, pixel: int) -> Value:
    """The intersection over union of each pair among [..., K, 4] boxes."""
    (low, high), (other_low, other_high) = corners(unsqueeze(boxes, [-2])), corners(unsqueeze(boxes, [-3]))

    def area(sides: Value) -> Value:
        return reduce("Prod", apply("Where", apply("Less", sides, 0), 0, sides + pixel), [-1])

    shared = area(apply("Min", high, other_high) - apply("Max", low, other_low))
    union = area(high - low) + area(other_high - other_low) - shared
    return apply("Where", apply("Greater", shared, 0), shared / union, 0)


@rule("matrix_nms", takes="BBoxes Scores", gives="Out Index RoisNum")
def _matrix_nms(n: Node) -> tuple[Value, ...]:
    scores, threshold = _scores(n), n.get("score_threshold")
    passing = reduce("Sum", cast(apply("Greater", scores, threshold), np.float32), [2])
    count = at_most(cast(apply("Max", reduce("Max", passing, [0, 1]), 1), np.int64), n.get("nms_top_k"))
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

    kept, order = top(decayed, at_most(size_of(decayed, 1), n.get("keep_top_k")), 1)
    images = arrays.expand(unsqueeze(arange(size_of(scores, 0)), [1]), arrays.sizes_of(order))
    places = apply("GatherElements", reshape(places, [0, -1]), order, axis=1)
    chosen = reshape(apply("Greater", kept, n.get("post_threshold", 0.0)), [-1])
    images, classes, places, kept = (
        rows_where(reshape(x, [-1]), chosen) for x in (images, order / count, places, kept)
    )
    return _results(n, size_of(scores, 0), images, classes, places, kept)


@rule("nms", takes="Boxes", gives="KeepBoxesIdxs")
def _nms(n: Node) -> Value:
    boxes = cast(n["Boxes"], np.float32)
    count = size_of(boxes, 0)
    # The boxes come in order of their scores.
    ranks = unsqueeze(cast(count - arange(count), np.float32), [0, 1])
    limits = arrays.vector(n.graph, count), np.array([n.get("iou_threshold threshold", 1.0)], np.float32)
    return take(apply("NonMaxSuppression", unsqueeze(boxes, [0]), ranks, *limits, shape=[None, 3]), 2, 1)
