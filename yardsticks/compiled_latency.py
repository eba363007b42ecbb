"""Compiled models beside ONNX Runtime: one thread, batch 1, random weights, both timed in one run.

    python yardsticks/compiled_latency.py [--rounds N] [--cpu-time] [--save DIR] [MODEL ...]

Latency is the fastest call of each, taken in alternating rounds. The time to a first prediction runs from starting a
process to its exit, with the files in the page cache: ONNX Runtime from Python, the generated Python module, and the
generated C example. `int8` is the same model compiled with --int8, beside our float build.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from recntk.c import compile_model, load


class Network:
    """Writes an image classifier as ONNX. A tensor is a pair of a name and a channel count."""

    def __init__(self, size):
        self.size, self.nodes, self.weights = size, [], []
        self.random = np.random.default_rng(0)
        self.input = "image", 3

    def op(self, op_type, x, *operands, channels=None, **attributes):
        names = [x[0]]
        for operand in operands:
            if isinstance(operand, np.ndarray):
                self.weights.append(numpy_helper.from_array(operand.astype(np.float32), f"w{len(self.weights)}"))
            names.append(self.weights[-1].name if isinstance(operand, np.ndarray) else operand[0])
        self.nodes.append(helper.make_node(op_type, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0], channels or x[1]

    def conv(self, x, channels, size, stride=1, groups=1):
        shape = channels, x[1] // groups, size, size
        weights = self.random.normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape)
        return self.op("Conv", x, weights, channels=channels, strides=[stride] * 2, pads=[size // 2] * 4, group=groups)

    def norm(self, x):
        scale, variance = self.random.uniform(0.7, 1.2, (2, x[1]))
        bias, mean = self.random.normal(0, 0.1, (2, x[1]))
        return self.op("BatchNormalization", x, scale, bias, mean, variance)

    def unit(self, x, *conv):
        return self.op("Relu", self.norm(self.conv(x, *conv)))

    def classify(self, x):
        pooled = self.op("Flatten", self.op("GlobalAveragePool", x))
        return self.op("Gemm", pooled, self.random.normal(0, 0.1 / x[1] ** 0.5, (x[1], 1000)), np.zeros(1000))

    def model(self, scores):
        image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, self.size, self.size])
        result = helper.make_tensor_value_info(self.op("Softmax", scores)[0], onnx.TensorProto.FLOAT, [1, 1000])
        graph = helper.make_graph(self.nodes, "classifier", [image], [result], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def ell_tutorial(size):
    """The layers of ELL's dsf_I64x64x3CCMCCMCCMCMCMC1AS."""
    net = Network(size)
    x = net.input
    for stage in (32, 32), (64, 64), (128, 128), (256,), (512,):
        for channels in stage:
            x = net.op("Relu", net.conv(net.norm(x), channels, 3))
        x = net.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    return net.model(net.op("Flatten", net.op("GlobalAveragePool", net.conv(x, 1000, 1))))


def mobilenet_v1(size):
    """MobileNetV1 at full width."""
    net = Network(size)
    x = net.unit(net.input, 32, 3, 2)
    for channels in 64, 128, 128, 256, 256, *[512] * 6, 1024, 1024:
        stride = 2 if 64 < channels != x[1] else 1
        x = net.unit(net.unit(x, x[1], 3, stride, x[1]), channels, 1)
    return net.model(net.classify(x))


def resnet18(size):
    """ResNet-18."""
    net = Network(size)
    x = net.op("MaxPool", net.unit(net.input, 64, 7, 2), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for channels in 64, 64, 128, 128, 256, 256, 512, 512:
        stride = 1 if channels == x[1] else 2
        branch = net.norm(net.conv(net.unit(x, channels, 3, stride), channels, 3))
        shortcut = x if stride == 1 else net.norm(net.conv(x, channels, 1, stride))
        x = net.op("Relu", net.op("Add", branch, shortcut))
    return net.model(net.classify(x))


MODELS = {
    "ell_tutorial_64": (ell_tutorial, 64),
    "mobilenet_v1_64": (mobilenet_v1, 64),
    "mobilenet_v1_224": (mobilenet_v1, 224),
    "resnet18_64": (resnet18, 64),
    "resnet18_224": (resnet18, 224),
}
READ_IMAGE = "import sys, numpy; x = numpy.frombuffer(sys.stdin.buffer.read(), 'f4').reshape(1, 3, {0}, {0})\n"
RUN_ONNX = """import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
onnxruntime.InferenceSession('net.onnx', options, ['CPUExecutionProvider']).run(None, {'image': x})"""


def children_time():
    """The CPU time of the child processes that have ended."""
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def fastest(calls, rounds, repeats, clock):
    """The shortest time of each call in milliseconds, over `rounds` turns of `repeats` calls each."""
    times = [[] for _ in calls]
    for _ in range(rounds):
        for call, taken in zip(calls, times):
            for _ in range(repeats):
                start = clock()
                call()
                taken.append(clock() - start)
    return [min(taken) * 1e3 for taken in times]


def measure(name, folder, rounds, cpu_time):
    """Compile one model into `folder` and give its row of the table."""
    make, size = MODELS[name]
    model = make(size)
    result = compile_model(model, folder, name="net")
    onnx.save(model, folder / "net.onnx")
    subprocess.run(["cc", "-O2", "main.c", "-L.", "-lnet", "-Wl,-rpath,.", "-o", "run"], cwd=folder, check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "net.onnx", options, ["CPUExecutionProvider"])
    compiled, image = load(folder), np.random.default_rng(1).random((1, 3, size, size), np.float32)
    quantized = load(compile_model(model, folder / "int8", int8=True, calibrate=[image], check=False).folder)
    calls = [
        lambda: session.run(None, {"image": image}),
        lambda: compiled.predict(image),
        lambda: quantized.predict(image),
    ]
    theirs, ours, in_int8 = fastest(calls, rounds, 5, time.thread_time if cpu_time else time.perf_counter)

    def process(*command):
        return lambda: subprocess.run(command, cwd=folder, input=image.tobytes(), capture_output=True, check=True)

    scripts = [READ_IMAGE.format(size) + script for script in (RUN_ONNX, "import net; net.predict(x)")]
    starts = [*(process(sys.executable, "-c", script) for script in scripts), process("./run")]
    first_theirs, first_module, first_c = fastest(starts, 3, 1, children_time if cpu_time else time.perf_counter)
    return (
        f"{name:18}{theirs:9.2f}{ours:9.2f}{ours / theirs:7.2f}{in_int8:9.2f}{in_int8 / ours:9.2f}"
        f"   {first_theirs:9.0f}{first_module:9.0f}"
        f"{first_c:8.1f}{first_theirs / first_c:8.1f}x{result.errors['host']:10.0e}"
    )


def main():
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time, which is steadier on a busy machine")
    parser.add_argument("--save", type=Path, metavar="DIR", help="keep the models and their C here")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(MODELS):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    print(f"{'':18}{'latency, ms':^43}   {'first prediction, ms':^35}")
    print(f"{'':18}{'ORT':>9}{'ours':>9}{'ratio':>7}{'int8':>9}{'to ours':>9}", end="   ")
    print(f"{'ORT':>9}{'module':>9}{'C':>8}{'sooner':>9}{'error':>10}")
    with tempfile.TemporaryDirectory() as work:
        for name in arguments.models or MODELS:
            print(
                measure(name, (arguments.save or Path(work)) / name, arguments.rounds, arguments.cpu_time), flush=True
            )


if __name__ == "__main__":
    main()
