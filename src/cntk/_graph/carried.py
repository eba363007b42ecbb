"""What a model says about its use, as JSON in custom attributes. It goes along to ONNX and back."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping

from cntk._graph.nodes import CUSTOM_ATTRIBUTES, Node
from cntk._graph.search import all_nodes, inlined
from cntk._graph.variables import Variable
from cntk._graph.walk import leaves_of

CARRIED_KEYS = "recntk.preprocessing", "recntk.labels", "recntk.output", "recntk.sound"
PREPROCESSING_KEY, LABELS_KEY, KIND_KEY, SOUND_KEY = CARRIED_KEYS
OBSTACLE = "obstacle"
"""In the place of stored preprocessing, this field says why the model's own settings cannot be followed."""
_KEEPING_CLASSES = ("NoOp", "Softmax", "LogSoftmax", "StableSigmoid", "Reshape")


def _own(node: Node) -> dict[str, str]:
    custom = node.attrs.get(CUSTOM_ATTRIBUTES, {})
    return {key: custom[key] for key in CARRIED_KEYS if isinstance(custom.get(key), str)}


def carried(root: Node) -> dict[str, str]:
    """The root's own, or those on which the models that it wraps agree. Labels hold only while the classes do."""
    found: dict[str, set[str]] = {}
    if carriers := [node for node in all_nodes(root) if _own(node)]:
        alike = [inlined(output) for output in root.outputs]
        for result in alike:
            if result._node is not None and result._node.primitive.name in _KEEPING_CLASSES:
                alike.append(inlined(result._node.inputs[0]))
        for node in carriers:
            gives_result = any(inlined(output) in set(alike) for output in node.outputs)
            for key, value in _own(node).items():
                if gives_result or key in (PREPROCESSING_KEY, SOUND_KEY):
                    found.setdefault(key, set()).add(value)
    return {key: min(values) for key, values in found.items() if len(values) == 1} | _own(root)


def _outdate(nodes: Iterable[Node]) -> None:
    stale = {OBSTACLE: "The model has got layers in front, so the preprocessing that it carried may not hold"}
    for node in nodes:
        node.attrs[CUSTOM_ATTRIBUTES][PREPROCESSING_KEY] = json.dumps(stale)


def _preparers(root: Node) -> set[Node]:
    return {node for node in all_nodes(root) if CUSTOM_ATTRIBUTES in node.attrs and PREPROCESSING_KEY in _own(node)}


def outdate_copy(original: Node, copy: Node, substitutions: Mapping[Variable, Variable]) -> None:
    """A copy that has got layers in front of its input no longer knows how its images are prepared."""
    fronts = [new._node for old, new in substitutions.items() if old._node is None and new._node is not None]
    if fronts and (own := _preparers(original)):
        _outdate(_preparers(copy).difference(own, *map(_preparers, fronts)))


def outdate_in_place(root: Node, replacements: Mapping[Variable, Variable]) -> None:
    """The same for a graph whose placeholders are about to be replaced."""
    if computed := {old for old, new in replacements.items() if new._node is not None}:
        _outdate(node for node in _preparers(root) if not computed.isdisjoint(leaves_of(node)))
