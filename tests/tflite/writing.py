"""Writes .tflite files, and draws one with many small int8 layers whose results are all outputs."""

import flatbuffers
import numpy as np

from recntk.formats.tflite.network import OP_NAMES

TYPES = {"float32": 0, "float16": 1, "int32": 2, "uint8": 3, "int16": 7, "int8": 9}
OPTIONS = {"CONV_2D": 1, "DEPTHWISE_CONV_2D": 2, "AVERAGE_POOL_2D": 5, "MAX_POOL_2D": 5, "FULLY_CONNECTED": 8}
OPTIONS |= {"SOFTMAX": 9, "CONCATENATION": 10, "ADD": 11, "MUL": 21, "MEAN": 27, "SUB": 28, "LEAKY_RELU": 75}
OPTIONS |= {"STRIDED_SLICE": 32, "SPLIT": 35, "RESIZE_NEAREST_NEIGHBOR": 74}
SAME, VALID = np.int8(0), np.int8(1)
NONE, RELU, RELU6 = np.int8(0), np.int8(1), np.int8(3)


def _written(b, value):
    """A tuple is a table, a list is one of tables, and an array one of numbers."""
    if isinstance(value, str):
        return b.CreateString(value)
    if isinstance(value, np.ndarray):
        b.Prep(16, value.nbytes)
        return b.CreateNumpyVector(value)
    parts = [x if x is None or isinstance(x, int | np.generic) else [_written(b, x)] for x in value]
    if isinstance(value, list):
        b.StartVector(4, len(parts), 4)
        for (part,) in reversed(parts):
            b.PrependUOffsetTRelative(part)
        return b.EndVector()
    b.StartObject(len(parts))
    for field, part in enumerate(parts):
        if isinstance(part, list):
            b.PrependUOffsetTRelativeSlot(field, part[0], 0)
        elif part is not None:
            number = np.int32(part) if isinstance(part, int) else part
            getattr(b, f"Prepend{number.dtype.name.title()}Slot")(field, number.item(), None)
    return b.EndObject()


class Writer:
    """Tensors go by number. A grid is a scale, or several, and a zero point."""

    def __init__(self):
        self.tensors, self.buffers, self.operators, self.codes = [], [()], [], []
        self.inputs, self.outputs, self.shapes, self.grids = [], [], [], []

    def tensor(self, shape, grid=None, data=None, dtype=None, axis=0):
        dtype = dtype or (data.dtype.name if data is not None else "int8" if grid else "float32")
        scales = grid and np.float32(grid[0]).reshape(-1)
        rounding = grid and (None, None, scales, np.full(len(scales), grid[1], np.int64), None, None, axis)
        self.buffers.append(() if data is None else (np.frombuffer(data.tobytes(), np.uint8),))
        name = f"t{len(self.tensors)}"
        self.tensors.append((np.int32(shape), np.int8(TYPES[dtype]), len(self.buffers) - 1, name, rounding))
        self.shapes.append(tuple(shape))
        self.grids.append(grid)
        return len(self.tensors) - 1

    def constant(self, data, grid=None, axis=0):
        return self.tensor(data.shape, grid, data, axis=axis)

    def input(self, shape, grid=None, dtype=None):
        self.inputs.append(self.tensor(shape, grid, dtype=dtype))
        return self.inputs[-1]

    def op(self, name, inputs, shape, grid=None, options=(), count=1):
        """Lists and arrays among the inputs become constants. Every result is an output."""
        inputs = [x if isinstance(x, int) else self.constant(np.int32(x) if isinstance(x, list) else x) for x in inputs]
        results, code = [self.tensor(shape, grid) for _ in range(count)], OP_NAMES.split().index(name)
        self.codes.append((np.int8(code), None, 1, code))
        kind = np.int8(OPTIONS.get(name, 0))
        self.operators.append((len(self.codes) - 1, np.int32(inputs), np.int32(results), kind, options or None))
        self.outputs += results
        return results[0]

    def content(self):
        graph = self.tensors, np.int32(self.inputs), np.int32(self.outputs), self.operators
        b = flatbuffers.Builder()
        b.Finish(_written(b, (3, self.codes, [graph], None, self.buffers)), b"TFL3")
        return bytes(b.Output())


class Sampler(Writer):
    """`x` is a picture, and `every` has each byte once."""

    def __init__(self, seed):
        super().__init__()
        self.random = np.random.default_rng(seed)
        self.x = self.input((1, 7, 6, 3), self.grid())
        self.every = self.input((1, 256), self.grid())

    def grid(self, scale=0.04):
        return float(np.float32(scale * 2 ** self.random.uniform(-1.5, 1.5))), int(self.random.integers(-100, 100))

    def bytes(self, *shape):
        return self.random.integers(-127, 128, shape, np.int8)

    def filter(self, name, x, weights, shape, options, axis=0, per_channel=True, gain=1):
        scales = np.float32(self.random.uniform(0.5, 2, shape[-1] if per_channel else 1))
        scales *= np.float32(0.01 / (np.prod(weights) / shape[-1]) ** 0.5)
        stored = self.constant(self.bytes(*weights), (scales, 0), axis)
        units = scales * np.float32(self.grids[x][0]), 0
        bias = self.constant(self.random.integers(-3000, 3000, shape[-1], np.int32), units)
        scale, zero = self.grid(self.grids[x][0] / gain)
        return self.op(name, [x, stored, bias], shape, (scale, -128 if RELU in options[3:4] else zero), options)

    def windows(self, x, size, stride, padding, dilation=1):
        reach = [0 if padding == SAME else (k - 1) * dilation for k in size]
        return 1, *(-(-(n - r) // stride) for n, r in zip(self.shapes[x][1:3], reach, strict=True))

    def conv(self, x, channels, size, stride=1, padding=SAME, activation=NONE, dilation=1, groups=1, gain=1):
        shape = *self.windows(x, size, stride, padding, dilation), channels
        weights = channels, *size, self.shapes[x][3] // groups
        options = padding, stride, stride, activation, dilation, dilation
        return self.filter("CONV_2D", x, weights, shape, options, gain=gain)

    def depthwise(self, x, size, stride=1, padding=SAME, activation=NONE, dilation=1, times=1):
        shape = *self.windows(x, size, stride, padding, dilation), self.shapes[x][3] * times
        options = padding, stride, stride, times, activation, dilation, dilation
        return self.filter("DEPTHWISE_CONV_2D", x, (1, *size, shape[3]), shape, options, axis=3)

    def pool(self, name, x, size, stride, padding):
        shape = *self.windows(x, size, stride, padding), self.shapes[x][3]
        return self.op(name, [x], shape, self.grids[x], (padding, stride, stride, *size[::-1]))

    def like(self, name, x, *others, options=(), grid=None):
        return self.op(name, [x, *others], self.shapes[x], grid or self.grid(self.grids[x][0]), options)


def every_layer(seed):
    """What compiles to integers, with channel counts on both sides of each vector's width."""
    w = Sampler(seed)
    a = w.conv(w.x, 20, (3, 3), activation=RELU)
    b = w.conv(a, 101, (1, 1), 2, activation=RELU6)
    w.conv(a, 6, (2, 3), 1, VALID, dilation=2)
    w.conv(a, 10, (3, 1), 2, groups=2)
    w.conv(w.x, 5, (1, 1), gain=400)
    padded = w.op("PAD", [a, [[0, 0], [0, 1], [2, 1], [0, 0]]], (1, 8, 9, 20), w.grids[a])
    w.conv(padded, 4, (3, 3), 2, VALID)
    w.depthwise(padded, (3, 3), 2, VALID)
    c = w.depthwise(a, (3, 3))
    w.depthwise(b, (5, 2), 2, activation=RELU6)
    w.depthwise(w.x, (2, 2), dilation=2)
    w.depthwise(w.x, (3, 3), 2, times=3)
    w.pool("MAX_POOL_2D", b, (3, 2), 2, SAME)
    w.pool("AVERAGE_POOL_2D", c, (3, 3), 2, SAME)
    w.pool("AVERAGE_POOL_2D", b, (4, 3), 1, VALID)
    mean = w.op("MEAN", [c, [1, 2]], (1, 1, 1, 20), w.grid(w.grids[c][0] / 2), (np.int8(1),))
    w.op("MEAN", [b, [1, 2]], (1, 101), w.grids[b], (np.int8(0),))
    w.like("MUL", a, mean, options=(NONE,))
    w.like("ADD", a, c, options=(RELU,))
    w.like("SUB", c, w.constant(w.bytes(20), w.grid()), options=(NONE,))
    w.like("PRELU", c, w.constant(w.bytes(1, 1, 20), w.grid(0.004)))
    joined = w.op("CONCATENATION", [w.x, w.x], (1, 7, 6, 6), w.grids[w.x], (3, NONE))
    w.op("TRANSPOSE", [joined, [0, 3, 1, 2]], (1, 6, 7, 6), w.grids[w.x])
    w.op("SPLIT", [np.array(3, np.int32), joined], (1, 7, 6, 3), w.grids[w.x], (2,), count=2)
    w.op("STRIDED_SLICE", [c, [0, 1, -2, 9], [1, 6, 0, 3], [1, 2, 1, -1]], (1, 3, 6), w.grids[c], (0, 0, 0, 0, 4))
    w.op("RESIZE_NEAREST_NEIGHBOR", [w.x, [14, 9]], (1, 14, 9, 3), w.grids[w.x], (np.int8(0), np.int8(1)))
    for per_channel in False, True:
        rows = w.op("RESHAPE", [b, [1, 1212]], (1, 1212), w.grids[b])
        scores = w.filter("FULLY_CONNECTED", rows, (7, 1212), (1, 7), (NONE,), per_channel=per_channel)
    for x in scores, w.every, c:
        w.like("SOFTMAX", x, options=(np.float32(1),), grid=(1 / 256, -128))
    w.like("LOGISTIC", w.every, grid=(1 / 256, -128))
    w.like("TANH", w.every, grid=(1 / 128, 0))
    w.like("LEAKY_RELU", w.every, options=(np.float32(0.1),))
    for name in "HARD_SWISH", "RELU", "QUANTIZE":
        w.like(name, w.every)
    floats = w.op("DEQUANTIZE", [w.every], (1, 256))
    w.op("QUANTIZE", [w.op("NEG", [floats], (1, 256))], (1, 256), (2 * w.grids[w.every][0], 3))
    del w.outputs[-3:-1]
    return w
