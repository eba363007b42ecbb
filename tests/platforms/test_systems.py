"""What each system does in its own way: threads, stacks and the encoding of pipes."""

import ctypes
import io
import os
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import cntk as C
from cntk._base.cores import physical_cores
from cntk._native import jit, threads
from cntk._native.ir import Writer
from recntk.cli import main
from tests.helpers import assert_close, noise, on_both_paths
from tests.native_fixtures import forget_routines

Routine = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
ENGINES = []
"""Code goes with its engine, and its addresses stay known."""


def calls_by(parallel, count):
    """The thread and the argument of each call that a team makes of a routine."""
    calls = []
    routine = Routine(lambda argument: calls.append((threading.get_ident(), argument)))
    parallel(ctypes.cast(routine, ctypes.c_void_p).value, 1 << 40, count, 0)
    return calls


@pytest.mark.parametrize("count", [3, 2])
def test_a_team_has_as_many_threads_as_are_asked_for(count):
    callers, arguments = zip(*calls_by(threads.backend_of(count).parallel, count), strict=True)
    assert arguments == (1 << 40,) * count
    assert len(set(callers)) == count or sys.platform == "darwin"


@pytest.fixture
def dispatch():
    """macOS's team, on a pool that has no thread to spare. `counts` has how many turns each job asked for."""
    counts = []

    @ctypes.CFUNCTYPE(None, ctypes.c_size_t, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
    def apply(turns, queue, context, work):
        counts.append(turns)
        for _ in range(turns):
            Routine(work)(context)

    return SimpleNamespace(counts=counts, team=threads._dispatch_team(SimpleNamespace(dispatch_apply_f=apply)))


def test_a_job_is_done_by_threads_that_come_one_after_the_other(dispatch, three_threads, monkeypatch):
    monkeypatch.setattr(threads, "backend_of", lambda count: threads.Backend(count, dispatch.team))
    data, weights = noise(300, 200), noise(200, 100)
    assert_close(C.times(C.input_variable(200), C.parameter(init=weights)).eval(data), data @ weights, 1e-4)
    assert set(dispatch.counts) == {3}


def test_a_forked_child_keeps_out_of_the_pool(dispatch, monkeypatch):
    monkeypatch.setattr(os, "getpid", lambda: 0)
    assert calls_by(dispatch.team, 3) == [(threading.get_ident(), 1 << 40)] and not dispatch.counts


@pytest.mark.skipif(sys.platform != "linux", reason="Linux calls as macOS does, which uses Mach-O in every test")
def test_gradients_by_machine_code_in_the_format_of_macos(request, monkeypatch):
    target = jit._target()._replace(triple=jit._target().triple.split("-")[0] + "-apple-darwin23")
    monkeypatch.setattr(jit, "_target", lambda: target)
    monkeypatch.setattr(jit, "_places_itself", lambda: False)
    monkeypatch.setattr(jit, "_engine", lambda: ENGINES[0])
    ENGINES.append(jit._llvm().create_mcjit_compiler(jit._llvm().parse_assembly(""), jit._machine()))
    assert jit._compile("").startswith(b"\xcf\xfa\xed\xfe")
    forget_routines()
    request.addfinalizer(forget_routines)
    model = C.layers.Dense(5, C.tanh)(C.input_variable(7))
    on_both_paths(lambda: model.grad({model.arguments[0]: noise(3, 7)}, model.parameters), native=True)


def test_cores_are_counted():
    assert 1 <= physical_cores() <= os.cpu_count()


def test_a_routine_may_take_many_pages_of_stack():
    """Windows grows a stack only page by page. A new thread has none of it yet."""
    w, data = Writer(4), np.float32([1, 2, 3, 4])
    room = w.let("alloca [16384 x float]")
    for place in room, w.moved(room, 16380):
        w.do(f"store volatile {w.floats} {w.load('%data', None).name}, ptr {place}, align 4")
    w.store(w.load(room, None) * 2, "%data", None)
    thread = threading.Thread(target=Routine(jit.load(w, "ptr %data")), args=[data.ctypes.data])
    thread.start()
    thread.join()
    assert data.tolist() == [2, 4, 6, 8]


@pytest.mark.parametrize("chosen, shown", [("", "вход".encode()), ("cp1252", rb"\u0432\u0445\u043e\u0434")])
def test_a_pipe_gets_utf8_or_what_the_user_chose(chosen, shown, tmp_path, monkeypatch):
    C.relu(C.input_variable(2, name="вход")).save(tmp_path / "net")
    monkeypatch.setenv("PYTHONIOENCODING", chosen)
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    with pytest.raises(SystemExit, match="0"):
        main(["inspect", str(tmp_path / "net")])
    assert shown in pipe.buffer.getvalue()
