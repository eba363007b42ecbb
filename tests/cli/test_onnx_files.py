"""`inspect` and `predict` on ONNX files, which need not be importable."""

import json

import numpy as np
import onnx
import pytest

import cntk as C
from tests.helpers import assert_close, noise
from tests.onnx_import.graphs import parsed

WEIGHTS = noise(3, 2)


def save_dense(batch="n", **options):
    text = f"(float[{batch}, 3] x) => (float[{batch}, 2] y) {{ [dense] z = Gemm (x, w) y = Relu (z) }}"
    onnx.save(parsed(text, w=WEIGHTS), "model.onnx", **options)


def test_inspect(recntk):
    save_dense()
    facts = json.loads(recntk("inspect model.onnx --json --plot model.dot"))
    assert (facts["format"], facts["version"], facts["parameters"], facts["multiply_adds"]) == ("ONNX", 18, 6, 6)
    assert [(end["name"], end["shape"], end["dynamic_axes"]) for end in facts["inputs"]] == [("x", [3], ["batch"])]
    assert "dense" in recntk("inspect model.onnx")


@pytest.mark.parametrize("batch", ["n", "1"])
@pytest.mark.parametrize("external", [False, True])
def test_predict(recntk, batch, external):
    save_dense(batch, save_as_external_data=external, size_threshold=0)
    np.save("x.npy", noise(5, 3))
    recntk("predict model.onnx x.npy -o y.npy --batch-size 2")
    assert_close(np.load("y.npy"), np.maximum(noise(5, 3) @ WEIGHTS, 0))
    recntk("predict model.onnx x.npy -o z.npy --node dense")
    assert_close(np.load("z.npy"), noise(5, 3) @ WEIGHTS)


def test_a_larger_fixed_batch_is_one_item(recntk):
    save_dense(4)
    np.save("x.npy", noise(4, 3))
    recntk("predict model.onnx x.npy -o y.npy")
    assert_close(np.load("y.npy")[0], np.maximum(noise(4, 3) @ WEIGHTS, 0))


def test_an_op_that_cannot_be_imported(recntk):
    onnx.save(parsed("(float[n, 2, 2] x) => (float[n] y) { y = Det (x) }"), "model.onnx")
    np.save("x.npy", noise(3, 2, 2))
    assert "Det" in recntk("inspect model.onnx")
    assert_close(np.array(recntk("predict model.onnx x.npy").split(), float), np.linalg.det(noise(3, 2, 2)))


def test_an_output_of_text_is_refused(recntk):
    onnx.save(parsed("(float[n, 3] x) => (string[n, 3] y) { y = Cast <to = 8> (x) }"), "model.onnx")
    np.save("x.npy", noise(5, 3))
    assert "'y' of model.onnx is text" in recntk("predict model.onnx x.npy", 1)


@pytest.mark.parametrize("how", ["save", "convert", "convert --lengths"])
def test_sequences_with_a_loss_beside_them(recntk, how):
    x, labels = C.sequence.input_variable(3, name="x"), C.sequence.input_variable(2, name="labels")
    z = C.layers.Recurrence(C.layers.GRU(2), go_backwards=True)(x)
    whole = C.combine([C.squared_error(z, labels), z])
    if how == "save":
        whole.save("model.onnx", format=C.ModelFormat.ONNX)
    else:
        whole.save("model")
        recntk(f"{how} model model.onnx")
    np.save("x.npy", noise(2, 5, 3))
    recntk("predict model.onnx x.npy -o y.npy")
    assert_close(np.load("y.npy"), np.asarray(z.eval(noise(2, 5, 3))))


@pytest.mark.parametrize("command", ["inspect model.onnx", "predict model.onnx x.npy"])
def test_bad_files(recntk, command):
    np.save("x.npy", noise(5, 3))
    model = parsed("(float[n, 3] x) => (y) { y = MatMul (x, w) }", w=WEIGHTS)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "../weights.bin")
    for content, message in ((model.SerializeToString(), "outside"), (model.SerializeToString()[:40], "cut short")):
        with open("model.onnx", "wb") as file:
            file.write(content)
        assert message in recntk(command, status=1)
