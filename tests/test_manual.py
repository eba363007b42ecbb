"""The manual's snippets and commands run. Each page gets a folder with small files under the names that it uses."""

import importlib
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io.wavfile

import cntk as C
from recntk.brainscript.command import main as cntk_command
from recntk.cli import main
from recntk.models import to_onnx
from recntk.retarget import retarget
from tests.compile.conftest import quick_command, quick_compiler  # noqa: F401
from tests.ell.writing import convnet, featurizer, spotter
from tests.helpers import noise
from tests.paddle.conftest import saved  # noqa: F401
from tests.paddle.fluid_writer import B, W, write_linear
from tests.readers.helpers import feature_file
from tests.retarget.test_pretrained import twin, weights_of  # noqa: F401

cv2 = pytest.importorskip("cv2")
safetensors = pytest.importorskip("safetensors.numpy")

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
TRAINING_SCRIPT = "import numpy as np\nprint(np.float(1))\n"


def blocks(page):
    """The language and text of each block that is meant to run."""
    found = BLOCK.findall((ROOT / page).read_text(encoding="utf-8"))
    return [(language, text) for excuse, language, text in found if not excuse and language != "text"]


PAGES = [path.relative_to(ROOT).as_posix() for pattern in ("*.md", "docs/**/*.md") for path in ROOT.glob(pattern)]


def write_data():
    shutil.copytree(ROOT / "examples" / "data", "examples/data")
    shutil.copy(ROOT / "examples" / "digits.cntk", "examples")
    for number, fruit in enumerate(["apple", "pear"]):
        Path("photos", fruit).mkdir(parents=True)
        for index in range(5):
            cv2.imwrite(f"photos/{fruit}/{index}.jpg", np.full((12, 16, 3), 200 * number + index, np.uint8))
    shutil.copy("photos/pear/0.jpg", "new-photo.jpg")
    np.save("digits.npy", noise(8, 64))
    np.save("words.npy", noise(3, 5))
    np.savetxt("samples.csv", noise(2, 64), delimiter=",")
    np.savetxt("houses.csv", x := noise(2, 3), delimiter=",")
    np.savez("results.npz", **{"in:x": x, "out:0": x @ W + B})
    Path("one.htk").write_bytes(feature_file(noise(2, 39)))
    for word in "no", "yes", "stop":
        Path("clips", word).mkdir(parents=True)
        scipy.io.wavfile.write(f"clips/{word}/0.wav", 8000, noise(800))
    Path("mypackage").mkdir()
    cell = {"cell_type": "code", "source": TRAINING_SCRIPT}
    for name, text in {
        "classes.txt": "apple\npear\n",
        "categories.txt": "no\nyes\nstop\n",
        "train_map.txt": "new-photo.jpg\t1\n",
        "train.scp": "one.htk\n",
        "states.list": "".join(f"s{state}\n" for state in range(132)),
        "a.mlf": '#!MLF!#\n"one.lab"\n0 2 s7\n.\n',
        "b.mlf": '#!MLF!#\n"two.lab"\n0 2 s8\n.\n',
        "train.py": TRAINING_SCRIPT,
        "mypackage/train.py": TRAINING_SCRIPT,
        "tutorial.ipynb": json.dumps({"nbformat": 4, "cells": [cell]}),
    }.items():
        Path(name).write_text(text)


def write_models():
    C.cntk_py.reset_random_seed(0)
    C.layers.Dense(10)(C.input_variable(64)).save("digits.model")
    for name, size in ("old.dnn", 64), ("tagger.dnn", 5):
        x, labels = C.sequence.input_variable(size, name="x"), C.sequence.input_variable(4, name="labels")
        hidden = C.times(x, C.parameter((size, 4), init=0.1), name="embedding")
        z = C.plus(hidden, C.sequence.past_value(hidden) if name == "tagger.dnn" else 1, name="z")
        C.debugging.save_as_legacy_model(C.combine([C.cross_entropy_with_softmax(z, labels), z]), name)
    features = C.layers.Convolution2D(3, 4, activation=C.relu, strides=16)(C.input_variable((3, 128, 128)))
    C.layers.Dense(2)(C.layers.GlobalAveragePooling()(features)).save("resnet.model")
    retarget("resnet.model", "photos", "fruit.model", check=False)
    for source, target in ("resnet.model", "resnet18"), ("fruit.model", "fruit"), ("tagger.dnn", "tagger"):
        Path(f"{target}.onnx").write_bytes(to_onnx(source, drop_criteria=True).SerializeToString())
    write_linear(Path("fit_a_line"))
    convnet(Path("pretrained.ell")), featurizer(Path("featurizer.ell")), spotter(Path("classifier.ell"))


@pytest.fixture(scope="module")
def files(tmp_path_factory, saved, twin):  # noqa: F811
    folder = tmp_path_factory.mktemp("manual")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_data()
        write_models()
    shutil.copytree(saved / "pir_spatial", folder / "ocr")
    safetensors.save_file(weights_of(twin), str(folder / "resnet18.safetensors"))
    return folder


def run_command(line):
    program, *words = shlex.split(line, comments=True)
    if program == "cntk":
        assert cntk_command(words) == 0
        return
    assert program == "recntk"
    if words[0] == "run":
        subprocess.run([sys.executable, "-m", "recntk", *words], check=True)
    else:
        with pytest.raises(SystemExit, match=r"^0$"):
            main(words)


@pytest.mark.parametrize("page", sorted(filter(blocks, PAGES)))
def test_page(page, files, tmp_path, monkeypatch, capsys, quick_compiler):  # noqa: F811
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "files"))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *names: "resnet18.safetensors")
    monkeypatch.syspath_prepend(tmp_path / "files" / "fruit")
    names = {"np": np}
    exec(blocks("docs/training.md")[0][1], names)
    for language, text in blocks(page):
        text = re.sub(r"(--target |target=\")pi3", r"\1host", text)  # tests/compile builds for the boards.
        if language == "python":
            importlib.invalidate_caches()  # An earlier block may have made a module.
            exec(compile(text, page, "exec"), names)
        elif language == "sh":
            for line in text.splitlines():
                run_command(line)
        elif language == "console":
            line, printed = text.removeprefix("$ ").split("\n", 1)
            capsys.readouterr()
            run_command(line)
            assert capsys.readouterr().out.split() == printed.split()
        else:
            assert language == "c"
            subprocess.run(["cc", "-Werror", "-Ifruit", "-fsyntax-only", "-xc", "-"], input=text, text=True, check=True)
