"""The places where a CNTK graph can be cut in two, such as between its features and its classifier."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

import cntk
from cntk._base.dictionary import NDShape
from cntk._graph.blocks import Block
from cntk._graph.geometry import filters, pooling_slides
from cntk._graph.nodes import COMBINE, Node
from cntk._graph.search import all_nodes, inlined
from cntk._graph.variables import Stored, Variable
from cntk._graph.walk import nodes_of
from recntk.models.graph import GraphModel

_WEIGHTED = ("Times", "TransposeTimes", "Convolution")


@dataclass(frozen=True)
class CutPoint:
    """A layer through which everything passes on its way from the image to the prediction."""

    name: str
    """Its name if that is unique, or else its uid."""
    op_name: str
    shape: tuple[int, ...]
    layers_after: int
    """How many convolutions and dense layers follow it. Those after a layer that `node` names are not read."""


def _inside(node: Node) -> list[Node]:
    return all_nodes(node.body) if isinstance(node, Block) else [node]


def _weighted(node: Node) -> list[str]:
    return [inner.primitive.name for inner in _inside(node) if inner.primitive.name in _WEIGHTED]


def _spell_out_padding(node: Node) -> None:
    """CNTK 2.7 takes a window that is larger than its operand only if the padding is explicit."""
    attrs, shape = node.attrs, node.inputs[-1].shape
    if node.primitive.name == "Pooling":
        slides = pooling_slides(attrs, shape)
    elif node.primitive.name == "Convolution" and not attrs["transpose"]:
        slides = filters(attrs, node.inputs[0].shape, shape).slides
    else:
        return
    pairs = list(zip(slides, shape, strict=True))
    if any(slide.auto_pad and slide.window > size for slide, size in pairs):
        lower, upper = zip(*(slide.padding(size) for slide, size in pairs), strict=True)
        if min(lower) >= 0:
            attrs.update(autoPadding=[False] * len(shape), lowerPad=NDShape(lower))
            # Its engine for uneven padding ignores groups. So cells that no window reaches make the two sides equal.
            ends = zip(lower, upper, (slide.stride for slide in slides), strict=True)
            attrs.update(upperPad=NDShape(low if 0 <= low - up < stride else max(up, 0) for low, up, stride in ends))


def with_fixed_statistics(function: cntk.Function) -> cntk.Function:
    """A copy with the same parameters whose batch normalizations, also in training, use their stored statistics."""
    copy = function.clone("share")
    for node in all_nodes(copy._node):
        if node.primitive.name == "BatchNormalization" and isinstance(count := inlined(node.inputs[5]), Stored):
            node.attrs.update(normalizationTimeConstant=math.inf, blendTimeConstant=math.inf)
            count.value = np.maximum(count.value, 1)  # Statistics of no samples would be replaced.
    return copy


class Cuts:
    """A copy of a model's prediction that reads `image` in place of `source`. Blocks of several layers are opened."""

    def __init__(self, model: GraphModel, prediction: Variable, source: Variable, image: Variable) -> None:
        self.image, self._model = image, model
        self._originals: dict[Variable, Node] = {}
        self._extra_axes = source.shape[: -len(image.shape)]
        copies = {source: self._entry(image)}
        self._start = copies[source]
        self._copy(prediction._node, copies)
        self.prediction = copies[prediction]
        reached = {image}
        self._nodes = []
        for own in nodes_of(self.prediction._node) if self.prediction._node else ():
            if not reached.isdisjoint(own.inputs):
                reached.update(own.outputs)
                self._nodes.append(own)
                for inner in _inside(own):
                    _spell_out_padding(inner)

    def _entry(self, image: Variable) -> Variable:
        return cntk.reshape(image, self._extra_axes + image.shape).output if self._extra_axes else image

    def _copy(self, root: Node | None, copies: dict[Variable, Variable]) -> None:
        for node in nodes_of(root) if root else ():
            if node.primitive is COMBINE:
                continue
            if isinstance(node, Block) and len(_weighted(node)) > 1:
                inner = {formal: copies.get(actual, actual) for formal, actual in node.bindings}
                self._copy(node.body, inner)
                outputs = [inner.get(output, output) for output in node.body.outputs]
            else:
                outputs = node.copy([copies.get(operand, operand) for operand in node.inputs]).outputs
            copies.update(zip(node.outputs, outputs, strict=True))
            self._originals[outputs[0]] = node

    def _cut_points(self) -> dict[Variable, list[str]]:
        """Each variable that alone carries the image onwards, in order, with the weighted ops after it."""
        last_read = {operand: place for place, node in enumerate(self._nodes) for operand in node.inputs}
        last_read[self.prediction] = len(self._nodes)
        after = [name for node in self._nodes for name in _weighted(node)]
        found, alive = {self.image: after}, {self.image}
        for place, node in enumerate(self._nodes):
            after = after[len(_weighted(node)) :]
            alive = {variable for variable in (*alive, *node.outputs) if last_read.get(variable, -1) > place}
            if len(alive) == 1:
                found.setdefault(next(iter(alive)), after)
        return found

    def describe(self, variable: Variable) -> CutPoint:
        """The name and shape of a variable of the copy."""
        before = set(nodes_of(variable._node)) if variable._node else set()
        after = sum(len(_weighted(node)) for node in self._nodes if node not in before)
        if (node := self._originals.get(variable)) is None:
            return CutPoint(self.image.name, "Input", variable.shape, after)
        title = node.name if node.name and self._model.find(node.name) == list(node.outputs[:1]) else node.uid
        return CutPoint(title, node.op_name, variable.shape, after)

    def points(self) -> list[Variable]:
        """The places where the model can be cut in two."""
        return [variable for variable in self._cut_points() if variable in self._originals]

    def ends(self) -> list[Variable]:
        """The places worth cutting at: after a weighted layer, the last of each shape before the next one."""
        points = self._cut_points()
        useful = {x: after for x, after in points.items() if 0 < len(after) < len(points[self.image])}
        return list({(len(after), math.prod(x.shape)): x for x, after in useful.items()}.values())

    def on(self, image: Variable) -> dict[Variable, Variable]:
        """What each variable becomes for an image of another size, up to the first layer that needs its own."""
        copies = {self.image: image, self._start: self._entry(image)}
        for node in self._nodes:
            if node.outputs[0] not in copies:
                try:
                    own = node.copy([copies.get(operand, operand) for operand in node.inputs])
                except (ValueError, RuntimeError):
                    break
                for inner in _inside(own):
                    _spell_out_padding(inner)
                copies.update(zip(node.outputs, own.outputs, strict=True))
        return copies

    def before_last(self, layers: int) -> tuple[Variable, bool]:
        """The last cut point before so many weighted layers, and whether it feeds a convolutional classifier."""
        points = self._cut_points()
        if layers > len(points[self.image]):
            count = len(points[self.image])
            raise ValueError(f"it has {count} convolutions and dense layers, so {layers} cannot be removed")
        variable = [point for point, after in points.items() if len(after) >= layers][-1]
        return variable, points[variable] == ["Convolution"]
