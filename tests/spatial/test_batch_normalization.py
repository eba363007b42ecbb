import math

import numpy as np
import pytest

import cntk as C
from tests.helpers import assert_close, noise, on_both_paths

EPSILON = 1e-5


def train(f, data):
    return f.forward({f.arguments[0]: data}, [f.output], {f.output})[1][f.output]


def normal(data, axes):
    return (data - data.mean(axes, keepdims=True)) / np.sqrt(data.var(axes, keepdims=True) + EPSILON)


@pytest.mark.parametrize(("map_rank", "axes"), [(1, (0, 2, 3)), (None, (0,))])
@pytest.mark.parametrize(("time_constant", "share"), [(10, 1 - math.exp(-0.3)), (0, 1), (-1, 3 / 8), (math.inf, 0)])
def test_running_statistics(map_rank, axes, time_constant, share):
    f = C.layers.BatchNormalization(map_rank, normalization_time_constant=time_constant)(C.input_variable((2, 3, 2)))
    first, second = noise(5, 2, 3, 2), noise(3, 2, 3, 2) * 2 + 1
    assert_close(train(f, first), normal(first, axes), 1e-4)
    train(f, second)
    mean = (1 - share) * first.mean(axes, keepdims=True) + share * second.mean(axes, keepdims=True)
    variance = (1 - share) * first.var(axes, ddof=1, keepdims=True) + share * second.var(axes, ddof=1, keepdims=True)
    assert_close(on_both_paths(lambda: f.eval(first)), (first - mean) / np.sqrt(variance + EPSILON), 1e-4)
    assert_close([f.aggregate_mean.value, f.aggregate_variance.value], [mean.ravel(), variance.ravel()])
    assert f.aggregate_count.value == 8


@pytest.mark.parametrize("blend", [0, 1e-9])
def test_gradient_goes_through_the_statistics(blend):
    with C.default_options(dtype=np.float64):
        x = C.input_variable((2, 3), needs_gradient=True)
        f = C.sin(C.layers.BatchNormalization(1, init_scale=2, blend_time_constant=blend)(x))
    data, direction = noise(4, 2, 3, dtype=np.float64), np.random.RandomState(0).normal(size=(4, 2, 3))
    ahead, behind = (np.sin(2 * normal(data + step * direction, (0, 2))).sum() for step in (1e-6, -1e-6))
    assert_close((on_both_paths(lambda: f.grad({x: data}, [x])) * direction).sum(), (ahead - behind) / 2e-6)


@pytest.mark.parametrize(("blend_time", "blend"), [(4, 0.5), (math.inf, 1)])
def test_blending_with_the_running_statistics(blend_time, blend):
    layer = C.layers.BatchNormalization(normalization_time_constant=math.inf, blend_time_constant=blend_time)
    f, first, second = layer(C.input_variable(3)), noise(6, 3), noise(4, 3) + 1
    assert_close(train(f, first), normal(first, 0), 1e-4)
    centre = blend * first.mean(0) + (1 - blend) * second.mean(0)
    gain = blend / np.sqrt(first.var(0, ddof=1) + EPSILON) + (1 - blend) / np.sqrt(second.var(0) + EPSILON)
    assert_close(train(f, second), (second - centre) * gain, 1e-4)
    assert f.aggregate_count.value == (6 if blend == 1 else 10)


def test_sequences_count_by_their_frames():
    f, data = C.layers.BatchNormalization()(C.sequence.input_variable(2)), [noise(4, 2), noise(1, 2)]
    assert_close(np.concatenate(train(f, data)), normal(np.concatenate(data), 0), 1e-4)
    assert f.aggregate_count.value == 5


def test_a_single_sample_gives_the_bias():
    f = C.layers.BatchNormalization()(C.input_variable(3))
    assert_close([train(f, noise(1, 3))[0], f.aggregate_variance.value], [np.zeros(3)] * 2)


def test_half_precision_keeps_its_statistics_in_single():
    with C.default_options(dtype=np.float16):
        f = C.layers.BatchNormalization(1)(C.input_variable((2, C.FreeDimension)))
    data = noise(4, 2, 5, dtype=np.float16)
    result = train(f, data)
    assert (result.dtype, f.eval(data).dtype, f.aggregate_mean.dtype) == (np.float16, np.float16, np.float32)
    assert_close(result, normal(data.astype(float), (0, 2)), 1e-2)


def test_parameters_must_suit_the_operand():
    with pytest.raises(ValueError, match=r"\(3,\) does not suit .* \(2, 4\)"):
        C.batch_normalization(C.input_variable((2, 4)), *[noise(3)] * 4, True, running_count=C.constant(0))
