"""Windows' rules for files that are open, and its kinds of paths."""

import gc
import os
import shutil
import stat
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest

import cntk as C
from cntk._base.atomic import atomic_write
from recntk.c import compile_model, load
from recntk.cli import main
from tests.formats.test_targets import MODEL_SAVERS, in_empty_folder, linear, value_in  # noqa: F401

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")
needs_compiler = pytest.mark.skipif(not shutil.which("gcc"), reason="needs GCC")


def contents():
    return {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("kind", MODEL_SAVERS)
def test_a_save_waits_for_a_reader(kind):
    MODEL_SAVERS[kind](linear(1), "net")
    with open("net", "rb") as reader:
        threading.Timer(0.3, reader.close).start()
        MODEL_SAVERS[kind](linear(2), "net")
    assert value_in("net") == 2


@pytest.mark.parametrize("kind, held", [*((kind, "net") for kind in MODEL_SAVERS), ("checkpoint", "net.ckp")])
def test_a_file_that_stays_open_is_named_and_nothing_changes(kind, held, monkeypatch):
    monkeypatch.setattr("cntk._base.windows_files.PATIENCE", 0)
    MODEL_SAVERS[kind](linear(1), "net")
    before = contents()
    with open(held, "rb"), pytest.raises(PermissionError, match=r"is open in this or another program.*net"):
        MODEL_SAVERS[kind](linear(2), "net")
    assert contents() == before


@pytest.mark.parametrize("kind", MODEL_SAVERS)
def test_a_read_only_file_stays(kind):
    MODEL_SAVERS[kind](linear(1), "net")
    os.chmod("net", stat.S_IREAD)
    before = contents()
    with pytest.raises(PermissionError, match=r"read-only.*net"):
        MODEL_SAVERS[kind](linear(2), "net")
    assert contents() == before


@pytest.mark.parametrize("kind", MODEL_SAVERS)
def test_the_open_file_of_mkstemp_takes_a_model(kind):
    descriptor, path = tempfile.mkstemp(dir=".")
    with open(descriptor):
        MODEL_SAVERS[kind](linear(3), path)
    assert value_in(path) == 3 and not list(Path().glob(".*"))


def test_a_draft_does_not_make_a_path_too_long():
    with atomic_write(os.path.abspath("x" * 255)[:255] + "/net") as file:
        assert len(file.name) > 260 and file.name.startswith("\\\\?\\")


@pytest.fixture(params=["non-ASCII", "long", "UNC", "long UNC"])
def place(request):
    """A folder with a name of that kind. A share is this machine's own drive."""
    name = os.path.abspath("модели 模型 é")
    if "UNC" in request.param:
        name = rf"\\localhost\{name[0]}${name[2:]}"
        if not Path(name).parent.is_dir():
            pytest.skip("needs the drive's share")
    if "long" in request.param:
        name = ("\\\\?\\UNC" + name[1:] if "UNC" in request.param else "\\\\?\\" + name) + ("\\" + "x" * 100) * 3
    os.makedirs(name)
    return Path(name)


@pytest.mark.parametrize("kind", MODEL_SAVERS)
def test_models_are_saved_and_read_there(kind, place):
    if kind == "external":
        try:
            place.resolve()
        except OSError:
            pytest.skip("Wine 8 cannot resolve a long path, which the check that weights lie in the folder needs")
    for value in 1, 2:
        MODEL_SAVERS[kind](linear(value), place / "net")
    assert value_in(place / "net") == 2 and not list(place.glob(".*"))


def test_listed_images_are_read_there(place):
    pytest.importorskip("PIL.Image").new("RGB", (2, 2), (7, 7, 7)).save(place / "图.png")
    (place / "map.txt").write_text(".../图.png\t1\n...\\图.png\t0\n", "utf-8")
    streams = C.io.StreamDefs(
        x=C.io.StreamDef("image", transforms=[C.io.transforms.scale(2, 2, 3)]), y=C.io.StreamDef("label", shape=2)
    )
    source = C.io.MinibatchSource(C.io.ImageDeserializer(str(place / "map.txt"), streams))
    assert source.next_minibatch(2)[source.streams.x].asarray().tolist() == np.full((2, 1, 3, 2, 2), 7).tolist()


@needs_compiler
def test_commands_work_there(place, capsys):
    linear(2, 3).save(place / "net.model")
    (place / "rows.csv").write_text("1,2,3\n")
    for line in "convert @net.model @net.onnx", "compile @net.onnx -o @c", "predict @c @rows.csv -o @out.csv":
        with pytest.raises(SystemExit, match="0"):
            main([str(place / word[1:]) if word[0] == "@" else word for word in line.split()])
    assert (place / "out.csv").read_text() == "12.0,12.0,12.0\n"


@needs_compiler
def test_a_library_in_use_is_compiled_anew_from_its_own_folder_and_leaves_no_copy():
    compile_model(linear(1, 2), "out", check=False)
    old = load("out")
    copy = old._path
    assert old.predict([1, 1]).tolist() == [[2, 2]]
    os.chdir("out")
    compile_model(linear(3, 2), ".", check=False)
    assert (old.predict([1, 1]).tolist(), load(".").predict([1, 1]).tolist()) == ([[2, 2]], [[6, 6]])
    del old
    gc.collect()
    assert not copy.parent.exists()
