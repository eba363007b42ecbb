"""Random graphs with shared results and mixed layouts, which is where fusion and the arena can go wrong."""

import random

import numpy as np
import pytest

from recntk.c import compile_model, load
from tests.compile.graphs import Graph, ints, run_onnx

SIDE = 4


def random_graph(seed):
    """Every tensor is (1, 4, 4, 4), so that any can feed any op."""
    g, choose = Graph(), random.Random(seed).choice
    tensors = [g.input("x", ["batch", SIDE, SIDE, SIDE])]

    def any_tensor():
        return choose(tensors[-6:])

    def operand():
        shape = [choose([1, SIDE]) for _ in range(3)]
        return choose([any_tensor, any_tensor, lambda: g.random(*shape), lambda: g.random(SIDE, 1, 1), lambda: 0.25])()

    def halves(x, axis):
        return g.Concat(
            g.Slice(x, ints(2), ints(4), ints(axis)),
            g.Slice(any_tensor(), ints(-1), ints(-5), ints(axis), ints(-2)),
            axis=axis,
        )

    ops = [
        lambda x: g.Conv(x, g.random(SIDE, SIDE, 3, 3) / 2, pads=[1] * 4),
        lambda x: g.Conv(x, g.random(SIDE, SIDE, 1, 1), g.random(SIDE)),
        lambda x: g.Conv(x, g.random(SIDE, 1, 3, 3), group=SIDE, pads=[2, 1, 0, 1]),
        lambda x: g.MatMul(x, g.random(SIDE, SIDE)),
        lambda x: g.Tanh(g.MatMul(x, any_tensor())),
        lambda x: g.norm(x, SIDE),
        lambda x: choose([g.Relu, g.Tanh, g.HardSwish, g.Neg, g.Softmax])(x),
        *[lambda x: choose([g.Add, g.Add, g.Sub, g.Mul, g.Max, g.Min])(*[x, operand()][:: choose([1, -1])])] * 5,
        lambda x: g.Transpose(x, perm=[0, *choose([(1, 3, 2), (2, 3, 1), (3, 1, 2)])]),
        lambda x: g.Reshape(g.Sigmoid(g.Reshape(x, choose([ints(-1), ints(16, 4), ints(2, 32)]))), g.Shape(x)),
        lambda x: g.Sub(any_tensor(), choose([g.ReduceMean, g.ReduceMax])(x, ints(choose([1, 2, 3])))),
        lambda x: g.MaxPool(x, kernel_shape=[2, 2], pads=[1, 0, 0, 1]),
        lambda x: halves(x, choose([1, 2, 3])),
    ]
    for index in range(12):
        for _ in range(10):
            tensors.append(choose(ops)(choose([tensors[-1], tensors[-1], any_tensor()])))
        g.output(f"y{index}", tensors[-1])
        tensors.append(g.Add(g.Tanh(tensors[-1]), "x"))
    return g.model()


@pytest.mark.parametrize("seed", range(6))
def test_a_random_graph_agrees(tmp_path, quick_compiler, seed):
    model, x = random_graph(seed), np.random.default_rng(seed).normal(size=(1, SIDE, SIDE, SIDE)).astype(np.float32)
    compile_model(model, tmp_path, check=False)
    for actual, (name, expected) in zip(load(tmp_path).predict(x), run_onnx(model, {"x": x}).items(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4 * max(1, abs(expected).max()), err_msg=name)
