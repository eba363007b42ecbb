"""Winograd's convolution against the interpreter. Each test also makes sure that it is what ran."""

import weakref

import numpy as np
import pytest
import torch

import cntk as C
from cntk._native import convolution
from cntk._native.threads import backend_of
from cntk._runtime import winograd
from cntk._runtime.memory import Blocks
from cntk._runtime.paths import on_path
from cntk.layers import BatchNormalization, Convolution2D, MaxPooling, Sequential
from cntk.ops._build import apply
from tests.helpers import noise, on_both_paths

BACKEND = backend_of(2)
pytestmark = pytest.mark.skipif(not BACKEND.parallel, reason="This PyTorch has no threads that native code can use.")


@pytest.fixture
def runs(monkeypatch, memory, no_small_images):
    """The sizes of each native convolution. However few the tiles, they count as enough."""
    seen, convolve = [], winograd.convolve
    monkeypatch.setattr(convolution, "why_no_gain", lambda *arguments: None)
    monkeypatch.setattr(winograd, "convolve", lambda x, *rest: seen.append(x.shape) or convolve(x, *rest))
    return seen


class Recorder(C.UserLearner):
    def update(self, gradients, samples, sweep_end):
        self.gradients = [view.to_ndarray() for view in gradients.values()]


def check(layer, shape, images):
    """A training step's values, and its gradients for the layer's parameters and for a shift of the images."""
    x = C.input_variable(shape)
    z = layer(x + C.parameter(images.shape[1:] if min(shape) > 0 else (len(images[0]), 1, 1)))
    learner = Recorder(z.parameters, 1)
    trainer = C.Trainer(z, z * (noise(*z.shape) if min(shape) > 0 else 0.1) / len(images), learner)
    on_both_paths(lambda: (trainer.train_minibatch({x: images}, [z.output])[1], learner.gradients))


@pytest.mark.parametrize("pad", [False, True])
@pytest.mark.parametrize(
    ("shape", "filters"), [((3, 16, 8, 8), 16), ((9, 17, 13, 22), 23), ((1, 40, 3, 5), 256), ((2, 256, 7, 3), 19)]
)
def test_values_and_gradients(runs, three_threads, shape, filters, pad):
    check(Convolution2D(3, filters, C.tanh, pad=pad, init_bias=0.1), shape[1:], noise(*shape))
    assert len(runs) == 2


def test_other_vector_widths(runs, vector_width):
    check(Convolution2D(3, 117, pad=True), (21, 9, 6), noise(5, 21, 9, 6))
    assert len(runs) == 2


def test_padding_that_differs_between_the_axes(runs):
    weight, padding = C.parameter(init=noise(18, 16, 3, 3) / 4), (0, 2, 0)
    attrs = {"strides": (1,), "autoPadding": [False], "lowerPad": padding, "upperPad": padding}
    check(lambda x: apply("Convolution", [weight, x], attrs), (16, 5, 6), noise(2, 16, 5, 6))
    assert len(runs) == 2


def test_weights_that_are_computed_and_images_of_any_size(runs):
    def layer(x):
        return C.convolution(C.tanh(C.parameter(init=noise(16, 16, 3, 3))), x, auto_padding=[False, True, True])

    for size in (1, 1), (4, 9):
        check(layer, (16, C.FreeDimension, C.FreeDimension), noise(2, 16, *size))
    assert len(runs) == 4


@pytest.mark.parametrize("options", [{"strides": 2}, {"dilation": 2}, {"groups": 2}, {"filter_shape": (3, 1)}])
def test_other_convolutions_are_left_alone(runs, options):
    layer = Convolution2D(**{"filter_shape": 3, "num_filters": 32, "pad": True, **options})
    check(layer, (32, 8, 8), noise(2, 32, 8, 8))
    assert not runs


def test_outside_training_steps_zeros_stay_exact_and_a_nan_stays_in_its_windows(runs):
    x, images = C.input_variable((16, 10, 10), needs_gradient=True), np.zeros((1, 16, 10, 10), np.float32)
    z = C.convolution(C.parameter(init=np.abs(noise(16, 16, 3, 3))), x, auto_padding=[False])
    images[0, 0, 2, 2], images[0, 1, 7, 7] = 1, np.nan
    expected = np.zeros((1, 16, 8, 8))
    expected[..., :3, :3], expected[..., 5:, 5:] = 1, np.nan
    with on_path("native"):
        for got in z.eval(images), C.relu(z).eval(images), z.grad(images, [x], [z.output])[1]:
            np.testing.assert_array_equal(np.sign(got), expected)
    assert not runs


def network():
    x, y = C.input_variable((16, 6, 6)), C.input_variable((16, 3, 3))
    z = Sequential([Convolution2D(3, 16, pad=True), BatchNormalization(map_rank=1), C.relu, MaxPooling((2, 2), 2)])(x)
    trainer = C.Trainer(z, C.reduce_mean(C.square(z - y)), C.momentum_sgd(z.parameters, 0.1, 0.9))
    return trainer, {x: noise(4, 16, 6, 6), y: noise(4, 16, 3, 3)}


def test_folded_weights_follow_training():
    (trainer, data), seen = network(), []
    for _ in range(2):
        trainer.train_minibatch(data)
        seen.append(on_both_paths(lambda: trainer.model.eval(noise(3, 16, 6, 6))))
    assert not np.allclose(*seen)


def test_a_restored_trainer_rounds_as_an_uninterrupted_one(runs, tmp_path):
    def go_on(trainer, data, steps):
        runs.clear()
        for _ in range(steps):
            trainer.train_minibatch(data)
        return len(runs), [parameter.value.tobytes() for parameter in trainer.model.parameters]

    with on_path("auto"):
        first, second = network(), network()
        assert go_on(*first, 2)[0] == 2
        first[0].save_checkpoint(tmp_path / "run")
        second[0].restore_from_checkpoint(tmp_path / "run")
        uninterrupted = go_on(*first, 3)
        assert uninterrupted[0] == 3
        assert go_on(*second, 3) == uninterrupted


def test_a_system_that_forbids_generated_code_keeps_the_direct_convolution(runs, no_executable_memory):
    z = Convolution2D(3, 16, init=1, pad=False)(C.input_variable((16, 3, 4)))
    trainer = C.Trainer(z, C.reduce_sum(z), C.sgd(z.parameters, 0.1))
    with on_path("native"), pytest.warns(UserWarning, match="no executable memory"):
        trainer.train_minibatch(np.ones((1, 16, 3, 4), np.float32))
    assert trainer.previous_minibatch_loss_average == 2 * 16 * 144
    assert not runs


@pytest.mark.parametrize(
    ("shape", "reason"),
    [
        ((64, 32, 16, 16), None),
        ((1, 64, 16, 16), "there are too few tiles for each thread"),
        ((512, 32, 5, 5), "the images fill their tiles less than half"),
        ((4, 16, 16, 16), "there is too little work"),
    ],
)
def test_few_or_half_empty_tiles_do_not_gain(shape, reason):
    assert convolution.why_no_gain(convolution.Sizes(*shape, 64, 1, 1), BACKEND) == reason


def test_a_block_is_handed_out_again_only_when_no_view_of_it_is_left():
    blocks = Blocks()
    view = blocks.take(6, torch.empty).view(2, 3).data[0]
    first, second = view.data_ptr(), blocks.take(6, torch.empty).data_ptr()
    assert first != second == blocks.take(6, torch.empty).data_ptr()
    del view
    assert blocks.take(6, torch.empty).data_ptr() == first


def test_steps_that_use_memory_again_train_as_the_interpreter_does(monkeypatch):
    monkeypatch.setattr(convolution, "why_no_gain", lambda *arguments: None)

    def trained():
        x = C.input_variable((16, 5, 5))
        z = Sequential([Convolution2D(3, 16, C.relu, C.normal(0.1, seed=seed), pad=True) for seed in (1, 2, 3)])(x)
        trainer = C.Trainer(z, z, C.sgd(z.parameters, 0.001), C.logging.ProgressPrinter())
        for count in 2, 2, 2, 3, 2:
            trainer.train_minibatch(noise(count, 16, 5, 5))
        return [trainer._training_totals()[0], *(parameter.value for parameter in z.parameters)]

    on_both_paths(trained)


def test_the_fence_is_one_piece_that_goes_with_the_blocks():
    blocks = Blocks()
    blocks.take(100, torch.empty)
    blocks.fence()
    assert blocks._fence is None
    blocks.take(2**18, torch.empty)
    blocks.fence()
    fence = weakref.ref(blocks._fence)
    blocks.fence()
    assert blocks._fence is fence() and len(fence()) == 2**17
    blocks.clear()
    assert fence() is None
