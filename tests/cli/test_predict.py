import io
import json
from pathlib import Path

import numpy as np
import pytest

import cntk as C
from recntk.spec import LABELS_KEY, PREPROCESSING_KEY, Preprocessing
from tests.formats.stored import FILES
from tests.helpers import assert_close, noise

WEIGHTS, ROWS = noise(2, 3), np.array([[1.5, -2], [0.25, 4]], np.float32)

RED, BLUE = Path("photos/red.png"), Path("photos/blue.png")


def table(text):
    return np.loadtxt(io.StringIO(text), delimiter=",", ndmin=2)


def linear(x):
    return C.times(x, C.parameter(init=WEIGHTS), name="z")


@pytest.fixture(params=[C.input_variable, C.sequence.input_variable])
def net(request, recntk):
    C.tanh(linear(request.param(2, name="x"))).save("net")


@pytest.mark.parametrize(
    "content",
    [
        b"1.5,-2\n0.25,4\n",
        b'\xef\xbb\xbfResults\r\n\r\n"a","b"\r\n"1.5", -2,\r\n\r\n2.5E-1,4,\r\n,,',
        b"a;b\n1,5;-2\n0,25;4\n",
        b"# made by savetxt\n1.5  -2\n.25 4\n",
        "1,5\t\N{MINUS SIGN}2\n0,25\t4\n".encode("utf-16"),
        b"|x 1.5 -2 |y 1\n|y 0 |x 0.25 4\n",
        b"7 |label 1 0 0 |f 1.5 -2\n7 |f 0.25 4 |label 0 1 0 |# a comment\n",
        b"|f 0:1.5 1:-2\n|f 0:0.25 1:4\n",
    ],
)
def test_text_forms(net, recntk, content):
    Path("data").write_bytes(content)
    assert_close(table(recntk("predict net data")), np.tanh(ROWS @ WEIGHTS))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("1,2\n1,2,3\n", "line 2: the row has 3 values"),
        ("1,2\n\nx,2\n", "line 3: 'x' is not a number"),
        ("1,2\n,2\n", "line 2: a cell is empty"),
        ("1,234\t2\n", "decimals or thousands"),
        ("1,2\n#DIV/0!,2\n", "line 2: '#DIV/0!' is not a number"),
        ("a,b\n", "no rows"),
        ("|a 1 2 |b 3 4\n", "--field x=FIELD"),
    ],
)
def test_bad_text_leaves_no_output(net, recntk, content, cause):
    Path("data").write_text(content)
    assert cause in recntk("predict net data -o out.csv", 1)
    assert not Path("out.csv").exists()


def test_columns_by_heading_or_number(net, recntk):
    Path("data").write_text('name,b,a,again\n"rose; red",-2,1.5,-2\niris,4,0.25,4\n')
    for columns in ("a,b", "3-4", "a,2"):
        assert_close(table(recntk(f"predict net data --columns {columns}")), np.tanh(ROWS @ WEIGHTS))
    assert "--columns" in recntk("predict net data", 1)
    assert "name, b, a, again" in recntk("predict net data --columns a,5", 1)


def test_header_of_numbers_is_asked_about(recntk):
    C.relu(C.input_variable(3)).save("net")
    Path("data").write_text("0,1,2\n5,5,5\n")
    assert "--no-header" in recntk("predict net data", 1)
    assert recntk("predict net data --no-header") == "0.0,1.0,2.0\n5.0,5.0,5.0\n"
    assert recntk("predict net data --header") == "5.0,5.0,5.0\n"


def test_npy_in_and_out_and_an_inner_layer(net, recntk):
    np.save("many", ROWS.astype(np.float64))
    np.save("one", ROWS[0])
    recntk("predict net many.npy one.npy --node z --batch-size 2 -o out.npy")
    assert_close(np.load("out.npy"), ROWS[[0, 1, 0]] @ WEIGHTS)
    np.save("wrong", noise(2, 3))
    assert "(2, 3)" in recntk("predict net wrong.npy", 1)
    assert "is read by" in recntk("predict net one.npy -o one.npy", 1)


def test_sequences(recntk):
    C.layers.Recurrence(C.plus)(C.sequence.input_variable(1, name="x")).save("net")
    Path("column").write_text("1\n2\n3\n")
    Path("rows").write_text("1,2\n5\n")
    Path("ctf").write_text("0 |x 1\n0 |x 2\n1 |x 5\n")
    np.save("array", [[[1], [2]], [[3], [4]]])
    assert_close(table(recntk("predict net column")), [[0, 1], [0, 3], [0, 6]])
    assert recntk("predict net rows") == recntk("predict net ctf") == "0,1.0\n0,3.0\n1,5.0\n"
    recntk("predict net array.npy -o out.npy")
    assert_close(np.load("out.npy"), [[[1], [3]], [[3], [7]]])
    assert "write .csv" in recntk("predict net rows -o out.npy", 1)


def test_sparse_sequences(recntk):
    Path("net").write_bytes(FILES["bidirectional.v1"])
    Path("ctf").write_text("0 |S0 1:1 |S1 1 0\n0 |S0 4:1\n1 |S0 2:1 |S1 0 1\n")
    expected = C.load_model("net").eval(C.Value.one_hot([[1, 4], [2]], 6))
    assert_close(table(recntk("predict net ctf")), expected)


def test_several_inputs(recntk):
    (linear(C.input_variable(2, name="a")) + C.input_variable(3, name="b")).save("net")
    np.save("first", ROWS)
    np.save("second", noise(2, 3))
    Path("ctf").write_text("|a 0 0 |other 1 2 3\n")
    assert_close(table(recntk("predict net b=second.npy a=first.npy")), ROWS @ WEIGHTS + noise(2, 3))
    assert recntk("predict net ctf --field b=other") == "1.0,2.0,3.0\n"
    assert "'a', 'b'" in recntk("predict net first.npy second.npy", 1)
    assert "fewer samples" in recntk("predict net a=first.npy a=first.npy b=second.npy", 1)


@pytest.mark.parametrize("with_prediction", [False, True])
@pytest.mark.parametrize("save", [C.Function.save, C.debugging.save_as_legacy_model])
def test_criteria_are_dropped(recntk, with_prediction, save):
    z, labels = linear(C.input_variable(2)), C.input_variable(3)
    criteria = [C.cross_entropy_with_softmax(z, labels), C.classification_error(z, labels)]
    save(C.combine(criteria + [z] * with_prediction), "net")
    np.save("data", ROWS)
    assert_close(table(recntk("predict net data.npy")), ROWS @ WEIGHTS)


def test_open_placeholder_becomes_the_input(recntk):
    linear(C.placeholder(2)).save("net")
    np.save("data", ROWS)
    assert_close(table(recntk("predict net data.npy")), ROWS @ WEIGHTS)


@pytest.fixture
def photos(recntk):
    """A blue image with wide red margins, and a red one."""
    cv2 = pytest.importorskip("cv2")
    image = np.full((4, 12, 3), (0, 0, 200), np.uint8)
    Path("photos").mkdir()
    cv2.imwrite("photos/red.png", image)
    image[:, 4:8] = (100, 0, 0)
    cv2.imwrite("photos/blue.png", image)


def colour_means(**metadata):
    model = C.reduce_mean(C.input_variable((3, 2, 2)), (1, 2), keepdims=False)
    model.custom_attributes = metadata
    model.save("net")


def test_images_default_to_the_old_reader(recntk, photos):
    colour_means()
    assert recntk("predict net photos -o out.npy") == f"{BLUE}\t0\t1.0000\n{RED}\t2\t1.0000\n"
    assert_close(np.load("out.npy"), [[100, 0, 0], [0, 0, 200]])


def test_images_follow_the_model_and_then_the_options(recntk, photos):
    recipe = Preprocessing(2, 2, "RGB", 0.01, (1, 0, 0), (2,))
    colour_means(**{LABELS_KEY: json.dumps(["red", "green", "blue"]), PREPROCESSING_KEY: json.dumps(recipe.as_dict())})
    assert recntk("predict net photos/red.png") == f"{RED}\tred\t{1 / (1 + 2 * np.exp(-0.5)):.4f}\n"
    Path("names").write_bytes(b"\xef\xbb\xbfbleu\r\nvert\r\nrouge\r\n\r\n")
    line = recntk("predict net photos/red.png --labels names --channels bgr --mean 0 -o out.csv")
    assert line == f"{RED}\trouge\t1.0000\n"
    assert_close(table(Path("out.csv").read_text()), [[0, 0, 1]])


@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        (4, "", np.full(4, 60)),
        ((1, 2, 2), "", np.full((1, 2, 2), 60)),
        ((2, 2, 3), "", np.full((2, 2, 3), (0, 0, 200))),
        ((1, C.FreeDimension, C.FreeDimension), "--size 1x2", np.full((1, 1, 2), 60)),
    ],
)
def test_images_take_the_shape_of_the_input(recntk, photos, shape, options, expected):
    C.relu(C.input_variable(shape)).save("net")
    recntk(f"predict net photos/red.png -o out.npy {options}")
    assert_close(np.load("out.npy")[0], expected)


def test_image_errors(recntk, photos):
    colour_means()
    Path("broken.png").write_bytes(Path("photos/red.png").read_bytes()[:20])
    Path("names").write_text("one\ntwo\n")
    assert "broken.png" in recntk("predict net broken.png", 1)
    assert "2 labels" in recntk("predict net photos --labels names", 1)
    assert "(3, 5, 5)" in recntk("predict net photos --size 5", 1)
    assert "--mean" in recntk("predict net photos --mean grey", 2)


def test_an_image_is_told_by_its_content_and_a_table_is_not_taken_for_one(recntk, photos):
    colour_means()
    Path("photos/red.png").rename("snapshot")
    assert recntk("predict net snapshot") == "snapshot\t2\t1.0000\n"
    C.relu(C.input_variable(2)).save("net")
    Path("patients").write_text("BMI,age\n22,40\n")
    assert recntk("predict net patients") == "22.0,40.0\n"
