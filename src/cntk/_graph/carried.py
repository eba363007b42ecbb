"""What a model says about its use, as JSON in custom attributes. It goes along to ONNX and back."""

from __future__ import annotations

import json
from collections.abc import Mapping

from cntk._graph.nodes import CUSTOM_ATTRIBUTES, Node
from cntk._graph.search import all_nodes, inlined
from cntk._graph.variables import Variable

CARRIED_KEYS = PREPROCESSING_KEY, LABELS_KEY, KIND_KEY = "recntk.preprocessing", "recntk.labels", "recntk.output"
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
                if gives_result or key == PREPROCESSING_KEY:
                    found.setdefault(key, set()).add(value)
    return {key: min(values) for key, values in found.items() if len(values) == 1} | _own(root)


def outdate_preprocessing(original: Node, copy: Node, substitutions: Mapping[Variable, Variable]) -> None:
    """A copy that has got layers in front of its input no longer knows how its images are prepared."""
    if any(old.is_input and new._node is not None for old, new in substitutions.items()):
        shared = {node for new in substitutions.values() if new._node is not None for node in all_nodes(new._node)}
        stale = {OBSTACLE: "The model has got layers in front, so the preprocessing that it carried may not hold"}
        for node in set(all_nodes(copy)).difference(shared, all_nodes(original)):
            if PREPROCESSING_KEY in _own(node):
                node.attrs[CUSTOM_ATTRIBUTES][PREPROCESSING_KEY] = json.dumps(stale)
