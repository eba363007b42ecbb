import io
import json

import numpy as np
import pytest

import cntk as C
from recntk.data.images import decode_image
from recntk.formats.compiled import CompiledModel
from recntk.spec import PREPROCESSING_KEY, ModelSpec, Port, Preprocessing

Image, cv2 = pytest.importorskip("PIL.Image"), pytest.importorskip("cv2")

PIXELS = np.random.RandomState(0).randint(0, 256, (30, 52, 4), np.uint8)
RGB, BGR = PIXELS[..., :3], PIXELS[..., 2::-1]


def saved(image, kind, **options):
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def turned(kind):
    (exif := Image.Exif())[0x0112] = 6
    return saved(np.rot90(RGB), kind, exif=exif, lossless=True)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        *((lambda kind=kind: saved(RGB, kind), BGR) for kind in ("BMP", "PPM", "JPEG2000")),
        *((lambda kind=kind: turned(kind), BGR) for kind in ("PNG", "TIFF", "WEBP")),
        *(
            (lambda kind=kind: saved(RGB[..., 0] * np.uint16(257), kind), RGB[..., :1])
            for kind in ("PNG", "TIFF", "PPM")
        ),
        (lambda: cv2.imencode(".png", BGR * np.uint16(257))[1].tobytes(), BGR),
        (lambda: saved(PIXELS, "PNG"), 255 - (255 - BGR) * (PIXELS[..., 3:] / 255)),
        (lambda: saved(Image.fromarray(RGB).convert("CMYK"), "TIFF"), BGR),
        (lambda: saved(Image.frombytes("RGBX", (52, 30), PIXELS.tobytes()), "TIFF"), BGR),
        (lambda: saved(Image.new("P", (52, 30)), "GIF", transparency=0), 255),
    ],
)
def test_each_kind_of_file_gives_the_picture_that_people_see(data, expected):
    image = decode_image(data(), "x")
    assert image.shape == BGR.shape and abs(image - np.float32(expected)).max() <= 1


@pytest.mark.parametrize(("mode", "kind"), [("RGBA", "PNG"), ("RGBA", "TIFF"), ("RGBX", "TIFF")])
def test_a_model_of_four_planes_gets_the_fourth_band(mode, kind):
    image = decode_image(saved(Image.frombytes(mode, (52, 30), PIXELS.tobytes()), kind), "x", 4)
    assert (Preprocessing(30, 52, "RGBA").apply(image) == PIXELS.transpose(2, 0, 1)).all()


@pytest.mark.parametrize(
    ("data", "planes", "message"),
    [
        (lambda: saved(RGB, "JPEG")[:900], 3, "damaged"),
        (lambda: saved(RGB, "PNG"), 4, "no fourth band"),
        (lambda: saved(np.float32(RGB[..., 0]), "TIFF"), 3, "range is not known"),
        (lambda: b"P5 20000 20000 255 ", 3, "more than 268435456 pixels"),
    ],
)
def test_what_cannot_be_read_is_named(data, planes, message):
    with pytest.raises(ValueError, match=f"^scan .*{message}"):
        decode_image(data(), "scan", planes)


def test_the_reader_keeps_the_alpha_through_its_transforms(tmp_path):
    (tmp_path / "a.png").write_bytes(saved(PIXELS, "PNG"))
    (tmp_path / "map").write_text(".../a.png\t0\n")
    steps = [C.io.transforms.color(0.2, 0.2, 0.2), C.io.transforms.scale(52, 32, 4, scale_mode="pad", pad_value=9)]
    streams = C.io.StreamDefs(x=C.io.StreamDef("image", transforms=steps), y=C.io.StreamDef("label", shape=2))
    source = C.io.MinibatchSource(C.io.ImageDeserializer(tmp_path / "map", streams))
    alpha = source.next_minibatch(1)[source.streams.x].asarray()[0, 0, 3]
    assert (alpha[1:-1] == PIXELS[..., 3]).all() and (alpha[0] == 9).all()


def test_settings_without_a_way_to_resample_crop_and_resize_linearly():
    stored = {"height": 5, "width": 5, "channels": "BGR", "scale": 1.0, "mean": [0.0] * 3, "std": [1.0] * 3}
    steps = ModelSpec(metadata={PREPROCESSING_KEY: json.dumps(stored)}).preprocessing_for(Port("x", (3, 5, 5)), {})
    assert steps.as_dict() == stored
    assert (steps.apply(BGR) == cv2.resize(BGR[:, 11:41], (5, 5)).transpose(2, 0, 1)).all()


def test_the_shorter_side_is_resized_and_the_centre_cropped_as_with_pillow():
    steps = Preprocessing(8, 8, "RGB", fit="cover", resample="antialiased-cubic", resize=(10, 10))
    expected = Image.fromarray(RGB).resize((17, 10), Image.BICUBIC).crop((4, 1, 12, 9))
    assert (steps.apply(BGR) == np.transpose(expected, (2, 0, 1))).all()


WAYS = [
    Preprocessing(8, 8, resample="antialiased-linear", mean_image=tuple(range(192))),
    Preprocessing(9, 7, "GRAY", fit="stretch"),
    Preprocessing(40, 40, "RGB", fit="cover", resample="cubic", resize=(48, 48)),
    Preprocessing(16, 16, fit="pad", resample="antialiased-cubic", fill=114),
    Preprocessing(16, 16, "RGBA", fit="letterbox", resample="antialiased-lanczos"),
    Preprocessing(20, 60, fit="within", resample="nearest", stride=16),
    Preprocessing(40, 40, fit="limit", stride=8),
    Preprocessing(15, 40, fit="line"),
]


@pytest.mark.parametrize("steps", WAYS, ids=str)
def test_a_compiled_folder_prepares_images_alike(steps):
    description = {"inputs": [], "outputs": [], "labels": None, "recurrent": False, "preprocessing": steps.as_dict()}
    bands = max(3, steps.shape[0])
    expected = steps.apply(PIXELS[..., [2, 1, 0, 3][:bands]])
    assert abs(CompiledModel(description, None).prepare(PIXELS[..., :bands]) - expected).max() < 1.5


@pytest.mark.parametrize("steps", WAYS[1:], ids=str)
def test_boxes_and_masks_lead_back_to_the_original_pixels(steps):
    image = np.zeros((300, 520, max(3, steps.shape[0])), np.uint8)
    image[100:220, 170:330] = 255
    prepared = ModelSpec([Port("x", (steps.shape[0], -1, -1))]).prepare(image, steps)
    rows, columns = (seen := prepared.items[0][0] > 128).nonzero()
    box = prepared.boxes([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
    rows, columns = prepared.mask(seen).nonzero()
    assert abs(box - [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]).max() <= 1
    assert abs(box - [170, 100, 330, 220]).max() <= 0.6 * 520 / min(steps.width, 26)


def test_a_detector_is_told_about_its_image():
    spec = ModelSpec([Port("im_shape", (2,)), Port("image", (3, 15, 13)), Port("scale_factor", (2,))])
    prepared = spec.prepare(BGR, spec.preprocessing_for(spec.image_input, {}))
    assert [prepared.items[at].tolist() for at in (0, 2)] == [[15, 13], [0.5, 0.25]]
    assert prepared.boxes([1, 2, 3, 4]).tolist() == [1, 2, 3, 4]
