"""What only v1 files have. The nodes that CNTK 2.7 reads too are checked in test_old_files."""

import io
import struct

import numpy as np
import pytest

import cntk as C
from cntk._base import source
from cntk._formats.v1.fields import LAYOUTS, PLAIN
from cntk._formats.v1.network import write_network
from cntk._formats.v1.rules import RULES
from cntk._graph.primitives import PRIMITIVES
from tests.formats.brainscript import WINDOW, Builder
from tests.formats.graphs import GRAPHS, sample_outputs, weights
from tests.formats.stored import FILES
from tests.helpers import assert_close, noise


def written(builder, version=31, **groups):
    file = io.BytesIO()
    write_network(file, builder.network(version, **groups))
    return file.getvalue()


def value(builder, name):
    return builder.records[name].fields["value"]


def test_tables_agree():
    assert {name for name, _ in PLAIN.values()} <= PRIMITIVES.keys()
    assert RULES.keys() <= LAYOUTS.keys()


def test_names_roots_and_early_shapes():
    model = C.load_model(FILES["version_4.v1"])
    assert " ".join(output.name for output in model.outputs) == "ce errs largest mean spread square total z"
    assert [(x.name, x.shape, x.dynamic_axes[1].name) for x in model.arguments] == [
        ("features", (2, 6, 5), ""),
        ("labels", (4,), ""),
    ]
    assert (model.find_by_name("conv.W").shape, model.find_by_name("W").shape) == ((3, 2, 3, 2), (3, 2, 2, 4))
    assert model.find_by_name("bn.mean").is_constant and model.find_by_name("bn.b").is_parameter


def test_matrix_keeps_its_shape_for_its_other_readers():
    b = Builder()
    matrix = b.stored("W", 6, 2)
    b.times("a", matrix, b.input("x", 3, 2))
    b.add("Plus", "b", matrix, matrix)
    product, doubled = map(C.combine, C.load_model(written(b)).outputs)
    assert_close(product.eval([noise(1, 3, 2)])[0], noise(1, 3, 2).reshape(1, 6) @ value(b, "W"))
    assert_close(doubled.eval(), 2 * value(b, "W"))


def test_nodes_that_only_brainscript_had():
    b = Builder()
    x = b.add("RowRepeat", "twice", b.add("LookupTable", "words", b.stored("E", 3, 2), b.input("x", 6)), repeats=2)
    b.add("PerDimMeanVarDeNormalization", "y", x, b.stored("mean", 8), b.stored("inverse", 8, shift=1))
    embedded = np.tile((noise(1, 6).reshape(2, 3) @ value(b, "E")).ravel(), 2)
    assert_close(C.load_model(written(b)).eval([noise(1, 6)])[0][0], embedded / value(b, "inverse") + value(b, "mean"))


def test_operands_on_different_axes_are_reconciled():
    b = Builder()
    b.add("Minus", "y", b.input("x", 2, axis="first"), b.input("other", 2, axis="second"))
    model = C.load_model(written(b))
    assert_close(model.eval({"x": [noise(3, 2)], "other": [np.ones((3, 2), "f")]}), [noise(3, 2) - 1])


def test_criterion_without_a_counterpart_gives_way_to_what_it_judged():
    b = Builder()
    z = b.times("z", b.stored("W", 3, 2), b.input("x", 3))
    b.add("SequenceWithSoftmax", "ce", b.input("labels", 2), z)
    with pytest.warns(UserWarning, match="'ce' has the type SequenceWithSoftmax"):
        assert [output.name for output in C.load_model(written(b, CriterionNodes=["ce"])).outputs] == ["z"]
    with pytest.raises(ValueError, match="'ce' has the type SequenceWithSoftmax"):
        C.load_model(written(b))


def test_pooling_with_channels_last_is_refused_and_not_misread():
    b = Builder()
    b.add("MaxPooling", "pool", b.input("x", 2, 4, 2), **{**WINDOW, "layout": 0})
    with pytest.raises(ValueError, match=r"'pool'.*channels last"):
        C.load_model(written(b))


def test_version_16_from_windows_has_short_seeds():
    b = Builder()
    b.add("Dropout", "drop", b.input("x", 2), seed=77, offset=5)
    data = written(b, 16)[: -source.LENGTH]
    for content in (data, data.replace(struct.pack("<QQ", 77, 5), struct.pack("<IQ", 77, 5))):
        assert C.load_model(content).drop.attributes == {"dropoutRate": 0, "rngSeed": 77, "rngOffset": 5}


@pytest.mark.parametrize("version", [13, 31])
def test_recurrent_stack_in_both_operand_orders(version):
    x = C.sequence.input_variable(2, name="x")
    expected = C.optimized_rnnstack(x, weights(21, 3), 3, 1, recurrent_op="gru")
    b = Builder()
    inputs = [b.add("LearnableParameter", "W", rate=1, shape=(21, 3), value=weights(21, 3).value), b.input("x", 2)]
    op, cell, inputs = ("RNN", "GRU", inputs[::-1]) if version < 14 else ("OptimizedRNNStack", "gru", inputs)
    b.add(op, "rnn", *inputs, bidirectional=0, layers=1, hidden=3, cell=cell, axis=-1)
    assert_close(sample_outputs(C.load_model(written(b, version))), sample_outputs(expected))


def test_dilation_survives(tmp_path):
    model = C.layers.Convolution2D(2, 2, dilation=2)(C.input_variable((1, 5, 5), name="x"))
    C.debugging.save_as_legacy_model(model, tmp_path / "old")
    assert_close(sample_outputs(C.load_model(tmp_path / "old")), sample_outputs(model))


@pytest.mark.parametrize(("name", "cause"), [("indexing", "OneHot"), ("grouped_convolution", "grouped")])
def test_what_v1_cannot_hold_is_refused(name, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        C.debugging.save_as_legacy_model(GRAPHS[name](), tmp_path / "old")
    assert not list(tmp_path.iterdir())
