"""What every kind of save does to the file that it replaces, and to the folder around it."""

import contextlib
import errno
import gc
import itertools
import os
import pkgutil
import shutil
import stat
import subprocess
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

import cntk as C
from cntk._base import atomic
from cntk._base.atomic import atomic_write
from cntk._readers.statistics import FileStatistics
from cntk.train._file_pair import FilePair
from recntk.c.build.folder import MANIFEST, replacing
from recntk.models import to_onnx
from tests.paddle.fluid_writer import write_linear
from tests.training.test_checkpoints import as_after_a_kill, before_each_change

posix = pytest.mark.skipif(os.name != "posix", reason="needs modes, links and pipes")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


def linear(value=1.0, size=40):
    return C.times(C.input_variable(size, name="x"), C.parameter((size, size), init=value))


def value_in(source):
    return C.load_model(source).parameters[0].value[0, 0]


def save_external(model, path):
    model.save(path, C.ModelFormat.ONNX, True)


def save_cbf(model, path):
    Path("../data.ctf").write_text("|x 1 2\n")
    FileStatistics("../data.ctf").convert(path)


MODEL_SAVERS = {
    "v2": lambda model, path: model.save(path),
    "v1": C.debugging.save_as_legacy_model,
    "onnx": lambda model, path: model.save(path, C.ModelFormat.ONNX),
    "checkpoint": lambda model, path: C.Trainer(
        model, C.reduce_sum(model), [C.sgd(model.parameters, 0.1)]
    ).save_checkpoint(path),
    "external": save_external,
}
SAVERS = {**MODEL_SAVERS, "cbf": save_cbf, "plot": C.logging.plot}


def access(path):
    found = os.stat(path)
    return found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode)


@posix
@pytest.mark.parametrize("kind", SAVERS)
def test_owner_group_and_mode_stay(kind):
    SAVERS[kind](linear(1), "net.dot")
    for name in os.listdir():
        os.chmod(name, 0o640)
        with contextlib.suppress(PermissionError):
            os.chown(name, 1234, 4321)
    before = [access(name) for name in os.listdir()]
    SAVERS[kind](linear(2), "net.dot")
    assert [access(name) for name in os.listdir()] == before


@posix
def test_new_file_has_the_usual_mode():
    Path("plain").touch()
    linear().save("net")
    assert access("net") == access("plain")


@posix
@pytest.mark.parametrize("obstacle", ["owner", "mount"])
def test_file_that_cannot_be_replaced_by_its_like_is_written_in_place(obstacle, monkeypatch):
    def busy(*paths):
        raise OSError(errno.EBUSY, "busy")

    linear(1).save("net")
    before = os.stat("net")
    monkeypatch.setattr(*((os, "replace", busy) if obstacle == "mount" else (atomic, "copy_access", lambda *_: False)))
    linear(2).save("net")
    assert os.path.samestat(before, os.stat("net")) and value_in("net") == 2 and os.listdir() == ["net"]


@posix
@pytest.mark.parametrize("kind", SAVERS)
def test_links_are_written_through(kind):
    SAVERS[kind](linear(1), "store/net.dot")
    names = [path.name for path in Path("store").iterdir() if path.suffix != ".data"]
    for name in names:
        Path("store", name).write_bytes(b"")
        os.symlink(f"store/{name}", name)
    SAVERS[kind](linear(2), "net.dot")
    assert sorted(os.listdir()) == sorted([*names, "store"])
    assert all(os.path.islink(name) and os.path.getsize(name) for name in names)
    assert kind not in MODEL_SAVERS or value_in("net.dot") == 2
    assert kind not in MODEL_SAVERS or numpy_helper.to_array(to_onnx("net.dot").graph.initializer[0])[0, 0] == 2


@posix
@pytest.mark.parametrize("kind", sorted(SAVERS.keys() - {"external"}))
def test_pipe_gets_what_a_file_would(kind):
    model = linear()
    os.mkfifo("pipe.dot")
    with open(os.open("pipe.dot", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        SAVERS[kind](model, "pipe.dot")
        content = pipe.read()
    assert stat.S_ISFIFO(os.stat("pipe.dot").st_mode)
    if kind in MODEL_SAVERS:
        assert value_in(content) == 1
    else:
        SAVERS[kind](model, "file.dot")
        assert content == Path("file.dot").read_bytes()


@posix
def test_open_descriptor_is_written_through_and_takes_no_external_weights():
    with open("net", "w+b") as file:
        linear(3).save(f"/dev/fd/{file.fileno()}")
        file.seek(0)
        assert value_in(file.read()) == 3
        with pytest.raises(ValueError, match="must be saved to a path"):
            save_external(linear(), f"/dev/fd/{file.fileno()}")


def test_draft_is_private_is_spared_while_its_writer_lives_and_goes_after_a_kill():
    script = "from cntk._base.atomic import *\nwith atomic_write('net') as f: print(f.name, flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        try:
            draft = writer.stdout.readline().strip()
            assert os.name != "posix" or not any(access(name)[2] & 0o077 for name in os.listdir())
            linear().save("net")
            assert os.path.exists(draft)
        finally:
            writer.kill()
    linear().save("other")
    assert sorted(os.listdir()) == ["net", "other"]


def test_draft_of_another_host_is_spared_for_a_day():
    draft = Path(".recntk-00000000-0123456789abcdef.tmp")
    draft.mkdir()
    linear().save("net")
    assert len(os.listdir()) == 2
    os.utime(draft, (0, 0))
    linear().save("net")
    assert os.listdir() == ["net"]


@posix
def test_file_system_without_locks_takes_saves_and_loses_no_draft(monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    with atomic_write("net") as file:
        linear().save("net")
        file.write(b"later")
    assert [path.read_bytes() for path in Path().iterdir()] == [b"later"]


def at_once(save, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(save, range(40)))


@pytest.mark.parametrize("kind", ["v2", "external"])
def test_savers_at_once_leave_one_whole_model(kind, monkeypatch):
    models = [linear(value) for value in range(40)]
    at_once(lambda value: SAVERS[kind](models[value], "net"), monkeypatch)
    assert value_in("net") in range(40) and len(os.listdir()) == 1 + (kind == "external")


def test_savers_at_once_leave_a_matching_checkpoint(monkeypatch):
    at_once(lambda value: FilePair("run").replace(*[lambda file: file.write(b"%d" % value)] * 2), monkeypatch)
    assert sorted(os.listdir()) == ["run", "run.ckp"] and Path("run").read_text() == Path("run.ckp").read_text()


@pytest.mark.parametrize("keep", [os.rename, shutil.copy])
@pytest.mark.parametrize("kind", ["onnx", "external"])
def test_weights_that_another_model_names_stay(keep, kind):
    save_external(linear(1), "net.onnx")
    keep("net.onnx", "net.backup")
    SAVERS[kind](linear(2), "net.onnx")
    assert (value_in("net.backup"), value_in("net.onnx")) == (1, 2)


def test_weights_of_a_model_that_was_moved_away_stay():
    save_external(linear(1), "net.onnx")
    os.rename("net.onnx", "../net.onnx")
    save_external(linear(2), "net.onnx")
    os.rename("../net.onnx", "back.onnx")
    assert value_in("back.onnx") == 1


def after_each_kill(save, tmp_path, monkeypatch):
    """Go into copies of the folder as a kill at each step of `save` would leave it."""
    copies, numbers = [], itertools.count()
    with monkeypatch.context() as patch:
        before_each_change(patch, lambda: copies.append(as_after_a_kill(".", tmp_path / str(next(numbers)))))
        save()
    assert len(copies) > 5
    for copy in copies:
        os.chdir(copy)
        yield


def test_kill_leaves_a_model_with_its_weights_and_the_next_save_no_others(tmp_path, monkeypatch):
    save_external(linear(1), "net.onnx")
    for _ in after_each_kill(lambda: save_external(linear(2), "net.onnx"), tmp_path, monkeypatch):
        assert value_in("net.onnx") in (1, 2)
        save_external(linear(3), "net.onnx")
        assert value_in("net.onnx") == 3 and len(os.listdir()) == 2


def compile_into(folder, text, monkeypatch):
    monkeypatch.setattr("recntk.c.build.folder.read_manifest", lambda folder: {"files": ["net.c"]})
    with replacing(Path(folder)) as draft:
        for name in MANIFEST, "net.c":
            (draft / name).write_text(text)


def texts_in(folder):
    return {path.name: path.read_text() for path in Path(folder).iterdir()}


def test_kill_during_a_compile_loses_none_of_the_users_files(tmp_path, monkeypatch):
    compile_into("out", "1", monkeypatch)
    Path("out/notes").write_text("mine")
    for _ in after_each_kill(lambda: compile_into("out", "2", monkeypatch), tmp_path, monkeypatch):
        compile_into("out", "3", monkeypatch)
        assert os.listdir() == ["out"] and texts_in("out") == {MANIFEST: "3", "net.c": "3", "notes": "mine"}


@posix
def test_compiles_at_once_keep_the_link_the_access_and_the_users_files(monkeypatch):
    compile_into("real", "old", monkeypatch)
    os.symlink("real", "out")
    Path("out/notes").write_text("mine")
    for name, mode in ("real", 0o750), ("real/net.c", 0o600):
        os.chmod(name, mode)
        with contextlib.suppress(PermissionError):
            os.chown(name, 1234, 4321)
    before = access("real"), access("real/net.c")
    at_once(lambda value: compile_into("out", str(value), monkeypatch), monkeypatch)
    texts = texts_in("real")
    assert texts["notes"] == "mine" and texts[MANIFEST] == texts["net.c"] != "old"
    assert sorted(os.listdir()) == ["out", "real"] and (access("real"), access("real/net.c")) == before


@pytest.mark.parametrize("kind", ["v2", "v1", "onnx", "external"])
def test_saving_copies_no_weights(kind):
    SAVERS[kind](linear(), "small")
    model = linear(size=1500)
    assert model.parameters[0].value.nbytes == 9e6
    tracemalloc.start()
    try:
        SAVERS[kind](model, "large")
        assert tracemalloc.get_traced_memory()[1] < 3e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("action", ["load", "restore", "export", "paddle"])
def test_weights_that_were_read_are_freed_without_the_collector(action, monkeypatch):
    model, arrays = C.layers.Dense(30, C.relu)(C.input_variable(40)), []
    model.save("net")
    write_linear(Path("paddle"))

    def watched(function):
        def call(*arguments):
            result = function(*arguments)
            arrays.append(weakref.ref(result if not isinstance(result.base, np.ndarray) else result.base))
            return result

        return call

    for reader in "cntk._formats.v2.dictionary._Decoder._array", "recntk.formats.paddle.weights._record":
        monkeypatch.setattr(reader, watched(pkgutil.resolve_name(reader)))
    read = {"load": C.load_model, "restore": model.restore}.get(action, to_onnx)
    gc.disable()
    try:
        read("paddle" if action == "paddle" else "net")
        assert arrays and not any(array() is not None for array in arrays)
    finally:
        gc.enable()
