import base64
import zipfile

import numpy as np
import pytest

from cntk.io import Base64ImageDeserializer, ImageDeserializer, MinibatchSource, StreamDef
from cntk.io.transforms import color, crop, mean, scale
from tests.readers.helpers import put, read_all, text

cv2 = pytest.importorskip("cv2")

IMAGES = np.random.default_rng(0).integers(256, size=(3, 6, 8, 3), dtype=np.uint8)
PLANES = IMAGES.transpose(0, 3, 1, 2)
FILES = [cv2.imencode(".png", image)[1].tobytes() for image in IMAGES]
MAP = ".../in/0.png\t0\n.../in/1.png\t1\n.../in/2@x.png\t2\n"
WANTED = {"x": PLANES[:, None].tolist(), "y": np.eye(3)[:, None].tolist()}


def streams(*steps):
    return {"x": StreamDef("image", transforms=list(steps)), "y": StreamDef("label", 3)}


def images(folder, *steps, content=MAP):
    with zipfile.ZipFile(folder / "in.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in zip(["0.png", "1.png", "2@x.png"], FILES, strict=True):
            put(folder / "in" / name, data)
            archive.writestr(name, data)
    return ImageDeserializer(put(folder / "a.map", content), streams(*steps))


def prepared(folder, *steps):
    return np.array(read_all(images(folder, *steps))["x"])[:, 0]


SPELLINGS = {
    "clean": MAP,
    "windows": ("\ufeff" + MAP.replace("/", "\\").replace("\n", "\r\n")),
    "utf-16": MAP.encode("utf-16"),
    "blank lines and trailing tabs": "\n" + MAP.replace("\n", "\t\n\n"),
    "keys": "".join(f"{key}\t{line}\n" for key, line in enumerate(MAP.splitlines())),
    "zip": MAP.replace("in/", "in.zip@/"),
    "classes as floats": MAP.replace("\n", ".00e+00\n"),
    "quoted cells, two tabs": '"' + MAP.replace("\t", '"\t\t"').replace("\n", '"\n"')[:-1],
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_everyday_maps_read_like_the_clean_one(tmp_path, spelling):
    assert read_all(images(tmp_path, content=SPELLINGS[spelling]), 2) == WANTED


def test_base64_joined_with_text_and_a_faulty_line(tmp_path):
    lines = [f"{10 + i}\t{i}\t{base64.b64encode(data).decode()}\r\n" for i, data in enumerate(FILES)]
    inline = Base64ImageDeserializer(put(tmp_path / "a.txt", "9\t0\tAAAA\n" + "".join(lines)), streams())
    extra = text(put(tmp_path / "a.ctf", "12 |n 2\n9 |n 9\n10 |n 0\n11 |n 1\n"), n=1)
    with pytest.raises(ValueError, match=r"a\.txt, line 1: the data is not an image"):
        read_all([inline, extra])
    for size in (1, 3):
        with pytest.warns(UserWarning, match="line 1.*skipped"):
            assert read_all([inline, extra], size, max_errors=1) == WANTED | {"n": [[[0]], [[1]], [[2]]]}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (".../in/0.png\t3", "from 0 to 2: '3'"),
        (".../in/0.png\t1.7", "whole number"),
        (".../in/0.png", "a tab"),
        (".../gone.png\t1", r"gone\.png cannot be read"),
        (".../in.zip@/gone.png\t1", r"gone\.png cannot be read"),
        (".../a.map@/0.png\t1", "cannot be read"),
        (".../a.map\t1", "not an image"),
    ],
)
def test_a_mistake_gives_file_line_and_cause(tmp_path, line, cause):
    with pytest.raises(ValueError, match=rf"a\.map, line 4: .*{cause}"):
        read_all(images(tmp_path, content=MAP + line))


def test_images_of_different_sizes_need_a_scale(tmp_path):
    put(tmp_path / "small.png", cv2.imencode(".png", IMAGES[0, :2])[1].tobytes())
    with pytest.raises(ValueError, match=r"\(3, 2, 8\).*\(3, 6, 8\)"):
        read_all(images(tmp_path, content=MAP + ".../small.png\t0"), multithreaded_deserializer=False)


def test_crop_and_scale(tmp_path):
    np.testing.assert_array_equal(prepared(tmp_path, crop(side_ratio=0.5)), PLANES[..., 1:4, 2:5])
    np.testing.assert_array_equal(prepared(tmp_path, crop(crop_size=(4, 2))), PLANES[..., 2:4, 2:6])
    np.testing.assert_array_equal(prepared(tmp_path, scale(4, 3, 3, "nearest")), PLANES[..., ::2, ::2])
    np.testing.assert_array_equal(prepared(tmp_path, scale(6, 6, 3, scale_mode="crop")), PLANES[..., 1:7])
    np.testing.assert_array_equal(prepared(tmp_path, scale(8, 2, 3, scale_mode="crop")), PLANES[..., 2:4, :])
    for value, padding in ((9, {"constant_values": 9}), (-1, {"mode": "edge"})):
        wanted = np.pad(PLANES, [(0, 0), (0, 0), (1, 1), (0, 0)], **padding)
        np.testing.assert_array_equal(prepared(tmp_path, scale(8, 8, 3, scale_mode="pad", pad_value=value)), wanted)
    np.testing.assert_allclose(prepared(tmp_path, scale(8, 6, 1))[:, 0], IMAGES @ [0.114, 0.587, 0.299], atol=1.5)


def test_mean_is_stored_by_rows_columns_and_channels(tmp_path):
    matrix = f"<rows>1</rows><cols>144</cols><dt>f</dt><data>{' '.join(map(str, IMAGES[0].ravel()))}</data>"
    sizes = "<Channel>3</Channel><Row>6</Row><Col>8</Col>"
    body = f'<opencv_storage>{sizes}<MeanImg type_id="opencv-matrix">{matrix}</MeanImg></opencv_storage>'
    path = put(tmp_path / "mean.xml", f'\ufeff<?xml version="1.0" ?>\n{body}\n')
    np.testing.assert_array_equal(prepared(tmp_path, mean(path)), PLANES - PLANES[0].astype(float))
    with pytest.warns(UserWarning, match="not subtracted"):
        prepared(tmp_path, scale(2, 2, 3), mean(path))
    with pytest.raises(ValueError, match=r"mean\.xml is not an OpenCV file"):
        prepared(tmp_path, mean(put(path, body[:99])))


def test_random_transforms_draw_from_the_twister_of_their_place_in_the_minibatch(tmp_path):
    boxes, brightened = prepared(tmp_path, crop("randomside", (4, 3))), prepared(tmp_path, color(0.5))
    for slot, planes in enumerate(PLANES):
        first, second, third = np.random.RandomState(slot).randint(2**32, size=3, dtype=np.uint32) / 2**32
        box = planes[:, int(second * 4) :, int(first * 5) :][:, :3, :4]
        np.testing.assert_array_equal(boxes[slot], box[..., ::-1] if third < 0.5 else box)
        np.testing.assert_allclose(brightened[slot], np.clip(planes + (first - 0.5) * planes.mean(), 0, 255), atol=1e-3)


def test_a_restored_source_draws_the_same_transforms_despite_prefetch(tmp_path):
    def read(source, sizes):
        return [source.next_minibatch(size)[source["x"]].asarray().tolist() for size in sizes]

    steps = crop("randomarea", 0, 0, (0.3, 1), (0.7, 1), "uniratio"), scale(3, 3, 3), color(0.2, 0.2, 0.2)
    source = MinibatchSource(images(tmp_path, *steps))
    read(source, [2] * 150)
    state = source.get_checkpoint_state()
    wanted = read(source, [2, 2, 4, 1])
    read(source, [1] * 150)
    for restored in (source, MinibatchSource(images(tmp_path, *steps))):
        restored.restore_from_checkpoint(state)
        assert read(restored, [2, 2, 4, 1]) == wanted


@pytest.mark.parametrize(
    "step", [crop("middle"), crop(side_ratio=2), crop(side_ratio=0.5, area_ratio=0.5), scale(4, 4, 2), color(2), "crop"]
)
def test_a_wrong_transform_is_refused_when_the_source_opens(tmp_path, step):
    with pytest.raises(ValueError):
        MinibatchSource(images(tmp_path, step))


def test_a_centre_crop_can_mirror_and_intensity_follows_the_principal_components(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.uint8([[[100] * 3, [150] * 3]]))
    storage = cv2.FileStorage(path := str(tmp_path / "pca.xml"), cv2.FILE_STORAGE_WRITE)
    storage.write("EigVal", np.float32([[10, 0, 0]]))
    storage.write("EigVec", np.eye(3, dtype=np.float32))
    storage.release()
    steps = [crop() | {"hflip": True}, {"type": "Intensity", "intensityFile": path, "intensityStdDev": 0.5}]
    (tmp_path / "map.txt").write_text(".../a.png\t0\n")
    source = MinibatchSource(ImageDeserializer(tmp_path / "map.txt", {"x": StreamDef("image", transforms=steps)}))
    blue, green, red = source.next_minibatch(200)[source.streams.x].asarray()[:, 0, :, 0, 0].T
    assert set(blue) == {100, 150} and np.array_equal(blue, green)
    assert np.std(red - blue) == pytest.approx(5, rel=0.2)
