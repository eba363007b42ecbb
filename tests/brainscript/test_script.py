"""BrainScript as a language: its values, its laziness, its names and its errors."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recntk.brainscript.networks.script import evaluator
from recntk.brainscript.networks.script.builtins import evaluate
from recntk.brainscript.source import ConfigError, Text
from tests.brainscript.building import computed, script
from tests.helpers import assert_close


def value(text, folders=()):
    return evaluate(Text.of(text, "test.bs"), list(folders), np.float32)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-2 ** 2 : 2 * 3 ** 2 : -7 % 4 : 1.e1 / .5", [4, 36, -3, 20]),
        ("'a' + \"b\" == 'ab' && !(1 > 2) // so\n || false /* # */", True),
        ("if true then 1 else 2 : 3", 1),
        ("{ a = 1 : 2 ; n = Length (a : 3) : Length ((1 : 2) : 3) }.n", [2, 3]),
        ("[ f[i:1..9] = if i < 3 then 1 else f[i-1] + f[i-2] ].f[9]", 34),
        ("{ k = 1 ; f (x, k = k + 1) = x * k ; r = f (k = k + 4, 3) : f {3} }.r", [15, 6]),
        ("{ first (a, b) = a ; r = first (1, Fail ('evaluated')) }.r", 1),
        ("((x => x + 1) >> (x => y => x * y)) (2) (5)", 15),
        (
            "[| 1; 2; 3 |] << 1 : Repeat (2, 7) : _ConcatArrays (None, 8) : _ForceResizeArray (2, 9)",
            [2, 3, 7, 7, 8, 9, 9],
        ),
        ("Format (2, '') + Replace (Substr ('abcd', 1, 2), 'c', Chr (65)) + Format (0.5, '.2')", "2bA0.50"),
        ("{ down (n) = if n == 0 then 0 else 1 + down (n - 1) }.down (3000)", 3000),
    ],
)
def test_values(text, expected):
    assert value(text) == expected


LEVELS = {"+": 1, "-": 1, "*": 2}
TREES = st.recursive(st.integers(0, 9), lambda part: st.tuples(part, st.sampled_from(list(LEVELS)), part), max_leaves=9)


def written(tree, level=0):
    """With only the brackets that are needed."""
    if isinstance(tree, int):
        return str(tree), tree
    own = LEVELS[tree[1]]
    (left, a), (right, b) = written(tree[0], own), written(tree[2], own + 1)
    text = f"{left}\n{tree[1]} {right}"
    return f"({text})" if own < level else text, {"+": a + b, "-": a - b, "*": a * b}[tree[1]]


@given(TREES)
def test_precedence(tree):
    text, expected = written(tree)
    assert value(text) == expected


WORDS = "x f 1 2.5 's' ' true ( ) [ ] { } [| |] = ; , : . .. => + - * ! < >> if then else new array include Tanh /* #"


@given(st.lists(st.lists(st.sampled_from(WORDS.split()), max_size=9), min_size=4, max_size=4))
def test_any_words_give_a_value_or_an_error_with_a_place(lines):
    for words in lines:
        try:
            value(f"{{ f (x) = x ; x = 1 ; r = {' '.join(words)} }}.r")
        except ConfigError as error:
            assert error.place.file == "test.bs"


def test_includes_are_found_beside_those_that_include_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lib").mkdir()
    Path("lib/a.bs").write_text('include "elsewhere\\b.bs"\r\na = b + 1', "utf-16")
    Path("lib/b.bs").write_text("b = 2 # no end of line", "utf-8-sig")
    assert value("{ include 'a.bs' }.a", ["lib"]) == 3
    Path("lib/b.bs").write_text("include 'a.bs'")
    with pytest.raises(ConfigError, match=r"b\.bs:1:9: .*a\.bs includes itself"):
        value("{ include 'a.bs' }.a", ["lib"])


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ("size = 2\nz = Input {Size}", r"test.cntk:2:12: Nothing is called Size. Did you mean 'size'\?\n.*Size}\n +\^"),
        ("z = DenseLayer {2, ini = 1}", "DenseLayer has no option ini. Did you mean 'init'"),
        ("z = Tanh (1, 2)", "Tanh takes 1 argument"),
        ("z = { k = k }.k", "defined by itself"),
        ("z = (1 : 2)[2]", r"The index 2 is outside 0\.\.1"),
        ("a = 1\na = 2", "2:1: a is given twice"),
        ("z = " + "(" * 200 + "1" + ")" * 200, "nested more than 150 deep"),
        ("z = Input {3, tag = 'labels'}", "there is no tag 'labels'"),
        ("x = Input {3}\nz = Parameter (2, 4) * x", r"2:22: The Times node 'z' cannot take .* \[2 x 4\] and x \[3\]"),
        ("f =\n ConvolutionalLayer {2, (3:3)}\nz = f (Input {3})", "2:2: The Convolution node"),
        ("W = Parameter (2, Inferred)", r"'W' has sizes that nothing tells: \[2 x 0\]"),
        ("W = Parameter (1e5, 1e5)", "the limit is"),
        ("W = Parameter (2, 2, initFromLiteral = '1 2\n3')", "line 2 of initFromLiteral has 1 numbers"),
        ("z = Splice (Input {3} : PastValue (3, z))", "shapes keep changing"),
    ],
)
def test_mistakes(members, message):
    with pytest.raises(ConfigError, match=message):
        script(members)


def test_an_error_lists_the_calls_that_led_to_it():
    with pytest.raises(ConfigError, match="1:44: Fail: too big") as caught:
        script("inner (n) = 1+Fail ('too big')\nouter (n) = inner (n)\nz = outer (1)")
    assert caught.value.__notes__[1:] == ["  in inner at test.cntk:2:13", "  in outer at test.cntk:3:5"]


@pytest.mark.parametrize("definition", ["f (n) = 1 + f (n + 1)", "f (n) = if n > 60 then 1 else f (n + 1) + f (n + 1)"])
def test_runaway_recursion_is_refused(definition, monkeypatch):
    monkeypatch.setattr(evaluator, "MAX_DEPTH", 3000)
    monkeypatch.setattr(evaluator, "MAX_STEPS", 20000)
    with pytest.raises(ConfigError, match="Does a recursion have no end"):
        script(f"{definition}\nz = f (0)")


def test_nodes_are_named_by_their_paths_and_grouped_by_lists_and_tags():
    network = script("""model = Sequential (DenseLayer {3, activation = Tanh} : LinearLayer {2})
        x = Input {4} ; y = Input {2, tag = 'label'} ; z = model (x) ; Z = z + 5
        ce = CrossEntropyWithSoftmax (y, z, tag = 'criterion') ; outputNodes = (z : Z)""")
    assert (network.features, network.labels, network.criteria) == (["x"], ["y"], ["ce"])
    assert network.outputs == ["z", "_Z"]
    shapes = {name.removeprefix("model.arrayOfFunctions"): network.shape(name) for name in network.parameters("ce")}
    first = "[0].arrayOfFunctions[0]"
    assert shapes == {f"{first}.W": (3, 4), f"{first}.b": (3,), "[1].W": (2, 3), "[1].b": (2,)}


def test_new_takes_its_settings_from_the_function_around_it():
    network = script("""Cut (x, beginIndex, endIndex, axis = 1, tag = '') =
            new ComputationNode { operation = 'Slice' ; inputs = x }
        z = Cut (Input {3}, 1, 3, tag = 'output')""")
    assert network.outputs == ["z"]
    assert_close(computed(network, "z", **{"z.x": [1, 2, 3]}), [2, 3])
