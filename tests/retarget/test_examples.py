import zipfile

import numpy as np
import pytest

from recntk.data.examples import read_folder, read_map, readable
from recntk.data.gsdf import is_gsdf, read_gsdf
from recntk.data.images import load_image
from recntk.retarget import write_gsdf
from recntk.spec import Preprocessing


def classes_of(listing):
    return [example.label for example in listing.numbered(listing.labels())]


def gsdf(tmp_path, text, wanted=Preprocessing(1, 2)):
    (tmp_path / "set.gsdf").write_text(text)
    return read_gsdf(tmp_path / "set.gsdf", wanted)


def test_a_folder_has_a_class_in_each_subfolder(photos):
    for clutter in ("__MACOSX/x.png", ".cache/x.png", "red/Thumbs.db", "red/._0.png", "red/more/phone.mov"):
        (photos / clutter).parent.mkdir(exist_ok=True)
        (photos / clutter).write_text("x")
    with pytest.warns(UserWarning, match=r"phone\.mov\.$"):
        listing = read_folder(photos)
    assert (listing.labels(), classes_of(listing)) == (["blue", "green", "red"], [0] * 5 + [1] * 5 + [2] * 5)
    assert listing.numbered(["red", "green", "blue"])[0].label == 2
    (photos / "mauve").mkdir()
    with pytest.raises(ValueError, match="'mauve' is empty"):
        read_folder(photos)


def test_folders_named_by_number_keep_that_order(photos):
    for old, new in (("blue", "10"), ("green", "9"), ("red", "0")):
        (photos / old).rename(photos / new)
    assert read_folder(photos).labels() == ["0", "9", "10"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("photos/red/0.png\t1\nphotos/blue/1.png\t0\n", "utf-8"),
        ("photos/red/0.png\t1.00e+00\nphotos/blue/1.png\t0.0\n", "utf-8"),
        ("a\t...\\photos\\red\\0.png\t1\r\n\r\nb\tphotos\\blue\\1.png\t0\r\n", "utf-16"),
        ('# two\n"photos/red/0.png",1\nphotos/blue/1.png 0', "utf-8-sig"),
        ("all.zip@/r.png\tred\nphotos/blue/1.png\tblue\n", "utf-8"),
    ],
)
def test_map_files_as_people_write_them(photos, text, encoding):
    with zipfile.ZipFile(photos.parent / "all.zip", "w") as archive:
        archive.write(photos / "red/0.png", "r.png")
    (photos.parent / "map.txt").write_bytes(text.encode(encoding))
    listing = read_map(photos.parent / "map.txt")
    assert classes_of(listing) == [1, 0] and not is_gsdf(photos.parent / "map.txt")
    assert (listing.examples[0].load() == load_image(photos / "red/0.png")).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png\t0\nb.png\n", "line 2: expected a path"),
        ("a.png\t0\nb.png\t2\n", "no images of the class 1"),
        ("a.png\t0\nb.png\t1\nc.png\t-1\n", "line 3: the classes must"),
        ("photos/red/0.png\t0\ngone.png\t1\n", r"line 2: .*gone\.png cannot be read"),
        ("photos/red/0.png\t0\nmap.txt\t1\n", r"line 2: .*map\.txt is not an image"),
        ("\n", "lists no images"),
    ],
)
def test_mistakes_in_a_map_file_are_named(photos, text, message):
    (photos.parent / "map.txt").write_text(text)
    with pytest.raises(ValueError, match=message):
        listing = read_map(photos.parent / "map.txt")
        list(readable(listing.numbered(listing.labels()), False))


def test_gsdf_is_read_as_ell_writes_it(tmp_path):
    text = "# Category labels\n# 0 : sea\n# 1 : red wine\n1 1 2 3 4 5 6 # class=red wine, source=c:/a.jpg\n"
    listing = gsdf(tmp_path, text + "// sparse\n0\t1:7 8 +3:9.5\n")
    assert (listing.labels(), classes_of(listing)) == (["sea", "red wine"], [1, 0])
    assert [one.load().tolist() for one in listing.examples] == [[[[1, 2, 3], [4, 5, 6]]], [[[0, 7, 8], [0, 0, 9.5]]]]


def test_two_classes_may_be_signs_with_weights_and_squares_need_no_size(tmp_path):
    listing = gsdf(tmp_path, "# 0 : a\n# 1 : b\n(2.5, +1) 1 2 3 4\n-1.0 4 3 2 1\n")
    assert (listing.labels(), classes_of(listing)) == (["negative", "positive"], [1, 0])
    assert [example.importance for example in listing.examples] == [2.5, 1]
    assert listing.examples[0].load()[..., 2].tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 1 2 3", "line 3 has 3 values"),
        ("1 1 2 x 4 5 6", "line 3: expected a number, found 'x'"),
        ("1 1 2 nan 4 5 6", "line 3: expected a number"),
        ("1.5 1 2 3 4 5 6", "line 3: expected a class"),
        ("1 3:1 2:1", "line 3: indices must rise"),
        ("1 6:1", "line 3 has 7 values"),
        ("1 99999999999:1", "line 3: indices must rise"),
        ("-1 1 2 3 4 5 6", "line 1: a file with the class -1"),
    ],
)
def test_mistakes_in_gsdf_are_named(tmp_path, line, message):
    with pytest.raises(ValueError, match=message):
        gsdf(tmp_path, f"0 1 2 3 4 5 6\n0 1 2 3 4 5 6\n{line}\n")


@pytest.mark.parametrize("channels", ["BGR", "RGB"])
def test_what_is_written_reads_back(photos, tmp_path, channels):
    counts = write_gsdf(photos, tmp_path / "set.txt", size=(12, 16), channels=channels)
    listing = read_gsdf(tmp_path / "set.txt", Preprocessing(16, 12))
    assert counts == dict.fromkeys(listing.labels(), 5) and is_gsdf(tmp_path / "set.txt")
    image = load_image(photos / "red/4.png")
    assert np.array_equal(listing.examples[-1].load(), image)
    first_pixel = (tmp_path / "set.txt").read_text().splitlines()[-1].split()[:4]
    assert first_pixel == ["2", *map(str, image[0, 0, :: 1 if channels == "BGR" else -1])]


def test_the_command_writes_one_class_against_the_rest_and_loses_nothing_on_an_error(recntk, photos, tmp_path):
    assert "15 images" in recntk("data gsdf photos set.gsdf --size 2 --positive green")
    listing, before = read_gsdf(tmp_path / "set.gsdf", Preprocessing(2, 2)), (tmp_path / "set.gsdf").read_bytes()
    assert (listing.labels(), classes_of(listing)) == (["not green", "green"], [0] * 5 + [1] * 5 + [0] * 5)
    (photos / "red/3.png").write_text("no")
    assert "3.png is not an image" in recntk("data gsdf photos set.gsdf", 1)
    assert (tmp_path / "set.gsdf").read_bytes() == before
    assert "'red' (4)" in recntk("data gsdf photos set.gsdf --size 2 --skip-unreadable") and "3.png" in recntk.notes
