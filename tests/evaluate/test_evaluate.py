import base64
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import cntk as C
from recntk.data.images import decode_image, load_image
from recntk.evaluate import evaluate, find_preprocessing
from recntk.models import open_model
from tests.helpers import assert_close
from tests.retarget.conftest import COLOURS

onnx = pytest.importorskip("onnx")


def strongest_colour():
    """Blue, green or red, as the reader orders them."""
    C.reduce_mean(C.input_variable((3, 4, 4)) / 50, (1, 2), keepdims=False).save("net")


@pytest.mark.skipif(sys.platform == "win32", reason="No name of a file has < or > there.")
def test_images_are_scored_and_the_page_shows_the_mistakes_and_keeps_names_as_text(recntk, photos):
    strongest_colour()
    (photos / "red/0.png").rename(photos / "blue/<b>&.png")
    (photos / "green/half.jpg").write_bytes(b"\xff\xd8\xff")
    (photos / "red").rename(photos / "red <i>")
    Path("names").write_text("Blue\ngreen, verdant\nred <i>\n")
    notes = recntk("evaluate net photos --labels names --report page.html", 1)
    assert "half.jpg" in notes and "1 image could not be read" in notes
    page = Path("page.html").read_text()
    assert "14 of 15 images" in page and "half.jpg" in page and "&lt;b&gt;&amp;.png" in page and "<i>" not in page
    (shown,) = re.findall(r'src="data:image/png;base64,([^"]*)"', page)
    assert (decode_image(base64.b64decode(shown), "") == load_image(photos / "blue/<b>&.png")).all()


def test_classes_are_matched_by_name_then_by_number_and_else_alphabetically(recntk, photos):
    strongest_colour()
    assert "100.0% (15 of 15" in recntk("evaluate net photos") and "alphabetical" in recntk.notes
    assert evaluate("net", "photos", labels=["red", "green", "blue"], channels="RGB").report.accuracy == 1
    Path("map.txt").write_text("photos/red/0.png\t2\t\nphotos/red/1.png\t0\t\n")
    result = evaluate("net", "map.txt", labels=list(COLOURS))
    assert (result.labels, result.report.confusion.tolist()) == (["blue", "red"], [[0, 1], [0, 1]])
    assert [(x.truth, x.answer, x.where) for x in result.report.mistakes] == [(0, 1, "map.txt, line 2")]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("a,b,label\n5,3,0\n2,7,1\n2.5,3,0\n", {}),
        ("0,5,3\n1,2,7\n0,2.5,3\n", {}),
        ("a;b;kind\n5;3;cat\n2;7;dog\n2,5;3;cat\n", {"labels": ["cat", "dog"]}),
        (",b,id,kind,a\n0,3,7,0.0,5\n1,7,8,1.0,2\n2,3,9,0.0,2\n", {"truth": "kind", "columns": "a,b"}),
        ("5 3 1 0\n2 7 0 1\n2 3 1 0\n", {"truth": "3-4"}),
        ("|f 5 3 |labels 1 0\n|f 2 7 |labels 0 1\n|f 2 3 |labels 1 0\n", {}),
        ("|x 5 3 |S 0:1\n|x 2 7 |S 1:1\n|x 2 3 |S 0:1\n", {}),
        ("|f 5 3 |S 0 |g 1 1\n|f 2 7 |S 1 |g 1 1\n|f 2 3 |S 0 |g 1 1\n", {"truth": "S", "fields": {"": "f"}}),
    ],
)
def test_tables_give_the_same_figures_in_each_form(tmp_path, text, options):
    (tmp_path / "data").write_text(text)
    result = evaluate(C.softmax(C.input_variable(2, name="x")), tmp_path / "data", **options)
    assert result.report.confusion.tolist() == [[1, 1], [0, 1]]


def test_a_tagger_is_scored_on_each_step(tmp_path):
    (tmp_path / "data").write_text("0 |w 0:1 |t 1:1\n0 |w 1:1 |t 0:1\n1 |w 1:1 |t 1:1\n1 |w 0:1 |t 0:1\n")
    x = C.sequence.input_variable(2, is_sparse=True, name="w")
    result = evaluate(C.sequence.past_value(C.times(x, np.eye(2, dtype="f")), np.float32([0, 1])), tmp_path / "data")
    assert (result.unit, result.report.accuracy) == ("steps", 0.75)
    assert result.report.mistakes[0].where.endswith("sequence 2, step 2")


def test_one_output_is_a_probability_or_a_number(tmp_path):
    x = C.input_variable(1)
    (tmp_path / "data").write_text("x,y\n-2,0\n3,1\n1,0\n")
    assert evaluate(C.sigmoid(x), tmp_path / "data").report.confusion.tolist() == [[1, 1], [0, 1]]
    errors = evaluate(x * 1, tmp_path / "data").errors
    assert_close([errors.mean_absolute, errors.root_mean_square, errors.r_squared], [5 / 3, 3**0.5, 1 - 13.5])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("pair both.csv", "name it with --truth"),
        ("pair both.csv --truth 2", "line 1: the class '5' is not among"),
        ("pair both.csv --truth 1 --scale 2", "applies only to images"),
        ("pair both.csv --truth 1 --report both.csv", "must end in .html"),
        ("pair short.ctf", "as many answers"),
        ("net photos --truth a", "applies only to CSV or CTF"),
        ("net photos --labels both.csv", "There are 2 labels"),
        ("net photos --find-preprocessing -o net", "is read by this command"),
        ("maps photos", "does not give classes"),
    ],
)
def test_what_is_not_clear_is_refused(recntk, photos, line, message):
    strongest_colour()
    C.softmax(C.input_variable(2)).save("pair")
    C.relu(C.input_variable((3, 4, 4))).save("maps")
    Path("both.csv").write_text("0,5,1\n1,2,0\n")
    Path("short.ctf").write_text("0 |x 1 2 |y 1 0\n0 |x 1 2\n")
    assert message in recntk(f"evaluate {line}", 1)


def test_the_preprocessing_is_found_and_stored_in_a_copy(recntk, photos):
    centres = np.float32(list(COLOURS.values()))[:, ::-1] / 127.5 - 1
    x = C.reduce_mean(C.input_variable((3, 4, 4)), (1, 2), keepdims=False)
    distances = C.reduce_sum(C.square(C.reshape(x, (1, 3)) - centres), 1, keepdims=False)
    C.exp(-20 * distances).save("net.onnx", C.ModelFormat.ONNX)
    foreign = onnx.load("net.onnx")
    foreign.producer_name = "another"
    onnx.save(foreign, "net.onnx")
    assert "--find-preprocessing" in recntk("evaluate net.onnx photos", 1)
    assert "Accuracy: 100.0%" in recntk("evaluate net.onnx photos --find-preprocessing")
    spec = open_model("net.prepared.onnx").spec
    assert str(spec.preprocessing).endswith("RGB --scale 0.00392157 --mean 0.5,0.5,0.5 --std 0.5,0.5,0.5")
    assert spec.labels == list(COLOURS) and open_model("net.onnx").spec.preprocessing is None
    assert "exists" in recntk("evaluate net.onnx photos --find-preprocessing", 1)
    with pytest.raises(ValueError, match="No usual preprocessing"):
        find_preprocessing("net.onnx", "photos", "other.onnx", labels=["green", "red", "blue"], channels="RGB")


def test_retarget_writes_the_page(recntk, pretrained, photos):
    (photos / "red/0.png").rename(photos / "blue/odd.png")
    recntk("retarget old.model photos -o new.model --no-check --validation photos --regularization 1 --report new.html")
    page = Path("new.html").read_text()
    assert "14 of 15 images" in page and "odd.png" in page and page.count("<img") == 1
