import numpy as np
import pytest

from recntk.c import compile_model
from recntk.c.int8 import balancing
from tests.compile.graphs import Graph


@pytest.mark.parametrize("activation", ["Relu", "HardSwish"])
def test_small_channels_survive_quantizing(tmp_path, quick_compiler, monkeypatch, activation):
    g, sizes = Graph(), np.float32([4, 1, *np.geomspace(0.01, 0.1, 6)]).reshape(8, 1, 1, 1)
    act = getattr(g, activation)
    x = act(g.Conv(g.input("x", ["n", 3, 8, 8]), g.random(8, 3, 3, 3) * sizes, pads=[1] * 4))
    x = act(g.Conv(x, g.random(8, 1, 3, 3) / sizes * sizes[::-1], group=8, pads=[1] * 4))
    undone = 1 / sizes[::-1].reshape(1, 8, 1, 1)
    gate = g.HardSigmoid(g.Conv(g.GlobalAveragePool(x), g.random(8, 8, 1, 1) * undone))
    x = g.MaxPool(g.Mul(x, gate), kernel_shape=[2, 2])
    g.output("y", g.Conv(x, g.random(4, 8, 1, 1) * undone))
    samples = g.random(20, 3, 8, 8)

    def error():
        before, after = compile_model(g.model(), tmp_path, int8=True, calibrate=samples, check=False).calibrated
        return np.std(after - before) / np.std(before)

    balanced = error()
    monkeypatch.setattr(balancing, "_LEAST_MEAN_GAIN", np.inf)
    assert balanced < 0.05 < 0.25 < error()
