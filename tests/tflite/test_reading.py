import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recntk.formats.tflite.convert import to_onnx
from recntk.formats.tflite.network import read_network
from recntk.models import open_model
from tests.compile.graphs import run_onnx
from tests.tflite.writing import NONE, RELU6, SAME, Sampler, Writer

X = np.random.default_rng(0).normal(0, 3, (1, 4, 5, 2)).astype(np.float32)


def results(w, x=X):
    return list(run_onnx(to_onnx(read_network(w.content())), {"t0": x}).values())


def small():
    w = Sampler(0)
    w.pool("MAX_POOL_2D", w.depthwise(w.conv(w.x, 2, (1, 2)), (2, 1)), (2, 2), 2, SAME)
    return w


def test_a_float_convolution_pads_at_the_end_and_takes_float16_weights():
    w, weights = Writer(), np.float16(np.arange(12).reshape(3, 2, 1, 2) / 8)
    x, stored = w.input(X.shape), w.op("DEQUANTIZE", [weights], weights.shape)
    w.op("CONV_2D", [x, stored, np.float32([1, 2, 3])], (1, 4, 3, 3), options=(SAME, 2, 1, RELU6))
    padded = np.pad(X, [(0, 0), (0, 1), (0, 0), (0, 0)])[:, :, ::2]
    expected = sum(padded[:, row : row + 4] @ weights[:, row, 0].T for row in (0, 1)) + np.float32([1, 2, 3])
    np.testing.assert_allclose(results(w)[1], expected.clip(0, 6), atol=1e-5)


def test_ops_after_a_window_follow_its_layout():
    w = Writer()
    x = w.op("MAX_POOL_2D", [w.input(X.shape)], X.shape, options=(SAME, 1, 1, 1, 1))
    w.op("MUL", [x, np.float32([2, -1])], X.shape)
    w.op("SQUARED_DIFFERENCE", [x, np.float32(np.arange(5)[:, None])], X.shape)
    w.op("CONCATENATION", [x, 0], (1, 4, 10, 2), options=(-2, NONE))
    w.op("MIRROR_PAD", [x, [[0, 0], [1, 0], [0, 2], [0, 0]]], (1, 5, 7, 2))
    w.op("SUM", [x, [-1]], (1, 4, 5))
    w.op("MEAN", [x, [2, 1]], (1, 2))
    w.op("SLICE", [x, [0, 1, 2, 0], [1, 2, -1, 1]], (1, 2, 3, 1))
    w.op("PACK", [x, x], (1, 2, 4, 5, 2), options=(2, 1))
    w.op("UNPACK", [x], (1, 4, 5), options=(2, 3), count=2)
    w.op("RESIZE_BILINEAR", [x, [7, 5]], (1, 7, 5, 2), options=(None, None, np.int8(1)))
    between = np.insert(X, [1, 2, 3], (X[:, :-1] + X[:, 1:]) / 2, 1)
    expected = [X, X * [2, -1], (X - np.arange(5)[:, None]) ** 2, np.concatenate([X, X], 2)]
    expected += [np.pad(X, [(0, 0), (1, 0), (0, 2), (0, 0)], "reflect"), X.sum(-1), X.mean((1, 2)), X[:, 1:3, 2:, :1]]
    for got, want in zip(results(w), [*expected, np.stack([X, X], 1), X[..., 0], X[..., 1], between], strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_quantized_ends_take_and_give_real_numbers(tmp_path):
    w = Writer()
    w.op("QUANTIZE", [w.input((1, 3), (0.5, 200), "uint8")], (1, 3), (1.0, 0))
    (tmp_path / "model.bin").write_bytes(w.content())
    model = open_model(tmp_path / "model.bin")
    assert model.format == "TensorFlow Lite"
    assert np.ravel(model.run([[np.float32([-200, 2.1, 100]).reshape(model.spec.inputs[0].shape)]])).tolist() == [
        -100,
        2,
        28,
    ]


def test_a_reshapes_computed_shape_is_not_needed():
    w = Writer()
    shape = w.op("SHAPE", [x := w.input(X.shape)], (4,))
    w.outputs = [w.op("RESHAPE", [x, shape], (1, 40))]
    np.testing.assert_array_equal(results(w)[0], X.reshape(1, 40))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w.op("SVDF", [0], (1, 3)), r"these ops are not supported: SVDF \(1\)"),
        (lambda w: w.tensor((2**20, 2**20)), "the limit is 2 GiB"),
        (lambda w: w.tensor((1,) * 9), "9 axes in a tensor, and the limit is 8"),
        (lambda w: w.tensor((9,), data=np.zeros(2, np.int8)), r"shape \(9,\) and type int8 has 2 bytes"),
        (lambda w: w.input((3,), (1.0, 0), "int16"), "only 8 bits"),
        (lambda w: w.op("TANH", [w.tensor((3,))], (3,)), "TANH.*nothing before it computes"),
        (lambda w: w.op("TANH", [0], (5,)), "do not fit their tensors"),
        (lambda w: w.outputs.append(99), "refers to tensor 99"),
    ],
)
def test_errors_name_the_file_and_the_cause(tmp_path, change, message):
    change(w := small())
    (tmp_path / "bad.tflite").write_bytes(w.content())
    with pytest.raises(ValueError, match=f"bad.tflite.*{message}"):
        open_model(tmp_path / "bad.tflite")


CONTENT = small().content()


@settings(max_examples=80)
@given(st.dictionaries(st.integers(0, len(CONTENT) - 1), st.integers(0, 255), max_size=3), st.integers(-3, 3))
def test_a_damaged_file_is_read_or_refused(changes, cut):
    data = bytearray(CONTENT)
    for place, byte in changes.items():
        data[place] = byte
    try:
        model = to_onnx(read_network(bytes(data[: len(data) - max(cut, 0) ** 6])))
    except ValueError:
        assert changes or cut > 0
    else:
        assert model.ByteSize() < 10 * len(CONTENT)
