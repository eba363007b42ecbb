"""Winograd's convolution against the interpreter. Each test also makes sure that it is what ran."""

import numpy as np
import pytest

import cntk as C
from cntk._runtime import executable
from cntk._runtime.native import convolution, jit, threads
from cntk._runtime.paths import on_path
from cntk.layers import BatchNormalization, Convolution2D, MaxPooling, Sequential
from cntk.ops._build import apply
from tests.helpers import assert_close, noise, on_both_paths
from tests.native_fixtures import forget_routines

pytestmark = pytest.mark.skipif(not threads.team(), reason="This PyTorch has no threads that native code can use.")


@pytest.fixture
def runs(monkeypatch, memory):
    """The sizes of each native convolution. However few the tiles, they count as enough."""
    seen, convolve = [], convolution.convolve
    monkeypatch.setattr(convolution, "gains", lambda *arguments: True)
    monkeypatch.setattr(convolution, "convolve", lambda x, *rest: seen.append(x.shape) or convolve(x, *rest))
    return seen


def check(z, x, images):
    wrt, weighted = [x, *z.parameters], z * noise(*z.shape) / len(images)
    on_both_paths(lambda: (z.eval(images), weighted.grad({x: images}, wrt)))


@pytest.mark.parametrize("pad", [False, True])
@pytest.mark.parametrize(
    ("shape", "filters"), [((3, 16, 8, 8), 16), ((9, 17, 13, 22), 23), ((1, 40, 3, 5), 256), ((2, 256, 7, 3), 19)]
)
def test_values_and_gradients(runs, three_threads, shape, filters, pad):
    x = C.input_variable(shape[1:], needs_gradient=True)
    check(Convolution2D(3, filters, C.tanh, pad=pad, init_bias=0.1)(x), x, noise(*shape))
    assert len(runs) == 3


def test_other_vector_widths(runs, vector_width):
    x = C.input_variable((21, 9, 6), needs_gradient=True)
    check(Convolution2D(3, 117, pad=True)(x), x, noise(5, 21, 9, 6))
    assert len(runs) == 3


def test_padding_that_differs_between_the_axes(runs):
    x, padding = C.input_variable((16, 5, 6), needs_gradient=True), (0, 2, 0)
    attrs = {"strides": (1,), "autoPadding": [False], "lowerPad": padding, "upperPad": padding}
    check(apply("Convolution", [C.parameter(init=noise(18, 16, 3, 3) / 4), x], attrs), x, noise(2, 16, 5, 6))
    assert len(runs) == 3


def test_weights_that_are_computed_and_images_of_any_size(runs):
    x = C.input_variable((16, C.FreeDimension, C.FreeDimension))
    z = C.relu(C.convolution(C.tanh(C.parameter(init=noise(16, 16, 3, 3))), x, auto_padding=[False, True, True]))
    for size in (1, 1), (4, 9):
        on_both_paths(lambda size=size: z.eval(noise(2, 16, *size)))
    assert len(runs) == 2


@pytest.mark.parametrize("options", [{"strides": 2}, {"dilation": 2}, {"groups": 2}, {"filter_shape": (3, 1)}])
def test_other_convolutions_are_left_alone(runs, options):
    x = C.input_variable((32, 8, 8), needs_gradient=True)
    check(Convolution2D(**{"filter_shape": 3, "num_filters": 32, "pad": True, **options})(x), x, noise(2, 32, 8, 8))
    assert not runs


def network():
    x, y = C.input_variable((16, 6, 6)), C.input_variable((16, 3, 3))
    z = Sequential([Convolution2D(3, 16, pad=True), BatchNormalization(map_rank=1), C.relu, MaxPooling((2, 2), 2)])(x)
    trainer = C.Trainer(z, C.reduce_mean(C.square(z - y)), C.momentum_sgd(z.parameters, 0.1, 0.9))
    return trainer, {x: noise(4, 16, 6, 6), y: noise(4, 16, 3, 3)}


def test_folded_weights_follow_training(runs):
    (trainer, data), seen = network(), []
    for _ in range(2):
        trainer.train_minibatch(data)
        seen.append(on_both_paths(lambda: trainer.model.eval(noise(3, 16, 6, 6))))
    assert len(runs) == 2
    assert not np.allclose(*seen)


def test_enough_arithmetic_makes_a_network_hot_at_the_same_step_after_a_restore(runs, monkeypatch, tmp_path):
    effort_of_a_call = 3 * 4 * 6 * 6 * 16 * 16 * 9
    monkeypatch.setattr(executable, "EFFORT_OF_A_STEP", effort_of_a_call // 150)

    def go_on(trainer, data, steps):
        runs.clear()
        for _ in range(steps):
            trainer.train_minibatch(data)
        return len(runs), [parameter.value.tobytes() for parameter in trainer.model.parameters]

    with on_path("auto"):
        first, second = network(), network()
        assert go_on(*first, 2)[0] == 0
        first[0].save_checkpoint(tmp_path / "run")
        second[0].restore_from_checkpoint(tmp_path / "run")
        uninterrupted = go_on(*first, 3)
        assert uninterrupted[0] == 2
        assert go_on(*second, 3) == uninterrupted


def test_a_system_that_forbids_generated_code_keeps_the_direct_convolution(runs, monkeypatch, request):
    def refuse():
        raise OSError("no executable memory")

    forget_routines()
    request.addfinalizer(forget_routines)
    monkeypatch.setattr(jit.llvm, "check_jit_execution", refuse)
    z = Convolution2D(3, 16, init=1, pad=False)(C.input_variable((16, 3, 3)))
    with on_path("native"), pytest.warns(UserWarning, match="no executable memory"):
        assert_close(z.eval(np.ones((1, 16, 3, 3), np.float32)), np.full((1, 16, 1, 1), 144))
    assert not runs


@pytest.mark.parametrize(
    ("shape", "training", "expected"),
    [
        ((64, 32, 16, 16), True, True),
        ((1, 64, 16, 16), False, True),
        ((1, 64, 16, 16), True, False),
        ((512, 32, 5, 5), True, False),
    ],
)
def test_few_or_half_empty_tiles_do_not_gain(shape, training, expected):
    assert convolution.gains(shape, 64, (1, 1), training, 2) == expected
