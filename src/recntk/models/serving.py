"""An image model in the form that servers expect: a batch of plain pixels in, and no sequence axis."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

import cntk
from recntk.models.graph import GraphModel
from recntk.spec import PREPROCESSING_KEY


def for_serving(model: GraphModel, given: Mapping[str, Any]) -> GraphModel:
    """A model that takes `[batch, C, H, W]` from 0 to 255, in its own order of colours, and normalises that itself.

    `given` has fields of `Preprocessing`.
    """
    spec = model.spec
    if len(spec.inputs) != 1 or spec.inputs[0].is_sequence:
        raise ValueError(f"--for-serving needs a model whose one input is an image, which {model.title} is not.")
    (port,), function = spec.inputs, model.as_function()
    steps = spec.preprocessing_for(port, given)
    if steps.fit not in ("crop", "stretch", "cover", "limit") and steps.fill is None and any(steps.mean):
        raise ValueError(f"{model.title} pads its images after it has normalised them, so that cannot be folded in.")
    sides = [cntk.FreeDimension if own < 0 else size for size, own in zip(steps.shape, port.image_shape, strict=True)]
    sides = [steps.shape[0], *sides[1:]] if len(port.shape) > 1 else list(steps.shape)
    dtype = function.arguments[0].dtype
    fed: Any = cntk.input_variable(tuple(sides), dtype, name=port.title)

    planes, height, width = steps.shape
    offset = np.reshape(steps.mean, (-1, 1, 1)) / steps.scale
    if steps.mean_image:
        order = [2, 1, 0, 3][:planes] if steps.channels.startswith("RGB") else slice(None)
        offset = offset + np.reshape(steps.mean_image, (height, width, planes)).transpose(2, 0, 1)[order]
    factor = steps.scale / np.reshape(steps.std, (-1, 1, 1))
    fed = fed - offset.astype(dtype) if offset.any() else fed
    fed = fed * factor.astype(dtype) if (factor != 1).any() else fed
    if len(port.shape) > 2 and port.shape[-3:] != port.image_shape:
        fed = cntk.transpose(fed, (1, 2, 0))
    fed = fed if fed.shape == port.shape else cntk.reshape(fed, port.shape)

    outputs = []
    for old, new in zip(spec.outputs, function.clone("share", {function.arguments[0]: fed}).outputs, strict=True):
        # BrainScript puts an axis of size 1 before a vector.
        outputs.append(cntk.reshape(new, old.shape[1:], name=old.title) if old.shape[:-1] == (1,) else new)
    served = GraphModel.of(cntk.combine(outputs), model.title)
    plain = dataclasses.replace(steps, scale=1.0, mean=(0.0,), std=(1.0,), mean_image=())
    served.carry({**model.metadata, PREPROCESSING_KEY: json.dumps(plain.as_dict())})
    return served
