"""`predict` prints what a model gives, and passes over no file or option."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import cntk as C
from tests.helpers import assert_close

RGB = "--channels RGB --scale 1"


@pytest.fixture(autouse=True)
def photo(recntk):
    """40 wide and 20 high, red on the left and blue on the right."""
    picture = Image.new("RGB", (40, 20), (0, 0, 200))
    picture.paste((200, 0, 0), (0, 0, 20, 20))
    picture.save("a.png")
    Path("names").write_text("zero\none\ntwo\n")


def image(side=2):
    return C.input_variable((3, side, side))


def constant(biases, activation=None, name=""):
    return C.layers.Dense(len(biases), activation or C.alias, init=0, init_bias=np.float32(biases), name=name)


@pytest.mark.parametrize(
    ("biases", "activation", "options", "printed"),
    [
        ([0, 0, np.log(2)], None, "--labels names", "two\t0.5000"),
        ([0.1, 0.1, 0.2], None, "", "2\t0.3559"),
        ([3, 2, -3], C.sigmoid, "", "0\t0.9526"),
        ([0] * 12, C.sigmoid, "", ",".join(["0.5"] * 12)),
        ([41.5], None, "", "41.5"),
        ([1, 2], C.relu, "", "1.0,2.0"),
        ([1, 2], None, "--numbers", "1.0,2.0"),
    ],
)
def test_classes_or_numbers(recntk, biases, activation, options, printed):
    constant(biases, activation)(image()).save("net")
    assert recntk(f"predict net a.png {options}") == f"a.png\t{printed}\n"


@pytest.mark.parametrize(
    ("output", "node", "printed"),
    [
        ("int64[1, 2]", "v, y = TopK(m, two)", "2,1"),
        ("int64[1, 1]", "y = ArgMax<axis = 1>(m)", "2"),
        ("uint8[1, 3]", "y = Cast<to = 2>(m)", "2"),
    ],
)
def test_whole_numbers_get_no_probability(recntk, output, node, printed):
    graph = f"""<ir_version: 8, opset_import: ["": 17]> g (float[1, 3, 2, 2] x) => ({output} y)
        <int64[1] two = {{2}}, float[3] more = {{0, 110, 120}}>
        {{ r = ReduceMean<axes = [2, 3], keepdims = 0>(x) m = Add(r, more) {node} }}"""
    onnx.save(onnx.parser.parse_model(graph), "net.onnx")
    assert recntk(f"predict net.onnx a.png {RGB}") == f"a.png\t{printed}\n"


def test_layers_and_outputs(recntk):
    hidden = constant([1, 2], name="hidden")(image())
    C.combine([hidden, C.softmax(constant([0, 0], name="logits")(hidden))]).save("net")
    assert recntk("predict net a.png") == recntk("predict net a.png --node logits") == "a.png\t0\t0.5000\n"
    assert json.loads(recntk("predict net a.png --node hidden --json")) == [{"file": "a.png", "values": [1, 2]}]


def test_table_gets_classes_with_labels(recntk):
    C.softmax(C.input_variable(3)).save("net")
    Path("rows").write_text("0,0,99\n99,0,0\n")
    assert recntk("predict net rows --labels names") == "0\ttwo\t1.0000\n1\tzero\t1.0000\n"


@pytest.mark.parametrize("option", ["--draw out", "--threshold 0.1", "-o out.png", "--vocabulary names", "--header"])
def test_options_that_do_not_apply_are_refused(recntk, option):
    constant([1, 2])(image()).save("net")
    recntk(f"predict net a.png {option}", 1)
    assert not list(Path().glob("out*"))


def test_unreadable_files_are_counted_and_the_rest_done(recntk):
    constant([1, 2])(image()).save("net")
    Path("b.png").write_text("cut")
    for listing in "a.png\t0\nb.png\t1\nc.png\t0\n", "b.png\nc.png\na.png\n", "file,label\nb.png,x\nc.png,y\na.png,z":
        Path("list").write_text(listing)
        notes = recntk("predict net list -o out.csv", 1)
        assert all(word in notes for word in ("b.png", "c.png", "2 of 3 files"))
        assert Path("out.csv").read_text() == "1.0,2.0\n"


def test_progress_bar_leaves_the_results_alone(recntk, monkeypatch):
    constant([1])(image()).save("net")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert recntk("predict net a.png") == "a.png\t1.0\n" and "Predicting" in recntk.notes


def test_scalar_goes_with_every_sample(recntk):
    (C.input_variable(2, name="x") * C.input_variable((), name="gain", dynamic_axes=[])).save("net")
    Path("rows").write_text("1,2\n3,4\n")
    np.save("gain", 2)
    assert recntk("predict net rows gain=2") == recntk("predict net x=rows gain=gain.npy") == "2.0,4.0\n6.0,8.0\n"


@pytest.mark.parametrize("is_sparse", [False, True, None])
def test_tagger_reads_plain_text(recntk, is_sparse):
    x = C.sequence.input_variable(() if is_sparse is None else 4, is_sparse=bool(is_sparse))
    scores = C.times(C.one_hot(x, 4) if is_sparse is None else x, 99 * np.eye(4, 3, -1, np.float32))
    C.sequence.past_value(scores).save("net")
    Path("words").write_text("BOS\nEOS\nto\nboston\n")
    Path("text").write_text("to Boston to\n\nboston EOS\n", "utf-16")
    printed = recntk("predict net text --vocabulary words --labels names")
    assert printed.replace("\t", " ").splitlines() == [
        *("to zero 0.3333", "Boston one 1.0000", "to two 1.0000", ""),
        *("boston zero 0.3333", "EOS two 1.0000", ""),
    ]
    Path("text").write_text("to paris")
    recntk("predict net text --vocabulary words", int(is_sparse is None))
    assert "paris" in recntk.notes


def test_vocabulary_of_numbered_letters(recntk):
    C.sequence.past_value(C.sequence.input_variable(())).save("net")
    Path("words").write_text("7\tü\n3\tb\n", "utf-8")
    Path("text").write_text("u\N{COMBINING DIAERESIS}b b", "utf-8")
    assert recntk("predict net text --vocabulary words") == "0,0.0\n0,7.0\n0,3.0\n"


def test_line_of_text_is_spelt(recntk):
    steps = 99 * np.eye(4, dtype=np.float32)[[1, 1, 0, 1, 3, 2, 2]]
    C.layers.Dense(steps.shape, init=0, init_bias=steps)(image()).save("net")
    Path("letters").write_text("a\nb\n")
    assert recntk("predict net a.png --labels letters") == "a.png\taa b\t1.0000\n"


def test_picture_and_mask(recntk):
    C.alias(image(20)).save("mirror")
    recntk("predict mirror a.png -o out.png")
    assert_close(np.asarray(Image.open("out.png")), np.asarray(Image.open("a.png"))[:, 10:30])
    assert "{}" in recntk("predict mirror a.png out.png -o both.png", 1)
    C.softmax(image(20), axis=0).save("segmenter")
    printed = recntk("predict segmenter a.png --labels names --draw drawn")
    assert printed == "a.png\tzero\t0.5000\na.png\ttwo\t0.5000\n"
    is_tinted = (np.asarray(Image.open("drawn/a.png")) != np.asarray(Image.open("a.png"))).any(axis=(0, 2))
    assert np.flatnonzero(is_tinted).tolist() == list(range(10, 20))
    assert "is read by" in recntk("predict segmenter a.png --draw .", 1)


DETECTORS = {
    "paddle": ({"recntk.output": '"boxes"'}, {"rows": [[1, 0.75, 2, 0, 6, 5], [0, 0.25, 0, 0, 4, 4]]}),
    "yolo": ({"task": "detect"}, {"out": [[[4, 4], [2.5, 2.6], [4, 4], [5, 5], [0, 0], [0.75, 0.7]]]}),
    "ssd": ({}, {"scores": [[[0.25, 0.75], [1, 0]]], "boxes": [[[0.2, 0, 0.6, 0.5], [0, 0, 1, 1]]]}),
    "tensorflow": ({}, {"detection_boxes": [[[0, 0.2, 0.5, 0.6]]], "detection_scores": [[0.75]], "classes": [[1]]}),
}


@pytest.mark.parametrize("family", DETECTORS)
def test_boxes_are_in_the_pixels_of_the_image(recntk, family):
    metadata, outputs = DETECTORS[family]
    ports = ", ".join(f"float{list(np.shape(value))} {name}" for name, value in outputs.items())
    nodes = " ".join(f"{name} = Add(zero, {name}_)" for name in outputs)
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g (float[1, 3, 10, 10] x) => ({ports}) '
        f"{{ top = ReduceMax<keepdims = 0>(x) zero = Sub(top, top) {nodes} }}"
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.float32(x), f"{n}_") for n, x in outputs.items())
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, "net.onnx")
    assert recntk(f"predict net.onnx a.png {RGB} --fit stretch --draw out") == "a.png\t1\t0.7500\t8\t0\t24\t10\n"
    assert Image.open("out/a.png").getpixel((24, 10)) != (0, 0, 200)
    (answer,) = json.loads(recntk(f"predict net.onnx a.png {RGB} --fit crop --labels names --json"))
    assert answer["boxes"] == [{"label": "one", "class": 1, "score": 0.75, "box": [14, 0, 22, 10]}]
    assert recntk(f"predict net.onnx a.png {RGB} --threshold 0.9") == "a.png\n"


@pytest.mark.parametrize("shape", [(3, 4, 4), (4, 4, 3), (1, 3, 4, 4), 48])
def test_for_serving_takes_plain_pixels(recntk, shape):
    z = C.reshape(C.layers.Dense(3)(C.sequence.input_variable(shape, name="features")), (1, 3), name="z")
    C.combine([C.squared_error(z, C.sequence.input_variable((1, 3))), z]).save("net")
    options = "--channels RGB --scale 1/255 --mean 0.1,0.2,0.3 --std 0.5"
    printed = recntk(f"convert net served.onnx --for-serving {options}")
    assert "features: float32[batch, 3, 4, 4]" in printed and "z: float32[batch, 3]" in printed
    assert "--channels RGB --scale 1 --mean 0" in printed
    assert "agree on 1 sample" in recntk(f"compare net served.onnx a.png {options}")
    assert "differ" in recntk("compare net served.onnx a.png", 1)
    assert "--for-serving" in recntk("convert net other.onnx --mean 1", 2)
