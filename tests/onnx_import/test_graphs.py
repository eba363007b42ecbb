"""The shared ONNX plumbing: what a graph's outputs need, and which axes are the batch and time."""

import numpy as np
import onnx
import pytest

from cntk._onnx.graphs import cut, needed_nodes
from cntk._onnx.ports import input_ports, output_ports
from cntk._onnx.runtime import Session
from tests.helpers import assert_close, noise
from tests.onnx_import.graphs import parsed


def test_needed_nodes_are_put_in_order_and_subgraphs_count_as_readers():
    text = """(float[2] x, bool c, float[2] other) => (y) {
        y = If (c) <then_branch = a () => (y) { y = Neg (late) }, else_branch = b () => (dead) { dead = Abs (x) }>
        dead = Exp (other) late = Relu (x) }"""
    nodes, read = needed_nodes(parsed(text).graph.node, ["y"])
    assert ([node.op_type for node in nodes], read) == (["Relu", "If"], {"x", "c", "late", "y"})


@pytest.mark.parametrize(
    "body",
    [
        "a = Relu (x) y = Neg (a)",
        "y = Neg (a) a = Relu (x)",
        "a = Relu (x) b = Exp (a) c = Abs (b) y = Neg (a)",
    ],
)
def test_order_and_dead_nodes_make_no_difference(body):
    nodes, read = needed_nodes(parsed(f"(float[2] x) => (y) {{ {body} }}").graph.node, ["y"])
    assert ([node.op_type for node in nodes], read) == (["Relu", "Neg"], {"x", "a", "y"})


def test_a_cut_keeps_only_what_its_outputs_need():
    text = "(float[n, 3] x, float[n, 2] labels) => (loss) { h = MatMul (x, w) s = Mul (h, v) loss = Sub (s, labels) }"
    model, x = parsed(text, w=noise(3, 2), v=noise(2)), noise(4, 3)
    onnx.helper.set_model_props(model, {"key": "value"})
    part = cut(model, {"features": "h"})
    assert [port.name for port in (*input_ports(part.graph), *output_ports(part.graph))] == ["x", "features"]
    assert ([tensor.name for tensor in part.graph.initializer], part.metadata_props) == (["w"], model.metadata_props)
    assert_close(Session(part).run({"x": x})[0], np.matmul(x, noise(3, 2)))


@pytest.mark.parametrize(
    ("shape", "axes", "sample"),
    [
        ("n, 3, h, w", ("batch",), (3, -1, -1)),
        ("1, 4", ("batch",), (4,)),
        ("3, 8, 8", (), (3, 8, 8)),
        ("4", (), (4,)),
        ("n, seq_len, 4", ("batch", "sequence"), (4,)),
        ("t, batch, 4", ("sequence", "batch"), (4,)),
        ("Sequence, 1, 4", ("sequence", "batch"), (4,)),
        ("time, 4", ("sequence",), (4,)),
    ],
)
def test_the_dynamic_axes_of_a_port(shape, axes, sample):
    (port,) = input_ports(parsed(f"(float[{shape}] x) => (y) {{ y = Relu (x) }}").graph)
    assert (port.dynamic_axes, port.sample_shape) == (axes, sample)


def test_a_recurrent_layer_tells_time_from_the_batch():
    text = "(float[a, b, 3] x) => (y) { y = RNN <hidden_size = 2> (x, w, r) }"
    (port,) = input_ports(parsed(text, w=noise(1, 2, 3), r=noise(1, 2, 2)).graph)
    assert port.dynamic_axes == ("sequence", "batch")
