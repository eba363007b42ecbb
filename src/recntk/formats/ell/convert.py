"""From an .ell file to ONNX, with what the file says about its pictures or its sound."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from cntk._base.text import quoted
from cntk._onnx.assembly import assemble
from cntk._onnx.builder import GraphBuilder
from recntk.formats.ell import layers, sound  # noqa: F401 (they fill the table of rules)
from recntk.formats.ell.archive import MOST_ELEMENTS, Record, properties, read_archive
from recntk.formats.ell.memory import Layout, Memory
from recntk.formats.ell.node import RULES, Node, follow, named, sources_of
from recntk.formats.signal import OPSET, mark_time

_INPUTS = ("InputNode", "SourceNode")
"""A source is where a model that is driven by a clock calls back for its data."""
_WITH_STATE = re.compile("Buffer|Delay|IIRFilter|VoiceActivity|GRU|LSTM|RNN|Recurrent")
_COLOURS = {"B": "blue", "G": "green", "R": "red"}
_MALFORMED = (LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


class Converted(NamedTuple):
    """A model without its initializers, those, the highest version of any node, and how the model wants its data."""

    skeleton: onnx.ModelProto
    arrays: dict[str, np.ndarray]
    version: int
    preprocessing: dict[str, Any] | None
    sound: dict[str, int] | None


def _needed(root: Record) -> list[Record]:
    """The nodes that lead to an output, in running order."""
    wanted, nodes = {name for edge in root["outputElements"] for name in sources_of(edge)}, []
    for node in reversed(root["model"]["nodes"]):
        if node["id"] in wanted:
            nodes.append(node)
            ports = [port for port in node.values() if isinstance(port, Record) and "input" in port]
            ports = [] if node.kind in _INPUTS else ports
            wanted.update(name for port in ports for name in sources_of(port["input"]))
    return nodes[::-1]


def _input_layout(node: Record) -> Layout:
    for holder in node, node.get("output", {}):
        if "layout" in holder:
            return Layout.of(holder["layout"])
    return Layout.plain(node.counts("shape") if "shape" in node else (node.get("output", node).count("size"),))


def _has_state(node: Record) -> bool:
    parts = node["predictor"]["layers"] if node.kind == "NeuralNetworkPredictorNode" else [node]
    return any(_WITH_STATE.search(part.kind) for part in parts)


def _preprocessing(root: Record, layout: Layout) -> dict[str, Any] | None:
    """Pixels from 0 to 255 with blue first, unless an input node says otherwise."""
    if len(layout.shape) != 3 or layout.shape[0] not in (1, 3) or min(layout.shape[1:]) < 2:
        return None
    inputs = [node for node in root["model"]["nodes"] if node.kind == "InputNode"]
    said = {key.removeprefix("model.input."): value for node in inputs for key, value in properties(node).items()}
    order = said.get("expectedColorChannelOrder", "bgr").upper()
    low, high = float(said.get("expectedPixelRangeLow", 0)), float(said.get("expectedPixelRangeHigh", 255))
    colours = [_COLOURS[letter] for letter in order[: layout.shape[0]]]
    mean = tuple(float(said.get(f"{colour}ChannelMean", 0)) - low for colour in colours)
    std = tuple(float(said.get(f"{colour}ChannelStdDev", 1)) for colour in colours)
    channels = order if len(colours) == 3 else "GRAY"
    size = {"height": layout.shape[1], "width": layout.shape[2]}
    return size | {"channels": channels, "scale": (high - low) / 255, "mean": mean, "std": std}


def _converted(root: Record, graph: GraphBuilder) -> Converted:
    nodes = _needed(root)
    if unknown := Counter(node.kind for node in nodes if node.kind not in (*RULES, *_INPUTS)):
        listed = ", ".join(f"{quoted(kind)} ({count})" for kind, count in sorted(unknown.items()))
        raise ValueError(f"these kinds of node are not supported: {listed}")
    lead = "time" if any(map(_has_state, nodes)) else "batch"
    names = dict(zip(root["inputIds"], root["inputNames"], strict=False))
    memories: dict[str, Memory] = {}
    for node in nodes:
        graph.prefix = f"{node['id']}/"
        try:
            if node.kind in _INPUTS:
                layout = _input_layout(node)
                x = graph.value(str(names.get(node["id"], "input")), np.float32, (lead, *layout.shape))
                memories[node["id"]] = Memory(x, layout)
            else:
                memories[node["id"]] = named(RULES[node.kind](Node(graph, node, memories)), node["id"])
        except (ValueError, *_MALFORMED) as error:
            cause = error if isinstance(error, ValueError) else f"it is malformed ({error!r})"
            raise ValueError(f"node {node['id']} ({node.kind}): {cause}") from error
    inputs = [memories[node["id"]] for node in nodes if node.kind in _INPUTS]
    if not inputs:
        raise ValueError("it has no output that depends on an input")
    results = [follow(edge, memories).value for edge in root["outputElements"]]
    outputs = list(zip(map(str, root["outputNames"]), results, strict=True))
    skeleton, arrays, _ = assemble(graph, "ell", [memory.value for memory in inputs], outputs)
    mark_time(skeleton)
    rates = [node["filters"]["rate"] for node in nodes if node.kind.endswith("FilterBankNode")]
    pictures = _preprocessing(root, inputs[0].layout) if len(inputs) == 1 and not rates else None
    version = max(int(node.get("_version", 0)) for node in nodes)
    return Converted(skeleton, arrays, version, pictures, {"rate": rates[0]} if rates else None)


def convert_file(path: Path) -> Converted:
    """The model in a file. Its first axis is `time` if it has state, and else `batch`."""
    graph = GraphBuilder(OPSET, MOST_ELEMENTS)
    try:
        return _converted(read_archive(path), graph)
    except (ValueError, *_MALFORMED) as error:
        cause = str(error).rstrip(".") if isinstance(error, ValueError) else f"it is malformed ({error!r})"
        raise ValueError(f"Cannot read '{path}': {cause}.") from error
    finally:
        graph.close()
