"""Quantized ONNX, quantizing float models, and budgets. tests/tflite holds the arithmetic against TFLite Micro's."""

import numpy as np
import onnx
import pytest
import scipy.io.wavfile
from onnx import TensorProto, helper
from PIL import Image

import cntk as C
from recntk.c import compile_model, footprint, load
from recntk.cli.options import byte_count
from recntk.evaluate.quantization import TypicalData
from tests.compile.graphs import Graph, relu_model, run_onnx

pytestmark = pytest.mark.usefixtures("quick_compiler")
F, U8, I8 = np.float32, np.uint8, np.int8


def mobile_net():
    g = Graph()
    x = g.HardSwish(g.norm(g.Conv(g.input("x", ["n", 3, 9, 9]), g.random(8, 3, 3, 3), pads=[1] * 4, strides=[2, 2]), 8))
    y = g.Clip(g.Conv(x, g.random(8, 1, 3, 3), group=8, pads=[1] * 4), 0.0, 6.0)
    gate = g.HardSigmoid(g.Conv(g.GlobalAveragePool(y), g.random(8, 8, 1, 1), g.random(8)))
    y = g.Relu(g.Add(g.Conv(g.Mul(y, gate), g.random(8, 8, 1, 1)), x))
    y = g.AveragePool(g.MaxPool(y, kernel_shape=[2, 2]), kernel_shape=[3, 3], pads=[1] * 4)
    g.output("y", g.Gemm(g.Flatten(y), g.random(128, 5), g.random(5)))
    return g.model(), g.random(20, 3, 9, 9)


def test_a_mobile_net_is_quantized_whole_and_stays_close(tmp_path):
    model, samples = mobile_net()
    result = compile_model(model, tmp_path, int8=True, calibrate=samples)
    (before, after), expected = result.calibrated, run_onnx(model, {"x": samples})["y"]
    assert result.float_layers == []
    np.testing.assert_allclose(before, expected, atol=1e-4)
    assert 0 < abs(after - before).max() < 0.03 * abs(expected).max()
    np.testing.assert_array_equal(load(tmp_path).predict(samples[3]), after[3:4])
    assert footprint(model, target="host", int8=True).ram_bytes == result.ram_bytes
    assert "void model_predict_int8(const int8_t *input, int8_t *output);" in (tmp_path / "model.h").read_text()


def test_a_recurrence_stays_in_floats_between_quantized_layers(tmp_path):
    layers = [C.layers.Dense(6, C.tanh), C.layers.Recurrence(C.layers.GRU(5)), C.layers.Dense(3)]
    net = C.layers.Sequential(layers)(C.sequence.input_variable(4))
    samples = [np.random.default_rng(n).normal(size=(n, 4)).astype(F) for n in range(1, 12)]
    result = compile_model(net, tmp_path, int8=True, calibrate=samples, check=False)
    expected = np.concatenate(net.eval(samples))
    assert result.float_layers
    np.testing.assert_allclose(result.calibrated[0], expected, atol=1e-5)
    np.testing.assert_allclose(result.calibrated[1], expected, atol=0.03 * abs(expected).max())


def test_weights_of_a_silent_input_do_not_coarsen_the_others(tmp_path):
    g = Graph()
    g.output("y", g.MatMul(g.input("x", ["n", 64]), g.random(64, 4) * F([100, *[1] * 63])[:, None]))
    samples = g.random(20, 64) * F([0, *[1] * 63])
    before, after = compile_model(g.model(), tmp_path, int8=True, calibrate=samples, check=False).calibrated
    assert np.std(after - before) < 0.05 * np.std(before)


def test_the_bias_makes_up_for_rounded_weights(tmp_path):
    g = Graph()
    g.output("y", g.MatMul(g.input("x", ["n", 200]), F([[1, -1], *[[0.003, -0.003]] * 199])))
    samples = g.generator.uniform(0.9, 1, (10, 200))
    before, after = compile_model(g.model(), tmp_path, int8=True, calibrate=samples, check=False).calibrated
    np.testing.assert_allclose(after, before, atol=0.03)


def test_a_running_mean_is_not_rounded(tmp_path):
    x, earlier = C.layers.Dense(3, init=1)(C.sequence.input_variable(2)), C.placeholder()
    mean = 0.999 * C.sequence.past_value(earlier) + 0.001 * x
    mean.replace_placeholders({earlier: mean.output})
    samples = [np.ones((200, 2), F)]
    before, after = compile_model(
        C.layers.Dense(2, init=1)(mean), tmp_path, int8=True, calibrate=samples, check=False
    ).calibrated
    np.testing.assert_allclose(after, before, atol=0.02 * before.max())


def test_each_form_of_quantized_onnx_is_within_a_step_of_onnx_runtime(tmp_path):
    g, grid, wide = Graph(), (F(0.01), U8(120)), (F(0.03), U8(100))
    weights, scales = g.generator.integers(-60, 60, (4, 2, 3, 3), I8), F([0.01, 0.02, 0.005, 0.01])
    q = g.QuantizeLinear(g.input("x", [1, 2, 6, 6]), *grid)
    x = g.DequantizeLinear(q, *grid)
    maps = g.QLinearConv(q, *grid, weights, scales, np.zeros(4, I8), *wide, np.int32([900, -40, 0, 7]), pads=[1] * 4)
    g.output("conv", maps)
    g.output("one_scale", g.QLinearConv(q, *grid, weights, F(0.01), I8(0), *wide, np.int32([900, -40, 0, 7])))
    g.output(
        "dense",
        g.QGemm(
            g.Flatten(q),
            *grid,
            weights.reshape(1, 72),
            F(0.01),
            I8(0),
            np.int32([70]),
            *wide,
            transB=1,
            domain="com.microsoft",
        ),
    )
    g.output("pool", g.MaxPool(q, kernel_shape=[2, 2], pads=[1, 0, 0, 1]))
    g.output("product", g.QLinearMatMul(q, *grid, U8(weights.reshape(6, 12) + 100), F(0.01), U8(100), *wide))
    g.output("sum", g.QLinearAdd(q, *grid, U8([0, 9, 99, 255, 3, 4]), *wide, *wide, domain="com.microsoft"))
    g.output("mean", g.QLinearGlobalAveragePool(q, *grid, F(0.002), U8(128), domain="com.microsoft"))
    g.output("joined", g.QuantizeLinear(g.Concat(x, g.DequantizeLinear(q, *wide), axis=1), F(0.05), I8(3)))
    g.output(
        "padded", g.QuantizeLinear(g.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1), *grid)
    )
    g.output("erf", g.QuantizeLinear(g.Erf(x), *grid))
    uneven = g.DequantizeLinear(U8(weights * 2 + 125), F(0.01), U8(60))
    g.output("too_wide", g.QuantizeLinear(g.Conv(x, uneven), F(0.1), U8(128)))
    g.output("by_channel", g.QuantizeLinear(x, F([0.1, 0.02]), I8([0, 5])))
    g.output("from_bytes", g.DequantizeLinear(g.input("bytes", [3], TensorProto.UINT8), F(2), U8(7)))
    model, feeds = g.model(), {"x": g.random(1, 2, 6, 6), "bytes": U8([0, 8, 255])}
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    result = compile_model(model, tmp_path)
    assert [label.split()[0] for label in result.float_layers] == ["Conv", "QuantizeLinear"]
    for got, (name, want) in zip(load(tmp_path).predict(*feeds.values()), run_onnx(model, feeds).items(), strict=True):
        assert abs(got - want).max() <= 1, name
        assert np.mean(got != want) < 0.15, name
    with pytest.raises(ValueError, match="quantized already"):
        compile_model(model, tmp_path, int8=True, calibrate={name: [x] for name, x in feeds.items()})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"int8": True}, "go together"),
        ({"calibrate": [0]}, "go together"),
        ({"int8": True, "calibrate": []}, "at least one"),
        (
            {"int8": True, "calibrate": np.zeros((2, 9, 9, 3))},
            r"\(1, 3, 9, 9\), but calibration sample 1 has \(9, 9, 3",
        ),
        ({"int8": True, "calibrate": np.full((1, 3, 9, 9), np.nan)}, "not a finite number"),
        ({"flash": 2000}, r"of flash, and may take 2.0 KiB. The largest weights: Gemm \S+ \(\S+ KiB\), .*--int8"),
        ({"ram": 2000}, r"of RAM with its stack, and may take 2.0 KiB. The layers .*: \w+ [^,]+ KiB\), "),
    ],
)
def test_refusals_come_before_the_c_compiler(tmp_path, monkeypatch, options, message):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(ValueError, match=message):
        compile_model(mobile_net()[0], tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_the_code_counts_against_the_flash_too(tmp_path):
    with pytest.raises(ValueError, match="of flash"):
        compile_model(relu_model(), tmp_path, flash=10)


def test_sizes():
    assert [*map(byte_count, ["100", "512K", "1.5m", "2 MiB", "64kB"])] == [100, 2**19, 3 * 2**19, 2**21, 2**16]


def test_labelled_data_gives_the_accuracy(tmp_path):
    C.softmax(C.input_variable(2)).save(str(tmp_path / "signs.model"))
    (tmp_path / "signs.csv").write_text("a,b,label\n1,0,0\n0,1,1\n2,3,0\n5,1,0\n")
    data = TypicalData(tmp_path / "signs.model", [str(tmp_path / "signs.csv")], (), print)
    before = np.stack(data.inputs)
    assert sorted(before.tolist()) == [[0, 1], [1, 0], [2, 3], [5, 1]]
    assert "75.0% before, 25.0% after" in data.effects(before, -before)["Right"]


def test_a_clip_has_the_class_of_its_best_frame(tmp_path):
    for name in "0", "1":
        (tmp_path / name).mkdir()
        scipy.io.wavfile.write(tmp_path / name / "clip.wav", 8000, np.full(8, int(name) / 2, F))
    data = TypicalData(C.softmax(C.layers.Dense(2)(C.input_variable(4))), [str(tmp_path)], (), print, 8000)
    right = np.concatenate([np.roll([[0.9, 0.1], [0.4, 0.6]], int(frame.any()), 1) for frame in data.inputs[::2]])
    assert "100.0% before, 0.0% after" in data.effects(right, right[:, ::-1])["Right"]


def test_pictures_of_other_classes_still_calibrate(tmp_path):
    onnx.save(mobile_net()[0], tmp_path / "net.onnx")
    for name in "cats", "dogs":
        (tmp_path / "photos" / name).mkdir(parents=True)
        Image.new("RGB", (20, 20), "red").save(tmp_path / "photos" / name / "1.png")
    data = TypicalData(tmp_path / "net.onnx", [str(tmp_path / "photos")], (), print, channels="RGB", scale=1 / 255)
    assert np.shape(data.inputs) == (2, 3, 9, 9)
    assert "Right" not in data.effects(np.eye(2), np.eye(2))
    np.testing.assert_allclose(data.inputs[0][:, 4, 4], [1, 0, 0])
