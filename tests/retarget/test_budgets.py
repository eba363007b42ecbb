"""Choosing the cut and the picture size."""

import numpy as np
import pytest

import cntk as C
from recntk.retarget import cut_points, retarget
from recntk.retarget.search import left_out_score
from tests.helpers import assert_close, noise

cv2 = pytest.importorskip("cv2")
pytest.importorskip("onnx")


def network(side):
    """Its second convolution is heavy on flash, and its first on RAM."""
    C.cntk_py.reset_random_seed(0)
    x = C.layers.Convolution2D(3, 4, C.relu, pad=True, name="light")(C.input_variable((3, side, side)) / 255)
    x = C.layers.Convolution2D(8, 128, C.relu, strides=8, name="heavy")(x)
    return C.layers.Dense(2)(C.layers.Dense(3, name="dense")(x))


def test_convolutions_take_another_size_than_their_model(photos):
    model, x = network(16), 99 * noise(2, 3, 24, 8)
    assert [(cut.name, cut.shape) for cut in cut_points(model, size=(24, 8))][-1] == ("heavy", (128, 3, 1))
    result = retarget(model, photos, node="heavy", size=(24, 8), check=False)
    twin = C.as_composite(model.find_by_name("heavy")).clone(
        "share", {model.arguments[0]: C.input_variable(x.shape[1:])}
    )
    assert_close(result.features.eval(x), twin.eval(x).reshape(2, -1))


def test_the_choice_fits_and_keeps_what_tells_the_classes_apart(tmp_path):
    from recntk.c import footprint

    random = np.random.default_rng(0)
    for index in range(20):  # Only the place of a patch tells, so averaging loses the class.
        picture = random.integers(0, 99, (64, 64, 3), np.uint8)
        picture[8:24, 8 + 32 * (index % 2) :][:, :16] = 255
        (tmp_path / "ab"[index % 2]).mkdir(exist_ok=True)
        cv2.imwrite(str(tmp_path / "ab"[index % 2] / f"{index}.png"), picture)
    budget = {"flash": 100_000, "ram": 65_000}
    result = retarget(network(64), tmp_path, fit="72", **budget)
    side = result.preprocessing.height
    assert side <= 32 and result.preprocessing.resize == (side * 72 / 64,) * 2
    assert (result.cut.name, result.features.shape, result.report.accuracy) == ("light", (4 * side * side,), 1)
    assert footprint(result.model).fits(budget["flash"], budget["ram"] - 4 * 3 * side * side)
    assert retarget(network(32), tmp_path, flash=100_000, int8=True, node="heavy", size=32).cut.shape == (128, 4, 4)
    with pytest.raises(ValueError, match=r"even cut after 'heavy' at 64x64, it needs \d+ KiB"):
        retarget(network(64), tmp_path, **budget, node="heavy", size=64)


def test_the_quick_score_is_that_of_leaving_each_row_out():
    rows, classes = noise(12, 40), np.arange(12) % 3
    values, targets = (rows - rows.mean(0)) / rows.std(0), np.eye(3)[classes]
    kernel, guesses = values.astype(float) @ values.T / 40 + 1000, []
    for others in ~np.eye(12, dtype=bool):
        fitted = np.linalg.solve(kernel[others][:, others] + 0.3 * np.eye(11), targets[others])
        guesses.append(kernel[~others][0, others] @ fitted)
    expected = np.mean(np.argmax(guesses, 1) == classes), -((guesses - targets) ** 2).sum(1).mean()
    np.testing.assert_allclose(left_out_score(rows, classes, np.ones(12)), expected, atol=1e-4)
