import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.paddle.fluid_writer import B, W, write_linear

X = np.float32([[1, 2, 3], [0, -1, 5]])


@pytest.fixture(autouse=True)
def linear(tmp_path):
    write_linear(tmp_path / "linear")
    np.savez(tmp_path / "right.npz", **{"in:x": X, "out:0": X @ W + B})
    np.savez(tmp_path / "wrong.npz", **{"in:x": X, "out:y": X @ W})


def test_convert_says_whether_it_compared_values(recntk):
    assert "Values were not compared" in recntk("convert linear a.onnx")
    report = recntk("convert linear a.onnx --expect right.npz")
    assert "input  x: float32[batch, 3]" in report
    assert "agrees with right.npz in ONNX Runtime. Largest error: 0." in report


def test_a_mismatch_leaves_no_file(recntk):
    before = set(Path().iterdir())
    assert "'y' is off by 20" in recntk("convert linear a.onnx --expect wrong.npz", status=1)
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize(
    "options",
    [
        "--model_dir linear --model_filename __model__ --save_file a.onnx --opset_version 11",
        "--fluid_model linear --onnx_model a.onnx --opset 11 --enable_onnx_checker True",
        "--model_dir linear a.onnx --opset 11",
    ],
)
def test_paddle2onnx_options(recntk, options):
    recntk(f"convert {options}")
    assert onnx.load("a.onnx").opset_import[0].version == 11


def test_input_shape(recntk):
    assert "output y: float32[4, 2]" in recntk("convert linear a.onnx --input-shape 4,3")
    assert "does not suit the input 'x'" in recntk("convert linear a.onnx --input-shape x=4,5", status=1)


def test_wrong_uses(recntk):
    np.savez("inputs.npz", **{"in:x": X})
    np.savez("pickled.npz", **{"in:x": X, "out:0": np.array([{}])})
    assert "must hold the arrays in:x, out:0" in recntk("convert linear a.onnx --expect inputs.npz", status=1)
    assert "Cannot read pickled.npz" in recntk("convert linear a.onnx --expect pickled.npz", status=1)
    assert "--expect does not apply" in recntk("convert linear a.model --expect right.npz", status=1)
    assert "--lengths does not apply" in recntk("convert linear a.onnx --lengths", status=1)
    assert "is read by this command" in recntk("convert linear --save_file linear/__model__", status=1)
    assert "is read by this command" in recntk("convert linear --save_file linear/w", status=1)
    recntk("convert linear a.onnx --model_dir linear", status=2)
    assert not Path("a.onnx").exists()


def test_a_python_without_paddle_is_reported(recntk, monkeypatch):
    Path("paddle.py").write_text("raise ImportError('not installed')")
    monkeypatch.delenv("PYTHONSAFEPATH", raising=False)
    message = recntk(f"convert linear a.onnx --paddle {sys.executable}", status=1)
    assert "PaddlePaddle did not run" in message and "not installed" in message


def test_converting_loads_neither_framework(tmp_path):
    script = (
        "import atexit, sys; from recntk.cli import main;"
        "atexit.register(lambda: print({'torch', 'paddle'} & set(sys.modules)));"
        "main(['convert', 'linear', 'a.onnx', '--expect', 'right.npz'])"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "set()"


def test_inspect(recntk):
    facts = json.loads(recntk("inspect linear --json"))
    assert (facts["format"], facts["parameters"], facts["multiply_adds"]) == ("PaddlePaddle", 8, 6)
    assert [(end["name"], end["shape"], end["dynamic_axes"]) for end in facts["inputs"]] == [("x", [3], ["batch"])]
    assert "MatMul" in recntk("inspect linear/__model__")


def test_predict(recntk):
    np.save("x.npy", X)
    recntk("predict linear x.npy -o y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), X @ W + B)
    product = json.loads(recntk("inspect linear --json"))["layers"][0]["name"]
    recntk(f"predict linear x.npy -o y.npy --node {product}")
    np.testing.assert_array_equal(np.load("y.npy"), X @ W)
