"""Convolution and pooling inside whole native programs, against the interpreter."""

import numpy as np
import pytest

import cntk as C
from cntk._native import job, programs
from cntk._runtime.paths import on_path
from cntk.layers import (
    AveragePooling,
    BatchNormalization,
    Convolution2D,
    ConvolutionTranspose2D,
    Dropout,
    MaxPooling,
    Sequential,
)
from tests.helpers import assert_close, native_calls, noise, on_both_paths


def check(z, images):
    (x,) = z.arguments
    weighted = z * noise(*z.shape)
    on_both_paths(lambda: (z.eval(images), weighted.grad({x: images}, [x, *z.parameters])), native=True)


@pytest.mark.parametrize("rows", [1, 5])
def test_layers_that_hand_on_their_channels_last(memory, three_threads, rows):
    layers = [
        Convolution2D((3, 2), 11, pad=True, bias=False),
        MaxPooling((3, 3), 2, pad=True),
        ConvolutionTranspose2D(3, 5, strides=2, bias=False),
        AveragePooling((2, 3), pad=True),
        Convolution2D(1, 1, C.tanh),
    ]
    check(Sequential(layers)(C.input_variable((3, 6, 7), needs_gradient=True)), noise(rows, 3, 6, 7))


def test_threads_share_one_image_with_every_vector_width(memory, three_threads, vector_width, monkeypatch):
    monkeypatch.setattr(job, "_WORK_FOR_A_THREAD", 1)
    z = Sequential([Convolution2D(3, 115, C.relu, pad=True), MaxPooling((2, 2), 2), Convolution2D(2, 3, dilation=2)])
    check(z(C.input_variable((2, 12, 14), needs_gradient=True)), noise(1, 2, 12, 14))


@pytest.mark.parametrize("rows", [1, 7])
def test_windows_that_cover_a_whole_image(memory, three_threads, rows):
    layers = [Convolution2D(3, 40, C.tanh), Convolution2D((4, 5), 100, C.tanh, strides=2), Convolution2D(1, 3)]
    check(Sequential(layers)(C.input_variable((2, 6, 7), needs_gradient=True)), noise(rows, 2, 6, 7) / 4)


def test_a_step_through_normalization_dropout_and_a_splice_of_channels(memory):
    x, images = C.input_variable((2, 5, 4)), noise(3, 2, 5, 4)
    h = Sequential([Convolution2D(3, 6, pad=True, bias=False), BatchNormalization(map_rank=1), Dropout(0.3, seed=1)])(x)
    z = Convolution2D(2, 3)(C.splice(h, x, axis=0))

    def step():
        model = z.clone("clone")
        trainer = C.Trainer(model, C.reduce_sum(C.square(model)), C.sgd(model.parameters, 0.01))
        trainer.train_minibatch(images)
        return [each.value for each in model.parameters + model.constants], model.eval(images)

    on_both_paths(step, native=True)


def test_a_prediction_sees_a_new_weight():
    z, images = Convolution2D(2, 3, bias=False)(C.input_variable((2, 4, 4))), noise(1, 2, 4, 4)
    before = z.eval(images)
    z.W.value *= 2
    assert_close(z.eval(images), 2 * before)


def test_a_weight_and_an_image_that_are_views():
    x, weight = C.input_variable((4, 5, 3), needs_gradient=True), C.parameter(init=noise(3, 2, 2, 4))
    check(C.convolution(C.swapaxes(weight[1:], 0, 3), C.transpose(x, (2, 0, 1))[1:]), noise(2, 4, 5, 3))


def test_ties_beside_padding_and_values_that_are_not_finite():
    images = (noise(3, 2, 4, 5) * 2).round()
    images[0, 0, :2], images[1, 1, 2, 2], images[2, 0, 1, 1] = -np.inf, np.inf, np.nan
    z = MaxPooling((3, 3), 2, pad=True)(C.input_variable((2, 4, 5), needs_gradient=True))
    check(z, images[1:])
    on_both_paths(lambda: z.eval(images), native=True)


def test_a_large_step_is_left_to_winograds_method(monkeypatch):
    monkeypatch.setattr(programs, "_MOST_TILEABLE", 16 * 16 * 9 * 4)
    z = Convolution2D(3, 16)(C.input_variable((16, 4, 4)))
    trainer = C.Trainer(z, C.reduce_sum(z), C.sgd(z.parameters, 0.1))
    for rows, is_native in (1, True), (2, False):
        with on_path("auto"), native_calls() as calls:
            trainer.train_minibatch(noise(rows, 16, 4, 4))
        assert bool(calls) == is_native


def test_only_the_larger_minibatches_go_to_the_kernels(monkeypatch):
    monkeypatch.setattr(programs, "_MOST_ELEMENTS", 2000)
    z = MaxPooling((2, 2), 2)(C.input_variable((1, 20, 20)))
    for rows, is_native in (2, True), (50, False), (50, False), (2, True):
        images = noise(rows, 1, 20, 20)
        with on_path("auto"), native_calls() as calls:
            assert_close(z.eval(images), images.reshape(rows, 1, 10, 2, 10, 2).max((3, 5)))
        assert bool(calls) == is_native
