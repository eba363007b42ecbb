"""Class weights, varied copies and fine-tuning."""

import shutil

import numpy as np
import pytest

import cntk as C
from recntk.retarget import retarget
from recntk.retarget.augmentation import Variation
from tests.helpers import noise

cv2 = pytest.importorskip("cv2")


def test_class_weights_move_the_scores_of_an_image_that_is_in_two_classes(recntk, pretrained, photos):
    (photos / "pink,pale").mkdir()
    shutil.rmtree(photos / "green")
    for name in "red/1", "red/2", "red/3", "red/4", "pink,pale/0":
        shutil.copy(photos / "red/0.png", photos / f"{name}.png")
    for option, share in (
        ("", 1 / 6),
        ("--class-weights balanced", 1 / 2),
        ("--class-weights pink,pale=10,red=.5", 0.8),
    ):
        recntk(f"retarget old.model photos -o new.model --regularization 1e-4 --no-check {option}")
        recntk("predict new.model photos/red/0.png -o scores.npy")
        assert np.load("scores.npy").ravel()[1] == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize("mirror", [False, True])
def test_copies_stay_near_the_image_and_are_mirrored_only_on_request(mirror):
    image, variation = np.zeros((40, 60, 4), np.uint8), Variation(40, mirror, 0)
    image[16:24, 10:18], image[..., 3] = 100, 200
    copies = np.array([variation.varied(image) for _ in range(20)])
    centres = copies[..., 0].sum(1) @ np.arange(60) / copies[..., 0].sum((1, 2))
    assert (abs(np.minimum(centres, 59 - centres) - 13.5) < 6).all() and (centres > 30).any() == mirror
    assert len(set(centres)) == 20 and (copies[..., 3] == 200).all()


def test_copies_of_held_out_images_are_not_learnt_from(tmp_path):
    random = np.random.default_rng(0)
    for index in range(40):  # There is nothing to learn but each image by heart.
        (tmp_path / "ab"[index % 2]).mkdir(exist_ok=True)
        cv2.imwrite(str(tmp_path / "ab"[index % 2] / f"{index}.png"), random.integers(0, 200, (4, 4, 3), np.uint8))
    model = C.layers.Dense(2)(C.input_variable((3, 4, 4)))
    seen, unseen = (retarget(model, tmp_path, augment=3, holdout=share, check=False) for share in (0, 0.5))
    assert seen.report.accuracy == 1 and unseen.report.accuracy < 0.75


def test_fine_tuning_trains_a_copy_and_keeps_its_statistics(photos):
    x = C.layers.Convolution2D(3, 2, name="conv")(C.input_variable((3, 4, 4)) / 255)
    x = C.layers.BatchNormalization(map_rank=1, name="norm")(x)
    x.aggregate_variance.value += 0.1
    model, probe, lines = C.layers.Dense(2)(C.layers.GlobalAveragePooling()(x)), 99 * noise(2, 3, 4, 4), []
    before = model.eval(probe)
    frozen = retarget(model, photos, check=False)
    tuned = retarget(model, photos, fine_tune=True, tuning_epochs=30, check=False, progress=lines.append)
    losses = [float(line.split()[-1]) for line in lines if line.startswith("Fine-tuning")]
    assert len(losses) == 30 and np.mean(losses[-5:]) < 0.95 * losses[0] and tuned.report.accuracy == 1
    assert abs(tuned.features.eval(probe) - frozen.features.eval(probe)).max() > 0.01
    assert (model.eval(probe) == before).all()
    norm = tuned.features.find_by_name("norm")
    assert not norm.aggregate_mean.value.any() and norm.block_root.attributes["blendTimeConstant"] == 0
