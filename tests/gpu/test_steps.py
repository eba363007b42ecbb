"""Training on a GPU gives the CPU's results, and does not wait for the device."""

import functools

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import cntk as C
from tests.gpu import jobs
from tests.gpu.jobs import Training, no_waits
from tests.helpers import assert_close
from yardsticks.random_graphs import build, differences, observe

JOBS = """dense normalized blended lstm custom_cells stack attention selections along_time lookups shared_table regions
    user_function"""
CLIPPED = {"gradient_clipping_threshold_per_sample": 0.1, "gradient_clipping_with_truncation": False}
LEARNERS = {
    "sgd": lambda p: C.sgd(p, 0.05, l1_regularization_weight=0.01, l2_regularization_weight=0.01),
    "clipped": lambda p: C.momentum_sgd(p, 0.05, 0.9, **CLIPPED),
    "nesterov": lambda p: C.nesterov(p, 0.05, 0.9),
    "adagrad": lambda p: C.adagrad(p, 0.05),
    "fsadagrad": lambda p: C.fsadagrad(p, 0.05, 0.9, variance_momentum=0.99),
    "adam": lambda p: C.adam(p, 0.01, 0.9, variance_momentum=0.99),
    "rmsprop": lambda p: C.rmsprop(p, 0.01, 0.9, 1.2, 0.7, 10, 0.1),
    "adadelta": lambda p: C.adadelta(p, 1.0, 0.9, 1e-3),
}


def check(job, **options):
    on_gpu = Training(job, **options).run(2)
    with no_waits():
        on_gpu.run(2)
    assert_close(on_gpu.outcome(), Training(job, C.cpu(), **options).run(4).outcome(), 1e-4)


@pytest.mark.filterwarnings("error:RNN module weights")
@pytest.mark.parametrize("name", JOBS.split())
def test_models(name):
    check(getattr(jobs, name))


@pytest.mark.parametrize("seed", range(20))
def test_random_graphs(seed, request):
    on_gpu = observe(build(seed))
    request.getfixturevalue("on_cpu")
    assert differences(on_gpu, observe(build(seed))) == []


@pytest.mark.parametrize("name", LEARNERS)
def test_learners(name):
    check(jobs.dense, learner=LEARNERS[name])


@pytest.mark.parametrize("name", [name for name in LEARNERS if name != "adadelta"])
def test_learners_on_rows(name):
    check(jobs.shared_table, learner=LEARNERS[name])


def test_noise():
    check(jobs.dense, learner=lambda p: C.sgd(p, 0.05, gaussian_noise_injection_std_dev=0.01))


class Kernels(TorchDispatchMode):
    count = 0

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, op, kinds, args=(), kwargs=None):
        self.count += not op.is_view
        return op(*args, **kwargs or {})


@pytest.mark.parametrize("name", LEARNERS)
def test_an_update_makes_no_more_calls_for_more_weights(name):
    def calls(weights):
        parameters = [C.parameter(2 + at, 1, device=C.gpu(0)) for at in range(weights)]
        learner, gradients = LEARNERS[name](parameters), [torch.ones(p.shape, device="cuda") for p in parameters]
        update = functools.partial(learner._updater.update, gradients, 0.1, 1, False, C.gpu(0))
        learner.update({p: np.ones(p.shape) for p in parameters}, 1)
        with Kernels() as kernels:
            update()
        return kernels.count

    assert calls(2) == calls(6)


def test_writers_get_the_sums_of_all_steps():
    class Summary(C.cntk_py.ProgressWriter):
        def on_write_training_summary(self, samples, updates, summaries, loss, metric, milliseconds):
            self.sums = [samples, loss, metric]

    writers = Summary(), Summary()
    for device, writer in zip((None, C.cpu()), writers, strict=True):
        Training(jobs.lstm, device, writers=[writer]).run(3).trainer.summarize_training_progress()
    assert_close(writers[0].sums, writers[1].sums)


@pytest.mark.parametrize("options", ["", "prefetch"])
def test_a_buffer_may_be_refilled_as_soon_as_a_step_returns(options, monkeypatch):
    monkeypatch.setenv("RECNTK_GPU", options)
    x, weight, buffer = C.input_variable(2**16), C.parameter(2**16), np.empty((16, 2**16), np.float32)
    trainer = C.Trainer(None, C.reduce_sum(weight * x), C.sgd([weight], 1, minibatch_size=16))
    for step in range(20):
        buffer[:] = step
        trainer.train_minibatch(buffer)
    assert (weight.value == -sum(range(20))).all()


def test_dropout_is_independent_between_elements_and_between_steps():
    x = C.input_variable(500, needs_gradient=True)
    dropped = C.dropout(x, 0.25)
    masks = np.concatenate([dropped.grad(np.ones((1, 500), np.float32)) for _ in range(400)])
    assert_close(np.unique(masks), [0, 4 / 3])
    assert abs(masks.mean() - 1) < 0.01 and abs(masks.mean(0) - 1).max() < 0.15 and abs(masks.mean(1) - 1).max() < 0.15
    for correlations in np.corrcoef(masks), np.corrcoef(masks.T):
        assert abs(np.triu(correlations, 1)).max() < 0.27


def test_statistics_that_are_reset_start_anew():
    def outcome(device):
        training = Training(jobs.normalized, device).run(3)
        training.loss.find_by_name("aggregate_count", -1).value = np.float32(0)
        return training.run(2).outcome()

    assert_close(outcome(None), outcome(C.cpu()), 1e-4)


def test_a_changed_constant_reaches_what_the_host_computes():
    x, limit = C.sequence.input_variable(1), C.constant(0, name="limit")
    above, data = C.sequence.gather(x, C.greater(x, limit)), [np.float32([[1], [2], [3]])]
    assert_close(above.eval(data), data)
    limit.value = np.float32(2)
    assert_close(above.eval(data), [[[3]]])
