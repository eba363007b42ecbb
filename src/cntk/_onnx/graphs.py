"""Looking into an ONNX graph, and cutting it down to what some of its tensors need."""

from __future__ import annotations

import copy
import graphlib
from collections.abc import Iterable, Iterator, Mapping, Sequence

import onnx
from onnx import helper

from cntk._onnx.quantized import QUANTIZED

_STANDARD_DOMAINS = ("", "ai.onnx")


def opset_of(model: onnx.ModelProto | onnx.FunctionProto, default: int = 1) -> int:
    """The version of the standard ops."""
    return next((entry.version for entry in model.opset_import if entry.domain in _STANDARD_DOMAINS), default)


def metadata_of(model: onnx.ModelProto) -> dict[str, str]:
    """The model's metadata by key."""
    return {entry.key: entry.value for entry in model.metadata_props}


def op_of(node: onnx.NodeProto) -> str:
    """A node's op, after its domain if that is not the standard one."""
    return node.op_type if node.domain in _STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"


def axis_of(axis: int, rank: int) -> int:
    """An axis counted from the front."""
    if not -rank <= axis < rank:
        raise ValueError(f"there is no axis {axis} in a tensor of rank {rank}")
    return axis % rank


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    """The bodies of a loop, or the branches of a condition."""
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """These nodes, and those of their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def names_read(node: onnx.NodeProto) -> set[str]:
    """The node's inputs, and the tensors that its subgraphs take from outside."""
    names = set(node.input)
    for graph in subgraphs(node):
        own = {info.name for info in graph.input} | {tensor.name for tensor in graph.initializer}
        own.update(*(each.output for each in graph.node))
        names |= {output.name for output in graph.output}.union(*map(names_read, graph.node)) - own
    return names - {""}


def needed_nodes(nodes: Sequence[onnx.NodeProto], results: Iterable[str]) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes on which the named tensors depend, each after those it reads, and all names that are then read."""
    wanted, reads = set(results), [names_read(node) for node in nodes]
    makers = {name: at for at, node in enumerate(nodes) for name in node.output}
    sources: dict[int, list[int]] = {}
    waiting = [makers[name] for name in wanted if name in makers]
    while waiting:
        if (at := waiting.pop()) not in sources:
            sources[at] = sorted(makers[name] for name in reads[at] if name in makers)
            waiting += sources[at]
    kept = sorted(sources)
    if any(source >= at for at in kept for source in sources[at]):
        try:
            kept = list(graphlib.TopologicalSorter({at: sources[at] for at in kept}).static_order())
        except graphlib.CycleError:
            raise ValueError("its graph contains a cycle") from None
    return [nodes[at] for at in kept], wanted.union(*(reads[at] for at in kept))


def cut(model: onnx.ModelProto, outputs: Mapping[str, str]) -> onnx.ModelProto:
    """A model with only the nodes, weights and inputs that these outputs need.

    `outputs` maps the name of each new output to that of a tensor in the main graph.
    """
    old = model.graph
    nodes, read = needed_nodes(old.node, outputs.values())
    result = onnx.ModelProto(**{field.name: value for field, value in model.ListFields() if field.name != "graph"})
    graph, known = result.graph, {info.name: info for info in (*old.value_info, *old.input, *old.output)}
    graph.name = old.name
    graph.node.extend(nodes)
    graph.node.extend(
        helper.make_node("Identity", [tensor], [name]) for name, tensor in outputs.items() if name != tensor
    )
    graph.input.extend(info for info in old.input if info.name in read)
    graph.initializer.extend(tensor for tensor in old.initializer if tensor.name in read)
    graph.sparse_initializer.extend(tensor for tensor in old.sparse_initializer if tensor.values.name in read)
    graph.value_info.extend(info for info in old.value_info if info.name in read and info.name not in outputs)
    for name, tensor in outputs.items():
        graph.output.append(known.get(tensor) or onnx.ValueInfoProto())
        graph.output[-1].name = name
    return result


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model with the functions that it defines written out."""
    import onnx.inliner

    return onnx.inliner.inline_local_functions(model) if model.functions else model


def _inferred(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        return onnx.shape_inference.infer_shapes(model, data_prop=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return model


def with_shapes(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model with the shapes that can be inferred. For the quantized ops that ONNX lacks, float ops stand in."""
    if not any(op_of(node) in QUANTIZED for node in model.graph.node):
        return _inferred(model)
    plain = copy.copy(model)
    for node in plain.graph.node:
        form, is_last = QUANTIZED.get(op_of(node)), any(a.name == "channels_last" and a.i for a in node.attribute)
        # Without a scale for its result, the op gives another type than its operands have.
        if form and any(node.input[form.result : form.result + 1]) and not is_last:
            node.input[:] = [*node.input[: form.plain], *node.input[form.operands]]
            node.op_type, node.domain = form.op, ""
    shaped = _inferred(plain)
    shaped.graph.ClearField("node")
    shaped.graph.node.extend(model.graph.node)
    return shaped
