"""Small ONNX models for the compiler's tests. One model holds many cases, because each compile takes a second."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper


def ints(*values):
    return np.array(values, np.int64)


class Graph:
    """`g.Relu(x)` adds a node and gives its output's name. Arrays and floats among the inputs become constants."""

    def __init__(self, opset=19, prefix="t"):
        self.opset, self.prefix = opset, prefix
        self.nodes, self.constants, self.inputs, self.outputs = [], [], [], []
        self.generator = np.random.default_rng(1)

    def random(self, *shape):
        return self.generator.normal(0, 0.4, shape).astype(np.float32)

    def input(self, name, shape, element=TensorProto.FLOAT):
        self.inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def output(self, name, x):
        self.nodes.append(helper.make_node("Cast", [x], [name], to=TensorProto.FLOAT))
        self.outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))

    def _name(self, x):
        if x is None or isinstance(x, str):
            return x or ""
        value = np.float32(x) if isinstance(x, float) else x
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"{self.prefix}c{len(self.constants)}"))
        return self.constants[-1].name

    def __getattr__(self, op_type):
        def add(*inputs, results=1, **attributes):
            names = [f"{self.prefix}{len(self.nodes)}_{index}" for index in range(results)]
            self.nodes.append(helper.make_node(op_type, [self._name(x) for x in inputs], names, **attributes))
            return names[0] if results == 1 else names

        return add

    def norm(self, x, channels):
        return self.BatchNormalization(x, *(self.random(channels) for _ in range(3)), abs(self.random(channels)) + 0.5)

    def graph(self):
        return helper.make_graph(self.nodes, "test", self.inputs, self.outputs, self.constants)

    def model(self, **metadata):
        model = helper.make_model(self.graph(), opset_imports=[helper.make_opsetid("", self.opset)], ir_version=9)
        helper.set_model_props(model, {f"recntk.{key}": value for key, value in metadata.items()})
        return model


def run_onnx(model, feeds):
    """ONNX Runtime's outputs, by name."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return dict(zip((output.name for output in model.graph.output), session.run(None, feeds), strict=True))


def relu_model(shape=("batch", 3), **metadata):
    g = Graph()
    g.output("y", g.Relu(g.input("x", shape)))
    return g.model(**metadata)


def every_kernel():
    """A model that calls each hand-written kernel, with every size of tile and with partial vectors."""
    g = Graph()
    x = g.input("x", ["batch", 3, 17, 15])
    for channels in 1, 7, 16, 27, 45, 64, 117:
        y = g.Relu(g.norm(g.Conv(x, g.random(channels, 3, 3, 3), pads=[1, 1, 1, 1]), channels))
        y = g.Conv(
            y, g.random(channels, 1, 3, 3), g.random(channels), group=channels, strides=[2, 2], pads=[1, 0, 1, 0]
        )
        y = g.HardSwish(y)
        y = g.Clip(g.Add(g.Conv(y, g.random(channels, channels, 1, 1) / 4), y), -1.0, 2.0)
        g.output(f"largest{channels}", g.MaxPool(y, kernel_shape=[3, 2], pads=[1, 1, 1, 0]))
        g.output(f"average{channels}", g.AveragePool(y, kernel_shape=[2, 3], pads=[1, 1, 0, 1]))
    grouped = g.Conv(y, g.random(57, 39, 3, 3) / 8, group=3, dilations=[2, 1], pads=[0, 0, 0, 1])
    g.output("grouped", g.PRelu(grouped, g.random(57, 1, 1)))
    g.output("resized", g.Resize(x, None, np.float32([1, 1, 2, 0.6]), mode="linear"))
    g.output("scores", g.Softmax(g.Gemm(g.Flatten(g.GlobalAveragePool(y)), g.random(117, 10), g.random(10))))
    return g.model()
