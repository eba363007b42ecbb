"""The command, its messages, and the files that it writes."""

import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

from recntk.c import compile_model, load
from recntk.cli import main
from tests.compile.graphs import Graph, relu_model, run_onnx

pytestmark = pytest.mark.usefixtures("quick_compiler")
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs cc")
PREPROCESSING = {"height": 4, "width": 6, "channels": "BGR", "scale": 0.5, "mean": [1, 2, 3], "std": [2, 4, 8]}


def command(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(["compile", *map(str, arguments)])
    return stop.value.code, *capsys.readouterr()


def test_the_command_reports_error_sizes_and_times(tmp_path, capsys):
    g = Graph()
    g.output("y", g.Relu(g.Conv(g.input("x", ["batch", 3, "height", "width"]), g.random(16, 3, 3, 3))))
    onnx.save(g.model(), path := tmp_path / "2 small-nets.onnx")
    status, _, message = command(capsys, path, "-o", tmp_path / "out")
    assert (status, "nets.onnx: input 'x' has shape (?, 3, ?, ?)" in message) == (1, True)
    status, report, _ = command(capsys, path, "-o", tmp_path / "out", "--input-shape", "x=3,10,10", "--profile")
    assert status == 0
    for expected in (
        "model_2_small_nets",
        "(1, 16, 8, 8)",
        "Flash",
        "RAM     5.2 KiB",
        "on the host",
        "+ Relu",
        "100.0%",
    ):
        assert expected in report
    model = load(tmp_path / "out")
    model.predict(np.ones(300))
    with pytest.raises(ValueError, match=r"array has shape \(10, 10, 3\)"):
        model.predict(np.ones((10, 10, 3)))
    assert [label.split()[0] for label, seconds in model.profile() if seconds >= 0] == ["Conv", "Conv", "output"]
    assert command(capsys, path, "-o", tmp_path / "out", "--input-shape", "3,ten")[0] == 2


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [("old.ell", b"{}", "holds no ELL map"), ("text.onnx", b"hello", "text.onnx"), ("empty.onnx", b"", "empty.onnx")],
)
def test_other_files_get_one_line(tmp_path, capsys, name, content, expected):
    (tmp_path / name).write_bytes(content)
    status, _, message = command(capsys, tmp_path / name, "-o", tmp_path / "out")
    assert (status, expected in message.splitlines()[-1], (tmp_path / "out").exists()) == (1, True, False)


def test_all_unsupported_ops_are_listed_at_once(tmp_path):
    g = Graph()
    x = g.input("x", [2, 2])
    g.NonZero(x)  # Nothing needs it.
    g.output(
        "y", g.Sum(g.Det(x), g.Det(g.Relu(x)), g.Det(g.random(2, 2)), g.RandomNormal(shape=[1]), g.Mine(x, domain="my"))
    )
    with pytest.raises(ValueError, match=r"compiled to C: Det \(2\), RandomNormal \(1\), my.Mine \(1\)$"):
        compile_model(g.model(), tmp_path)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda g, x: g.Conv(x, g.random(2, 5, 1, 1), name="first"), r"Conv first.*\(2, 5, 1, 1\).*3 channels"),
        (lambda g, x: g.Conv(x, x), "weights must be constant"),
        (lambda g, x: g.MaxPool(x, kernel_shape=[9, 9]), "larger than the padded input"),
        (lambda g, x: g.MaxPool(x, kernel_shape=[2, 2], results=2)[1], "output .* is not supported"),
        (lambda g, x: g.Add(x, g.random(5)), r"\(1, 3, 4, 4\), \(5,\)"),
        (lambda g, x: g.Add(x, "nowhere"), "nowhere"),
        (lambda g, x: g.Add(x, g.ConstantOfShape(np.int64([2**20, 2**20, 1, 1]))), "more than"),
    ],
)
def test_a_bad_node_is_named(tmp_path, build, expected):
    g = Graph()
    g.output("y", build(g, g.input("x", [1, 3, 4, 4])))
    with pytest.raises(ValueError, match=expected):
        compile_model(g.model(), tmp_path)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"target": "pi9"}, "pi3_64"),
        ({"name": "a;b"}, "letters"),
        ({"name": "math"}, "library"),
        ({"input_shapes": [4]}, r"\(\?, 3\), which cannot end in \(4,\)"),
        ({"input_shapes": {"z": [3]}}, "no input 'z'"),
    ],
)
def test_bad_arguments(tmp_path, arguments, expected):
    with pytest.raises(ValueError, match=expected):
        compile_model(relu_model(), tmp_path, **arguments)


@pytest.mark.parametrize("metadata", [{"labels": "[1]"}, {"labels": "[a"}, {"preprocessing": '{"height": "0; int x"}'}])
def test_bad_metadata(tmp_path, metadata):
    with pytest.raises(ValueError, match=f"recntk.{next(iter(metadata))}"):
        compile_model(relu_model(**metadata), tmp_path)


@needs_cc
def test_a_failed_compile_shows_why_and_loses_nothing(tmp_path, monkeypatch):
    compile_model(relu_model(), folder := tmp_path / "out")
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    monkeypatch.setenv("CC", "cc -include no_such_header.h")
    with pytest.raises(RuntimeError, match=r"(?s)compiler failed.*error.*no_such_header"):
        compile_model(relu_model((1, 5)), folder)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before
    assert list(tmp_path.iterdir()) == [folder]


def test_a_later_compile_replaces_only_its_own_files(tmp_path):
    compile_model(relu_model(), tmp_path, name="first")
    assert load(tmp_path).predict([1, -2, 3]).tolist() == [[1, 0, 3]]
    (tmp_path / "notes.txt").write_text("mine")
    compile_model(relu_model((1, 2)), tmp_path, name="second")
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert not list(tmp_path.glob("*first*"))
    assert load(tmp_path).predict([-1, 2]).tolist() == [[0, 2]]
    with pytest.raises(ValueError, match=r"'x' has shape \(1, 2\), but the array has shape \(3,\)"):
        load(tmp_path).predict([1, 2, 3])
    (tmp_path / "compiled.json").unlink()
    with pytest.raises(ValueError, match="is not a compiled model"):
        compile_model(relu_model(), tmp_path)


@needs_cc
def test_names_stay_text_in_c_and_python(tmp_path):
    labels = ['"); exit(3); //', "*/ ??/", "naïve 猫\n\\", "'''\"\"\" @{name}", "%s\\x41"]
    g = Graph()
    g.output(labels[1], g.Neg(g.input(labels[0], [1, 3, 4, 6]), name=labels[1] + "\n#error"))
    model = g.model(labels=json.dumps(labels), preprocessing=json.dumps(PREPROCESSING))
    compile_model(model, tmp_path, name="net", profile=True)
    (tmp_path / "show.c").write_text(
        '#include <stdio.h>\n#include "net.h"\nconst char *labels[] = NET_LABELS; const float std[] = NET_IMAGE_STD;\n'
        'int main(void) { for (int i = 0; i < NET_LABEL_COUNT; i++) printf("%s|", labels[i]);\n'
        'printf("%d %s %g", NET_IMAGE_WIDTH, NET_IMAGE_CHANNELS, std[2]); }'
    )
    subprocess.run(["cc", "-std=c11", "-Wall", "-Werror", "show.c", "-o", "show"], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "show", encoding="utf-8") == "|".join([*labels, "6 BGR 8"])
    script = (
        "import json, sys, numpy, net\n"
        "y = net.predict(net.prepare(numpy.full((9, 7, 3), [10, 20, 30])))\n"
        "print(json.dumps([net.LABELS, y[0, :, 0, 0].tolist(), 'recntk' in sys.modules]))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert json.loads(printed) == [labels, [-7, -2, -0.25], False]


def test_images_are_prepared_as_opencv_does(tmp_path):
    cv2 = pytest.importorskip("cv2")
    compile_model(relu_model((1, 72), preprocessing=json.dumps(PREPROCESSING)), tmp_path)
    image = np.random.default_rng(0).uniform(0, 255, (10, 31, 3)).astype(np.float32)
    expected = (cv2.resize(image[:, 8:23], (6, 4)) * 0.5 - [1, 2, 3]) / [2, 4, 8]
    model = load(tmp_path)
    np.testing.assert_allclose(prepared := model.prepare(image, "BGR"), expected.transpose(2, 0, 1), atol=1e-3)
    np.testing.assert_array_equal(model.predict(prepared)[0], prepared.clip(0).ravel())


@needs_cc
@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
def test_cmake_rebuilds_a_model_whose_weights_are_a_file(tmp_path):
    g, folder = Graph(), tmp_path / "with space"
    g.output("y", g.MatMul(g.input("x", [1, 300]), g.random(300, 300)))
    result = compile_model(g.model(), folder)
    assert 360_000 <= (folder / "model_weights.bin").stat().st_size < result.flash_bytes
    result.library.unlink()
    for arguments in ["-B", "build"], ["--build", "build"]:
        subprocess.run(["cmake", *arguments], cwd=folder, check=True, capture_output=True)
    x = g.random(1, 300)
    np.testing.assert_allclose(load(folder).predict(x), run_onnx(g.model(), {"x": x})["y"], atol=1e-4)


def test_a_layer_of_an_onnx_model_can_be_chosen(tmp_path, capsys):
    g = Graph()
    g.output("y", g.Det(g.Neg(g.input("x", [2, 2]), name="negated")))
    onnx.save(g.model(), path := tmp_path / "net.onnx")
    assert command(capsys, path, "-o", tmp_path / "out", "--node", "negated")[0] == 0
    assert load(tmp_path / "out").predict([1, 2, 3, 4]).tolist() == [[-1, -2], [-3, -4]]


def test_a_model_for_positive_data_is_checked_on_that(tmp_path):
    g = Graph()
    g.output("y", g.MaxPool(g.Log(g.input("x", [1, 2, 8, 8])), kernel_shape=[2, 2]))
    assert compile_model(g.model(), tmp_path).errors["host"] < 1e-5


@pytest.mark.skipif(sys.platform == "win32", reason="needs the unoptimised cc, which rounds unlike ONNX Runtime")
def test_a_model_that_magnifies_rounding_passes_the_check(tmp_path):
    g = Graph()
    g.output("y", g.Sin(g.MatMul(g.input("x", [1, 200]), g.random(200, 50) * 1e4)))
    assert 1e-3 < compile_model(g.model(), tmp_path).errors["host"] < 0.5


@needs_cc
def test_a_wrong_build_is_an_error(tmp_path, monkeypatch):
    g = Graph()
    g.output("y", g.Cos(g.input("x", [1, 8])))
    (header := tmp_path / "wrong.h").write_text("#include <math.h>\n#define cosf(x) (1.01f * cosf(x))\n")
    monkeypatch.setenv("CC", f'cc -DRECNTK_PORTABLE -include "{header}"')
    with pytest.raises(RuntimeError, match=r"output 'y' is off by 0\.01 on the host.*--no-check"):
        compile_model(g.model(), tmp_path / "out")
