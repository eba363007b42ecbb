"""What tests of every area share."""

import contextlib
import functools
import itertools
import os
import signal
import sys
import tempfile
from unittest import mock

import numpy as np

import cntk as C
from cntk._native.job import Job
from cntk._runtime.paths import on_path
from cntk.ops.functions import UserFunction


@functools.cache
def has_symlinks():
    """Windows makes them only in developer mode, and Wine only says that it does."""
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(OSError):
        os.symlink("target", link := os.path.join(folder, "link"))
        return os.path.islink(link)
    return False


def noise(*shape, dtype=np.float32):
    """Numbers from -1 to 1 that depend on the shape alone."""
    return np.random.RandomState(shape or 0).uniform(-1, 1, shape).astype(dtype)


def assert_close(got, want, tolerance=1e-5):
    """Compare arrays, or lists or dictionaries of them, in shape and value."""
    if isinstance(got, dict):
        assert got.keys() == want.keys()
        got, want = list(got.values()), [want[key] for key in got]
    if isinstance(got, list | tuple):
        assert len(got) == len(want)
        for got_one, want_one in zip(got, want, strict=True):
            assert_close(got_one, want_one, tolerance)
    else:
        assert np.shape(got) == np.shape(want)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


@contextlib.contextmanager
def native_calls():
    """A list that grows by one for each tape that runs inside the block."""
    calls, run = [], Job.__call__
    with mock.patch.object(Job, "__call__", lambda job: calls.append(None) or run(job)):
        yield calls


def on_both_paths(compute, tolerance=1e-4, native=None):
    """The result of `compute()` on the tuned path, after checking it, and native code's, against the interpreter's.

    `native` says whether a tape must run or must not. If none does, the native path was the tuned one already.
    On a GPU, none does.
    """
    native = native and C.use_default_device() == C.cpu()
    with on_path("interpreter"):
        expected = compute()
    with on_path("native"), native_calls() as calls:
        result = compute()
    assert native in (None, bool(calls)), f"native is {native}, but {len(calls)} tapes ran; RECNTK_EXPLAIN=1 says why"
    assert_close(result, expected, tolerance)
    if calls:
        with on_path("tuned"):
            result = compute()
        assert_close(result, expected, tolerance)
    return result


def interrupted(action, moment, events=("call", "return", "c_return", "c_exception")):
    """Press Ctrl-C at the nth of these events in our code. Returns whether `action` lasted that long."""
    moments = itertools.count()

    def watch(frame, event, _):
        if frame.f_globals.get("__name__", "").startswith("cntk") and event in events and next(moments) == moment:
            signal.raise_signal(signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.setprofile(watch)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
        assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert next(moments) <= moment, "the Ctrl-C was lost"
    return False


class Scaled(UserFunction):
    def __init__(self, x, factor, name=""):
        super().__init__([x], name=name)
        self.factor = factor

    def infer_outputs(self):
        return [C.output_variable(self.inputs[0].shape, self.inputs[0].dtype, self.inputs[0].dynamic_axes)]

    def forward(self, argument, device=None, outputs_to_retain=None):
        return None, [self.factor * item for item in argument]


class Serialized(Scaled):
    def __init__(self, x, factor, name=""):
        super().__init__(x, factor, name)
        self.not_for_pickles = (each for each in ())

    def serialize(self):
        return {"factor": self.factor}

    @staticmethod
    def deserialize(inputs, name, state):
        return Serialized(inputs[0], state["factor"], name)
