"""The rule by which two forms of a model agree, on what detectors give and where sizes are free."""

import numpy as np
import onnx.parser
import pytest

from recntk.check import Case, CheckFailed, Pair, check_onnx, check_results, trial_feeds
from tests.cli.conftest import recntk  # noqa: F401

ROWS = np.float32([[1, 0.9, 0, 0, 900, 900], [1, 0.5, 10, 10, 50, 50], [2, 0.5, 60, 60, 90, 90], [1, 0.2, 5, 5, 9, 9]])
FORMS = {
    "rows": lambda rows: [rows, rows[:, 2:3].astype(np.int32), np.int32([len(rows)])],
    "apart": lambda rows: [rows[None, :, 2:], rows[None, :, 0].astype(np.int64), rows[None, :, 1]],
}


def check(form, got):
    return check_results(map(Pair, "abc", FORMS[form](got), FORMS[form](ROWS)), "here")


@pytest.mark.parametrize("form", FORMS)
def test_only_detections_that_tie_may_change_places(form):
    assert check(form, ROWS[[0, 2, 1, 3]]) == 0
    with pytest.raises(CheckFailed):
        check(form, ROWS[[1, 0, 2, 3]])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("column", "change"), [(0, 1), (1, 0.1), (3, 2)], ids=["class", "score", "box"])
def test_a_wrong_detection_among_ties_is_refused(form, column, change):
    got = ROWS[[0, 2, 1, 3]]
    got[1, column] += change
    with pytest.raises(CheckFailed):
        check(form, got)


def test_the_rows_of_a_classifier_keep_their_order():
    scores = np.float32([[0.1, 0.2, 0.3, 0.4], [0.4, 0.2, 0.3, 0.1]])
    with pytest.raises(CheckFailed):
        check_results([Pair("y", scores[::-1], scores)], "here")


def model_of(inputs, body):
    header = '<ir_version: 8, opset_import: ["": 18]>'
    return onnx.parser.parse_model(f"{header} g ({inputs}) => (float[batch, 3, H, W] y) {{ {body} }}")


def test_a_form_that_is_right_for_one_size_only_is_refused(recntk):  # noqa: F811
    cut = "s = Constant<value_ints=[0]>() e = Constant<value_ints=[40]>() a = Constant<value_ints=[3]>()"
    bodies = "y = Relu(x)", f"{cut} y = Slice(x, s, e, a)"
    for name, body in zip(["whole.onnx", "narrow.onnx"], bodies, strict=True):
        onnx.save(model_of("float[batch, 3, h, w] x", body), name)
    recntk("compare whole.onnx whole.onnx")
    assert "has the shape" in recntk("compare whole.onnx narrow.onnx", status=1)


def test_a_tie_for_the_last_place_may_go_either_way():
    best = "k = Constant<value_ints=[3]>() top, places = TopK<axis=0>(scores, k) y = Gather(boxes, places)"
    ports = "(float[9] scores, float[9, 4] boxes) => (float[3] top, float[3, 4] y)"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> g {ports} {{ {best} }}')
    feeds = {"scores": np.float32([0.9, *[0.5] * 7, 0.4]), "boxes": np.arange(36, dtype=np.float32).reshape(9, 4)}
    top = np.float32([0.9, 0.5, 0.5])
    check_onnx(model, [Case(feeds, [top, feeds["boxes"][[0, 7, 5]]])])
    for boxes in (feeds["boxes"][[0, 7, 8]], feeds["boxes"][[0, 7, 5]] + [[0], [0], [1]]):
        with pytest.raises(CheckFailed):
            check_onnx(model, [Case(feeds, [top, boxes])])


def test_a_detector_is_told_the_size_of_each_trial():
    trials = trial_feeds(model_of("float[batch, 3, h, w] x, float[batch, 2] im_shape", "y = Relu(x)").graph)
    assert len({feeds["x"].shape for feeds in trials}) == 3
    assert all((feeds["im_shape"] == feeds["x"].shape[2:]).all() for feeds in trials)
