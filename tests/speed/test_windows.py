"""Native direct convolution and max pooling against the interpreter. Each test makes sure that they are what ran."""

import numpy as np
import pytest

import cntk as C
from cntk._native import job
from cntk._runtime import windows
from cntk._runtime.fusion import spatial
from cntk.layers import Convolution, Convolution1D, Convolution2D, ConvolutionTranspose2D, MaxPooling
from tests.helpers import noise, on_both_paths
from tests.speed.test_native_convolution import check


@pytest.fixture
def runs(monkeypatch, memory, no_small_images):
    """The rows of each run of a tape. However little the work, it counts as enough."""
    seen, run = [], windows.run_once
    for module, name in (spatial, "_LEAST_WORK"), (spatial, "_LEAST_POOLED"), (job, "_WORK_FOR_A_THREAD"):
        monkeypatch.setattr(module, name, 1)
    monkeypatch.setattr(spatial.torch, "get_num_threads", lambda: 1)
    monkeypatch.setattr(windows, "run_once", lambda *given: seen.append(given[1]) or run(*given))
    return seen


@pytest.mark.parametrize(
    ("kind", "window", "filters", "options", "shape"),
    [
        (Convolution2D, 5, 8, {"pad": True}, (1, 12, 11)),
        (Convolution2D, (3, 4), 41, {"strides": (3, 2)}, (3, 11, 9)),
        (Convolution2D, 3, 1, {"dilation": 2, "pad": True}, (11, 6, 7)),
        (Convolution2D, (9, 1), 17, {"strides": 4, "pad": True}, (2, 3, 8)),
        (Convolution1D, 7, 12, {"strides": 2, "pad": True}, (3, 20)),
        (ConvolutionTranspose2D, 5, 1, {"strides": 2, "pad": True, "output_shape": (8, 10)}, (19, 4, 5)),
        (ConvolutionTranspose2D, (3, 4), 9, {"strides": (4, 1), "bias": False}, (140, 3, 2)),
    ],
)
def test_convolutions(runs, three_threads, kind, window, filters, options, shape):
    check(kind(window, filters, C.tanh, init_bias=0.1, **options), shape, noise(4, *shape))
    assert len(runs) == 3


def test_other_vector_widths(runs, vector_width):
    check(Convolution2D(3, 37, pad=True) >> MaxPooling((2, 2), 2), (5, 6, 6), noise(3, 5, 6, 6))
    assert len(runs) == 5


def test_a_transposed_convolution_keeps_zeros_and_a_nan_in_their_windows(runs):
    z, images = ConvolutionTranspose2D(3, 1, strides=2)(C.input_variable((2, 4, 6))), np.zeros((3, 2, 4, 6), "f")
    images[0, 0, 1, 1], images[1, 1, 3, 5], images[2, 0, 0, 2] = np.nan, np.inf, 1
    on_both_paths(lambda: np.sign(z.eval(images)))
    assert len(runs) == 1


@pytest.mark.parametrize(
    ("window", "options"),
    [((2, 2), {"strides": 2}), ((3, 3), {"strides": 2, "pad": True}), ((4, 2), {"strides": (1, 3), "pad": True})],
)
@pytest.mark.parametrize("channels", [5, 19])
def test_max_pooling_with_ties_and_values_that_are_not_finite(runs, three_threads, window, options, channels):
    x, images = C.input_variable((1, 7, 8), needs_gradient=True), noise(4, 1, 7, 8).round()
    images[0, 0, 2, 3], images[1, 0, :2, :3], images[2, 0, 6, 7] = np.nan, -np.inf, np.inf
    z = MaxPooling(window, **options)(Convolution2D(1, channels, init=C.uniform(1))(x))
    z = z * noise(*z.shape)
    on_both_paths(lambda: z.grad(images, [x], [z.output]))
    assert len(runs) == 2


def test_max_pooling_along_one_axis(runs):
    check(Convolution1D(3, 9) >> MaxPooling((3,), 2, pad=True), (2, 12), noise(3, 2, 12))
    assert len(runs) == 2


def test_a_window_over_the_whole_operand_is_a_product(monkeypatch):
    seen, affine = [], spatial.affine
    monkeypatch.setattr(spatial, "affine", lambda *given: seen.append(1) or affine(*given))
    check(Convolution2D((3, 4), 5), (2, 3, 4), noise(3, 2, 3, 4))
    z = Convolution((3,), 5, sequential=True, pad=True)(C.sequence.input_variable(6))
    on_both_paths(lambda: z.eval([noise(4, 6), noise(2, 6)]))
    assert len(seen) >= 2
