"""Views, fusion and the arena, without a C compiler."""

import itertools

import numpy as np

from recntk.c.frontend.input_shapes import import_model
from recntk.c.ir import Loop, constant, scratch
from recntk.c.passes.fusion import optimise
from recntk.c.passes.memory import plan_arena
from tests.compile.graphs import Graph, ints


def steps_of(g):
    return optimise(import_model(g.model(), None)).steps


def kinds(steps):
    return [getattr(step, "kernel", "loop") for step in steps]


def test_views_reshape_like_numpy():
    array = np.arange(144, dtype=np.float32).reshape(2, 6, 1, 12)
    shapes = [(72,), (2, 36), (6, 12), (3, 2, 1, 12), (2, 6, 6), (12, 6), (6, 2, 3, 2)]
    for order, positions in itertools.product(itertools.permutations(range(4)), [range(6), range(11, 0, -2)]):
        view, expected = constant(array).narrow(3, positions).transpose(order), array[..., positions].transpose(order)
        assert view.reshaped([size for size in view.shape if size != 1]) is not None
        for shape in shapes:
            if reshaped := view.reshaped(shape):
                np.testing.assert_array_equal(reshaped.values(), expected.reshape(shape))


def test_a_residual_block_is_its_convolutions():
    g = Graph()
    x = g.Conv(g.input("x", [1, 3, 8, 8]), g.random(8, 3, 1, 1))
    y = g.Relu(g.norm(g.Add(g.Conv(x, g.random(8, 8, 1, 1)), g.random(8, 1, 1)), 8))
    g.output("y", g.Clip(g.Add(x, g.norm(g.Conv(y, g.random(8, 8, 1, 1)), 8)), 0.0, 6.0))
    steps = steps_of(g)
    assert kinds(steps) == ["loop", "conv", "conv", "conv", "loop"]  # The loops change the layout.
    assert (len(steps[3].inputs), steps[3].low, steps[3].high, steps[3].activation) == (2, 0, 6, None)


def test_a_spelled_out_activation_fuses_through_reshapes():
    g = Graph()
    y = g.Conv(g.Reshape(g.input("x", ["time", "batch", 4, 8, 8]), ints(-1, 4, 8, 8)), g.random(4, 1, 3, 3), group=4)
    y = g.Add(g.Reshape(y, ints(1, 1, 4, 6, 6)), g.random(4, 1, 1))
    y = g.Div(g.Mul(y, g.Clip(g.Add(y, 3.0), 0.0, 6.0)), 6.0)
    g.output("y", g.MaxPool(g.Squeeze(y, ints(0)), kernel_shape=[6, 6]))
    assert kinds(steps_of(g)) == ["loop", "depthwise", "max_pool", "loop"]


def test_the_arena_of_a_chain_holds_two_tensors():
    g = Graph()
    x = g.input("x", [1, 16, 8, 8])
    for _ in range(10):
        x = g.Tanh(g.MaxPool(g.Conv(x, g.random(16, 16, 1, 1)), kernel_shape=[1, 1]))
    g.output("y", x)
    assert plan_arena(steps_of(g), 16)[1] == 2 * 16 * 8 * 8 * 4


def test_sizes_follow_the_element_type():
    array = np.arange(128, dtype=np.int8).reshape(2, 64)
    table, small, large = constant(array, dtype=array.dtype), scratch((2, 64), dtype=array.dtype), scratch((2, 64))
    np.testing.assert_array_equal(table.narrow(1, range(3, 9, 2)).values(), array[:, 3:9:2])
    offsets, size = plan_arena([Loop("copy", small, table), Loop("widen", large, small)], 16)
    assert (offsets[large.buffer], offsets[small.buffer], size) == (0, 512, 640)


def test_a_long_chain_of_squares_stays_small():
    g = Graph()
    x = g.input("x", [1, 4])
    for _ in range(200):
        x = g.Mul(x, x)
    g.output("y", x)
    assert len(steps_of(g)) < 40
