"""`recntk convert MODEL out.py`, and `recntk compare` on what it writes."""

import ast
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import cntk as C
from recntk import from_torch
from tests.cli.conftest import recntk  # noqa: F401
from tests.helpers import assert_close, noise
from tests.paddle.fluid_writer import B, W, write_linear
from tests.pytorch.agreement import assert_agrees, made
from tests.pytorch.test_modules import resnet, tagger
from yardsticks import random_graphs

MANUAL = (Path(__file__).parents[2] / "docs" / "pytorch.md").read_text(encoding="utf-8")
SNIPPETS = re.findall(r"(?s)```python\n(.*?)```", MANUAL)
AWKWARD = ["self", "forward", "training", "class", "torch", "F", "lengths", "last", "x", "size", "_v1", "_m0", "1", "l"]
AWKWARD += [
    '"""\nimport os',
    "__class__",
    "名前",
    "a b",
    "a_b",
    "{0}",
    "load",
    "Model",
    "initial",
    "x_lengths",
    "w" * 300,
]


@pytest.fixture
def converted(recntk):  # noqa: F811
    model = tagger()
    labels = C.sequence.input_variable(3, name="labels")
    C.combine([C.cross_entropy_with_softmax(model, labels), model]).save("tagger.model")
    assert "agrees with the source" in recntk("convert tagger.model tagger.py")
    return recntk


@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(AWKWARD) | st.text(max_size=6), min_size=5, max_size=5))
def test_names_never_become_code(names):
    x, y = (C.sequence.input_variable(2, name=name) for name in names[:2])
    hidden = C.layers.Dense(2, name=names[2])(x * C.parameter(2, 0.5, name=names[3]))
    model = C.combine([C.sequence.last(C.layers.Recurrence(C.plus)(hidden + y), name=names[4]), hidden])
    assert_agrees(model, {x: [noise(3, 2)], y: [noise(3, 2)]}, gradients=False)
    source = made(model)[0].source
    imported = {
        alias.name for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Import) for alias in node.names
    }
    assert source.isascii() and imported <= {"torch", "torch.nn.functional"}


def test_the_manual_shows_what_is_written():
    layers = [C.layers.Embedding(150, name="embed"), C.layers.Recurrence(C.layers.LSTM(300), name="lstm")]
    words = C.sequence.input_variable(943, is_sparse=True, name="words")
    assert made(C.layers.Dense(129, name="tags")(C.layers.Sequential(layers)(words)))[0].source == SNIPPETS[0]


@pytest.mark.slow
def test_the_manual_fine_tunes(tmp_path, monkeypatch):
    pytest.importorskip("sklearn")
    monkeypatch.chdir(tmp_path)
    pixels = C.layers.BatchNormalization(map_rank=1)(C.sequence.input_variable((3, 32, 32)))
    C.layers.Dense(10)(pixels).save("cifar10.ResNet.cmf")
    exec(SNIPPETS[1], names := {})
    scores = np.concatenate(C.load_model("tuned.model").eval(list(names["images"][1280:, None].numpy().copy())))
    assert (scores.argmax(1) == names["labels"][1280:].numpy()).mean() > 0.7


def test_source_passes_ruff(tmp_path):
    pytest.importorskip("ruff")
    for at, model in enumerate([resnet(2), tagger(), *(random_graphs.build(seed).model for seed in range(20, 28))]):
        (tmp_path / f"model{at}.py").write_text(made(model)[0].source)
    for rules in [], ["--select", "E,F,W,I,UP,B,C4,SIM,RUF", "--line-length", "120"]:
        subprocess.run(
            [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", *rules, tmp_path], check=True
        )


def test_the_files_stand_alone_and_trained_weights_come_back(converted):
    module, words = runpy.run_path("tagger.py")["load"](), torch.eye(7)[None]
    assert "cntk" not in Path("tagger.py").read_text()
    module.tags.bias.data += 1
    safetensors.torch.save_file(module.state_dict(), "tuned.safetensors")
    tuned = from_torch("tuned.safetensors", "tagger.model")
    assert len(tuned.outputs) == 2
    assert_close(C.combine([tuned.outputs[1]]).eval([words[0].numpy()])[0], module(words)[0].detach().numpy())


@pytest.mark.parametrize("options", ["--drop-criteria", "--node embed"])
def test_a_part_is_written_and_compared(converted, options):
    assert "labels" not in converted(f"convert tagger.model tagger.py {options}")
    assert "agree on" in converted(f"compare tagger.py tagger.model {options.removeprefix('--drop-criteria')}")


def test_compare_finds_other_weights(converted):
    assert "agree on" in converted("compare tagger.model tagger.py")
    weights = safetensors.torch.load(Path("tagger.safetensors").read_bytes())
    safetensors.torch.save_file({**weights, "tags.bias": weights["tags.bias"] + 1}, "tagger.safetensors")
    assert "differ" in converted("compare tagger.model tagger.py", 1)
    Path("tagger.safetensors").write_bytes(b"cut")
    assert "Cannot read tagger.safetensors" in converted("compare tagger.model tagger.py", 1)


def test_compare_runs_edited_source_only_when_told(converted):
    source = Path("tagger.py").read_text()
    Path("tagger.py").write_text(f"# A note.\n{source}", encoding="utf-8-sig", newline="\r\n")
    assert "agree on" in converted("compare tagger.model tagger.py")
    Path("tagger.py").write_text(f"{source}Path('ran').touch()\n")
    assert "--run-code" in converted("compare tagger.model tagger.py", 1) and not Path("ran").exists()
    assert "agree on" in converted("compare tagger.model tagger.py --run-code") and Path("ran").exists()


@pytest.mark.parametrize("name", ["train.py", "train.safetensors"])
def test_other_files_are_not_overwritten(converted, name):
    Path(name).write_text("mine")
    assert "is not overwritten" in converted("convert tagger.model train.py", 1)
    assert [path.read_text() for path in Path().glob("train.*")] == ["mine"]


def test_paddle_and_onnx_models_convert(recntk):  # noqa: F811
    pytest.importorskip("onnxruntime")
    write_linear(Path("line"))
    recntk("convert line line.onnx")
    for source in "line", "line.onnx":
        recntk(f"convert {source} out.py")
        assert "agree on" in recntk(f"compare {source} out.py")
        x = noise(2, 3)
        assert_close(runpy.run_path("out.py")["load"]()(torch.from_numpy(x)).detach().numpy(), x @ W + B)
