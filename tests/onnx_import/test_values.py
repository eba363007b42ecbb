"""Imports mean what ONNX says, also where the nearest op of CNTK means something else."""

import re

import numpy as np
import pytest

import cntk as C
from cntk._graph.blocks import ARITIES, PREFIX
from cntk._lower import lowering
from cntk._lower.lowering import lower
from cntk._onnx_import.importer import RULES
from tests.helpers import assert_close, noise, on_both_paths
from tests.onnx_import.awkward import CASES, FLOATS, INTEGERS, REFUSALS, evaluated, exported_again, outcomes
from tests.onnx_import.graphs import compare, expected, loaded, parsed

WITHOUT_A_JUDGE = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli"}
"""ONNX Runtime draws other numbers. They have tests of their own below."""


def test_no_rule_is_left_out():
    in_quantized_files = {op for op in RULES if re.match("QLinear|ConvInteger|com.microsoft", op)}
    assert set(RULES) - in_quantized_files - set(re.findall(r"\w+", " ".join(CASES))) == WITHOUT_A_JUDGE


@pytest.mark.parametrize("first", range(8))
def test_awkward_values(first):
    """Each case in float32, and in types that take turns. yardsticks/onnx_values.py runs them all."""
    for number, case in list(enumerate(CASES))[first::8]:
        types = ["float", list(FLOATS)[1 + number % 2], INTEGERS[number % 8], "int64", "bool"]
        found = {name: outcomes(case, name) for name in (["uint8"] if re.match("MatMulInt|Dequant", case) else types)}
        for name, verdicts in found.items():
            others = set(verdicts) - {"agrees", "has no judge"}
            assert all(name not in FLOATS and REFUSALS.search(each) for each in others), (case, name, others)
        assert any("agrees" in verdicts for verdicts in found.values()), case


@pytest.mark.parametrize("op", sorted(WITHOUT_A_JUDGE))
def test_drawn_numbers_have_their_mean(op):
    settings = {"RandomNormal": "<shape = [9999], mean = 0.5> ()", "RandomUniform": "<shape = [9999]> ()"}
    settings |= {"RandomNormalLike": "<mean = 0.5> (x)", "Bernoulli": "(x)"}
    z = loaded(parsed(f"(float[9999] x) => (y) {{ r = {op} {settings.get(op, '(x)')} y = Add (r, x) }}"))
    assert z.eval(np.full(9999, 0.2, np.float32)).mean() == pytest.approx(0.4 if op == "Bernoulli" else 0.7, abs=0.05)


@pytest.mark.parametrize(
    ("body", "x", "cause"),
    [
        ("y = Mul (x, x)", 2**27 + 1, r"Mul gives an int64 of 2\^53 or more"),
        ("y = Mod (x, three)", 2**53 + 1, r"input 'x' gives an int64 of 2\^53"),
        ("y = Add (x, huge)", 1, r"constant 'huge' holds 9007199254740993"),
        ("y = Div (three, x)", 0, "Div gives an infinity or NaN"),
        ("y = GatherElements (three, x)", 1, "index 1 is outside an axis of size 1"),
    ],
)
def test_what_has_no_exact_integer_is_refused(body, x, cause):
    with pytest.raises(ValueError, match=cause):
        evaluated(
            loaded(parsed(f"(int64[1] x) => (y) {{ {body} }}", three=[3], huge=[2**53 + 1])), {"x": np.array([x])}
        )


def test_indices_and_masks_stay_float32():
    body = "u = Unsqueeze (ids, one) e = Gather (table, u) m = Cast <to = 1> (mask) y = ArgMax <axis = 3> (e)"
    model = parsed(f"(int64[n, 2] ids, int64[n] mask) => (y, m) {{ {body} }}", table=noise(4, 3), one=[1])
    z = compare(model, ids=np.array([[0, 3]]), mask=np.array([2**24 + 1]))
    assert {x.dtype for x in (*z.arguments, *z.outputs)} == {np.float32}


@pytest.mark.parametrize(
    "body",
    [
        "f = Cast <to = 1> (s) h = Mul (f, half) i = Cast <to = 7> (h) y = Mul (i, two)",
        "y = Equal (s, five)",
        "d = Sub (s, five) y = Cast <to = 9> (d)",
        "p = Mul (s, large) y = Mod (p, seven)",
    ],
)
def test_arithmetic_on_free_sizes(body):
    stored = {"half": np.float32(0.5), "two": [2], "five": [5], "seven": [7], "large": [2**24 + 1]}
    model = parsed(f"(float[1, w] x) => (y) {{ s = Shape <start = 1> (x) {body} }}", producer="recntk", **stored)
    for width in (5, 7):
        compare(model, 0, x=noise(1, width))


def test_an_integer_state_may_outgrow_float32():
    step = "step (s, b) => (c) { t = Mul (s, k) c = Add (t, b) }"
    body = f"a = Gather (x, first) y = Scan <num_scan_inputs = 1, body = {step}> (a, x)"
    model = parsed(f"(int64[4, w] x) => (y) {{ {body} }}", k=np.int64(311), first=0)
    compare(model, 0, x=np.arange(1, 9).reshape(4, 2))


def test_bfloat16_is_rounded():
    compare(parsed("(float[n, 9] x) => (y) { b = Cast <to = 16> (x) y = Cast <to = 1> (b) }"), 0)


EVERY_EXACT_OP = """(float[n, 1, 2, 4] x) => (y) {
    a = Abs (x) s = Sqrt (a) l = Log (a) e = Erf (x) d = Div (l, s) o = Add (a, two) h = Acosh (o) p = Pow (o, x)
    f = Mod <fmod = 1> (p, two) r = Round (p) c = CumSum <reverse = 1> (e, axis) b = Cast <to = 16> (r)
    w = Cast <to = 1> (b) big = Resize <mode = "linear"> (d, , grow) small = Resize <mode = "linear"> (big, , shrink)
    i = Cast <to = 6> (r) q = Div (i, many) g = GatherElements <axis = 3> (h, q) y = Sum (f, w, c, small, g)
}"""


def every_exact_op():
    stored = {"two": np.float32(2), "axis": 3, "many": np.int32(900)}
    return parsed(EVERY_EXACT_OP, grow=np.float32([1, 1, 1, 2]), shrink=np.float32([1, 1, 1, 0.5]), **stored)


def test_exact_ops_survive_saving_cloning_and_export(monkeypatch):
    model, feed = every_exact_op(), {"x": noise(3, 1, 2, 4)}
    z, (wanted,) = loaded(model), expected(model, feed)
    assert {step.op for step in lower(z.outputs).instructions()} >= {PREFIX + name for name in ARITIES}
    assert_close(exported_again(z)(feed), wanted, 1e-5)
    assert_close(z.clone("freeze", {z.arguments[0]: C.input_variable((1, 2, 4))}).eval(feed["x"]), wanted, 1e-5)
    # What CNTK 2.7 runs in their place is near on such values.
    monkeypatch.setattr(lowering, "is_exact", lambda node: False)
    assert_close(evaluated(loaded(model), feed), wanted, 1e-5)


def test_an_operand_that_moves_into_the_block_is_still_found():
    z = loaded(parsed("(float[2] a, float[2] b) => (y) { y = Div (a, b) }"))
    fixed = z.clone("share", {z.find_by_name("b"): C.constant(np.float32([41, 0]))})
    assert fixed.eval(np.float32([41, 1])).tolist() == [1, np.inf]


def on_input(model, shape, dtype=np.float32):
    z, x = loaded(model), C.input_variable(shape, dtype, needs_gradient=True)
    return z.clone("share", {z.arguments[0]: x}), x


@pytest.mark.parametrize(
    "body",
    ["Div (two, x)", "Div (x, two)", "Log (x)", "Sqrt (x)", "Erf (x)", "Pow (x, x)", "Acosh (x)", "Mod (two, x)"],
)
def test_gradients(body):
    z, x = on_input(parsed(f"(double[n, 3] x) => (y) {{ y = {body} }}", two=np.float64(2)), 3, np.float64)
    at = np.array([[1.1, 1.7, 2.3]])
    assert_close(z.grad({x: at}, [x]), (z.eval(at + 1e-6) - z.eval(at - 1e-6)) / 2e-6, 1e-6)


def test_native_code_agrees_and_a_branch_not_chosen_gives_no_gradient():
    body = "l = Log (x) s = Sqrt (x) d = Div (l, s) c = Greater (x, zero) e = Erf (x) r = Round (x) t = Add (e, r)"
    model = parsed(f"(float[n, 9] x) => (y) {{ {body} w = Where (c, d, zero) y = Add (w, t) }}", zero=np.float32(0))
    (z, x), at = on_input(model, 9), np.float32([[0, -1, 1e-3, -0.3, 0.5, 2.5, 41, -1e9, -3.5]])
    on_both_paths(lambda: (z.eval(at), z.grad({x: at}, [x])), native=True)
    assert np.isfinite(z.grad({x: at}, [x])).all()
    plain, edges = (
        loaded(parsed("(float[n, 5] x) => (y) { y = Log (x) }")),
        np.float32([[0, -1, 1e-44, np.inf, np.nan]]),
    )
    on_both_paths(lambda: plain.eval(edges), native=True)
