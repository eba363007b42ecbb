"""Convolution, pooling and their kin in ONNX Runtime against our own runtime."""

import itertools

import numpy as np

import cntk as C
from tests.helpers import noise
from tests.onnx_export.agreement import FREE, batch, on, sequence, static, table, weight

WINDOWS = list(itertools.product((1, 2, 3), (1, 2, 4), (False, True)))
CONVOLUTIONS = [
    lambda x, k=k, s=s, pad=pad: (
        C.convolution(weight(3, 2, k, 2), x, (2, s, 1), auto_padding=[False, pad, pad]) + weight(3, 1, 1)
    )
    for k, s, pad in WINDOWS
]
TRANSPOSED = [
    lambda x, k=k, s=s, pad=pad: C.convolution_transpose(
        weight(2, 3, k, 2), x, (3, s, 1), auto_padding=[False, pad, pad]
    )
    for k, s, pad in WINDOWS
]
POOLINGS = [
    lambda x, k=k, s=s, pad=pad, kind=kind: C.pooling(x, kind, (k, 2), (s, 1), [False, pad, pad], include_pad=k == 2)
    for k, s, pad in WINDOWS
    for kind in (C.MAX_POOLING, C.AVG_POOLING)
]
ROUNDED_UP = [
    lambda x, k=k, s=s, kind=kind, include=include: C.pooling(x, kind, (k, k), (s, s), [False], True, include)
    for k, s in ((3, 2), (1, 4))
    for kind, include in ((C.MAX_POOLING, False), (C.AVG_POOLING, False), (C.AVG_POOLING, True))
]
GLOBAL = [C.layers.GlobalAveragePooling(), C.layers.GlobalMaxPooling()]


def normalized(x, *shape, spatial=True):
    mean, variance, count = C.constant(noise(*shape) / 2), C.constant(noise(*shape) + 1.5), C.constant(1)
    return C.batch_normalization(x, weight(*shape), weight(*shape), mean, variance, spatial, running_count=count)


def unpooled(x, window, strides, pad):
    pooled = C.pooling(x, C.MAX_POOLING, window, strides, [False, pad, pad])
    return C.unpooling(pooled * 2, x, C.MAX_UNPOOLING, window, strides, [False, pad, pad])


test_convolution = table(
    images=on(lambda: batch(2, 8, 5), *CONVOLUTIONS, *TRANSPOSED),
    free=on(lambda: batch(2, FREE, FREE), *CONVOLUTIONS, *TRANSPOSED),
    sequences=on(lambda: sequence(2, 7, 3), *CONVOLUTIONS[-4:], TRANSPOSED[-1]),
    static=on(lambda: static(2, 7, 3), CONVOLUTIONS[-1], TRANSPOSED[-1]),
    unusual=on(
        lambda: batch(4, 6, 6),
        lambda x: C.convolution(weight(6, 2, 3, 3), x, auto_padding=[False, True, True], groups=2),
        lambda x: C.convolution(weight(2, 4, 2, 2), x, auto_padding=[False, True, False], dilation=(1, 2, 3)),
        lambda x: C.convolution(weight(2, 3, 3, 3), x),
        lambda x: C.convolution(weight(2, 3, 3, 3), x, auto_padding=[False], reduction_rank=0),
        C.layers.ConvolutionTranspose2D(3, 2, strides=2, pad=True, output_shape=(12, 12)),
        C.layers.ConvolutionTranspose2D(1, 2, strides=3, pad=True, output_shape=(18, 18)),
        lambda x: C.local_response_normalization(x, 1, 1, 0.5, 0.75),
        lambda x: C.depth_to_space(x, 2),
        lambda x: C.space_to_depth(x, 2),
    ),
    along_time=on(
        lambda: sequence(2, 4),
        C.layers.SequentialConvolution((3, 2), 3, pad=True),
        C.layers.SequentialConvolution((2, 2), 3, strides=2),
        C.layers.SequentialConvolution((3, 2), 3, strides=(3, 1), pad=True),
    ),
)

test_pooling = table(
    images=on(lambda: batch(2, 8, 6), *POOLINGS, *ROUNDED_UP, *GLOBAL),
    free=on(lambda: sequence(2, FREE, FREE), *POOLINGS, *ROUNDED_UP, *GLOBAL),
    across_channels=on(lambda: static(4, 5, 3), lambda x: C.pooling(x, C.MAX_POOLING, (2, 2, 2), (2, 1, 1))),
    vectors=on(lambda: batch(FREE), lambda x: C.pooling(x, C.AVG_POOLING, (2,), (2,))),
    unpooling=on(
        lambda: sequence(2, 7, 4),
        lambda x: unpooled(x, (2, 2), (2, 2), False),
        lambda x: unpooled(x, (3, 3), (2, 1), True),
    ),
    regions=lambda: C.roipooling(
        batch(2, 8, 8), batch(3, 4) * 7 + np.float32([3, 3, 10, 10]), C.MAX_POOLING, (2, 3), 0.5
    ),
    crop=lambda: C.crop_manual(batch(2, 6, 7), batch(2, 3, 2), 4, 1),
)

test_normalization = table(
    batch=on(lambda: sequence(2, 3, 2), lambda x: normalized(x, 2), lambda x: normalized(x, 2, 3, 2, spatial=False)),
    free=lambda: normalized(batch(2, FREE, FREE), 2),
    layer=on(lambda: batch(3, 4), C.layers.LayerNormalization(), C.mean_variance_normalization),
)
