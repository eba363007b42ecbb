import numpy as np
import pytest

import cntk as C
from cntk import layers
from tests.helpers import assert_close, noise
from tests.spatial.twins import correlate, pool, spread


def test_a_layer_means_the_same_each_time_it_is_applied():
    with C.default_options(pad=True, activation=C.tanh, init_bias=0.5):
        layer = layers.Convolution2D(3, 4, dilation=2, groups=2)
    for image in noise(4, 5, 5), noise(4, 3, 6):
        f = layer(C.input_variable(image.shape))
        expected = np.tanh(correlate(f.W.value, image, image.shape[1:], 1, 2, 2, groups=2) + 0.5)
        assert_close(f.eval(image[None])[0], expected)
    assert (f.W.shape, f.b.shape, f.root_function.op_name) == ((4, 2, 3, 3), (4, 1, 1), "Convolution")


def test_channel_axes_may_be_absent():
    f = layers.Convolution(3, init=np.float32([4, 2, 1]), reduction_rank=0, bias=False)(C.input_variable(4))
    assert f.eval(np.float32([[1, 0, 0, 2]])).tolist() == [[4, 2]]


def test_a_kernel_can_start_from_an_array():
    assert_close(layers.Convolution2D(2, 3, init=noise(3, 4, 2, 2)).W.value, noise(3, 4, 2, 2))
    with pytest.raises(ValueError, match=r"shape \(3, 4, 3, 2\)"):
        layers.Convolution2D(2, 3, init=noise(3, 4, 3, 2))


@pytest.mark.parametrize("pad", [False, True])
@pytest.mark.parametrize("dilation", [1, 2])
@pytest.mark.parametrize("old_style", [False, True])
def test_convolution_in_time(pad, dilation, old_style):
    make, options = (layers.Convolution, {"sequential": True}) if old_style else (layers.SequentialConvolution, {})
    layer = make(3, 4, pad=pad, dilation=dilation, **options)
    layer(C.sequence.input_variable(2))
    f, data = layer(C.sequence.input_variable(2)), [noise(7, 2), noise(5, 2)]
    counts = [len(frames) - 2 * dilation * (not pad) for frames in data]
    expected = [
        correlate(f.W.value, x.T, (n,), 1, dilation * pad, dilation).T for x, n in zip(data, counts, strict=True)
    ]
    assert_close(f.eval(data), expected)


def test_transposed_convolution():
    layer = layers.ConvolutionTranspose2D(3, 2, pad=True, strides=2, output_shape=(4, 6), init_bias=1)
    f, image = layer(C.input_variable((3, 2, 3))), noise(3, 2, 3)
    assert_close(f.eval(image[None])[0], spread(f.W.value, image, (4, 6), 2, 1) + 1)


def test_pooling_and_unpooling():
    x, image = C.input_variable((2, 4, 4)), noise(2, 4, 4)
    assert_close(
        layers.AveragePooling((3, 3), 2, True)(x).eval(image[None])[0], pool(np.mean, image, (3, 3), (2, 2), 2, 1)
    )
    restored = layers.MaxUnpooling((2, 2), 2)(layers.MaxPooling((2, 2), 2)(x), x).eval(image[None])[0]
    assert_close(restored, image * (image == np.kron(pool(np.max, image, (2, 2), (2, 2), 2), np.ones((2, 2)))))


def test_a_convnet_survives_a_file(tmp_path):
    stack = [layers.Convolution2D(3, 4, pad=True), layers.BatchNormalization(1), layers.GlobalAveragePooling()]
    f, images = layers.Sequential(stack)(C.input_variable((2, 5, 5))), noise(3, 2, 5, 5)
    f.grad(images, f.parameters)
    f.save(str(tmp_path / "net.model"))
    assert_close(C.load_model(str(tmp_path / "net.model")).eval(images), f.eval(images))


def test_the_first_data_can_settle_the_channels():
    f, image = layers.Convolution2D(3, 2)(C.input_variable((C.InferredDimension, 5, 5))), noise(3, 5, 5)
    assert f.shape == (2, 3, 3)
    assert_close(f.eval(image[None])[0], correlate(f.W.value, image, (3, 3)))
