"""`compare` passes two forms of one model, and nothing else."""

from pathlib import Path

import numpy as np
import pytest

import cntk as C
from recntk.spec import LABELS_KEY
from tests.helpers import noise


def branches(change=0.0):
    x = C.input_variable(4, name="x")
    left = C.layers.Dense(6, C.tanh, init=noise(4, 6) + change, name="left")(x)
    right = C.layers.Dense(5, C.tanh, init=noise(4, 5), name="right")(x)
    return C.layers.Dense(3, init=noise(11, 3), name="z")(C.splice(left, right))


def boxes(x):
    """A row of pixels above a row of scores."""
    return C.reshape(C.sigmoid(x), (2, 1)) * [[30] * 9, [0.01] * 9] + [[300], [0]]


def test_forms_agree_without_their_criteria(recntk):
    z = branches()
    C.combine([C.squared_error(z, C.input_variable(3), name="loss"), z]).save("net")
    Path("rows").write_text("1,2,3,4\n")
    for options in "", "--drop-criteria":
        recntk(f"convert net net.onnx {options}")
        assert "agree on 24 random samples" in recntk("compare net net.onnx") and "loss" in recntk.notes
    assert "agree on 1 sample" in recntk("compare net.onnx net rows")


def test_criteria_are_compared_if_there_is_nothing_else(recntk):
    for name, change in ("net", 0), ("other", 0.01):
        C.reduce_sum(C.squared_error(branches(change), C.input_variable(3)), C.Axis.all_axes()).save(name)
    recntk("convert net net.onnx")
    assert "agree" in recntk("compare net net.onnx") and "'left'" in recntk("compare other net.onnx", 1)


def test_the_first_layer_that_differs_is_named(recntk):
    branches().save("net")
    branches(0.01).save("other")
    recntk("convert other other.onnx")
    for other in "other", "other.onnx":
        assert "part at the layer 'left' (Dense) in net" in recntk(f"compare net {other}", 1)
    recntk("compare net other --node right")
    recntk("compare net other --tolerance 0.9")


def test_inputs_and_outputs_go_by_name(recntk):
    a, b = C.input_variable(2, name="a"), C.input_variable(2, name="b")
    C.combine([C.minus(a, b, name="less"), C.exp(a, name="more")]).save("net")
    C.combine([C.exp(a, name="more"), C.plus(-b, a, name="less")]).save("turned")
    C.plus(-b, a, name="less").save("part")
    recntk("compare net turned")
    assert "--node" in recntk("compare net part", 1)
    recntk("compare net part --node less")


@pytest.mark.parametrize("options", ["", "--sparse-as-indices --lengths"])
def test_one_word_of_a_table_is_enough_to_differ(recntk, options):
    for name, change in ("net", 0), ("other", 1):
        table = noise(300, 2) + change * (np.arange(300) == 271)[:, None]
        words = C.sequence.input_variable(300, is_sparse=True)
        C.sequence.past_value(C.times(words, C.parameter(init=table.astype(np.float32))) + 0).save(name)
        recntk(f"convert {name} {name}.onnx {options}")
    recntk("compare net.onnx net")
    recntk("compare net other.onnx", 1)
    recntk("compare net.onnx other.onnx", 1)


@pytest.mark.parametrize(
    ("one", "other", "cause"),
    [
        (C.relu, C.alias, "differ"),
        (lambda x: x * 1e-7, lambda x: x * 2e-7, "differ"),
        (lambda x: x + [1e5, 0], lambda x: x * [1, 2] + [1e5, 0], "differ"),
        (boxes, lambda x: boxes(x) + [[0], [0.1]], "differ"),
        (lambda x: x * 0 + 1, lambda x: x * 0 + 1, "Nothing is proved"),
        (lambda x: x * np.nan, lambda x: x * np.nan, "Nothing is proved"),
    ],
)
def test_what_a_plain_check_would_pass(recntk, one, other, cause):
    one(C.input_variable(2)).save("net")
    other(C.input_variable(2)).save("other")
    assert cause in recntk("compare net other", 1)


def test_labels_must_be_equal(recntk):
    for name, labels in ("net", '["a", "b", "c"]'), ("other", '["a", "c", "b"]'):
        model = branches()
        model.custom_attributes = {LABELS_KEY: labels}
        model.save(name)
    assert "labels differ" in recntk("compare net other", 1)
