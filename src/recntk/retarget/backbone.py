"""A pretrained model as the source of features: where it can be cut, and how images are prepared for it."""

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
from recntk.retarget import pretrained
from recntk.retarget.features import Features
from recntk.spec import ModelSpec, Port, Preprocessing

Source = cntk.Function | str | os.PathLike[str]
_Settled = tuple[Preprocessing, tuple[int, ...]]
"""The preprocessing, and the shape in which the model takes its result."""
_Settle = Callable[[ModelSpec, Port], _Settled]
_FREE_SIDE = 224


def _settle(spec: ModelSpec, port: Port, given: Mapping[str, Any], any_colours: bool) -> _Settled:
    if "height" in given and len(port.shape) == 3:
        sized = np.broadcast_to(False, (port.image_shape[0], max(given["height"], 0), max(given["width"], 0)))
        port = Port(port.title, port.item_of(sized).shape)
    found = spec.preprocessing_for(port, {**(port.reader_colours if any_colours else {}), **given}, _FREE_SIDE)
    preprocessing = found.at_size(found.height, found.width)
    return preprocessing, port.item_of(np.empty(preprocessing.shape, bool)).shape


def _image_port(model: Model[Any]) -> Port:
    """The largest input, without the axes of a batch."""
    port = model.spec.image_input
    has_fixed_batch = not port.dynamic_axes and len(port.shape) == 2
    return Port(port.name, port.shape[has_fixed_batch:][-3:])


def _own_shape(port: Port, wanted: tuple[int, ...]) -> tuple[int, ...]:
    """The shape that the model was made for. Where it leaves a size free, that is the wanted one."""
    return tuple(own if own > 0 else size for own, size in zip(port.shape[-len(wanted) :], wanted, strict=True))


def _imported(model: Model[Any], settle: _Settle, node: str | None) -> tuple[GraphModel, _Settled]:
    """The image's size is settled first, since a CNTK graph cannot compute with it. What follows `node` is not read."""
    is_from_ell = model.format == "ELL"
    if node and model.find(node):
        model, node = model.select(node), None
    model = model.cut(model.predictions())
    port = _image_port(model)
    settled = settle(model.spec, port)
    graph = GraphModel.of(model.as_function({port.name: _own_shape(port, settled[1])}), model.title)
    if node is None:
        return graph, settled
    if is_from_ell and not graph.find(node):
        advice = "The numbers that ELL gave its nodes while it ran are not in the file; --print lists those that are"
        raise ValueError(f"{model.title} has no node {node!r}. {advice}.")
    return graph.select(node), settled  # `cut_points` also lists layers that only the import makes.


def opened(source: Source) -> Model[Any] | pretrained.Pretrained:
    """The model that a path, a function or a name stands for. A file counts before a name."""
    is_named = isinstance(source, str) and source in pretrained.NAMED and not os.path.isfile(source)
    return pretrained.Pretrained(str(source), pretrained.fetch_weights(str(source))) if is_named else open_model(source)


class Backbone:
    """A model without its labels, criteria and sequence axis, up to `node` if that is given.

    `given` has fields of `Preprocessing`. With `any_colours` it gets no images, so only their size matters.
    """

    def __init__(
        self,
        source: Model[Any] | pretrained.Pretrained,
        given: Mapping[str, Any],
        node: str | None,
        any_colours: bool = False,
    ) -> None:
        settle, settled = functools.partial(_settle, given=given, any_colours=any_colours), None
        self._source, self._node = source, node
        if isinstance(source, pretrained.Pretrained):
            settled = settle(pretrained.SPEC, Port("image", (3, -1, -1)))
            source = GraphModel.of(source.network(*settled[1][1:]), source.name)
        self.title, self.files = source.title, source.files
        if isinstance(source, GraphModel):
            model = source if node is None else source.select(node)
        else:
            model, settled = _imported(source, settle, node)
        try:
            prediction, argument, port = _prediction(model, is_chosen=node is not None)
            self.preprocessing, shape = settled or settle(model.spec, port)
            own, image = (
                cntk.input_variable(sizes, argument.dtype or np.float32, name=argument.name or "picture")
                for sizes in (_own_shape(port, shape), shape)
            )
            self._cuts = Cuts(model, prediction, argument, own)
            self._resized = None if own.shape == shape else self._cuts.on(image)
        except (ValueError, RuntimeError) as error:
            raise self.refusal(error) from error

    def refusal(self, cause: Exception) -> ValueError:
        """An error that names the model."""
        return ValueError(f"Cannot retarget {self.title}: {str(cause).rstrip('.')}.")

    def at_size(self, height: int, width: int) -> Backbone:
        """The same model for images of another size."""
        return Backbone(self._source, vars(self.preprocessing.at_size(height, width)), self._node)

    def points(self) -> list[CutPoint]:
        """The layers through which everything passes, as far as they take images of this size."""
        return [self._describe(variable) for variable in self._cuts.points() if self._takes_the_size(variable)]

    def features(self, layers: int | None, pool: bool | None) -> Features:
        """Those at the named layer, or else before the last `layers`."""
        if self._node is None:
            variable, feeds_maps = self._cuts.before_last(layers or 1)
        else:
            variable, feeds_maps = self._cuts.prediction, False
        return self._features(variable, feeds_maps if pool is None else pool)

    def choices(self, layers: int | None, pool: bool | None) -> list[list[Features]]:
        """For each cut that the options leave open, from the first, the ways to read it: averaged, and then whole."""
        if self._node is None and layers is None:
            variables = self._cuts.ends()
        else:
            variables = [self._cuts.before_last(layers)[0] if layers else self._cuts.prediction]
        found = []
        for variable in filter(self._takes_the_size, variables):
            shape = _without_batch(self._describe(variable).shape)
            has_maps = len(shape) == 3 and math.prod(shape[1:]) > 1
            ways = ([True, False] if pool is None else [pool]) if has_maps else [False]
            found.append([self._features(variable, way) for way in ways])
        return found

    def _takes_the_size(self, variable: cntk.Variable) -> bool:
        return self._resized is None or variable in self._resized

    def _sized(self, variable: cntk.Variable) -> cntk.Variable:
        return variable if self._resized is None else self._resized[variable]

    def _describe(self, variable: cntk.Variable) -> CutPoint:
        return dataclasses.replace(self._cuts.describe(variable), shape=self._sized(variable).shape)

    def _features(self, variable: cntk.Variable, pool: bool) -> Features:
        if not self._takes_the_size(variable):
            raise ValueError(
                f"its layers up to {self._cuts.describe(variable).name!r} take only an input of shape "
                f"{self._cuts.image.shape}. With this --size, --list shows the earlier cuts that are left"
            )
        cut, values = self._describe(variable), self._sized(variable)
        if self._node is not None:
            cut = dataclasses.replace(cut, name=self._node.removesuffix(".output"))
        values = _averaged(values) if pool else values
        return Features(cntk.reshape(values, math.prod(values.shape), name="head.input"), self.preprocessing, cut, pool)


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


def _without_batch(shape: tuple[int, ...]) -> tuple[int, ...]:
    while len(shape) > 3 and shape[0] == 1:
        shape = shape[1:]
    return shape


def _averaged(features: cntk.Variable) -> cntk.Variable:
    """The mean of each channel over all positions."""
    shape = _without_batch(features.shape)
    if len(shape) != 3:
        raise ValueError(f"features of shape {features.shape} have no rows and columns to pool")
    if math.prod(shape[1:]) == 1:
        return features
    maps = features if shape == features.shape else cntk.reshape(features, shape)
    return cntk.pooling(maps, cntk.AVG_POOLING, shape[1:]).output
