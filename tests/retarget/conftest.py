import numpy as np
import pytest

import cntk as C
from tests.cli.conftest import recntk  # noqa: F401
from tests.compile.conftest import quick_command, quick_compiler  # noqa: F401

cv2 = pytest.importorskip("cv2")

COLOURS = {"blue": (200, 30, 30), "green": (30, 200, 30), "red": (30, 30, 200)}


@pytest.fixture
def photos(tmp_path):
    """Five noisy images of each colour."""
    random = np.random.RandomState(0)
    for name, colour in COLOURS.items():
        (tmp_path / "photos" / name).mkdir(parents=True)
        for index in range(5):
            image = (colour + random.randint(-30, 30, (12, 16, 3))).astype(np.uint8)
            cv2.imwrite(str(tmp_path / "photos" / name / f"{index}.png"), image)
    return tmp_path / "photos"


@pytest.fixture
def pretrained(tmp_path):
    """A network saved as BrainScript saves one: with labels, criteria and a sequence axis."""
    x, labels = C.sequence.input_variable((3, 8, 8), name="image"), C.sequence.input_variable(4, name="labels")
    first = C.layers.Convolution2D(3, 6, activation=C.relu, pad=True, name="first")(x / 128 - 1)
    joined = C.plus(first, C.layers.Convolution2D(3, 6, pad=True, name="branch")(first), name="joined")
    hidden = C.layers.Dense(7, C.tanh, name="hidden")(C.layers.MaxPooling((4, 4), 4, name="pool")(joined))
    z = C.layers.Dense(4, name="z")(hidden)
    C.combine([C.cross_entropy_with_softmax(z, labels), C.classification_error(z, labels), z]).save(
        str(tmp_path / "old.model")
    )
    return tmp_path / "old.model"
