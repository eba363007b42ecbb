"""The builder that the exporter and the readers of other formats share."""

import gc
import weakref
from contextlib import closing

import numpy as np
import onnx
import pytest

import cntk as C
from cntk._onnx.arrays import dim, product, reduce, reshape, transpose
from cntk._onnx.assembly import assemble, with_initializers
from cntk._onnx.builder import GraphBuilder, apply
from cntk._onnx.graphs import all_nodes
from cntk._onnx.runtime import Session
from cntk._onnx_export.model import export
from cntk._onnx_export.options import Options

X = np.float32([[1, -2, 3], [4, 5, -6]])


def start(opset=18):
    return GraphBuilder(opset).value("x", np.float32, ["rows", 3])


def finish(x, *results):
    skeleton, arrays, _ = assemble(x.graph, "test", [x], [(f"y{k}", y) for k, y in enumerate(results)])
    model = with_initializers(skeleton, arrays)
    onnx.checker.check_model(model, full_check=True)
    return model


def ops(model):
    return [node.op_type for node in all_nodes(model.graph.node)]


def branch(graph, compute):
    first = len(graph.nodes)
    return graph.body(first, [], [compute()])


def choose(x, then, otherwise):
    graph, test = x.graph, apply("Greater", reduce("Sum", x, [0, 1]), 0)
    sides = {"then_branch": branch(graph, then), "else_branch": branch(graph, otherwise)}
    return graph.add_control("If", [test], [graph.value("chosen", x.dtype, x.shape)], **sides)[0]


def test_types_are_inferred_and_constants_folded():
    x = start()
    y = apply("MatMul", x, transpose(x.graph.weight(X, "w"), [1, 0]) * 2)
    assert (y.dtype, y.shape) == (np.float32, ("rows", 2))
    model = finish(x, y)
    assert ops(model) == ["MatMul"] and [tensor.name for tensor in model.graph.initializer] == ["w"]
    np.testing.assert_array_equal(Session(model).run({"x": X})[0], X @ X.T * 2)


def test_a_node_that_onnx_refuses_is_refused_at_once():
    x = start()
    with pytest.raises(ValueError, match="ONNX refuses MatMul in opset 18"):
        apply("MatMul", x, X)


@pytest.mark.parametrize(("opset", "attributes"), [(13, ["axes", "keepdims"]), (18, ["keepdims"])])
def test_an_older_opset_gets_an_attribute_for_an_input(opset, attributes):
    x = start(opset)
    (node,) = finish(x, reduce("Max", x, [1])).graph.node
    assert sorted(attribute.name for attribute in node.attribute) == attributes


def test_reshapes_by_dims_cancel():
    x = start()
    assert reshape(reshape(x, [product([dim(x, 0), 3])]), [dim(x, 0), 3]) is x


def test_equal_nodes_are_merged_but_equal_weights_and_pinned_nodes_are_not():
    x = start()
    a, b, pinned = x.graph.weight(X[0], "a"), x.graph.weight(X[0], "b"), apply("Neg", x)
    pinned.name, pinned.pinned = "kept", True
    model = finish(x, (x + a) * (x + a), x + b, apply("Neg", x) + pinned)
    assert sorted(ops(model)) == ["Add", "Add", "Add", "Mul", "Neg", "Neg"]
    assert [tensor.name for tensor in model.graph.initializer] == ["a", "b"]
    assert "kept" in [node.name for node in model.graph.node]


def test_what_only_an_unused_body_reads_is_dropped():
    x = start()
    outer = apply("Exp", x)
    choose(x, lambda: choose(x, lambda: outer + 2, lambda: x), lambda: outer)
    assert ops(finish(x, apply("Neg", x))) == ["Neg"]


def test_names_differ_across_bodies():
    x = start()
    model = finish(x, (choose(x, lambda: (x + 2) + (x + 2), lambda: x * 3) + 4) * 5)
    names = [name for node in all_nodes(model.graph.node) for name in node.output]
    names += [tensor.name for tensor in model.graph.initializer]
    assert len(set(names)) == len(names) and ops(model).count("Add") == 3
    np.testing.assert_array_equal(Session(model).run({"x": X})[0], (X * 2 + 8) * 5)


def test_weights_are_neither_copied_nor_kept():
    array = np.ones((3, 100), np.float32)
    alive = weakref.ref(array)
    gc.disable()
    try:
        with closing(GraphBuilder(18)) as graph:
            x = graph.value("x", np.float32, ["rows", 100])
            y = apply("MatMul", x, transpose(graph.weight(array, "w"), [1, 0]))
            assert np.shares_memory(assemble(graph, "test", [x], [("y", y)]).arrays["w"], array)
        del array, y
        assert alive() is None
    finally:
        gc.enable()


def test_an_export_leaves_arithmetic_on_parameters_to_the_model():
    w = C.parameter(3, 1, name="w")
    exported = export((C.input_variable(3) * C.exp(w[0:1]) + w)._node, Options())
    assert ops(exported.skeleton) == ["Slice", "Exp", "Mul", "Add"] and exported.arrays["w"].shape == (3,)
