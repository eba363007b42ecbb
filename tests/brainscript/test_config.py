"""The config language."""

import contextlib
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recntk.brainscript.config import Config, integer, number
from recntk.brainscript.source import ConfigError, Text


def parse(*lines):
    return Config.from_arguments(lines)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_last_value_wins_and_square_brackets_add():
    top = parse("a=1", "A=2", "t={s={x=1; y=2}}", "T=[s=[y=3]]", "u=[x=1]", "u={y=2}")
    assert top.integer("a") == 2
    assert [top.block("t").block("s").integer(name) for name in "xy"] == [1, 3]
    assert top.block("u").names() == ["y"]


def test_names_come_from_the_block_that_asks_and_default_stops_the_search():
    top = parse("n=5", "SGD=[m=default]", "m=1", "train=[path=here; n=$n$0]")
    sgd = top.block("train").block("SGD")
    assert (sgd.string("path"), sgd.integer("n"), sgd.integer("m", 7)) == ("here", 50, 7)


def test_variables_are_replaced_late():
    assert parse('out="$Dir$/a b"', "dir=x", "dir=$root$/y", "root=r").string("out") == "r/y/a b"


def test_a_path_may_have_parentheses():
    top = parse("a=C:/Files (x86)/my data; b=f(1) c=2")
    assert [top.string(name) for name in "abc"] == ["C:/Files (x86)/my data", "f(1)", "2"]


def test_comments_flags_and_infinity():
    top = parse("a=net#1", "b=1#INF", "c=3 # four", "# d=1", "e", "f=F")
    assert (top.string("a"), top.number("b"), top.integer("c")) == ("net#1", math.inf, 3)
    assert ("d" in top, top.flag("e"), top.flag("f")) == (False, True, False)


@pytest.mark.parametrize(
    "value, expected",
    [("1:2*2:3", "1 2 2 3"), ("(1, 2)", "1 2"), ("(;c:a;b)", "c:a b"), ('("a":"b")', "a b"), ("(-1:2)", "-1 2")],
)
def test_lists(value, expected):
    assert parse(f"x={value}").array("x", str) == expected.split()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_files_are_pasted_once_however_they_were_saved(tmp_path, encoding):
    (tmp_path / "sub").mkdir()
    (tmp_path / "a.cntk").write_text("x=1\ninclude=sub\\b.cntk\nt=[\n\ty=é # note\n]", encoding, newline="\r\n")
    (tmp_path / "sub/b.cntk").write_text("include=a.cntk\nx=2")
    top = parse("configFile=a.cntk")
    assert (top.integer("x"), top.block("t").string("y")) == (2, "é")


def test_an_error_shows_where_a_substituted_value_was_written(tmp_path):
    (tmp_path / "a.cntk").write_text("# note\n  rate = fast\nt = [ r = 1:$rate$ ]")
    with pytest.raises(ConfigError) as caught:
        parse("configFile=a.cntk").block("t").array("r", number)
    assert str(caught.value) == "a.cntk:2:10: A number is expected, not 'fast'.\n    rate = fast\n           ^"


@pytest.mark.parametrize(
    "lines, message",
    [
        (["x=[a=(1]"], r"argument 1:1:8: This \] does not match the \( at argument 1:1:6"),
        (["x=[a=1"], r"This \[ is never closed"),
        (["x="], "needs a value"),
        (["x=$y$", "y=$x$"], "x is defined by itself"),
        (["x=$rot$", "root=1"], "No variable is called rot. Did you mean 'root'"),
        (["x=1*99999999"], "count of repeats"),
        (["x=1.5"], "whole number"),
        (["x=$v40$", "v0=" + "1" * 99999, *(f"v{n + 1}=$v{n}$$v{n}$" for n in range(40))], "beyond the limit"),
        (["configFile=none.cntk"], "Cannot read none.cntk"),
    ],
)
def test_mistakes(lines, message):
    with pytest.raises(ConfigError, match=message):
        parse(*lines).array("x", integer)


def test_unread_settings_are_reported_with_the_nearest_name():
    top = parse("spare=1", "makeMod=false", "t=[maxEpoch=3; size=$n$]", "n=2")
    top.flag("makeMode", True), top.block("t").integer("maxEpochs", 1), top.block("t").integer("size")
    assert list(top.unread()) == [
        "argument 2:1:1: 'makeMod' in the configuration has no effect. Did you mean 'makeMode'?",
        "argument 3:1:4: 'maxEpoch' in t has no effect. Did you mean 'maxEpochs'?",
    ]


WORDS = st.text("abcxyz", min_size=1, max_size=3)
TREES = st.recursive(WORDS, lambda inner: st.dictionaries(WORDS, inner, max_size=3), max_leaves=8)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.dictionaries(WORDS, TREES, max_size=3), st.sampled_from([";", " ,", "\n"]), st.sampled_from(["[]", "{}"]))
def test_any_tree_of_blocks_reads_back_with_its_places(tree, separator, brackets):
    def written(node):
        if isinstance(node, str):
            return f'"{node}"' if len(node) == 2 else node
        return brackets[0] + " " + separator.join(f"{k} = {written(v)}" for k, v in node.items()) + brackets[1]

    def read(block, name):
        if block.is_block(name):
            return {inner: read(block.block(name), inner) for inner in block.block(name).names()}
        _, whole, offset = block.text(name).place()
        return whole[offset : offset + len(block.string(name))]

    assert read(Config(Text.of("top=" + written(tree), "file")), "top") == tree


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.text('ab1=$*:;,[](){}"# \n', max_size=14))
def test_any_text_is_read_or_refused_with_a_message(text):
    with contextlib.suppress(ConfigError):
        top = parse("a=" + text)
        assert all(isinstance(one, str) for one in top.array("a", str, []))
        assert top.block("a").parent is top
