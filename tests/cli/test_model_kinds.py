"""Every command takes every kind of model, and `--node` names any layer in it."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import cntk as C
from recntk import models
from recntk.models import Format, open_model
from tests.compile.conftest import quick_command, quick_compiler  # noqa: F401
from tests.helpers import assert_close, noise
from tests.paddle.fluid_writer import record, write_graph

cv2 = pytest.importorskip("cv2")

FIRST, SECOND, X = noise(12, 5), noise(5, 3), noise(4, 12)
INNER = X @ FIRST


def network():
    """The layer "inner" lies two blocks deep, behind an op that lies in none."""

    def block(body, name):
        return lambda x: C.as_block(body(formal := C.placeholder()), [(formal, x)], name)

    hidden = block(lambda x: C.relu(C.times(2 * x, C.parameter(init=FIRST), name="inner")), "Hidden")
    both = block(lambda x: C.times(hidden(x), C.parameter(init=SECOND)), "Both")
    return C.alias(both(C.input_variable(12, name="x") / 2), name="z")


def save_with_criteria(save):
    z = network()
    save(C.combine([C.cross_entropy_with_softmax(z, C.input_variable(3, name="labels"), name="ce"), z]), "net")


def save_onnx():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17, "own": 1]> net (float[N, 12] x) => (float[N, 3] z) {
            h = own.Hidden (x, first)  z = MatMul (h, second)
        }
        <domain: "own", opset_import: ["": 17]> Hidden (a, w) => (b) { inner = MatMul (a, w)  b = Relu (inner) }""")
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (FIRST, SECOND), ("first", "second")))
    onnx.save(model, "net")


def save_paddle():
    ops = [("mul", {"X": "x", "Y": "first"}, {"Out": "inner"}, {}), ("relu", {"X": "inner"}, {"Out": "h"}, {})]
    ops.append(("mul", {"X": "h", "Y": "second"}, {"Out": "y"}, {}))
    write_graph(Path("net"), ops, {"first": FIRST.shape, "second": SECOND.shape}, (-1, 12))
    Path("net/first").write_bytes(record(FIRST))
    Path("net/second").write_bytes(record(SECOND))


KINDS = {
    "CNTK v2": lambda: save_with_criteria(C.Function.save),
    "CNTK v1": lambda: save_with_criteria(C.debugging.save_as_legacy_model),
    "ONNX": save_onnx,
    "PaddlePaddle": save_paddle,
}


@pytest.fixture(autouse=True)
def data(recntk):
    np.save("x.npy", X)
    for name, grey in ("dark", 10), ("light", 200):
        os.makedirs(f"photos/{name}")
        cv2.imwrite(f"photos/{name}/1.png", np.full((2, 2, 3), grey, np.uint8))


def predicted(recntk, model, options=""):
    recntk(f"predict {model} x.npy -o y.npy {options}")
    return np.load("y.npy")


@pytest.mark.usefixtures("quick_compiler")
@pytest.mark.parametrize("kind", KINDS)
def test_every_command_ends_at_a_nested_layer(recntk, kind):
    KINDS[kind]()
    facts = json.loads(recntk("inspect net --node inner --json"))
    assert (facts["format"], facts["parameters"], [x["shape"] for x in facts["outputs"]]) == (kind, FIRST.size, [[5]])
    assert_close(predicted(recntk, "net"), np.maximum(INNER, 0) @ SECOND)
    assert_close(predicted(recntk, "net", "--node inner"), INNER)
    for command, result in ("convert net", "part.onnx"), ("convert net", "part.model"), ("compile net -o", "built"):
        recntk(f"{command} {result} --node inner")
        assert_close(predicted(recntk, result), INNER)
    assert "(5,)" in recntk("retarget net --list --node inner").splitlines()[-1]
    recntk("retarget net photos -o new.model --node inner --channels RGB --scale 1")
    assert_close(predicted(recntk, "new.model", "--node head.input"), INNER)
    for line in (
        "inspect net",
        "predict net x.npy",
        "convert net a.onnx",
        "compile net -o b",
        "retarget net photos -o c --channels RGB --scale 1",
    ):
        assert "net has no layers called 'outer'" in recntk(f"{line} --node outer", 1)


@pytest.mark.usefixtures("quick_compiler")
def test_a_compiled_folder_has_only_its_outputs(recntk):
    network().save("net")
    recntk("compile net -o built --node z --node inner")
    assert_close(predicted(recntk, "built", "--node inner"), INNER)
    facts = json.loads(recntk("inspect built --node inner --json"))
    assert ([x["shape"] for x in facts["outputs"]], facts["parameters"]) == ([[5]], None)
    assert "Compiled C" in recntk("inspect built")
    for line in "convert built a.onnx", "convert built a.model", "compile built -o b", "retarget built photos -o c":
        assert "the model that it was compiled from" in recntk(f"{line} --node inner", 1)


def test_a_layer_inside_a_loop_keeps_its_past(recntk):
    step = C.BlockFunction("Step", "")(lambda h, x: C.plus(C.negate(h, name="old"), x))
    C.layers.Recurrence(step)(C.sequence.input_variable(1)).save("net")
    Path("steps").write_text("1\n3\n7\n")
    assert np.loadtxt(recntk("predict net steps --node old").split(), delimiter=",")[:, 1].tolist() == [0, -1, -2]


def test_a_new_format_is_one_row(recntk, monkeypatch):
    def read_matrix(path):
        return open_model(C.times(C.input_variable(12), C.constant(np.loadtxt(path, np.float32))))

    monkeypatch.setattr(
        models, "FORMATS", [Format(lambda path: path.suffix == ".matrix", read_matrix), *models.FORMATS]
    )
    np.savetxt("net.matrix", FIRST)
    assert "Times" in recntk("inspect net.matrix") and "agrees" in recntk("convert net.matrix net.onnx")
    assert_close(predicted(recntk, "net.matrix"), INNER)


def test_an_output_that_needs_no_input_is_not_the_prediction(recntk):
    C.combine([C.negate(C.constant(np.ones(2, np.float32))), network()]).save("net")
    recntk("convert net net.onnx")
    assert_close(predicted(recntk, "net.onnx"), np.maximum(INNER, 0) @ SECOND)
