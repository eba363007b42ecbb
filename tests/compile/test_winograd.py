import numpy as np

from recntk.c import compile_model, load
from tests.compile.graphs import Graph, run_onnx


def test_fewer_products_give_the_same_and_keep_to_each_window(tmp_path, quick_compiler):
    g = Graph()
    x, odd = g.input("x", [2, 32, 8, 8]), g.input("odd", [1, 32, 19, 9])
    g.output("plain", g.Conv(x, g.random(33, 32, 3, 3), pads=[1] * 4))
    g.output("residual", g.Clip(g.Add(g.norm(g.Conv(x, g.random(32, 32, 3, 3), pads=[1] * 4), 32), x), -1.0, 6.0))
    tall = g.Conv(odd, g.random(32, 32, 2, 3), g.random(32), strides=[2, 1], dilations=[2, 1], pads=[0, 2, 0, 0])
    g.output("activated", g.norm(g.Tanh(g.Mul(tall, 0.1)), 32))
    roomy = compile_model(g.model(), tmp_path / "roomy", check=False)
    assert (tmp_path / "roomy/model.c").read_text().count("conv(&") == 3 * 4
    assert compile_model(g.model(), tmp_path / "tight", ram=2**20, check=False).ram_bytes < roomy.ram_bytes
    feeds = {"x": g.random(2, 32, 8, 8), "odd": g.random(1, 32, 19, 9)}
    feeds["x"][0, :, :, :4] = 0
    feeds["x"][1, 0, 3, 3] = np.nan
    expected = run_onnx(g.model(), feeds)
    plain, residual, activated = load(tmp_path / "roomy").predict(*feeds.values())
    np.testing.assert_allclose(plain, expected["plain"], atol=2e-5)
    assert not plain[0, :, :, :3].any() and np.isnan(plain).sum() == 33 * 9
    np.testing.assert_allclose(residual[0], expected["residual"][0], atol=2e-5)
    np.testing.assert_allclose(activated, expected["activated"], atol=2e-5)
