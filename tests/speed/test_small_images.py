"""Convolution and pooling inside whole native programs, against the interpreter."""

import numpy as np
import pytest

import cntk as C
from cntk._runtime.paths import on_path
from cntk.layers import AveragePooling, Convolution2D, ConvolutionTranspose2D, MaxPooling, Sequential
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


def test_a_weight_and_an_image_that_are_views():
    x, weight = C.input_variable((4, 5, 3), needs_gradient=True), C.parameter(init=noise(3, 2, 2, 4))
    check(C.convolution(C.swapaxes(weight[1:], 0, 3), C.transpose(x, (2, 0, 1))[1:]), noise(2, 4, 5, 3))


def test_ties_beside_padding_and_values_that_are_not_finite():
    images = (noise(3, 2, 4, 5) * 2).round()
    images[0, 0, :2], images[1, 1, 2, 2], images[2, 0, 1, 1] = -np.inf, np.inf, np.nan
    z = MaxPooling((3, 3), 2, pad=True)(C.input_variable((2, 4, 5), needs_gradient=True))
    check(z, images[1:])
    on_both_paths(lambda: z.eval(images), native=True)


def test_only_the_larger_minibatches_go_to_the_kernels():
    z = MaxPooling((2, 2), 2)(C.input_variable((1, 20, 20)))
    for rows, is_native in (2, True), (50, False), (50, False), (2, True):
        images = noise(rows, 1, 20, 20)
        with on_path("auto"), native_calls() as calls:
            assert_close(z.eval(images), images.reshape(rows, 1, 10, 2, 10, 2).max((3, 5)))
        assert bool(calls) == is_native
