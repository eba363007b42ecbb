"""Small ONNX graphs written as text, and their comparison with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

import cntk as C
from tests.helpers import assert_close, noise


def parsed(text, opset=18, producer="", **weights):
    header = f'<ir_version: 9, opset_import: ["" : {opset}, "own" : 1], producer_name: "{producer}">'
    model = onnx.parser.parse_model(f"{header} graph {text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def loaded(model):
    return C.Function.load(model.SerializeToString(), format=C.ModelFormat.ONNX)


def expected(model, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def compare(model, tolerance=1e-5, **given):
    """Feed both the same arrays, noise unless they are given, with 3 for a size called n and 5 for any other."""
    shapes = {
        info.name: [dim.dim_value or (3 if dim.dim_param == "n" else 5) for dim in info.type.tensor_type.shape.dim]
        for info in model.graph.input
    }
    feed, z = {name: noise(*shape) for name, shape in shapes.items()} | given, loaded(model)
    results = z.forward({x: feed[x.name].astype(x.dtype) for x in z.arguments}, z.outputs)[1]
    assert_close([np.asarray(results[output]) for output in z.outputs], expected(model, feed), tolerance)
    return z
