"""The regions of two-stage detectors: proposing them, sharing them among a pyramid's levels, and pooling them.

Regions are rows of (left, top, right, bottom), image after image. A second tensor has how many each image has.
"""

from __future__ import annotations

import math

import numpy as np

from cntk._onnx import arrays
from cntk._onnx.arrays import arange, cast, concat, cut, reduce, reshape, size_of, take, transpose, unsqueeze
from cntk._onnx.builder import Value, apply
from recntk.formats.paddle.ops.detection import at_most, corners, counts_of, images_of, rows_where, suppressed
from recntk.formats.paddle.ops.indexing import top
from recntk.formats.paddle.ops.table import Node, rule

_MOST_GROWTH = math.log(1000 / 16)


def _inside(boxes: Value, limits: Value) -> Value:
    return apply("Relu", apply("Min", boxes, concat([limits, limits], -1)))


def _proposed(n: Node, places: Value, pixel: int) -> Value:
    """The boxes of the anchors at these places of each image."""
    anchors, variances = (take(reshape(n[slot], [-1, 4]), places, 0) for slot in ("Anchors", "Variances"))
    deltas = reshape(transpose(n["BboxDeltas"], [0, 2, 3, 1]), [0, -1, 4])
    own = arrays.expand(unsqueeze(places, [2]), [1, 1, 4])
    (shift, growth), (low, high) = corners(apply("GatherElements", deltas, own, axis=1) * variances), corners(anchors)
    size = high - low + pixel
    middle, half = shift * size + (low + size / 2), apply("Exp", apply("Min", growth, _MOST_GROWTH)) * size / 2
    return concat([middle - half, middle + half - pixel], 2)


@rule(
    "generate_proposals generate_proposals_v2",
    pir="generate_proposals legacy_generate_proposals",
    takes="Scores BboxDeltas ImShape Anchors Variances",
    gives="RpnRois RpnRoiProbs RpnRoisNum",
)
def _generate_proposals(n: Node) -> tuple[Value, Value, Value]:
    if n.get("eta", 1.0) < 1:
        raise ValueError("eta below 1 is not supported")
    scores, image = reshape(transpose(n["Scores"], [0, 2, 3, 1]), [0, -1]), unsqueeze(n["ImShape ImInfo"], [1])
    pixel = int(n.get("pixel_offset", True))
    scores, places = top(scores, at_most(size_of(scores, 1), n.get("pre_nms_topN pre_nms_top_n") or -1), 1)
    boxes = _inside(_proposed(n, places, pixel), take(image, [1, 0], 2) - pixel)

    low, high = corners(boxes)
    is_scaled = n.type == "legacy_generate_proposals" or n.optional("ImInfo") is not None
    sides = (high - low) / (cut(image, 2, 2) if is_scaled else 1) + pixel
    is_small = apply("Less", reduce("Min", sides, [2]), max(n.get("min_size"), 1.0))
    # An image that has no region left gets one of zeros.
    has_some = cast(reduce("Max", cast(apply("Not", is_small), np.float32), [1], True), bool)
    zero = arrays.full(n.graph, [size_of(scores, 0), 1], 0, scores.dtype)
    scores = apply("Where", concat([is_small, has_some], 1), -math.inf, concat([scores, zero], 1))
    boxes = concat([boxes, arrays.expand(unsqueeze(zero, [2]), [1, 1, 4])], 1)

    overlap, most = n.get("nms_thresh"), n.get("post_nms_topN post_nms_top_n")
    count = at_most(size_of(scores, 1), most if most > 0 and overlap > 0 else -1)
    found = suppressed(boxes, unsqueeze(scores, [1]), count, overlap if overlap > 0 else 1, -3e38, pixel)
    images = take(found, 0, 1)
    places = images * size_of(scores, 1) + take(found, 2, 1)
    regions, scores = take(reshape(boxes, [-1, 4]), places, 0), take(reshape(scores, [-1, 1]), places, 0)
    return regions, scores, counts_of(images, size_of(boxes, 0))


@rule("distribute_fpn_proposals", takes="FpnRois RoisNum", gives="MultiFpnRois MultiLevelRoIsNum RestoreIndex")
def _distribute(n: Node) -> tuple[list[Value], list[Value], Value]:
    regions, counts, lowest = n["FpnRois"], n.optional("RoisNum"), n.get("min_level")
    (low, high), highest = corners(regions), lowest + len(n.outputs["MultiFpnRois"]) - 1
    sides = apply("Where", apply("Less", high, low), 0, high - low + int(n.get("pixel_offset", True)))
    scale = apply("Sqrt", take(sides, 0, 1) * take(sides, 1, 1)) / n.get("refer_scale") + 1e-6
    levels = apply("Floor", apply("Log", scale) / math.log(2) + n.get("refer_level"))
    levels, every = apply("Clip", levels, lowest, highest), arange(size_of(regions, 0))
    members = [rows_where(every, apply("Equal", levels, level)) for level in range(lowest, highest + 1)]
    images, image_count = images_of(n, regions, counts), size_of(counts, 0) if counts else n.graph.constant(1, np.int64)
    restoring = apply("ScatterElements", every, concat(members, 0), every)
    shares = [counts_of(take(images, own, 0), image_count) for own in members]
    return [take(regions, own, 0) for own in members], shares, cast(unsqueeze(restoring, [1]), np.int32)


@rule("collect_fpn_proposals", takes="MultiLevelRois MultiLevelScores MultiLevelRoIsNum", gives="FpnRois RoisNum")
def _collect(n: Node) -> tuple[Value, Value]:
    levels, counts = n.all("MultiLevelRois"), n.all("MultiLevelRoIsNum")
    scores = reshape(concat(n.all("MultiLevelScores"), 0), [-1])
    images = concat([images_of(n, own, counts[k] if counts else None) for k, own in enumerate(levels)], 0)
    best = top(scores, at_most(size_of(scores, 0), n.get("post_nms_topN post_nms_topn")), 0)[1]
    images, order = top(take(images, best, 0), size_of(best, 0), 0, largest=False)
    image_count = size_of(counts[0], 0) if counts else n.graph.constant(1, np.int64)
    return take(concat(levels, 0), take(best, order, 0), 0), counts_of(images, image_count)


@rule("box_clip", takes="Input ImInfo", gives="Output")
def _box_clip(n: Node) -> Value:
    image = take(n["ImInfo"], images_of(n, n.x, None), 0)
    limits = apply("Floor", take(image, [1, 0], 1) / cut(image, 1, 2) + 0.5) - 1
    return _inside(n.x, unsqueeze(limits, range(1, n.x.rank - 1)))


@rule("roi_align", takes="X ROIs RoisNum")
def _roi_align(n: Node) -> Value:
    boxes, aligned = n["ROIs"], n.get("aligned", False)
    n.graph.require(16 if aligned else 10)
    mapping = "half_pixel" if aligned else "output_half_pixel"
    return apply(
        "RoiAlign",
        n.x,
        boxes,
        images_of(n, boxes, n.optional("RoisNum")),
        output_height=n.get("pooled_height", 1),
        output_width=n.get("pooled_width", 1),
        spatial_scale=n.get("spatial_scale", 1.0),
        sampling_ratio=max(n.get("sampling_ratio", -1), 0),
        coordinate_transformation_mode=mapping if n.graph.opset >= 16 else None,
    )


@rule("roi_pool", takes="X ROIs RoisNum")
def _roi_pool(n: Node) -> Value:
    boxes, bins = n["ROIs"], [n.get("pooled_height", 1), n.get("pooled_width", 1)]
    images = unsqueeze(cast(images_of(n, boxes, n.optional("RoisNum")), boxes.dtype), [1])
    regions, scale = concat([images, boxes], 1), n.get("spatial_scale", 1.0)
    return apply("MaxRoiPool", n.x, regions, pooled_shape=bins, spatial_scale=scale)
