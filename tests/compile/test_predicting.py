"""`recntk predict` on a compiled folder."""

import json

import numpy as np
import pytest

from recntk.c import compile_model
from recntk.cli import main
from tests.compile.graphs import Graph, run_onnx

pytestmark = pytest.mark.usefixtures("quick_compiler")


def predict(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["predict", *map(str, arguments)])
    return stop.value.code


def test_images_get_the_compiled_labels_and_preprocessing(tmp_path, capsys):
    cv2 = pytest.importorskip("cv2")
    g = Graph()
    g.output("scores", g.Flatten(g.GlobalAveragePool(g.input("image", ["batch", 3, 4, 4]))))
    steps = {"height": 4, "width": 4, "channels": "RGB", "scale": 1 / 255, "mean": [0, 0, 0], "std": [1, 1, 1]}
    model = g.model(labels=json.dumps(["red", "green", "blue"]), preprocessing=json.dumps(steps))
    compile_model(model, tmp_path / "out")
    cv2.imwrite(str(tmp_path / "a.png"), np.full((9, 7, 3), [51, 0, 204], np.uint8))
    assert predict(tmp_path / "out", tmp_path / "a.png") == 0
    assert capsys.readouterr().out.split()[-2:] == ["red", "0.8000"]


def test_each_sequence_starts_afresh(tmp_path, capsys):
    g = Graph()
    x = g.input("x", ["time", "batch", 4])
    frames, last = g.GRU(x, g.random(1, 15, 4), g.random(1, 15, 5), hidden_size=5, results=2)
    g.output("frames", frames)
    g.output("last", last)
    compile_model(g.model(), folder := tmp_path / "out")
    np.save(tmp_path / "x.npy", sequences := g.random(2, 6, 4))
    expected = run_onnx(g.model(), {"x": sequences.transpose(1, 0, 2)})
    for name, wanted in ("frames", expected["frames"].transpose(2, 0, 1, 3)), ("last", expected["last"]):
        assert predict(folder, tmp_path / "x.npy", "--node", name, "-o", tmp_path / "y.npy") == 0
        np.testing.assert_allclose(np.load(tmp_path / "y.npy").ravel(), wanted.ravel(), atol=1e-5)
    assert predict(folder, tmp_path / "x.npy", "--node", "inner") == 1
    assert predict(tmp_path, tmp_path / "x.npy") == 1
    assert "is not a compiled model" in capsys.readouterr().err
