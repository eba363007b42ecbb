import numpy as np
import pytest

import cntk as C
from tests.helpers import assert_close, noise
from tests.ops.table import Row, batch, fixed, given, sequences, table
from tests.spatial.twins import pool

MAX, AVG = C.MAX_POOLING, C.AVG_POOLING
GEOMETRIES = {
    "plain": ((2, 4, 5), (2, 2), 2, False, False, (2, 2), 0),
    "padded": ((2, 4, 4), (3, 3), 2, True, False, (2, 2), 1),
    "padded_right": ((2, 5), (4,), 1, True, False, (5,), 1),
    "skipping": ((2, 8), (1,), 4, True, False, (2,), -1),
    "rounded_up": ((2, 6, 4), (3, 3), 2, False, True, (3, 2), 0),
    "last_window_outside": ((2, 4), (1,), 2, False, True, (3,), 0),
    "wider_than_the_image": ((2, 2, 2), (3, 3), 1, True, False, (2, 2), 1),
    "volume": ((1, 3, 3, 2), (2, 2, 2), 1, False, False, (2, 2, 1), 0),
    "four_axes": ((1, 2, 3, 2, 2), (2, 2, 2, 2), 1, True, False, (2, 3, 2, 2), 0),
}


def row(kind, include_pad, shape, window, stride, pad, ceil, counts, left):
    reduce, divisor = (np.max, 1) if kind == MAX else (np.sum, np.prod(window)) if include_pad else (np.mean, 1)
    return Row(
        lambda x: C.pooling(x, kind, window, stride, [pad], ceil, include_pad),
        lambda x: pool(reduce, x, window, counts, stride, left) / divisor,
        batch(*shape),
        native=kind == AVG or (counts[0] - 1) * stride - left < shape[1],
    )


test_maxima = table(**{name: row(MAX, False, *form) for name, form in GEOMETRIES.items()})
test_means = table(**{name: row(AVG, False, *form) for name, form in GEOMETRIES.items()})
test_means_with_padding = table(**{name: row(AVG, True, *form) for name, form in GEOMETRIES.items()})


def regions_by_hand(x, regions):
    """For the two regions of the row below: one with overlapping bins, and one that runs off the image."""
    whole = [
        [x[:, rows, columns].max((1, 2)) for columns in (slice(1, 3), slice(2, 4))] for rows in (slice(2), slice(2, 4))
    ]
    corner = [[x[:, 3, 4], 0 * x[:, 0, 0]], [0 * x[:, 0, 0]] * 2]
    return np.moveaxis([whole, corner], -1, 1)


test_others = table(
    across_channels=Row(lambda x: C.pooling(x, MAX, (2, 1), (2, 1)), lambda x: x.reshape(2, 2, 3).max(1), batch(4, 3)),
    frames=Row(lambda x: C.pooling(x, AVG, (3,)), lambda x: x.mean(-1, keepdims=True), sequences(3)),
    first_tie_wins=Row(lambda x: C.pooling(x, MAX, (3,)), lambda x: x[:1], given([2, 1, 2]), gradients=[[1, 0, 0]]),
    unpooling=Row(
        lambda x, y: C.unpooling(x, y, C.MAX_UNPOOLING, (2,), (2,), [True]),
        lambda x, y: np.array([[0, x[0, 0], x[0, 1], 0, x[0, 2]]]),
        batch(1, 3),
        fixed([[1, 3, 2, 2, -5]]),
        native=False,
    ),
    regions=Row(
        lambda x, regions: C.roipooling(x, regions, MAX, (2, 2), 0.5),
        regions_by_hand,
        batch(2, 4, 5),
        fixed([[[1, 0, 6, 5], [8, 6, 14, 12]]] * 3, axes=1),
        native=False,
    ),
)


def test_global_pooling_takes_any_size():
    f = C.layers.GlobalMaxPooling()(C.input_variable((2, C.FreeDimension, C.FreeDimension)))
    assert f.shape == (2, 1, 1)
    for images in noise(1, 2, 3, 4), noise(2, 2, 5, 2):
        assert_close(f.eval(images), images.max((2, 3), keepdims=True))


@pytest.mark.parametrize(
    ("kind", "window", "message"), [(MAX, (2, 0), r"\(1, 2, 0\)"), (MAX, (5, 2), "does not fit"), (2, (2,), "type")]
)
def test_mistakes_are_named(kind, window, message):
    with pytest.raises(ValueError, match=message):
        C.pooling(C.input_variable((1, 4, 4)), kind, window)
