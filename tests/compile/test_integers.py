"""Integers in compiled code are right, or the prediction is refused."""

import numpy as np
import pytest
from onnx import TensorProto

from recntk.c import compile_model, load
from tests.compile.graphs import Graph, ints, run_onnx

pytestmark = pytest.mark.usefixtures("quick_compiler")


def assert_same(model, folder, **feeds):
    wanted = run_onnx(model, feeds)
    for (name, want), got in zip(wanted.items(), load(folder).predict(*feeds.values()), strict=True):
        np.testing.assert_array_equal(got, want, name)


def test_narrow_types_wrap_and_quotients_are_cut(tmp_path):
    g = Graph()
    x = g.input("x", [8], TensorProto.INT32)
    for name in ("UINT8", "INT8", "INT16", "UINT16"):
        g.output(name, g.Cast(x, to=getattr(TensorProto, name)))
    byte, small = g.Cast(x, to=TensorProto.UINT8), g.Cast(x, to=TensorProto.INT8)
    g.output("sum", g.Add(byte, np.uint8(200)))
    g.output("product", g.Mul(byte, byte))
    g.output("negated", g.Neg(small))
    g.output("quotient", g.Div(x, np.int32(-41)))
    g.output("rest", g.Mod(x, np.int32(-7)))
    g.output("mean", g.ReduceMean(g.Div(x, np.int32(3))))
    compile_model(g.model(), tmp_path)
    assert_same(g.model(), tmp_path, x=np.int32([200, 256, 300, -1, -128, 123, 70000, -(2**24) + 1]))


def test_a_prediction_with_an_inexact_integer_or_a_bad_index_is_refused(tmp_path):
    g = Graph()
    x, i = g.input("x", [2], TensorProto.INT64), g.input("i", [1], TensorProto.INT64)
    g.output("hash", g.Mod(g.Mul(g.Gather(x, ints(0)), ints(40503)), ints(1000)))
    g.output("cancelled", g.MatMul(g.Gather(x, ints(1, 1)), ints(4099, -4098)))
    g.output("picked", g.Mod(g.Gather(ints(5, 6, 2**24 + 1), i), ints(2)))
    compile_model(g.model(), tmp_path)
    for x, i, cause in [
        ([20011, 1], 0, r"Mul \w+ gives an int64 .* beyond 2\^24"),
        ([1, 20011], 0, "MatMul"),
        ([1, 2**24 + 1], 0, "input x"),
        ([1, 1], 2, "Gather .* int64"),
        ([1, 1], 3, "index outside its axis of size 3"),
        ([1, 1], -4, "index outside"),
    ]:
        with pytest.raises(ValueError, match=cause):
            load(tmp_path).predict(x, [i])
    assert_same(g.model(), tmp_path, x=ints(401, -2000), i=ints(-2))


def test_what_can_never_be_exact_does_not_compile(tmp_path):
    g = Graph()
    g.output("y", g.Add(g.input("x", [1], TensorProto.INT64), ints(2**24 + 1)))
    with pytest.raises(ValueError, match=r"Add .* int64 constant beyond 2\^24"):
        compile_model(g.model(), tmp_path)
    g = Graph()
    g.output(
        "y", g.Resize(g.input("x", [1, 1, 4, 4], TensorProto.UINT8), None, np.float32([1, 1, 2, 2]), mode="linear")
    )
    with pytest.raises(ValueError, match=r"Resize .* interpolates integers"):
        compile_model(g.model(), tmp_path)


def test_nan_and_infinities_go_where_onnx_has_them(tmp_path):
    g = Graph()
    x, z = g.input("x", [4]), g.input("z", [4])
    g.output("larger", g.Max(x, z))
    g.output("smaller", g.Min(1.0, z))
    g.output("total", g.ReduceLogSumExp(g.Gather(x, ints(2, 2))))
    row = g.Gather(x, np.int64([[2, 1, 1, 1]]))
    g.output("resized", g.Gather(g.Resize(row, None, np.float32([1, 2]), mode="linear"), ints(7), axis=1))
    compile_model(g.model(), tmp_path)
    assert_same(g.model(), tmp_path, x=np.float32([np.nan, 1, -np.inf, 2]), z=np.float32([1, np.nan, 0, np.inf]))
