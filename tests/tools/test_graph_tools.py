import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import cntk as C
from cntk import layers as L
from tests.helpers import assert_close, noise

AWKWARD = 'a"]; b [label="<i>&amp;\\N\\'


def small_model(name="top"):
    return L.Sequential([L.Dense(4, C.relu, name="hidden"), L.Dense(2, name=name)])(C.input_variable(3, name="x")) * 2


def is_op(op_name):
    return lambda item: getattr(item, "op_name", None) == op_name


def test_searches_open_blocks_on_request():
    model = small_model()
    assert [len(C.logging.depth_first_search(model, is_op("Times"), depth)) for depth in (0, -1)] == [0, 2]
    assert [output.name for output in C.logging.get_node_outputs(model)] == ["", "top", "hidden"]
    assert C.logging.find_by_uid(model, model.top.uid) is C.logging.find_by_name(model.output, "top")
    assert C.logging.find_by_uid(model, "none") is None


def test_plot_lists_ops_and_writes_dot(tmp_path):
    lines = C.logging.plot(small_model(), tmp_path / "model.dot").split(";")[:-1]
    assert [line.split("(")[0].strip() for line in lines] == ["Dense", "Dense", "ElementTimes"]
    assert 'label="Dense\\nhidden"' in (tmp_path / "model.dot").read_text()
    with pytest.raises(ValueError, match=r"model\.gif"):
        C.logging.plot(small_model(), tmp_path / "model.gif")


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_names_stay_text_in_an_image(tmp_path):
    pytest.importorskip("graphviz")
    C.logging.plot(small_model(AWKWARD), tmp_path / "model.svg")
    assert AWKWARD in ElementTree.parse(tmp_path / "model.svg").getroot().itertext()


def test_drawing_and_the_notebook_table_do_not_load_torch(tmp_path):
    script = (
        "import sys, cntk as C; m = C.layers.Dense(2)(C.input_variable(3)) * 2; m._repr_html_();"
        "C.logging.plot(m, sys.argv[1]); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "m.dot"], text=True).strip() == "False"


def test_a_notebook_shows_the_layers():
    table = ElementTree.fromstring(small_model(AWKWARD)._repr_html_())
    rows = [[cell.text for cell in row] for row in table.iter("tr")]
    assert rows[1:3] == [["Dense", "hidden", "[4]", "16"], ["Dense", AWKWARD, "[2]", "10"]]
    assert rows[-1] == ["Total", None, None, "26"]
    assert "LSTM" in L.Recurrence(L.LSTM(2))._repr_html_()


def test_a_notebook_shortens_a_long_model():
    assert "101 more" in L.For(range(301), lambda: C.relu)._repr_html_()


def test_convert_reaches_into_blocks_and_loops():
    def build(activation):
        C.cntk_py.reset_random_seed(0)
        with C.default_options(activation=activation):
            return L.Sequential([L.Dense(3), activation, L.Recurrence(L.GRU(2), return_full_state=True)])(x)

    x, data = C.sequence.input_variable(2), [noise(4, 2), noise(2, 2)]
    model = build(C.tanh)
    before = model.eval(data)
    converted = C.misc.convert(model, is_op("Tanh"), lambda op: C.softsign(op.inputs[0]))
    assert_close(converted.eval({x: data}), build(C.softsign).eval(data))
    assert converted.parameters == model.parameters
    assert_close(model.eval(data), before)
    assert C.misc.convert(model, is_op("Sin"), C.cos) is model


def test_convert_may_wrap_an_op_or_replace_one_of_several_outputs():
    x = C.input_variable(2)
    model = C.combine(C.abs(C.abs(x) - 1), x + 1)
    converted = C.misc.convert(model, is_op("Abs"), lambda op: op * 2)
    assert_close(list(converted(noise(1, 2))), [2 * np.abs(2 * np.abs(noise(1, 2)) - 1), noise(1, 2) + 1])
    with pytest.raises(ValueError, match="2 outputs"):
        C.misc.convert(model, is_op("Abs"), lambda op: C.combine(op, x))
