"""`Function.save` in ONNX: names, shapes, metadata, external files and refusals."""

import io
import json

import numpy as np
import onnx
import pytest

import cntk as C
from cntk._onnx import files
from recntk.check import Case, check_onnx
from tests.helpers import noise
from tests.onnx_export.agreement import FREE

ONNX = C.ModelFormat.ONNX


def saved(model):
    file = io.BytesIO()
    model.save(file, ONNX)
    return onnx.load_from_string(file.getvalue())


def shapes(values):
    return {x.name: [dim.dim_param or dim.dim_value for dim in x.type.tensor_type.shape.dim] for x in values}


def dense(seed=1):
    return C.layers.Dense(40, init=C.uniform(1, seed))(C.input_variable(30, name="x"))


def assert_file_computes(path, model):
    check_onnx(path, [Case({"x": noise(1, 30)}, [model.eval(noise(1, 30))])], 1e-5)


def test_names_and_shapes_are_those_of_the_release():
    x, free, frames = C.input_variable(4, name="x"), C.input_variable((FREE, 3)), C.sequence.input_variable(4, name="z")
    layer = C.layers.Dense(3, C.relu, name="layer")(x)
    outputs = [layer, C.layers.Recurrence(C.layers.LSTM(3), name="r")(frames), C.reduce_sum(free, 1, name="total")]
    graph = saved(C.combine(outputs)).graph
    assert shapes(graph.input) == {"x": [1, 4], "z": ["Sequence", 1, 4], free.uid: [1, "Sequence_1", 3]}
    inner = layer.root_function.block_root.output.uid
    assert shapes(graph.output) == {inner: [1, 3], "r_Output": ["Sequence", 1, 3], "total_Output": [1, "Sequence_1", 1]}
    assert [dim.denotation for dim in graph.input[1].type.tensor_type.shape.dim] == ["DATA_TIME", "DATA_BATCH", ""]
    assert f"<<<{inner}, {inner}>>>" in graph.doc_string


def test_every_name_keeps_a_node():
    x = C.input_variable(2, name="same")
    product = C.times(C.dropout(x, 0.5, name="dropped"), C.parameter((2, 2), 1, name="same"), name="product")
    model = saved(C.combine([C.alias(product + np.ones(2, np.float32), name="alias"), x, x]))
    assert {"dropped", "product", "alias"} <= {node.name for node in model.graph.node}
    ones = np.ones((1, 2), np.float32)
    check_onnx(model, [Case({"same": ones}, [ones * 3, ones, ones])])


def test_an_output_keeps_a_name_that_is_also_its_ops():
    graph = saved(C.relu(C.input_variable(2), name="relu")).graph
    assert [(node.name, *node.output) for node in graph.node] == [("relu", "relu_Output")]


def test_labels_travel_and_constants_are_listed():
    model = C.input_variable(2) * C.constant([1.0, 2], name="gain") + C.parameter(2, name="bias")
    model.custom_attributes.update({"recntk.labels": '["a", "b"]', "other": "stays behind"})
    written = saved(model)
    assert {tensor.name for tensor in written.graph.initializer} == {"gain", "bias"}
    found = {entry.key: json.loads(entry.value) for entry in written.metadata_props if entry.key != "recntk.checksum"}
    assert found == {"recntk.labels": ["a", "b"], "recntk.constants": ["gain"]}


def test_an_open_placeholder_becomes_an_input_and_stays_open():
    model = C.relu(C.placeholder(3, [C.Axis.default_batch_axis()], name="open")) * 2
    assert shapes(saved(model).graph.input) == {"open": [1, 3]}
    assert len(model.placeholders) == 1
    with pytest.raises(ValueError, match=r"shape .* is not known"):
        saved(C.layers.Dense(3))


def test_external_weights_are_replaced_with_their_model(tmp_path):
    path = tmp_path / "net[1].onnx"
    for seed in (1, 2):
        model = dense(seed)
        model.save(path, ONNX, use_external_files_to_store_parameters=True)
        assert len(list(tmp_path.iterdir())) == 2 and path.stat().st_size < 1000
        assert_file_computes(path, model)
    model.save(path, ONNX)
    assert list(tmp_path.iterdir()) == [path]
    with pytest.raises(ValueError, match="saved to a path"):
        model.save(io.BytesIO(), ONNX, True)


def test_weights_too_large_for_one_file_go_outside_unasked(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "LARGEST_FILE", 2000)
    model = dense()
    model.save(tmp_path / "net.onnx", ONNX)
    assert len(list(tmp_path.glob("net.onnx.*.data"))) == 1
    assert_file_computes(tmp_path / "net.onnx", model)


def test_one_message_lists_all_that_is_unsupported(tmp_path):
    class Twice(C.ops.functions.UserFunction):
        def __init__(self, x, name=""):
            super().__init__([x], name=name)

        def infer_outputs(self):
            return [C.output_variable(self.inputs[0].shape, np.float32, self.inputs[0].dynamic_axes)]

    x = C.sequence.input_variable(3)
    own = C.layers.Recurrence(lambda state, x: C.user_function(Twice(state + x)))(C.user_function(Twice(x)))
    model = C.combine([C.edit_distance_error(own, x), C.assign(C.parameter(2), C.constant(1, 2))])
    with pytest.raises(ValueError, match=r"Assign \(1\), EditDistanceError \(1\), \S*Twice \(2\)"):
        model.save(tmp_path / "net.onnx", ONNX)
    assert not list(tmp_path.iterdir())


def test_a_shared_layer_keeps_one_set_of_weights():
    layer = C.layers.Convolution2D(3, 2, pad=True)
    assert sorted(x.name for x in saved(layer(layer(C.input_variable((2, 4, 4))))).graph.initializer) == ["W", "b"]


def test_a_long_chain_needs_no_recursion():
    y = C.input_variable(1)
    for _ in range(1500):
        y = C.negate(y)
    assert len(saved(y).graph.node) == 1500
