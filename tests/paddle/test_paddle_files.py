import json
import random
import shutil

import numpy as np
import pytest

from recntk.check import open_session
from recntk.formats.paddle.convert import convert_files
from recntk.formats.paddle.files import is_paddle, locate
from recntk.models import to_onnx
from tests.helpers import has_symlinks
from tests.paddle.fluid_writer import B, W, record, write_graph, write_linear


def assert_linear(model):
    x = np.float32([[1, 2, 3], [0, -1, 5]])
    np.testing.assert_array_equal(open_session(model).run({"x": x})[0], x @ W + B)


def combine(folder, name):
    (folder / name).write_bytes(record(B) + record(W))
    (folder / "w").unlink()
    (folder / "b").unlink()


def test_fluid_with_split_combined_and_renamed_files(tmp_path):
    write_linear(tmp_path)
    assert_linear(to_onnx(tmp_path))
    assert_linear(to_onnx(tmp_path / "__model__"))
    combine(tmp_path, "__params__")
    assert_linear(to_onnx(tmp_path / "__params__"))
    (tmp_path / "__model__").rename(tmp_path / "graph")
    (tmp_path / "__params__").rename(tmp_path / "numbers")
    assert_linear(convert_files(locate(tmp_path, "graph", "numbers")))


@pytest.mark.parametrize("graph", ["pdmodel_control/inference.pdmodel", "pir_control/inference.json"])
def test_a_model_is_found_from_any_of_its_names(saved, graph):
    graph = saved / graph
    for path in (graph, graph.parent, graph.with_suffix(""), graph.with_suffix(".pdiparams")):
        assert (locate(path).graph, locate(path).weights) == (graph, graph.with_suffix(".pdiparams"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_that_an_editor_saved(saved, tmp_path, encoding):
    folder = shutil.copytree(saved / "pir_control", tmp_path / "pir_control")
    text = (folder / "inference.json").read_text()
    (folder / "inference.json").write_bytes(("\r\n" + text.replace("{", "{\r\n  ")).encode(encoding))
    assert to_onnx(folder) == to_onnx(saved / "pir_control")


def test_json_with_its_keys_in_another_order_and_its_weights_elsewhere(saved, tmp_path):
    document = json.loads((saved / "pir_control/inference.json").read_text())
    (tmp_path / "graph.JSON").write_text(json.dumps(dict(reversed(document.items()))))
    assert is_paddle(tmp_path / "graph.JSON")
    files = locate(tmp_path / "graph.JSON", params_filename=str(saved / "pir_control/inference.pdiparams"))
    assert convert_files(files).graph.node == to_onnx(saved / "pir_control").graph.node


@pytest.mark.parametrize(
    ("files", "named", "message"),
    [
        ({"notes.json": b"{}"}, "", "holds no Paddle model"),
        ({"a.pdmodel": b"", "b.pdmodel": b""}, "", "several models; name one of a.pdmodel, b.pdmodel"),
        ({"a.pdparams": b"\x80\x04"}, "a.pdparams", "training checkpoint"),
        ({"a.pdmodel": b"version https://git-lfs"}, "", "a.pdmodel: it is damaged, or is not a Paddle graph"),
        ({"a.json": b'{"base_code":\n{"magic'}, "", "a.json: its JSON is damaged at line 2"),
        ({"a.json": b'{"base_code":' + b"[" * 10**5}, "", "a.json: the graph is malformed"),
    ],
)
def test_what_is_not_a_model(tmp_path, files, named, message):
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    with pytest.raises(ValueError, match=message):
        to_onnx(tmp_path / named)


def test_parameters_stay_in_the_folder(tmp_path):
    for name in ("../outside", str(tmp_path / "outside")):
        with pytest.raises(ValueError, match="outside the model's folder"):
            to_onnx(write_linear(tmp_path / "model", name))
    (write_linear(tmp_path / "model") / "w").unlink()
    with pytest.raises(FileNotFoundError, match="no file for the parameter 'w'"):
        to_onnx(tmp_path / "model")
    if not has_symlinks():
        pytest.skip("needs symbolic links")
    (tmp_path / "model" / "w").symlink_to(tmp_path / "outside")
    with pytest.raises(ValueError, match="outside the model's folder"):
        to_onnx(tmp_path / "model")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (record(W)[:-1], "needs 24 bytes at offset 26, and 23 are left"),
        (record(W) + b"\0", "1 bytes more"),
        (record(W.T), r"it is float32 \[2, 3\], but the graph declares float32 \[3, 2\]"),
        (b"\x80\x04" + bytes(40), "not a Paddle tensor"),
    ],
)
def test_damaged_weights(tmp_path, data, message):
    (write_linear(tmp_path) / "w").write_bytes(data)
    with pytest.raises(ValueError, match=message):
        to_onnx(tmp_path)


def test_sizes_are_checked_before_allocating(tmp_path):
    write_graph(tmp_path, [("mul", {"X": "x", "Y": "w"}, {"Out": "y"}, {})], {"w": (3, 2**50)})
    (tmp_path / "w").write_bytes(record(W, (3, 2**50)))
    with pytest.raises(ValueError, match="and 24 are left"):
        to_onnx(tmp_path)


@pytest.mark.parametrize("graph", ["pdmodel_control/inference.pdmodel", "pir_control/inference.json"])
def test_damaged_graphs_convert_or_are_refused_by_name(saved, tmp_path, graph):
    folder = shutil.copytree((saved / graph).parent, tmp_path / "model")
    path, chance, refused = folder / (saved / graph).name, random.Random(0), 0
    for _ in range(40):
        data = bytearray((saved / graph).read_bytes())
        data[chance.randrange(len(data))] ^= 1 << chance.randrange(4)
        path.write_bytes(data)
        try:
            convert_files(locate(path))
        except ValueError as error:
            assert str(folder) in str(error)
            refused += 1
    assert refused
