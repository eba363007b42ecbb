"""Checkpoints: those of CNTK 2.7, failed restores, and saves that are cut off at every step."""

import errno
import itertools
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import cntk as C
from cntk._formats.v2.dictionary import read_dictionary
from cntk.train import _file_pair
from cntk.train._file_pair import FilePair
from tests.training import exchange

SAVED = Path(__file__).with_name("checkpoints")
WEIGHTS = json.loads((SAVED / "weights.json").read_text())


def outline(value):
    """A dictionary's keys, types and shapes."""
    if isinstance(value, dict):
        return {key: outline(item) for key, item in value.items()}
    if isinstance(value, list):
        return [outline(item) for item in value]
    return (value.shape, value.dtype) if isinstance(value, np.ndarray) else type(value)


@pytest.mark.parametrize("name", exchange.LEARNERS)
def test_training_goes_on_from_a_checkpoint_of_cntk(name):
    exchange.check(SAVED, name, WEIGHTS[name])


@pytest.mark.parametrize("name", exchange.LEARNERS)
def test_our_checkpoint_has_the_form_of_cntks_and_goes_on_alike(name, tmp_path):
    exchange.check(tmp_path, name, exchange.save(tmp_path, name))
    ours = {key: item for key, item in read_dictionary(tmp_path / f"{name}.ckp").items() if "recntk." not in key}
    assert outline(ours) == outline(read_dictionary(SAVED / f"{name}.ckp"))
    assert sorted(os.listdir(tmp_path)) == [name, f"{name}.ckp"]


@pytest.mark.parametrize("state", [None, b"", b"text", "adam.ckp", "adagrad.ckp", "two.ckp", "adamax", 200])
def test_failed_restore_names_the_file_and_changes_nothing(state, tmp_path):
    shutil.copy(SAVED / "adadelta", tmp_path / "broken")
    if state is not None:
        state = (SAVED / "adadelta.ckp").read_bytes()[:state] if isinstance(state, int) else state
        (tmp_path / "broken.ckp").write_bytes((SAVED / state).read_bytes() if isinstance(state, str) else state)
    trainer, twin = exchange.make_trainer("adadelta", 5), exchange.make_trainer("adadelta", 5)
    exchange.train(trainer, [0])
    with pytest.raises(ValueError, match=r"broken\.ckp"):
        trainer.restore_from_checkpoint(tmp_path / "broken")
    np.testing.assert_array_equal(exchange.train(trainer, [1, 2]), exchange.train(twin, [0, 1, 2]))


def test_state_that_cannot_be_saved_leaves_the_old_checkpoint(tmp_path):
    trainer = exchange.make_trainer("sgd", 0)
    trainer.save_checkpoint(tmp_path / "run", {"epoch": 1})
    with pytest.raises(TypeError, match="set cannot be saved"):
        trainer.save_checkpoint(tmp_path / "run", {"epoch": {2}})
    assert trainer.restore_from_checkpoint(tmp_path / "run") == {"epoch": 1}
    assert sorted(os.listdir(tmp_path)) == ["run", "run.ckp"]
    assert len(C.load_model(tmp_path / "run").parameters) == 3


def test_external_state_keeps_large_whole_numbers(tmp_path):
    trainer = exchange.make_trainer("sgd", 0)
    trainer.save_checkpoint(tmp_path / "run", {"ids": np.array([2**24 + 1]), "range": [-(2**40), 2**60 + 1]})
    state = trainer.restore_from_checkpoint(tmp_path / "run")
    assert (state["ids"].tolist(), state["range"]) == ([2**24 + 1], [-(2**40), 2**60 + 1])


def put(folder, text):
    FilePair(folder / "run").replace(lambda file: file.write(b"m" + text), lambda file: file.write(b"s" + text))


def version(paths):
    """The version of a pair, which must match, or None if there is no model."""
    model, state = paths
    if not model.exists():
        return None
    text = model.read_bytes()[1:]
    assert (model.read_bytes(), state.read_bytes()) == (b"m" + text, b"s" + text)
    return text


def before_each_change(patch, action):
    """Call `action` before anything that changes a folder, or that ends the writing of a file."""
    busy = []

    def watched(function):
        def call(*args, **kwargs):
            if not busy:
                busy.append(True)
                try:
                    action()
                finally:
                    busy.pop()
            return function(*args, **kwargs)

        return call

    patch.setattr(os, "fsync", lambda descriptor: None)
    for name in ("replace", "rename", "link", "symlink", "mkdir", "rmdir", "unlink", "fsync"):
        patch.setattr(os, name, watched(getattr(os, name)))


def as_after_a_kill(folder, copy):
    """Copy a folder. Windows deletes the locks of a process that ends."""
    gone = shutil.ignore_patterns("*.lock") if os.name == "nt" else None
    return shutil.copytree(folder, copy, symlinks=True, ignore=gone)


@pytest.fixture(params=["links", "renames"])
def has_links(request, monkeypatch):
    if request.param == "links" and not _file_pair._HAS_LINKS:
        pytest.skip("This system has no links.")
    monkeypatch.setattr(_file_pair, "_HAS_LINKS", request.param == "links")
    return request.param == "links"


@pytest.mark.parametrize("old", [None, b"1"])
def test_kill_at_any_moment_leaves_a_matching_pair(has_links, old, tmp_path, monkeypatch):
    numbers = itertools.count()

    def moments_of_saving(folder, text):
        """Copies of the folder as a kill would leave it."""
        copies = []
        with monkeypatch.context() as patch:
            before_each_change(patch, lambda: copies.append(as_after_a_kill(folder, tmp_path / str(next(numbers)))))
            put(folder, text)
        assert sorted(os.listdir(folder)) == ["run", "run.ckp"]
        assert not any(path.is_symlink() for path in folder.iterdir())
        return [*copies, folder]

    def found(folder):
        if has_links:
            assert FilePair(folder / "run").locate() == (folder / "run", folder / "run.ckp")
        return version(FilePair(folder / "run").locate())

    (tmp_path / "job").mkdir()
    if old:
        put(tmp_path / "job", old)
    moments = moments_of_saving(tmp_path / "job", b"2")
    versions = [found(folder) for folder in moments]
    assert [key for key, _ in itertools.groupby(versions)] == [old, b"2"]

    # A second kill, while the next save clears up after the first at its most delicate.
    switch = versions.index(b"2")
    for at in (switch - 1, switch):
        later = [found(folder) for folder in moments_of_saving(moments[at], b"3")]
        assert [key for key, _ in itertools.groupby(later)] == [versions[at], b"3"]


@pytest.mark.parametrize("stays_full", [False, True])
def test_full_disk_at_any_moment_leaves_a_matching_pair(has_links, stays_full, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    for moment in itertools.count():
        put(tmp_path, b"1")
        calls = itertools.count()

        def fail(calls=calls, moment=moment):
            call = next(calls)
            if call == moment or (stays_full and call > moment):
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch:
            before_each_change(patch, fail)
            try:
                put(tmp_path, b"2")
                allowed = [b"2"]
            except OSError as error:
                assert error.filename == str(tmp_path / "run")
                allowed = [b"1", b"2"]
        assert version(FilePair(tmp_path / "run").locate()) in allowed
        if next(calls) <= moment:
            break
    assert moment > 8


def test_external_integers_come_back_exactly_or_are_refused(tmp_path):
    model = C.layers.Dense(1)(C.input_variable(1))
    trainer, path = C.Trainer(model, model, [C.sgd(model.parameters, 0.1)]), tmp_path / "checkpoint"
    trainer.save_checkpoint(path, {"ids": np.array([2**53, 1 - 2**53])})
    for too_long in np.array([2**53 + 1]), -(2**53) - 1:
        with pytest.raises(ValueError, match="losing digits"):
            trainer.save_checkpoint(path, {"ids": too_long})
    assert trainer.restore_from_checkpoint(path)["ids"].tolist() == [2**53, 1 - 2**53]
