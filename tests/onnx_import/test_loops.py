"""Recurrent ops, Scan, Loop, If and functions."""

import numpy as np
import pytest

import cntk as C
from recntk.models import to_onnx
from tests.helpers import assert_close, noise
from tests.onnx_import.graphs import compare, expected, loaded, parsed


@pytest.mark.parametrize("shape", ["5, 3, 2", "t, 3, 2"])
@pytest.mark.parametrize(
    ("gates", "node"),
    [
        (4, 'y, h = LSTM <hidden_size = 4, direction = "bidirectional"> (x, w, r, b, lengths, h0, h0, p)'),
        (4, 'y, h = LSTM <hidden_size = 4, direction = "bidirectional", clip = 0.3, input_forget = 1> (x, w, r)'),
        (3, 'y, h = GRU <hidden_size = 4, direction = "bidirectional", linear_before_reset = 1> (x, w, r, b, , h0)'),
        (3, 'y, h = GRU <hidden_size = 4, direction = "bidirectional"> (x, w, r, b, lengths)'),
        (1, 'y, h = RNN <hidden_size = 4, direction = "bidirectional", activations = ["Relu", "Tanh"]> (x, w, r, b)'),
    ],
)
def test_cells(shape, gates, node):
    weights = {"w": noise(2, 4 * gates, 2), "r": noise(2, 4 * gates, 4), "b": noise(2, 8 * gates), "p": noise(2, 12)}
    weights |= {"h0": noise(2, 3, 4), "lengths": np.int32([5, 1, 3])}
    compare(parsed(f"(float[{shape}] x) => (y, h) {{ {node} }}", **weights))


@pytest.mark.parametrize("shape", ["2, 5, 3", "n, 5, 3", "n, t, 3"])
@pytest.mark.parametrize("way", [0, 1])
def test_scan(shape, way):
    text = f"""(float[{shape}] x) => (last, y) {{
        first = ReduceMax <keepdims = 0> (x, one)
        last, y = Scan <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],
            scan_input_directions = [{way}], scan_output_directions = [{way}],
            body = step (float[?, 3] old, float[?, 3] frame) => (float[?, 3] new, float[?, 3] shown) {{
                mixed = MatMul (old, w) new = Add (mixed, frame) shown = Tanh (old)
            }}> (first, x) }}"""
    z = compare(parsed(text, w=noise(3, 3), one=[1]))
    assert z.outputs[1].has_sequence_axis() == ("t" in shape)


@pytest.mark.parametrize("shape", ["5, 3", "time, 3"])
def test_a_loop_over_the_rows_of_its_input(shape):
    text = f"""(float[{shape}] x) => (total, y) {{
        size = Shape <end = 1> (x) count = Squeeze (size)
        total, y = Loop <body = step (int64 i, bool going, float[3] old) => (bool more, float[3] new, float[3] shown) {{
            more = Identity (going) row = Gather (x, i) new = Add (old, row) shown = Neg (new)
        }}> (count, yes, start) }}"""
    compare(parsed(text, start=noise(3), yes=True))


def test_a_loop_that_data_ends_is_refused():
    text = """(float x) => (y) { y = Loop <body = step (int64 i, bool going, float old) => (bool more, float new) {
        new = Add (old, old) more = Less (new, limit) }> (, yes, x) }"""
    with pytest.raises(ValueError, match="Loop node 'y': data decides when it ends"):
        loaded(parsed(text, yes=True, limit=np.float32(9)))


@pytest.mark.parametrize("level", [-1, 1])
def test_a_branch_that_data_decides(level):
    text = """(float[2] x, float level) => (y) { c = Less (level, zero) y = If <
        then_branch = a () => (float[2] u) { u = Exp (x) }, else_branch = b () => (float[2] v) { v = Neg (x) }> (c) }"""
    compare(parsed(text, zero=np.float32(0)), level=np.array(level, np.float32))


def test_a_function_of_the_model():
    text = """(float[n, 4] x) => (y) { a = own.Leak <slope = 0.3> (x) y = own.Leak <slope = 2.0> (a) }
        <domain: "own", opset_import: ["" : 18]> Leak <slope> (x) => (y) {
            y = LeakyRelu <alpha: float = @slope> (x) }"""
    compare(parsed(text))


def odd_cell(x):
    weight = C.parameter(init=noise(3, 3))
    return C.layers.Recurrence(lambda h, frame: C.sin(C.times(h, weight)) * 0.5 + frame, go_backwards=True)(x)


MODELS = {
    "scan": odd_cell,
    "peepholes": lambda x: C.layers.Recurrence(C.layers.LSTM(4, use_peepholes=True), initial_state=0.1)(x),
    "projected": lambda x: C.layers.Fold(C.layers.LSTM(2, cell_shape=4))(x),
    "backwards": lambda x: C.layers.Fold(C.layers.GRU(2), go_backwards=True)(x),
    "delayed": lambda x: C.sequence.past_value(x, time_step=2) * C.sequence.future_value(x),
    "attended": lambda x: C.sequence.reduce_sum(C.sequence.softmax(x) * x),
    "sliced": lambda x: C.sequence.slice(x, 1, -1),
}


@pytest.mark.parametrize("name", MODELS)
def test_converted_sequence_models_come_back(name, tmp_path):
    z, data = MODELS[name](C.sequence.input_variable(3, name="x")), noise(2, 5, 3)
    z.save(tmp_path / "model")
    back = loaded(to_onnx(tmp_path / "model"))
    assert back.arguments[0].has_batch_axis()
    assert_close(np.asarray(back.eval(data)), np.asarray(z.eval(data)))


@pytest.mark.parametrize("name", MODELS)
def test_saved_sequence_models_come_back_with_static_axes(name, tmp_path):
    z, data = MODELS[name](C.sequence.input_variable(3, name="x")), noise(5, 1, 3)
    z.save(tmp_path / "model.onnx", format=C.ModelFormat.ONNX)
    back = C.load_model(tmp_path / "model.onnx")
    assert (back.arguments[0].shape, back.arguments[0].dynamic_axes) == ((C.FreeDimension, 1, 3), ())
    assert_close(back.eval(data), expected(to_onnx(tmp_path / "model.onnx"), {"x": data})[0])
