"""Compiling routines, keeping them on disk, and placing them in memory."""

import ctypes

import numpy as np
import pytest

from cntk._native import jit
from cntk._native.ir import Writer


@pytest.fixture
def cache(tmp_path, monkeypatch):
    jit._target()
    monkeypatch.setenv("RECNTK_CACHE", str(tmp_path))
    return tmp_path / "routines"


def computed(formula):
    """What a routine that is loaded anew makes of four numbers."""
    w, data = Writer(4), np.float32([1, 2, 3, 4])
    w.store(formula(w.load("%data", None)), "%data", None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit, "_addresses", {})
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(jit.load(w, "ptr %data"))(data.ctypes.data)
    return data.tolist()


def affine(x):
    return x * 3 + 0.5


def test_a_routine_is_compiled_once(cache, monkeypatch):
    assert computed(affine) == [3.5, 6.5, 9.5, 12.5]
    monkeypatch.setattr(jit, "_compile", None)
    assert computed(affine) == [3.5, 6.5, 9.5, 12.5]


@pytest.mark.parametrize("damage", [lambda code: code[:-9], lambda code: b"", lambda code: code[::-1]])
def test_a_damaged_file_is_made_anew(cache, damage):
    computed(affine)
    (stored,) = cache.iterdir()
    code = stored.read_bytes()
    stored.write_bytes(damage(code))
    assert computed(affine) == [3.5, 6.5, 9.5, 12.5]
    assert stored.read_bytes() == code


def test_a_cache_that_cannot_be_written_is_done_without(cache):
    cache.write_text("not a folder")
    assert computed(affine) == [3.5, 6.5, 9.5, 12.5]


def test_llvm_places_what_calls_a_library(cache):
    assert computed(lambda x: (x * 0.5).apply("sin")) == pytest.approx(np.sin([0.5, 1, 1.5, 2]))


def test_llvm_places_everything_on_other_systems(cache, monkeypatch):
    monkeypatch.setattr(jit, "_places_itself", lambda: False)
    assert computed(lambda x: x * 5 + 0.25) == [5.25, 10.25, 15.25, 20.25]
