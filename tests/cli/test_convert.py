import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import cntk as C
from cntk._onnx_export.rules import elementwise
from recntk.check import Case, CheckFailed, check_onnx
from recntk.models import to_onnx
from tests.formats.stored import FILES
from tests.helpers import noise


@pytest.fixture
def tagger(recntk):
    """A checkpoint whose outputs include a loss."""
    words, tags = C.sequence.input_variable(9, is_sparse=True, name="words"), C.sequence.input_variable(3, name="tags")
    layers = [
        C.layers.Embedding(4, name="embedded"),
        C.layers.Recurrence(C.layers.GRU(2), True),
        C.layers.Dense(3, name="z"),
    ]
    z = C.layers.Sequential(layers)(words)
    loss = C.cross_entropy_with_softmax(z, tags, name="loss")
    C.Trainer(z, loss, [C.sgd(z.parameters, 0.1)]).save_checkpoint("tagger")
    return z


def names(values):
    return [value.name for value in values]


def test_options_shape_the_inputs_and_outputs(recntk, tagger):
    printed = recntk("convert tagger all.onnx")
    assert "words: float32[time, batch, 9]" in printed and "loss: float32[time, batch, 1]" in printed
    assert "Largest error" in printed
    printed = recntk("convert tagger z.onnx --output z --output embedded --lengths --sparse-as-indices --opset 15")
    model = onnx.load("z.onnx")
    assert (names(model.graph.input), names(model.graph.output)) == (["words", "words_lengths"], ["z", "embedded"])
    assert "words: int64[time, batch]" in printed and model.opset_import[0].version == 15
    want = np.zeros((3, 2, 3), np.float32)
    want[:, 0], want[:1, 1] = tagger.eval(C.Value.one_hot([[1, 8, 2], [5]], 9))
    feeds = {"words": np.array([[1, 5], [8, -7], [2, 99]]), "words_lengths": np.array([3, 1])}
    check_onnx(model, [Case(feeds, {"z": want})], 1e-5)


def test_to_onnx_drops_criteria_and_takes_onnx_files(recntk, tagger):
    recntk("convert tagger z.onnx --drop-criteria")
    for model in (to_onnx("tagger", drop_criteria=True), to_onnx("tagger", outputs="z"), to_onnx("z.onnx")):
        assert (names(model.graph.input), names(model.graph.output)) == (["words"], ["z"])
    with pytest.raises(ValueError, match=r"ONNX model already.*lengths"):
        to_onnx("z.onnx", lengths=True)


def test_lengths_that_the_model_decides_are_an_output(recntk):
    x = C.sequence.input_variable(1, name="x")
    C.sequence.gather(x, x * 2, name="kept").save("net")
    assert "kept_lengths: int64[batch]" in recntk("convert net net.onnx")


@pytest.mark.parametrize("name", [name for name in FILES if re.fullmatch(r"(?!.*criteria|sampling).*\.v1", name)][::3])
def test_old_models_convert(recntk, name):
    Path("old").write_bytes(FILES[name])
    assert "agrees" in recntk("convert old new.onnx")


def test_criteria_that_onnx_lacks_can_be_left_out(recntk):
    Path("old").write_bytes(FILES["criteria.v1"])
    message = recntk("convert old new.onnx", 1)
    assert "LambdaRank (1), NDCG (1)" in message and "--node" in message


def test_a_mismatch_changes_no_file(recntk, monkeypatch):
    C.layers.Dense(40, C.tanh)(C.input_variable(30)).save("net")
    Path("kept.onnx").write_text("before")
    monkeypatch.setitem(elementwise._DIRECT, "Tanh", "Sigmoid")
    assert "is off by" in recntk("convert net new.onnx", 1)
    assert "is off by" in recntk("convert net kept.onnx --external-data", 1)
    assert sorted(path.name for path in Path().iterdir()) == ["kept.onnx", "net"]
    assert Path("kept.onnx").read_text() == "before"
    assert "agrees" in recntk("convert net new.onnx --tolerance 9")


def test_it_says_when_values_were_not_compared(recntk):
    (C.input_variable(2) + C.random.normal((2,))).save("net")
    assert "not compared, because the model draws random numbers" in recntk("convert net net.onnx")


def test_bad_options(recntk, tagger):
    assert "'z', 'loss'" in recntk("convert tagger new.onnx --output nothing", 1)
    assert "from 13" in recntk("convert tagger new.onnx --opset 9", 1)
    assert "--lengths does not apply" in recntk("convert tagger new.model --lengths", 1)


def test_the_check_catches_shapes_and_nan(recntk):
    C.relu(C.input_variable(2, name="x")).save("net")
    for want in (np.zeros((2, 1)), np.full((1, 2), np.nan)):
        with pytest.raises(CheckFailed):
            check_onnx(to_onnx("net"), [Case({"x": noise(1, 2)}, [want])])


def test_exporting_leaves_pytorch_alone(recntk, tagger):
    script = (
        "import sys, recntk.check\n"
        "from recntk.models import to_onnx\n"
        "to_onnx('tagger')\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_no_suffix_is_answered_with_another_format(recntk, tagger):
    for name in "new.pt", "new.tflite", "new.json":
        assert Path(name).suffix in recntk(f"convert tagger {name}", 1) and not Path(name).exists()
    recntk("convert tagger new.cmf.20")
