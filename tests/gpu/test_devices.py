"""The choice of a GPU, its precision, and views of data that lies on it."""

import pickle
import threading

import numpy as np
import pytest
import torch

import cntk as C
from cntk._runtime.executable import gradients_of
from cntk._runtime.gpu.precision import precision
from cntk._values import devices
from tests.gpu import jobs
from tests.helpers import assert_close, noise

BACKENDS = torch.backends
SETTINGS = BACKENDS, BACKENDS.cudnn, BACKENDS.cudnn.conv, BACKENDS.cudnn.rnn, BACKENDS.cuda.matmul


def precisions():
    return [setting.fp32_precision for setting in SETTINGS]


def test_a_gpu_that_cannot_compute_does_not_become_the_default(monkeypatch):
    def fail(*args, **kwargs):
        raise RuntimeError("CUDA error: no kernel image is available\nMore advice.")

    monkeypatch.setattr(devices, "_choice", devices._Choice())
    monkeypatch.setattr(torch, "ones", fail)
    with pytest.warns(RuntimeWarning, match="GPU . is not used.* is available$"):
        assert not C.try_set_default_device(C.gpu(0))
        assert C.use_default_device() == C.cpu()


@pytest.mark.parametrize("asked", [None, BACKENDS, BACKENDS.cudnn, BACKENDS.cuda.matmul])
def test_results_are_float32_whatever_the_host_program_has_chosen(asked, request):
    if asked:
        request.addfinalizer(lambda: setattr(asked, "fp32_precision", "none"))
        asked.fp32_precision = "tf32"
    before, x = precisions(), C.input_variable((32, 8, 8), needs_gradient=True)
    z = C.layers.Dense(64)(C.layers.Convolution2D(3, 32)(x))
    found, wanted = (z.grad(noise(32, 32, 8, 8), outputs=z.outputs, device=device) for device in (C.gpu(0), C.cpu()))
    assert_close(found, wanted, 5e-5)
    assert precisions() == before


def test_settings_go_on_following_those_above_them(monkeypatch):
    with precision:
        with precision:
            pass
        assert precisions()[2:] == ["ieee"] * 3
    monkeypatch.setattr(BACKENDS, "fp32_precision", "tf32")
    assert BACKENDS.cuda.matmul.fp32_precision == "tf32"


def test_tf32_can_be_asked_for(monkeypatch):
    monkeypatch.setenv("RECNTK_GPU", "tf32")
    with precision:
        assert precisions()[2:] == ["tf32"] * 3


def test_a_misspelt_option_is_refused(monkeypatch):
    monkeypatch.setenv("RECNTK_GPU", "tf32,graph")
    with pytest.raises(ValueError, match="any of graphs, nccl, prefetch, tf32"):
        (C.input_variable(1) + 1).eval(noise(1, 1))


def test_views_follow_their_parameter_from_device_to_device():
    weight, wanted = C.parameter(init=noise(3, 2)), noise(3, 2)
    column, z = weight.get_value().as_shape((1, 3, 2)).slice_view((0, 0, 1), (3, 1), read_only=False), weight * 1
    for number, device in enumerate([C.gpu(0), C.cpu(), C.gpu(0)]):
        assert_close(z.eval(device=device), wanted)
        wanted[:, 1] = number, 5, 6
        column.copy_from(wanted[:, 1:])
        assert column.device == device
        assert_close([z.eval(device=device), pickle.loads(pickle.dumps(column)).asarray()], [wanted, wanted[:, 1:]])
    weight.value = np.zeros((3, 2), np.float32)[::-1]
    assert not column.asarray().any()


def test_a_checkpoint_goes_from_a_gpu_to_the_cpu_and_back(tmp_path):
    training = jobs.Training(jobs.normalized)
    for device in C.gpu(0), C.cpu(), C.gpu(0):
        training.run(2).trainer.save_checkpoint(tmp_path / "model")
        steps, training = training.steps, jobs.Training(jobs.normalized, device).run(1)
        training.trainer.restore_from_checkpoint(tmp_path / "model")
        training.steps = steps
    assert_close(training.run(1).outcome(), jobs.Training(jobs.normalized, C.cpu()).run(7).outcome(), 1e-4)


def test_gradients_are_computed_on_the_callers_thread():
    """Another thread might still be freeing the pass when Python exits, which aborts the process."""
    threads, x = [], torch.ones(3, device="cuda", requires_grad=True)
    y = 2 * x
    y.register_hook(lambda _: threads.append(threading.get_ident()))
    with torch.autograd.set_multithreading_enabled(True):
        (gradient,) = gradients_of([y], [torch.ones_like(y)], [x], keep=False)
    assert gradient.tolist() == [2, 2, 2]
    assert threads == [threading.get_ident()]
