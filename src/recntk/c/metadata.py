"""Reads the labels and the preprocessing that travel with a model, and checks them before they become code."""

from __future__ import annotations

import json
import math
from typing import Any

import onnx


def _entry(model: onnx.ModelProto, key: str) -> Any:
    text = next((item.value for item in model.metadata_props if item.key == key), "null")
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its {key} is not JSON: {error}") from error


def read_labels(model: onnx.ModelProto) -> list[str] | None:
    """The names of the classes, if the model has them."""
    labels = _entry(model, "recntk.labels")
    if labels is not None and not (isinstance(labels, list) and all(isinstance(label, str) for label in labels)):
        raise ValueError("its recntk.labels is not a list of strings")
    return labels or None


def read_preprocessing(model: onnx.ModelProto) -> dict[str, Any] | None:
    """How pictures become the model's input, with a mean and a deviation for each channel."""
    steps = _entry(model, "recntk.preprocessing")
    if steps is None:
        return None
    try:
        count = {"GRAY": 1, "RGB": 3, "BGR": 3}[steps["channels"]]
        result = {"height": int(steps["height"]), "width": int(steps["width"]), "channels": steps["channels"]}
        result["scale"] = float(steps.get("scale", 1))
        for key, default in ("mean", 0), ("std", 1):
            values = [float(value) for value in steps.get(key, [default])]
            result[key] = values * count if len(values) == 1 else values
        numbers = [result["scale"], *result["mean"], *result["std"]]
        if len(result["mean"]) == len(result["std"]) == count and all(map(math.isfinite, numbers)):
            return result
    except (TypeError, KeyError, ValueError, OverflowError):
        pass
    raise ValueError(
        "its recntk.preprocessing needs height, width, channels (BGR, RGB or GRAY), scale, and a mean and a std "
        f"for each channel, but is {str(steps)[:200]}"
    )
