"""Recurrent models, a frame at a time and unrolled."""

import numpy as np
import pytest

from recntk.c import compile_model, load
from tests.compile.graphs import Graph, ints, run_onnx

pytestmark = pytest.mark.usefixtures("quick_compiler")
SEQUENCE = np.random.default_rng(2).normal(size=(6, 1, 4)).astype(np.float32)


def layer(g, op, x, width=4, directions=1, rest=(), **attributes):
    rows = 5 * {"LSTM": 4, "GRU": 3, "RNN": 1}[op]
    weights = g.random(directions, rows, width), g.random(directions, rows, 5), g.random(directions, 2 * rows)
    return getattr(g, op)(x, *weights, *rest, hidden_size=5, **attributes)


def delay_line(g, x, **attributes):
    """A Scan whose first state adds up the frames, and whose second is the first one frame later."""
    body = Graph(prefix="body")
    total, late, frame = (body.input(name, None) for name in ("total", "late", "frame"))
    body.output("next_total", body.Tanh(body.Add(body.MatMul(total, body.random(4, 4)), frame)))
    body.output("next_late", total)
    body.output("both", body.Concat(late, frame, axis=1))
    return g.Scan(g.random(1, 4), g.random(1, 4), x, body=body.graph(), num_scan_inputs=1, results=3, **attributes)[2]


def test_frames_continue_a_sequence_until_reset(tmp_path):
    g = Graph()
    x = g.input("x", ["time", "batch", 4])
    start = g.Expand(g.random(1, 1, 5), g.Concat(ints(1), g.Shape(x, start=1, end=2), ints(5), axis=0))
    first = layer(g, "LSTM", x, rest=(None, start, start, g.random(1, 15)))
    g.output("stacked", layer(g, "GRU", g.Squeeze(first, ints(1)), width=5))
    g.output("reset first", layer(g, "GRU", x, linear_before_reset=1, clip=0.7))
    g.output(
        "coupled",
        layer(
            g,
            "LSTM",
            x,
            input_forget=1,
            activations=["HardSigmoid", "Softsign", "Tanh"],
            activation_alpha=[0.3],
            activation_beta=[0.4],
        ),
    )
    g.output("plain", layer(g, "RNN", x, activations=["Relu"]))
    g.output("scan", delay_line(g, x))
    assert compile_model(g.model(), tmp_path).is_recurrent
    model, other, expected = load(tmp_path), load(tmp_path), run_onnx(g.model(), {"x": SEQUENCE})
    for _ in range(2):
        frames = []
        for frame in SEQUENCE:
            frames.append(model.predict(frame))
            other.predict(-frame)
        for name, results in zip(expected, zip(*frames, strict=True), strict=True):
            np.testing.assert_allclose(np.concatenate(results), expected[name], atol=1e-5, err_msg=name)
        model.reset()


def test_time_may_follow_the_batch_and_the_output_may_be_the_last_frame(tmp_path):
    g = Graph()
    frames = layer(g, "LSTM", g.Transpose(g.input("x", ["batch", "time", 4]), perm=[1, 0, 2]))
    g.output("last", g.Gather(frames, np.int64(-1)))
    compile_model(g.model(), tmp_path)
    model = load(tmp_path)
    last = [model.predict(frame) for frame in SEQUENCE][-1]
    np.testing.assert_allclose(last, run_onnx(g.model(), {"x": SEQUENCE.reshape(1, 6, 4)})["last"], atol=1e-5)


def test_a_backward_layer_needs_a_fixed_length(tmp_path):
    g = Graph()
    x = g.input("x", ["time", "batch", 4])
    for name, result in zip(
        "yhc", layer(g, "LSTM", x, directions=2, direction="bidirectional", results=3), strict=True
    ):
        g.output(name, result)
    g.output("scan", delay_line(g, x, scan_input_directions=[1], scan_output_axes=[1]))
    with pytest.raises(ValueError, match=r"LSTM.*backwards in time.*--input-shape"):
        compile_model(g.model(), tmp_path)
    assert not compile_model(g.model(), tmp_path, input_shapes=(6, 1, 4)).is_recurrent
    expected = run_onnx(g.model(), {"x": SEQUENCE}).values()
    for pair in zip(load(tmp_path).predict(SEQUENCE), expected, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-5, strict=True)


def test_a_free_batch_is_not_taken_for_time(tmp_path):
    g = Graph()
    g.output("y", layer(g, "GRU", g.input("x", [1, "batch", 4])))
    assert not compile_model(g.model(), tmp_path).is_recurrent


def test_images_with_a_time_axis_need_no_state(tmp_path):
    g = Graph()
    images = g.Reshape(g.input("x", ["time", "batch", 2, 5, 5]), ints(-1, 2, 5, 5))
    g.output("y", g.Reshape(g.Conv(images, g.random(3, 2, 5, 5)), g.Concat(g.Shape("x", end=2), ints(3), axis=0)))
    result = compile_model(g.model(), tmp_path)
    assert (result.is_recurrent, result.inputs, result.outputs) == (False, {"x": (1, 1, 2, 5, 5)}, {"y": (1, 1, 3)})


@pytest.mark.parametrize("axis", [0, 1])
def test_a_model_that_looks_across_frames_is_refused(tmp_path, axis):
    g = Graph()
    x = g.input("x", ["first", "second", 4])
    g.output("y", g.Resize(x, None, np.float32([2 - axis, 1 + axis, 1]), mode="linear"))
    with pytest.raises(RuntimeError, match=r"output 'y'.*frames.*--input-shape"):
        compile_model(g.model(), tmp_path / "out")
    g.output("z", g.Softmax(x, axis=axis))
    with pytest.raises(ValueError, match=r"Softmax .* pools over the frames.*--input-shape"):
        compile_model(g.model(), tmp_path / "out")
    assert not any(tmp_path.iterdir())


FAR_REACHING = {
    "looks ahead": lambda g, x: g.Conv(
        g.Transpose(x, perm=[1, 2, 0]), g.random(1, 4, 3), dilations=[9], pads=[9, 9]
    ),
    "Pad .* looks ahead": lambda g, x: g.Pad(x, ints(-9, 0, 0, 9, 0, 0)),
    "uses the numbers of the frames": lambda g, x: g.Where(
        g.Unsqueeze(g.Less(g.Range(np.int64(0), g.Gather(g.Shape(x), np.int64(0)), np.int64(1)), ints(9)), ints(1, 2)),
        x,
        0.0,
    ),
}  # fmt: skip


@pytest.mark.parametrize("fault", FAR_REACHING)
def test_a_reach_beyond_the_checks_frames_is_refused(tmp_path, fault):
    g = Graph()
    g.output("y", FAR_REACHING[fault](g, g.input("x", ["time", 1, 4])))
    with pytest.raises(ValueError, match=f"{fault}.*--input-shape"):
        compile_model(g.model(), tmp_path)
