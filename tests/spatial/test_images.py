import numpy as np
import pytest

import cntk as C
from tests.helpers import assert_close, noise
from tests.ops.table import Row, batch, fixed, table


def neighbours(x):
    return x / (2 + 0.5 * np.array([(x[max(c - 1, 0) : c + 2] ** 2).sum(0) for c in range(len(x))]) / 3) ** 0.75


test_image_ops = table(
    response=Row(lambda x: C.local_response_normalization(x, 1, 2, 0.5, 0.75), neighbours, batch(4, 2, 3)),
    per_channel=Row(
        lambda x: C.mean_variance_normalization(x, 0.25),
        lambda x: (x - x.mean((1, 2), keepdims=True)) / (x.std((1, 2), keepdims=True) + 0.25),
        batch(2, 2, 3),
    ),
    centred=Row(lambda x: C.mean_variance_normalization(x, 0, True, False), lambda x: x - x.mean(), batch(2, 2, 3)),
    scaled=Row(lambda x: C.image_scaler(x, 1.5, [1, -2]), lambda x: x * 1.5 + [[[1]], [[-2]]], batch(2, 2, 3)),
    to_space=Row(
        lambda x: C.depth_to_space(x, 2),
        lambda x: x.reshape(2, 2, 2, 1, 3).transpose(2, 3, 0, 4, 1).reshape(2, 2, 6),
        batch(8, 1, 3),
    ),
    there_and_back=Row(lambda x: C.depth_to_space(C.space_to_depth(x, 2), 2), lambda x: x, batch(3, 2, 4)),
    crop=Row(
        lambda x, y: C.crop_manual(x, y, 2, 1),
        lambda x, y: x[:, 1:3, 2:],
        batch(2, 4, 5),
        fixed(np.ones((1, 2, 3))),
    ),
    crop_to_windows=Row(
        lambda x: C.crop_automatic(x, C.pooling(x, 0, (3, 5))), lambda x: x[:, 1:-1, 2:-2], batch(1, 4, 6)
    ),
)


@pytest.mark.parametrize("size", [8, C.FreeDimension])
def test_a_crop_finds_its_place_through_layers(size):
    x, image = C.input_variable((1, size, size)), noise(1, 1, 8, 8)
    small = C.layers.MaxPooling((2, 2), 2)(C.layers.Convolution2D(3, 2, pad=True, activation=C.relu)(x))
    large = C.layers.ConvolutionTranspose2D(6, 1, strides=2)(small)
    assert_close(C.crop_automatic(large, x).eval(image), large.eval(image)[..., 2:10, 2:10])


def test_a_crop_takes_separate_ancestors():
    x, y, image = C.input_variable((1, 5, 5)), C.input_variable((1, 5, 5)), noise(1, 1, 5, 5)
    referent = C.pooling(y, C.MAX_POOLING, (3, 3))
    assert_close(C.crop_automatic_with_ancestors(x, referent, x, y).eval({x: image, y: image}), image[..., 1:4, 1:4])
    with pytest.raises(RuntimeError, match="no common ancestor"):
        C.crop_automatic(x, referent).eval({x: image, y: image})
    with pytest.raises(RuntimeError, match=r"column 3 are not in shape \(1, 5, 5\)"):
        C.crop_manual(x, referent, 3, 0).eval({x: image, y: image})


def test_many_crops_in_a_row():
    y = C.input_variable((1, 1, 62))
    for _ in range(30):
        y = C.crop_automatic(y, C.pooling(y, C.MAX_POOLING, (1, 3)))
    assert_close(y.eval(noise(1, 1, 1, 62)), noise(1, 1, 1, 62)[..., 30:32])
