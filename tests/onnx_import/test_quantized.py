"""Files as ONNX Runtime's quantizer writes them, which judges them too."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from cntk._onnx.runtime import Session
from cntk._onnx_import.rules import RULES
from recntk.models import open_model
from tests.helpers import assert_close, noise
from tests.onnx_import.graphs import loaded, parsed

X = noise(2, 3, 6, 6)
NETWORK = """(float[n, 3, 6, 6] x) => (float[n, 5] y) {
    c = Conv <pads = [1, 1, 1, 1]> (x, kernel, bias) l = LeakyRelu <alpha = 0.2> (c) s = Sigmoid (c) m = Mul (l, s)
    a = Add (m, c) w = Where (mask, a, m) j = Concat <axis = 1> (w, l) p = AveragePool <kernel_shape = [2, 2]> (j)
    g = GlobalAveragePool (p) f = Flatten (g) h = Gemm <transB = 1> (f, dense, bias) t = MatMul (h, last)
    y = Softmax (t)
}"""
WEIGHTS = {
    "kernel": noise(4, 3, 3, 3),
    "bias": noise(4),
    "dense": noise(4, 8),
    "last": noise(4, 5),
    "mask": noise(6) > 0,
}
SEEN_IN_NETWORK = {op for op in RULES if op.startswith(("QLinear", "com.microsoft.QLinear", "com.microsoft.QGemm"))}


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = [{"x": X}]

    def get_next(self):
        return self.left.pop() if self.left else None


def quantized(folder, style, **options):
    options = {"extra_options": {"ForceQuantizeNoInputCheck": True}} | options
    model = parsed(NETWORK, **WEIGHTS)
    del model.opset_import[1]
    onnx.save(model, source := folder / "float.onnx")
    if style == "dynamic":
        quantization.quantize_dynamic(source, folder / "small.onnx", **options)
    else:
        quantization.quantize_static(
            source, folder / "small.onnx", Calibration(), quantization.QuantFormat[style], **options
        )
    return onnx.load(folder / "small.onnx")


UNSIGNED = {"activation_type": quantization.QuantType.QUInt8}


@pytest.mark.parametrize(
    ("style", "options", "ops"),
    [
        ("QOperator", {}, SEEN_IN_NETWORK),
        ("QOperator", {"per_channel": True, **UNSIGNED}, SEEN_IN_NETWORK),
        ("QDQ", {"per_channel": True, "extra_options": {"UseQDQContribOps": True}}, {"com.microsoft.QuantizeLinear"}),
        ("dynamic", {"weight_type": quantization.QuantType.QUInt8}, {"ConvInteger", "MatMulInteger"}),
    ],
)
def test_import_gives_the_same_steps(style, options, ops, tmp_path):
    model = quantized(tmp_path, style, **options)
    assert ops <= {layer.op for layer in open_model(model).layers()}
    assert_close(np.reshape(loaded(model).eval(X), (2, 5)), Session(model).run({"x": X})[0], 0.01)


def test_layers_have_their_shapes_and_costs(tmp_path):
    small = open_model(quantized(tmp_path, "QOperator")).layers()
    assert sum(layer.multiply_adds for layer in small) == 4 * 36 * 27 + 32 + 20
    assert sum(layer.parameters for layer in small) == 108 + 32 + 20


def test_with_scales_from_the_data_an_item_does_not_depend_on_its_batch(tmp_path):
    model = open_model(quantized(tmp_path, "dynamic", weight_type=quantization.QuantType.QUInt8))
    assert_close(model.run([[X[0], 100 * X[1]]])[0][0], model.run([X[:1]])[0][0], 0)
