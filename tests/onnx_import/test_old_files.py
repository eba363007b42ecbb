"""Files from before opset 10, ops that were retired, and classifiers that end in a map: run, imported and compiled."""

import json

import numpy as np
import onnx
import pytest

import cntk as C
from recntk.c.frontend.input_shapes import import_model
from recntk.models import open_model
from tests.helpers import assert_close, noise
from tests.onnx_import.graphs import loaded, parsed

X, VECTOR, MATRIX, SAMPLE = noise(1, 3, 3, 3), noise(3), noise(2, 27), noise(3, 3, 3)
BY_CHANNEL = VECTOR[:, None, None]
STORED = {"v": VECTOR, "m": MATRIX, "b": noise(2), "s": SAMPLE, "one": np.ones_like(SAMPLE), "two": np.float32(2)}
STORED |= {"parts": np.float32([1, 2]), "w": noise(2, 3, 3, 3), "f": SAMPLE.ravel(), "ones": np.ones(27, "f")}
STORED |= {"large": np.full(3, 1e30, "f")}
CENTRED = X - X.mean((2, 3), keepdims=True)
CASES = [
    (6, "y = Add <broadcast = 1, axis = 1> (x, v)", X + BY_CHANNEL),
    (6, "y = Mul <broadcast = 1> (x, v)", X * VECTOR),
    (1, "a = Scale <scale = 2.0> (x) y = Sub <broadcast = 1, axis = 2> (a, v)", 2 * X - VECTOR[:, None]),
    (1, "y = PRelu <consumed_inputs = [0, 0]> (x, v)", np.where(X < 0, X * BY_CHANNEL, X)),
    (1, "y = Concat (x, x)", np.concatenate([X, X], 1)),
    (1, "y = Reshape <shape = [0, -1]> (x)", X.reshape(1, -1)),
    (1, "a, y = Split <axis = 1> (x, parts)", X[:, 1:]),
    (1, "y = Tile (x, two, two)", np.tile(X, (2, 1))),
    (1, "y = Pad <paddings = [0, 0, 1, 0, 0, 0, 0, 2]> (x)", np.pad(X, [(0, 0), (0, 0), (1, 0), (0, 2)])),
    (1, 'a = Cast <to = "INT32"> (x) y = Cast <to = "FLOAT"> (a)', np.trunc(X)),
    (1, "y = Upsample <height_scale = 2.0, width_scale = 3.0> (x)", X.repeat(2, 2).repeat(3, 3)),
    (7, "y = Upsample <scales = [1.0, 1.0, 2.0, 1.0]> (x)", X.repeat(2, 2)),
    (12, "y = Upsample <scales = [1.0, 1.0, 3.0, 1.0]> (x)", X.repeat(3, 2)),
    (1, "y = FC (x, m, b)", X.reshape(1, -1) @ MATRIX.T + noise(2)),
    (6, "y = Gemm <transB = 1, broadcast = 1> (x, m, b)", X.reshape(1, -1) @ MATRIX.T + noise(2)),
    (1, 'y = Conv <kernel_shape = [3, 3], auto_pad = "VALID", pads = [0, 0]> (x, w)',
     (X * STORED["w"]).sum((1, 2, 3)).reshape(1, 2, 1, 1)),
    (6, "y = BatchNormalization <spatial = 0, is_test = 1, epsilon = 0.0> (x, s, s, s, one)",
     (X - SAMPLE) * SAMPLE + SAMPLE),
    (1, "y = InstanceNormalization <spatial = 1, is_test = 1, epsilon = 1e-9> (x, v, v)",
     (CENTRED / CENTRED.std((2, 3), keepdims=True) + 1) * BY_CHANNEL),
    (1, "y = MeanVarianceNormalization (x)", CENTRED / CENTRED.std((2, 3), keepdims=True)),
    (7, "y = MeanVarianceNormalization <across_channels = 1, normalize_variance = 0> (x)", X - X.mean()),
    (9, "y = MeanVarianceNormalization (x)", CENTRED / CENTRED.std((2, 3), keepdims=True)),
    (7, "y = ImageScaler <scale = 0.5, bias = [1.0, 2.0, 3.0]> (x)", X / 2 + np.reshape([1, 2, 3], (3, 1, 1))),
    (7, "y = Crop <border = [1, 0, 0, 1]> (x)", X[..., :2, 1:]),
    (9, "y = ParametricSoftplus <alpha = 2.0, beta = 3.0> (x)", 2 * np.logaddexp(3 * X, 0)),
    (9, "y = ThresholdedRelu <alpha = 0.1> (x)", np.where(X > 0.1, X, 0)),
    (7, "a = ConstantFill <value = 2.0> (v) y = Add (x, a)", X + 2),
    (9, "a = ConstantLike <value = 2.0> (x) y = Add (x, a)", X + 2),
    (1, "a = GivenTensorFill <values = [1.0, 2.0, 3.0], shape = [3]> () y = Add <broadcast = 1> (x, a)",
     X + np.arange(1, 4)),
    (1, "a = com.microsoft.LegacyPadding <kernel_shape = [2, 2], strides = [2, 2], pads = [0, 0], value = -9.0> (x) "
        "y = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (a)",
     np.maximum.reduceat(np.maximum.reduceat(X, [0, 2], 2), [0, 2], 3)),
]  # fmt: skip


def old(opset, body, producer=""):
    return parsed(f"(float[n, 3, 3, 3] x) => (y) {{ {body} }}", opset, producer, **STORED)


def assert_gives(model, wanted):
    opened = open_model(model)
    assert_close(np.stack(opened.run([X])[0]), wanted, 1e-5)
    assert_close(loaded(model).eval(X), wanted, 1e-5)
    assert import_model(opened.as_onnx(), None).outputs[0].shape == wanted.shape


@pytest.mark.parametrize(("opset", "body", "wanted"), CASES, ids=[body for _, body, _ in CASES])
def test_old_op(opset, body, wanted):
    assert_gives(old(opset, body), wanted)


def test_what_early_releases_of_cntk_wrote_amiss():
    body = "a = LRN <size = 1, alpha = 0.5, beta = 0.75, bias = 1.0> (x) "
    body += "c = Slice <starts = [1], ends = [0], axes = [2]> (a)"
    normalized = C.local_response_normalization(C.input_variable(X.shape[1:]), 1, 1.0, 0.5, 0.75).eval(X)
    assert_gives(old(1, f"{body} y = ReduceSum <axis = 3> (c)", "CNTK"), normalized[:, :, 1:].sum(3, keepdims=True))


def test_the_truth_values_of_early_cntk_are_floats():
    body = "g = Greater <broadcast = 1, axis = 1> (x, v) n = Not (g) y = Mul (n, x)"
    assert_gives(old(1, body, "CNTK"), X * (X <= BY_CHANNEL))


def test_damage_to_an_old_file_gives_no_other_error_than_ours(tmp_path):
    random, path = np.random.RandomState(0), tmp_path / "old.onnx"
    for opset, body, _ in CASES * 10:
        model = old(opset, body, "CNTK")
        for tensor in model.graph.initializer:
            tensor.raw_data = tensor.raw_data[:12]
        content = np.frombuffer(model.SerializeToString(), np.uint8).copy()
        content[random.randint(12, len(content), 2)] = random.randint(0, 128, 2)
        path.write_bytes(content)
        try:
            open_model(path)
        except ValueError as error:
            assert "old.onnx" in str(error)


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("y = Slice <starts = [1], ends = [0], axes = [2]> (x)", X[:, :, 1:]),
        ("y = BatchNormalization <epsilon = 0.0> (x, f, f, f, ones)", (X - SAMPLE) * SAMPLE + SAMPLE),
        ("y = BatchNormalization <spatial = 0> (x, v, v, v, large)", np.broadcast_to(BY_CHANNEL, X.shape)),
    ],
)
def test_what_the_last_release_of_cntk_writes_amiss(body, wanted):
    assert_gives(old(9, body, "CNTK"), wanted)


def test_a_file_without_an_opset_types_of_attributes_or_order(tmp_path):
    model = old(1, "y = Relu (a) a = Add <broadcast = 1, axis = 1> (x, v)")
    model.ir_version = 3
    model.ClearField("opset_import")
    for attribute in model.graph.node[1].attribute:
        attribute.ClearField("type")
    assert_gives(model, np.maximum(X + BY_CHANNEL, 0))
    onnx.save(model, tmp_path / "old.onnx")
    opened = open_model(tmp_path / "old.onnx")
    listed = [(layer.op, layer.shape, layer.attributes) for layer in opened.layers()]
    assert (opened.version, listed) == (1, [("Relu", X.shape, {}), ("Add", X.shape, {"broadcast": 1, "axis": 1})])


def test_a_node_that_cannot_be_upgraded_is_listed_and_cut_off_but_never_run():
    model = old(6, "a = Neg (x) t = own.Thing (a) y = Add <broadcast = 1, axis = 1> (t, v)")
    assert [layer.op for layer in open_model(model).layers()] == ["Neg", "own.Thing", "Add"]
    assert_close(np.stack(open_model(model).select("a").run([X])[0]), -X)
    with pytest.raises(ValueError, match=r"opset6.Add \(1\), own.Thing \(1\)"):
        loaded(model)


@pytest.mark.parametrize(
    ("attribute", "kind", "labels"),
    [
        ('classlabels_strings = ["oak", "elm"]', "string", ["oak", "elm"]),
        ("classlabels_int64s = [4, 7]", "int64", ["4", "7"]),
    ],
)
def test_a_classifier_gives_its_scores_and_carries_its_labels(attribute, kind, labels):
    body = "f = Flatten (x) p = Gemm <transB = 1> (f, m) i = ArgMax <axis = 1> (p) "
    body += f"y = ai.onnx.ml.ZipMap <{attribute}> (p)"
    label = f"label = Cast <to = {getattr(onnx.TensorProto, kind.upper())}> (i)"
    model = parsed(f"(float[n, 3, 3, 3] x) => ({kind}[n, 1] label, y) {{ {body} {label} }}", m=MATRIX)
    assert_gives(model, X.reshape(1, -1) @ MATRIX.T)
    assert json.loads(loaded(model).root_function.custom_attributes["recntk.labels"]) == labels
    assert json.loads(open_model(model).metadata["recntk.labels"]) == labels
