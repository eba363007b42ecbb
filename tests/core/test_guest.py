"""We are a guest in the user's process: forks, the host's settings, Ctrl-C, and memory that is given back."""

import contextlib
import copy
import gc
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
import torch

import cntk as C
from cntk._base.host import uninterrupted
from cntk._base.seeds import reset_random_seed
from cntk._runtime.paths import on_path
from cntk.layers import GRU, LSTM, BatchNormalization, Convolution2D, Dense, Dropout, Recurrence, Sequential
from tests.helpers import assert_close, interrupted, noise

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="This needs fork, signals or /proc.")
FRAMES = [noise(4, 3), noise(2, 3)]
MODELS = {
    "dense": (lambda: Sequential([Dense(4, C.relu), Dense(2)])(C.input_variable(3)), noise(5, 3)),
    "images": (
        lambda: Sequential([Convolution2D(3, 2), BatchNormalization(map_rank=1), C.relu])(C.input_variable((2, 4, 4))),
        noise(3, 2, 4, 4),
    ),
    "recurrent": (
        lambda: Sequential([Recurrence(LSTM(3)), Dropout(0.2), Recurrence(GRU(2))])(C.sequence.input_variable(3)),
        FRAMES,
    ),
}
each_model = pytest.mark.parametrize("name", MODELS)


def training(name):
    """A trainer, and data for its first step and for later ones, in which sequences go on."""
    reset_random_seed(0)
    build, data = MODELS[name]
    model = build()
    trainer = C.Trainer(model, C.reduce_sum(C.square(model - 1)), C.adam(model.parameters, 0.01, 0.9))
    (x,) = model.arguments
    return trainer, {x: data}, {x: (data, [False, False]) if data is FRAMES else data}


def state_of(trainer):
    (learner,) = trainer.parameter_learners
    leaves = [leaf.value for leaf in (*trainer.model.parameters, *trainer.model.constants)]
    return [*leaves, *learner.create_checkpoint()["smoothed_gradients"], trainer.total_number_of_samples_seen]


@on_linux
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("path", ["tuned", "native"])
def test_forked_children_evaluate_and_train(path, three_threads):
    x, batch = C.input_variable(200), noise(400, 200)
    model = Dense(200, C.tanh)(x)
    trainer = C.Trainer(model, C.reduce_mean(C.square(model)), C.sgd(model.parameters, 1))

    def work():
        trainer.train_minibatch(batch)
        return model.eval(batch), torch.get_num_threads()

    context = multiprocessing.get_context("fork")
    with on_path(path):
        work()
        receiver, sender = context.Pipe(False)
        child = context.Process(target=lambda: sender.send(work()))
        child.start()
        try:
            assert receiver.poll(60)
            assert_close(receiver.recv(), work())
        finally:
            child.kill()


SETTINGS = """
import gc, os, random, re, signal, sys, warnings
import numpy as np

def resident():
    return int(re.search(r"VmRSS:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024

def settings():
    return (dict(os.environ), gc.isenabled(), gc.get_threshold(), signal.getsignal(signal.SIGINT), np.geterr(),
            random.getstate(), np.random.get_state()[1].tolist(), sys.getrecursionlimit(), 1e-310 * 0.5 > 0)

def torchs():
    return (list(warnings.filters), torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled(),
            torch.get_rng_state().tolist(), torch.get_float32_matmul_precision())

before = settings()
import cntk as C
C.use_default_device()
import torch
loaded = torchs()
x = C.sequence.input_variable(3)
z = C.optimized_rnnstack(C.dropout(x, 0.1), C.parameter((-1, 3), C.normal(1)), 2, 1)
C.Trainer(z, z, C.sgd(z.parameters, 0.1)).train_minibatch([np.ones((2, 3), np.float32)])
z.eval([np.ones((2, 3), np.float32)])
assert (before, loaded) == (settings(), torchs())
start = resident()
[np.ones(50 << 20, np.uint8) for _ in range(4)]
assert resident() - start < 50
"""


@on_linux
def test_no_setting_of_the_process_changes():
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    done = subprocess.run([sys.executable, "-c", SETTINGS], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@contextlib.contextmanager
def double_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(("name", "path"), [("dense", "native"), ("images", "tuned"), ("recurrent", "tuned")])
def test_the_hosts_modes_reach_no_result_and_nothing_that_is_kept(name, path, tmp_path):
    def outcome(around):
        with on_path(path), around():
            trainer, first, later = training(name)
            model, (learner,) = trainer.model, trainer.parameter_learners
            seen = [state_of(trainer), model.eval(first), list(model.grad(first, model.parameters).values())]
            trainer.train_minibatch(first)
            trainer.train_minibatch(later)
            learner.update({each: each.value for each in model.parameters}, 1)
            trainer.save_checkpoint(tmp_path / "run")
            trainer.restore_from_checkpoint(tmp_path / "run")
        with on_path(path):
            trainer.train_minibatch(later)
            return [*seen, state_of(trainer), model.eval(later)]

    expected = outcome(contextlib.nullcontext)
    for mode in torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu"), lambda: torch.device("meta"):
        assert_close(outcome(mode), expected, 0)
    assert_close(outcome(double_by_default), expected, 0)


@each_model
@pytest.mark.parametrize("path", ["interpreter", "tuned", "native"])
def test_what_is_dropped_is_freed_without_the_collector(path, name, request):
    request.addfinalizer(gc.enable)
    gc.disable()
    with on_path(path):
        trainer, first, later = training(name)
        for data in first, later:
            trainer.train_minibatch(data)
            trainer.model.eval(data)
    kept = [trainer, *(each.get_value().host() for each in trainer.model.parameters)]
    runners = trainer._graph._session._runners.values()
    kept += [*runners, *(each._executable.context for each in runners if each._executable)]
    del runners
    references = list(map(weakref.ref, kept))
    del trainer, first, later, data, kept
    assert all(reference() is None for reference in references)


@each_model
def test_after_ctrl_c_a_step_has_happened_wholly_or_not_at_all(name):
    (trainer, first, later), (twin, twins_first, twins_later) = training(name), training(name)
    trainer.train_minibatch(first)
    twin.train_minibatch(twins_first)
    for moment in itertools.count(0, 23):
        was_stopped = interrupted(lambda: trainer.train_minibatch(later), moment)
        if twin.total_number_of_samples_seen < trainer.total_number_of_samples_seen:
            twin.train_minibatch(twins_later)
        assert_close(state_of(trainer), state_of(twin), 0)
        if not was_stopped:
            break
    assert moment > 50


@pytest.mark.parametrize("path", ["tuned", "native"])
def test_after_ctrl_c_in_eval_all_delays_have_moved_on_or_none(path):
    x = C.sequence.input_variable(1)
    model, one = C.splice(Recurrence(C.plus)(x), Recurrence(C.minus)(x)), [np.ones((1, 1), np.float32)]
    with on_path(path):
        model.eval(one)
        for moment in itertools.count(0, 3):
            if not interrupted(lambda: model.eval((one, [False])), moment):
                break
            assert torch.is_grad_enabled()
            assert model.eval((one, [False]))[0].sum() == 0


def test_a_second_ctrl_c_stops_work_that_hangs_and_other_threads_are_left_alone(request):
    # A job in a shell's background begins with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    reached = []

    @uninterrupted
    def work(presses):
        for press in range(presses):
            signal.raise_signal(signal.SIGINT)
            reached.append(press)
        reached.append("end")

    for presses in 1, 3:
        with pytest.raises(KeyboardInterrupt):
            work(presses)
    thread = threading.Thread(target=work, args=[0])
    thread.start()
    thread.join()
    assert reached == [0, "end", 0, "end"]


def test_a_deep_copy_of_a_used_parameter_has_one_value():
    x, weight = C.input_variable(3), C.parameter(init=noise(3, 2))
    C.times(x, weight).eval(noise(1, 3))
    twin = copy.deepcopy(weight)
    twin.value = -noise(3, 2)
    assert_close(C.times(x, twin).eval(noise(1, 3)), -noise(1, 3) @ noise(3, 2))
    assert_close(weight.value, noise(3, 2))
