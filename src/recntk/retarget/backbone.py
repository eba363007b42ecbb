"""The part of a pretrained model that is kept, and how images are prepared for it."""

from __future__ import annotations

import dataclasses
import functools
import math
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import cntk
from recntk.models import Model, open_model
from recntk.models.graph import GraphModel
from recntk.models.graph_cuts import CutPoint, Cuts
from recntk.retarget import resnet
from recntk.spec import ModelSpec, Port, Preprocessing

Source = cntk.Function | str | os.PathLike[str]
_Settled = tuple[Preprocessing, tuple[int, ...]]
"""The preprocessing, and the shape in which the model takes its result."""
_Settle = Callable[[ModelSpec, Port], _Settled]
_FREE_SIDE = 224


def _settle(spec: ModelSpec, port: Port, given: Mapping[str, Any], any_colours: bool) -> _Settled:
    found = spec.preprocessing_for(port, {**(port.reader_colours if any_colours else {}), **given}, _FREE_SIDE)
    preprocessing = found.at_size(found.height, found.width)
    return preprocessing, port.item_of(np.empty(preprocessing.shape, bool)).shape


def _image_port(model: Model[Any]) -> Port:
    """The largest input, without the axes of a batch."""
    port = model.spec.image_input
    has_fixed_batch = not port.dynamic_axes and len(port.shape) == 2
    return Port(port.name, port.shape[has_fixed_batch:][-3:])


def _open(source: Source, settle: _Settle) -> tuple[Model[Any], _Settled | None]:
    if isinstance(source, str) and source == "resnet18" and not os.path.isfile(source):
        settled = settle(resnet.SPEC, Port("image", (3, -1, -1)))
        return GraphModel.of(resnet.resnet18(resnet.fetch_weights(), *settled[1][1:]), source), settled
    return open_model(source), None


def _imported(model: Model[Any], settle: _Settle, node: str | None) -> tuple[GraphModel, _Settled]:
    """The image's size is settled first, since a CNTK graph cannot compute with it. What follows `node` is not read."""
    if node and model.find(node):
        model, node = model.select(node), None
    model = model.cut(model.predictions())
    port = _image_port(model)
    settled = settle(model.spec, port)
    graph = GraphModel.of(model.as_function({port.name: settled[1]}), model.title)
    # `cut_points` also lists layers that only the import makes.
    return graph if node is None else graph.select(node), settled


class Backbone:
    """A model without its labels, criteria and sequence axis, up to `node` if that is given.

    `given` has fields of `Preprocessing`. With `any_colours` it gets no images, so only their size matters.
    """

    def __init__(self, source: Source, given: Mapping[str, Any], node: str | None, any_colours: bool = False) -> None:
        settle = functools.partial(_settle, given=given, any_colours=any_colours)
        opened, settled = _open(source, settle)
        self.title, self._node, self.files = opened.title, node, opened.files
        if isinstance(opened, GraphModel):
            model = opened if node is None else opened.select(node)
        else:
            model, settled = _imported(opened, settle, node)
        try:
            prediction, argument, port = _prediction(model, is_chosen=node is not None)
            self.preprocessing, shape = settled or settle(model.spec, port)
            self.image = cntk.input_variable(shape, argument.dtype or np.float32, name=argument.name or "picture")
            self.cuts = Cuts(model, prediction, argument, self.image)
        except (ValueError, RuntimeError) as error:
            raise self.refusal(error) from error

    def refusal(self, cause: Exception) -> ValueError:
        """An error that names the model."""
        return ValueError(f"Cannot retarget {self.title}: {str(cause).rstrip('.')}.")

    def prepare(self, image: np.ndarray) -> np.ndarray:
        """A loaded image as a sample for the model's input."""
        return Port("", self.image.shape).item_of(self.preprocessing.apply(image)).astype(self.image.dtype)

    def features(self, layers: int | None, pool: bool | None) -> tuple[CutPoint, cntk.Function]:
        """The cut, which is at the named layer or before the last `layers`, and the vector that the head reads."""
        if self._node is None:
            variable, feeds_maps = self.cuts.before_last(layers or 1)
            cut = self.cuts.describe(variable)
        else:
            variable, feeds_maps = self.cuts.prediction, False
            cut = dataclasses.replace(self.cuts.describe(variable), name=self._node.removesuffix(".output"))
        features = _averaged(variable) if pool or (pool is None and feeds_maps) else variable
        return cut, cntk.reshape(features, math.prod(features.shape), name="head.input")


def _prediction(model: GraphModel, is_chosen: bool) -> tuple[cntk.Variable, cntk.Variable, Port]:
    """The class scores, and the one input that they need, also as a port."""
    choices = (not is_chosen and model.predictions()) or list(model.as_function().outputs)
    chosen = next((output for output in choices if math.prod(output.shape) != 1), choices[0])
    if len(choices) > 1:
        warnings.warn(f"The model has several outputs; taking {chosen.name or chosen.uid!r}.", stacklevel=2)
    alone = model.cut([chosen])
    if len(ports := alone.spec.inputs) != 1:
        raise ValueError(f"it needs the inputs {[port.title for port in ports]}, and not an image alone")
    if ports[0].is_sequence:
        raise ValueError("it reads sequences, and not single images")
    return chosen, alone.as_function().arguments[0], ports[0]


def _averaged(features: cntk.Variable) -> cntk.Variable:
    """The mean of each channel over all positions."""
    shape = features.shape
    while len(shape) > 3 and shape[0] == 1:
        shape = shape[1:]
    if len(shape) != 3:
        raise ValueError(f"features of shape {features.shape} have no rows and columns to pool")
    if math.prod(shape[1:]) == 1:
        return features
    maps = features if shape == features.shape else cntk.reshape(features, shape)
    return cntk.pooling(maps, cntk.AVG_POOLING, shape[1:]).output
