"""A v1 network in the manner of BrainScript, whose records suit every version of the format."""

import numpy as np

from cntk._formats.v1.network import Network, Record
from tests.formats.graphs import numbers

WINDOW = {
    **{"width": 2, "height": 3, "across": 1, "down": 2, "map_count": 3, "pad": True, "layout": 1, "memory": 0},
    **{"window": (3, 2), "maps": (3,), "strides": (2, 1), "sharing": [True], "auto_pad": [True, True, False]},
    **{"lower": (0,), "upper": (0,), "pool": 0, "transpose": False, "output": (0,), "ceil": False},
    **{"include_pad": False, "planar": True, "dilation": (1,)},
}
NORMALIZATION = {
    **{"revision": 0x10003, "readable": 0x10003, "evaluating": False, "factor": 1.0, "minibatches": 5, "count": 80},
    **{"is_fresh": False, "spatial": True, "time_constant": 0.0, "blend": 0.0, "layout": 1, "epsilon": 1e-3},
    "own_engine": True,
}


class Builder:
    def __init__(self, dtype=np.float32):
        self.records, self.dtype = {}, dtype

    def add(self, op, name, /, *inputs, **fields):
        self.records[name] = Record(op, name, self.dtype, fields, list(inputs))
        return name

    def input(self, name, *shape, axis=""):
        return self.add("InputValue", name, rows=0, columns=0, shape=shape, axes=1, axis=axis, rate=0)

    def stored(self, name, *shape, rate=1, shift=-0.5):
        value = numbers(len(name), *shape)[-1] + shift
        return self.add("LearnableParameter", name, rate=rate, shape=shape, value=value)

    def times(self, name, weight, x):
        return self.add("Times", name, weight, x, output_rank=1, map_rank=-1)

    def network(self, version=31, **groups):
        return Network(self.records, groups, version)


def network(version, dtype=np.float32):
    b = Builder(dtype)
    image, labels = b.input("features", 2, 6, 5), b.input("labels", 4)
    mean = b.add("Mean", "mean", image, computed=True, value=numbers(60))
    spread = b.add("InvStdDev", "spread", image, computed=True, value=numbers(60) + 1)
    x = b.add("PerDimMeanVarNormalization", "norm", image, mean, spread)
    x = b.add("Convolution", "conv", b.stored("conv.W", 12, 3), x, **WINDOW)
    statistics = [b.stored("bn.mean", 1, 3, rate=0), b.stored("bn.deviation", 1, 3, rate=0, shift=1)]
    count = [b.stored("bn.count", 1, rate=0, shift=80)] * (version >= 19)
    scale, bias = b.stored("bn.scale", 1, 3), b.stored("bn.b", 1, 3)
    x = b.add("BatchNormalization", "bn", x, scale, bias, *statistics, *count, **NORMALIZATION)
    x = b.add("AveragePooling", "pool", x, width=2, height=2, across=2, down=1, layout=1)
    x = b.add(
        "Dropout", "drop", b.add("Sigmoid", "squash", b.times("dense", b.stored("W", 12, 4), x)), seed=9, offset=0
    )
    past = b.add("Delay", "past", "state", steps=1, rows=4, columns=0, shape=(4,), initial=0.2)
    state = b.add("Tanh", "state", b.add("Plus", "sum", x, b.times("recur", b.stored("R", 4, 4), past)))
    half = b.add("RowSlice", "half", state, count=1, begin0=1, length0=2, axis0=1, stride0=1)
    z = b.add("DiagTimes", "z", b.stored("gain", 4), b.add("RowStack", "stack", half, half, axis=1))
    b.add("CrossEntropyWithSoftmax", "ce", labels, z)
    b.add("ErrorPrediction", "errs", labels, z)
    b.add("SquareError", "square", labels, b.add("Pass", "pass", z))
    b.add("SumElements", "total", b.add("SumColumnElements", "columns", z))
    grid = b.add(
        "Transpose", "turned", b.add("Reshape", "grid", state, begin=0, end=0, shape=(0, 2)), first=1, second=2
    )
    b.add("ReduceElements", "largest", grid, count=1, axis0=2, operation="Max", keep=True)
    return b.network(version, CriterionNodes=["ce"], EvalNodes=["errs"], OutputNodes=["z"])
