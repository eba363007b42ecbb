import numpy as np
import pytest
import torch

import cntk as C
from cntk._graph.geometry import geometry
from cntk._runtime.kernels.spatial import convolve, convolve_back
from cntk.ops._build import apply
from tests.helpers import assert_close, noise, on_both_paths
from tests.ops.table import Row, batch, sequences, static, table
from tests.spatial.twins import correlate, spread

NO, SAME = [False], [False, True, True]


def forward(options, twin, weight, operand, **details):
    return Row(lambda w, x: C.convolution(w, x, **options), twin, static(*weight), operand, **details)


def backward(options, twin, weight, operand):
    return Row(lambda w, x: C.convolution_transpose(w, x, **options), twin, static(*weight), operand)


def by(twin, *args, **kwargs):
    return lambda w, x: twin(w, x, *args, **kwargs)


test_convolutions = table(
    plain=forward({"auto_padding": NO}, by(correlate, (3, 4)), (3, 2, 2, 2), batch(2, 4, 5)),
    no_batch=forward({"auto_padding": SAME}, by(correlate, (4, 3), left=1), (3, 2, 3, 3), static(2, 4, 3)),
    even_window_pads_right=forward({"auto_padding": [False, True]}, by(correlate, (4,)), (2, 2, 2), batch(2, 4)),
    stride_pads_left=forward(
        {"auto_padding": [False, True], "strides": 2}, by(correlate, (2,), 2, 1), (2, 2, 3), batch(2, 4)
    ),
    wide_stride_skips=forward(
        {"auto_padding": [False, True], "strides": 4}, by(correlate, (1,), 4, -1), (2, 2, 1), batch(2, 4)
    ),
    dilated=forward(
        {"auto_padding": SAME, "dilation": 2}, by(correlate, (4, 4), 1, (2, 1), 2), (2, 2, 3, 2), batch(2, 4, 4)
    ),
    one_channel_one_column=forward(
        {"auto_padding": NO, "strides": (1, 3)}, by(correlate, (7, 1), (1, 3)), (2, 1, 4, 4), batch(1, 10, 4)
    ),
    grouped=forward(
        {"auto_padding": SAME, "groups": 2}, by(correlate, (3, 3), groups=2), (4, 2, 2, 2), batch(4, 3, 3), native=False
    ),
    volume=forward({"auto_padding": NO}, by(correlate, (2, 1, 2)), (2, 2, 2, 2, 1), batch(2, 3, 2, 2)),
    four_axes=forward({"auto_padding": NO}, by(correlate, (2, 1, 2, 2)), (2, 2, 2, 2, 1, 2), batch(2, 3, 2, 2, 3)),
    along_channels=forward(
        {"auto_padding": NO}, lambda w, x: correlate(w[:, None], x[None], (3, 2)).reshape(6, 2), (2, 2, 2), batch(4, 3)
    ),
    no_channels=forward(
        {"reduction_rank": 0}, lambda w, x: correlate(w[:, None], x[None], (3, 4), left=(1, 0)), (2, 3, 1), batch(3, 4)
    ),
    each_frame=forward(
        {"auto_padding": NO}, lambda w, x: np.array([correlate(w, f, (2,)) for f in x]), (3, 2, 2), sequences(2, 3)
    ),
    along_time=forward(
        {"auto_padding": [False, True], "sequential": True},
        lambda w, x: correlate(w, x.T, (len(x),), left=1).T,
        (3, 2, 3),
        sequences(2),
        native=False,
    ),
    along_time_without_channels=forward(
        {"auto_padding": NO, "sequential": True, "reduction_rank": 0, "strides": 2},
        lambda w, x: correlate(w[:, None], x[None], (len(x) // 2,), 2).T,
        (3, 2),
        sequences(lengths=(5, 2, 4)),
        native=False,
    ),
    explicit_padding=Row(
        lambda w, x: apply(
            "Convolution", [w, x], {"strides": (1,), "autoPadding": NO, "lowerPad": (0, 2), "upperPad": (0, 1)}
        ),
        by(correlate, (5,), left=2),
        static(2, 2, 3),
        batch(2, 4),
    ),
    transposed=backward({"auto_padding": NO, "strides": 2}, by(spread, (5, 6), 2), (2, 3, 3, 2), batch(2, 2, 3)),
    transposed_padded=backward({"strides": 2}, by(spread, (3, 5), 2, (1, 0)), (2, 3, 3, 2), batch(2, 2, 3)),
    transposed_to_shape=backward(
        {"strides": 2, "output_shape": (3, 6)}, by(spread, (6,), 2, 1), (2, 3, 3), batch(2, 3)
    ),
    transposed_wide_stride=backward(
        {"strides": 4, "output_shape": (3, 8)}, by(spread, (8,), 4, -1), (2, 3, 1), batch(2, 2)
    ),
    transposed_dilated=backward({"auto_padding": NO, "dilation": 2}, by(spread, (7,), 1, 0, 2), (2, 3, 3), batch(2, 3)),
    transposed_four_axes=backward(
        {"auto_padding": NO}, by(spread, (3, 2, 2, 2)), (2, 2, 2, 1, 2, 1), batch(2, 2, 2, 1, 2)
    ),
)


@pytest.mark.parametrize("channels", [1, 4, 12])
def test_a_strided_one_cell_window_over_few_channels(channels):
    """oneDNN's own gradient of this is wrong, or crashes."""
    x, mix = C.input_variable((channels, 16, 16)), C.constant(np.eye(channels, dtype=np.float32)[..., None, None])
    weight, images = C.parameter(init=noise(channels, channels, 1, 1)), noise(8, channels, 16, 16)
    channels_last = C.convolution(mix, x, auto_padding=NO)
    down = C.convolution(weight, channels_last, 2, auto_padding=NO)
    up = C.convolution_transpose(weight, channels_last, 2, auto_padding=NO, output_shape=(channels, 32, 32))
    taken, every = images[..., ::2, ::2].sum((0, 2, 3)), images.sum((0, 2, 3))
    for z, sums in (down, taken[None]), (up, every[:, None]):
        gradient = on_both_paths(lambda z=z: z.grad({x: images}, [weight]))
        assert_close(gradient[..., 0, 0], np.broadcast_to(sums, (channels, channels)), 1e-3)


def test_free_sizes_are_bound_on_each_call():
    x, weight = C.input_variable((2, C.FreeDimension)), noise(3, 2, 3)
    f = C.convolution(weight, x, strides=3, auto_padding=[False, True])
    assert f.shape == (3, C.FreeDimension)
    for size, count, left in (4, 2, 1), (9, 3, 0):
        assert_close(f.eval({x: noise(1, 2, size)})[0], correlate(weight, noise(1, 2, size)[0], (count,), 3, left))


def test_inference_spells_the_attributes_out():
    weight = C.parameter((4, C.InferredDimension, 3, 3))
    attrs = C.convolution(weight, C.input_variable((5, 8, 8)), strides=2).root_function.attributes
    assert weight.shape == (4, 5, 3, 3)
    assert (attrs["strides"], attrs["kernelShape"], attrs["autoPadding"]) == ((5, 2, 2), (5, 3, 3), SAME)


@pytest.mark.parametrize("window", [2, 3])
def test_channels_stay_last(window):
    weight = torch.ones(4, 3, window, window)
    form = geometry("Convolution", {"strides": (1,), "autoPadding": SAME[::-1]}, [tuple(weight.shape), (3, 6, 6)])
    assert form.is_symmetric == (window == 3)
    result = convolve(form)(torch.ones(2, 3, 6, 6).to(memory_format=torch.channels_last), weight)
    assert result.stride(1) == convolve_back(form)(result, weight).stride(1) == 1


@pytest.mark.parametrize(
    ("weight", "options", "message"),
    [
        ((2, 4, 7, 3), {"auto_padding": NO}, "spans 7 cells .* size 6"),
        ((2, 4, 3, 3), {"strides": (1, 0)}, "strides must be positive"),
        ((2, 4, 3, 3), {"strides": (1, 1, 1, 1)}, "more axes than the operand"),
        ((2, 4, 3, 3), {"sharing": [False]}, "must be shared"),
        ((3, 2, 3, 3), {"groups": 2}, "into 2 groups"),
        ((3, 3), {}, r"\(3, 3\) does not suit .* \(4, 6, 6\)"),
        ((2, -1, 3, 3, 3), {}, "reduction_rank=0"),
        ((2, 2, 3, 3), {"groups": 2}, "cannot pad its channels"),
    ],
)
def test_mistakes_are_named(weight, options, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        C.convolution(C.parameter(weight), C.input_variable((4, 6, 6)), **options).eval(noise(1, 4, 6, 6))


def test_an_output_shape_must_convolve_to_the_operand():
    with pytest.raises(RuntimeError, match=r"\(3, 9\) gives \(2, 5\), not the operand's \(2, 3\)"):
        C.convolution_transpose(noise(2, 3, 3), C.input_variable((2, 3)), strides=2, output_shape=(3, 9))


def test_a_sequence_shorter_than_the_window_is_refused():
    f = C.convolution(noise(1, 2, 3), C.sequence.input_variable(2), auto_padding=NO, sequential=True)
    with pytest.raises(ValueError, match="too short"):
        f.eval([noise(4, 2), noise(2, 2)])
