"""The ways in which detectors give their boxes."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from cntk._base.extras import require
from recntk.spec import ModelSpec, Prepared

_OVERLAP = 0.45
"""Of two boxes of a class that overlap by more, the weaker goes, unless the model has chosen among them itself."""


class Found(NamedTuple):
    """For each box a class, a score, and its left, top, right and bottom."""

    classes: np.ndarray
    scores: np.ndarray
    corners: np.ndarray
    are_candidates: bool = False
    may_be_shares: bool = False
    """Whether corners up to about 1 are shares of the image's sides."""


Decoder = Callable[[Sequence[np.ndarray]], Found]


def _candidates(scores: np.ndarray, corners: np.ndarray, first: int = 0) -> Found:
    own = scores[:, first:]
    return Found(own.argmax(1) + first, own.max(1), corners, True, True)


def _yolo(output: np.ndarray) -> Found:
    """Ultralytics: rows of corners, score and class; or columns of centre, size and a score for each class."""
    if output.shape[-1] == 6:
        rows = output.reshape(-1, 6)
        return Found(rows[:, 5], rows[:, 4], rows[:, :4])
    centres, sizes, scores = np.split(output.reshape(output.shape[-2:]).T, [2, 4], axis=1)
    return _candidates(scores, np.hstack([centres - sizes / 2, centres + sizes / 2]))._replace(may_be_shares=False)


def decoder_of(spec: ModelSpec, ops: Collection[str]) -> Decoder | None:
    """The way from all outputs of a model to its boxes, if it is a detector of a known family."""

    def named(pattern: str, width: int | None = None) -> int | None:
        fitting = (at for at, port in enumerate(spec.outputs) if width is None or port.shape[-1:] == (width,))
        return next((at for at in fitting if re.search(pattern, spec.outputs[at].title, re.IGNORECASE)), None)

    if spec.metadata.get("task") == "detect" and len(spec.outputs[0].shape) > 1:
        return lambda outputs: _yolo(outputs[0])
    is_from_paddle = len(spec.inputs) > 1 and spec.takes_an_image_alone
    has_nms = "NonMaxSuppression" in ops and spec.metadata.get("task") is None
    if (at := named("", 6)) is not None and (spec.kind == "boxes" or is_from_paddle or has_nms):

        def paddle(outputs: Sequence[np.ndarray]) -> Found:
            rows = outputs[at].reshape(-1, 6)
            return Found(rows[:, 0], rows[:, 1], rows[:, 2:], may_be_shares=not is_from_paddle)

        return paddle
    boxes, scores, classes = named("box", 4), named("score"), named("label|class(?!.*score)")
    if boxes is None or scores is None:
        return None
    # TensorFlow's detectors have the top before the left.
    order = [1, 0, 3, 2] if spec.outputs[boxes].title.startswith("detection_boxes") else [0, 1, 2, 3]

    def apart(outputs: Sequence[np.ndarray]) -> Found:
        corners, own = outputs[boxes].reshape(-1, 4)[:, order], outputs[scores]
        if own.size == len(corners):
            numbers = np.zeros(own.size) if classes is None else outputs[classes].ravel()
            return Found(numbers, own.ravel(), corners, "NonMaxSuppression" not in ops, True)
        if own.ndim < 2 or own.shape[-2] != len(corners):
            raise ValueError(f"Scores of shape {own.shape} do not suit {len(corners)} boxes; give --numbers.")
        # A softmax over classes has the background first.
        own = own.reshape(len(corners), -1)
        return _candidates(own, corners, first=int(np.allclose(own.sum(1), 1, atol=1e-3)))

    return apart


def best_boxes(found: Found, prepared: Prepared, threshold: float) -> list[dict[str, Any]]:
    """Those that reach a score, the best first, in the pixels of the original image."""
    kept = np.flatnonzero((found.scores >= threshold) & (found.classes >= 0))
    kept = kept[np.argsort(-found.scores[kept], kind="stable")]
    classes, scores, corners = (np.asarray(each, np.float64)[kept] for each in found[:3])
    # Paddle takes a pixel off the right and the bottom, which turns the smallest boxes inside out.
    turned = np.count_nonzero((corners[:, :2] > corners[:, 2:]).any(1)) * (not prepared.is_told_the_zoom)
    corners = np.sort(corners.reshape(-1, 2, 2), 1).reshape(-1, 4)
    if (classes % 1).any() or (scores > 1.001).any() or 4 * turned > len(kept) or np.isnan(corners).any():
        raise ValueError("The model's results are not classes, scores and corners in a known order; give --numbers.")
    if found.may_be_shares and np.abs(corners).max(initial=0) <= 2:
        corners *= np.tile(prepared.layout[2][:1:-1], 2)
    chosen: Sequence[int] = range(len(kept))
    if found.are_candidates:
        cv2, frames = require("cv2", "images", "Choosing boxes"), np.hstack([corners[:, :2], corners[:, 2:]])
        frames[:, 2:] -= frames[:, :2]
        chosen = sorted(cv2.dnn.NMSBoxesBatched(frames, scores, classes.astype(np.int32), 0, _OVERLAP))
    corners = prepared.boxes(corners).clip(0, np.tile(prepared.size[::-1], 2)).round(1)
    return [{"class": int(classes[at]), "score": float(scores[at]), "box": corners[at].tolist()} for at in chosen]
