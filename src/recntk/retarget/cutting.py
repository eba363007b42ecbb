"""Finding where a model's features end and its classifier begins."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cntk
from cntk._base.dictionary import NDShape
from cntk._graph.blocks import Block
from cntk._graph.geometry import filters, pooling_slides
from cntk._graph.nodes import COMBINE, Node
from cntk._graph.search import all_nodes
from cntk._graph.variables import Variable
from cntk._graph.walk import nodes_of

_WEIGHTED = ("Times", "TransposeTimes", "Convolution")


@dataclass(frozen=True)
class CutPoint:
    """A layer through which everything passes on its way from the picture to the prediction."""

    name: str
    """Its name if that is unique, or else its uid."""
    op_name: str
    shape: tuple[int, ...]
    layers_after: int
    """How many convolutions and dense layers follow it. Those after a named node of an ONNX model are not read."""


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
            attrs.update(upperPad=NDShape(max(cells, 0) for cells in upper))


class Backbone:
    """A copy of a model's prediction that reads `picture`. Blocks of several layers, or around `node`, are opened."""

    def __init__(self, prediction: Variable, source: Variable, picture: Variable, node: str | None = None) -> None:
        self.picture, self._wanted = picture, node
        self._called: dict[str, list[Variable]] = {}
        self._originals: dict[Variable, Node] = {}
        has_extra_axes = len(source.shape) > len(picture.shape)
        copies = {source: cntk.reshape(picture, source.shape).output if has_extra_axes else picture}
        self._copy(prediction._node, copies)
        self._prediction = copies[prediction]
        reached = {picture}
        self._nodes = []
        for own in nodes_of(self._prediction._node) if self._prediction._node else ():
            if not reached.isdisjoint(own.inputs):
                reached.update(own.outputs)
                self._nodes.append(own)
                for inner in _inside(own):
                    _spell_out_padding(inner)

    def _copy(self, root: Node | None, copies: dict[Variable, Variable]) -> None:
        for node in nodes_of(root) if root else ():
            if node.primitive is COMBINE:
                continue
            hides_wanted = any(self._wanted in (inner.name, inner.uid) for inner in _inside(node))
            if isinstance(node, Block) and (
                len(_weighted(node)) > 1 or (hides_wanted and self._wanted not in (node.name, node.uid))
            ):
                inner = {formal: copies.get(actual, actual) for formal, actual in node.bindings}
                self._copy(node.body, inner)
                outputs = [inner.get(output, output) for output in node.body.outputs]
            else:
                outputs = node.copy([copies.get(operand, operand) for operand in node.inputs]).outputs
            copies.update(zip(node.outputs, outputs, strict=True))
            self._originals[outputs[0]] = node
            for key in {node.name, node.uid, node.outputs[0].uid} - {""}:
                if outputs[0] not in self._called.setdefault(key, []):
                    self._called[key].append(outputs[0])

    def _waists(self) -> dict[Variable, list[str]]:
        """Each variable that alone carries the picture onwards, in order, with the weighted ops after it."""
        last_read = {operand: place for place, node in enumerate(self._nodes) for operand in node.inputs}
        last_read[self._prediction] = len(self._nodes)
        after = [name for node in self._nodes for name in _weighted(node)]
        found, alive = {self.picture: after}, {self.picture}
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
            return CutPoint(self.picture.name, "Input", variable.shape, after)
        title = node.name if len(self._called.get(node.name, ())) == 1 else node.uid
        return CutPoint(title, node.op_name, variable.shape, after)

    def cut_points(self) -> list[CutPoint]:
        """The places where the model can be cut in two."""
        return [self.describe(variable) for variable in self._waists() if variable in self._originals]

    def named(self, name: str) -> Variable:
        """The result of the layer with this name or uid."""
        found = self._called.get(name) or self._called.get(name.removesuffix(".output"), [])
        if self._prediction in found:
            return self._prediction
        if len(found) != 1:
            raise ValueError(f"it has {len(found) or 'no'} layers called {name!r}; --list shows where it can be cut")
        if not any(found[0] in node.outputs for node in self._nodes):
            raise ValueError(f"its layer {name!r} does not depend on the picture")
        return found[0]

    def before_last(self, layers: int) -> tuple[Variable, bool]:
        """The last waist before so many weighted layers, and whether the classifier that it feeds is convolutional."""
        waists = self._waists()
        if layers > len(waists[self.picture]):
            count = len(waists[self.picture])
            raise ValueError(f"it has {count} convolutions and dense layers, so {layers} cannot be removed")
        variable = [waist for waist, after in waists.items() if len(after) >= layers][-1]
        return variable, waists[variable] == ["Convolution"]


def averaged(features: Variable) -> Variable:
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
