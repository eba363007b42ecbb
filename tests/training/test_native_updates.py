"""The learners' native routines against their formulas on tensors."""

import copy
import platform
import subprocess
import sys

import numpy as np
import pytest
import torch

import cntk as C
from cntk._native import jit, updates
from cntk._native.statements import Unsupported
from cntk._runtime.paths import on_path
from cntk._values.gradients import Rows
from cntk.learners._learner import Step
from tests.helpers import assert_close, noise
from tests.training.test_learners import LEARNERS, OPTIONS

SHAPES = [(), (0, 3), (37,), (70, 9), (41, 3, 5)]


def gradient_for(shape, step, spoilt):
    random = np.random.RandomState(step)
    if len(shape) > 1 and shape[0] and step in (1, 2, 4):
        rows = random.randint(shape[0], size=50)
        return None if step == 2 else Rows(shape, rows, random.normal(size=(50, *shape[1:])).astype(np.float32))
    gradient = random.normal(size=shape).astype(np.float32)
    if spoilt and shape == (37,) and step == 1:
        gradient[[2, 20, 35, 36]] = np.nan, np.inf, -np.inf, 0
    return gradient if step else torch.from_numpy(gradient)


def trained(name, options, path, spoilt=False):
    weights = [C.parameter(init=noise(*shape)) for shape in SHAPES]
    learner = LEARNERS[name][0](weights, **OPTIONS[options])
    with on_path(path):
        for step in range(5):
            learner._step([gradient_for(shape, step, spoilt) for shape in SHAPES], Step(3, False, C.cpu()))
        assert all(member.is_native == (path == "native") for member in learner._updater._members)
    return [each.value for each in weights] + learner.create_checkpoint()["smoothed_gradients"]


@pytest.fixture
def small_tasks(monkeypatch, three_threads):
    monkeypatch.setattr(updates, "_TASK", 48)
    monkeypatch.setattr(updates, "_FLOATS_FOR_THREADS", 0)


def check(name, options, spoilt=False):
    for own, plain in zip(*(trained(name, options, path, spoilt) for path in ("native", "interpreter")), strict=True):
        np.testing.assert_allclose(own, plain, 2e-5, 2e-6)


@pytest.mark.parametrize("options", ["plain", "truncated", "mean norm"])
@pytest.mark.parametrize("name", LEARNERS)
def test_weights_state_and_nan_agree_with_tensors(name, options, small_tasks):
    check(name, options, spoilt=True)


def test_other_vector_widths(vector_width, small_tasks, request):
    updates.routine.cache_clear()
    request.addfinalizer(updates.routine.cache_clear)
    check("adagrad", "plain")


def test_threads_do_not_change_the_rounding(small_tasks, monkeypatch):
    shared = trained("rmsprop", "mean norm", "native")
    monkeypatch.setattr(updates, "_FLOATS_FOR_THREADS", np.inf)
    for own, alone in zip(shared, trained("rmsprop", "mean norm", "native"), strict=True):
        np.testing.assert_array_equal(own, alone)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="Others take denormal numbers at full speed.")
def test_velocity_dies_away_to_zero_and_the_callers_arithmetic_is_as_before():
    weight = C.parameter(1)
    learner = C.momentum_sgd([weight], 1.0, 0.75)
    for gradient in [1e-36] + [0] * 20:
        learner.update({weight: [gradient]}, 1)
    assert learner.create_checkpoint()["smoothed_gradients"][0].tolist() == [0]
    assert float(np.float32(1e-37) * np.float32(1e-3)) > 0


def test_copied_learner_leaves_the_original_alone():
    weight = C.parameter(3)
    learner = C.sgd([weight], 1.0)
    learner.update({weight: np.ones(3)}, 1)
    twin = copy.deepcopy(learner._updater)
    twin.update([np.ones(3, np.float32)], 1.0, 1, False, C.cpu())
    assert (weight.value.tolist(), twin._views[0].asarray().tolist()) == ([-1] * 3, [-2] * 3)


def test_learning_goes_on_without_a_compiler(monkeypatch):
    def refuse(*arguments):
        raise Unsupported("no compiler")

    updates.routine.cache_clear()
    monkeypatch.setattr(jit, "load", refuse)
    weight = C.parameter(3)
    C.sgd([weight], 0.5).update({weight: np.ones(3)}, 1)
    assert_close(weight.value, np.full(3, -0.5))


def test_a_whole_session_does_without_pytorch(tmp_path):
    script = """if True:
        import sys, numpy as np, cntk as C
        x, y, data = C.input_variable(2), C.input_variable(2), (np.eye(2, dtype="f"),) * 2
        z = C.layers.Dense(2)(x)
        learner = C.adam(z.parameters, 0.1, 0.9, gaussian_noise_injection_std_dev=1e-3)
        trainer = C.Trainer(z, (C.squared_error(z, y),) * 2, learner, C.logging.ProgressPrinter(1))
        configs = C.CheckpointConfig("model", 4), C.CrossValidationConfig(data, 4, criterion=trainer.loss_function)
        C.training_session(trainer, data, 2, None, 4, 8, *configs).train()
        trainer.restore_from_checkpoint("model")
        print(trainer.total_number_of_samples_seen, "torch" in sys.modules)
    """
    printed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert printed.stdout.endswith("8 False\n")


class Descent(C.UserLearner):
    def update(self, gradient_values, training_sample_count, sweep_end):
        for parameter, gradient in gradient_values.items():
            parameter.value = parameter.value - 0.1 * gradient


@pytest.mark.parametrize(
    "make",
    [
        *(LEARNERS[name][0] for name in ("momentum", "adam", "adagrad", "adadelta")),
        lambda parameters: Descent(parameters, 0.1),
        lambda parameters: C.universal(lambda p, g: C.assign(p[0], p[0] - 0.1 * g[0]), parameters),
    ],
)
def test_a_trainer_learns_repeated_words_alike_on_both_paths(make):
    def table_after(path):
        words, table = C.input_variable(9, is_sparse=True), C.parameter(init=noise(9, 3))
        trainer = C.Trainer(None, C.reduce_sum(C.tanh(C.times(words, table))), make([table]))
        with on_path(path):
            for batch in [7, 1, 7, 3], [2, 2, 8, 7], [1]:
                trainer.train_minibatch(C.Value.one_hot(batch, 9))
        return table.value

    assert_close(table_after("native"), table_after("interpreter"))
