import io
import json
import re

import numpy as np
import pytest

import cntk as C
from cntk import debugging
from cntk import layers as L
from tests.helpers import assert_close, noise


def stepped(commands):
    """The nodes at which the debugger stopped during a backward pass, and all that it wrote."""
    x = C.input_variable(2, name="x")
    model, out = C.exp(C.negate(x * C.parameter(2, 3, name="w"), name="minus"), name="top"), io.StringIO()
    watched = debugging.debug_model(model, io.StringIO("".join(f"{line}\n" for line in commands)), out)
    assert_close(watched.grad({x: noise(1, 2)}, model.parameters), model.grad({x: noise(1, 2)}, model.parameters))
    return re.findall(r"uid '([A-Za-z]+)\d+'\n\[CNTK (\w+)", out.getvalue()), out.getvalue()


@pytest.mark.parametrize(
    ("commands", "stops"),
    [
        (["c"], []),
        (["n", "n"], [("Parameter", "forward"), ("ElementTimes", "forward")]),
        (["n 3"], [("Negate", "forward")]),
        (["u top", "u minus"], [("Exp", "forward"), ("Negate", "backward")]),
        (["u b"], [("Exp", "backward")]),
        (["u lambda data, node: np.all(data == 3)"], [("Parameter", "forward")]),
    ],
)
def test_commands_choose_the_next_stop(commands, stops):
    assert stepped(commands)[0] == [("Input", "forward"), *stops]


def test_the_prompt_prints_helps_and_quits():
    written = stepped(["n", "", "p", "u nowhere", "what"])[1]
    assert "Value of shape (2,):\n[3. 3.]" in written
    assert "no node called 'nowhere'" in written
    assert written.count(debugging.DEBUG_USAGE) == 2
    with pytest.raises(SystemExit):
        stepped(["q"])


def test_a_watched_model_trains_like_the_original():
    def trained(wrap):
        C.cntk_py.reset_random_seed(0)
        x = C.sequence.input_variable(5, is_sparse=True)
        model = L.Sequential([L.Embedding(3), L.BatchNormalization(), L.Fold(L.LSTM(2)), L.Dense(1)])(x)
        trainer = C.Trainer(None, C.square(wrap(model) - 1), C.sgd(model.parameters, 0.1))
        trainer.train_minibatch({x: C.Value.one_hot([[1, 2, 4], [0]], 5)})
        return [leaf.value for leaf in (*model.parameters, *model.constants)]

    watched = trained(lambda model: debugging.debug_model(model, io.StringIO(), io.StringIO()))
    assert_close(watched, trained(lambda model: model))


def test_a_dump_shows_the_inside_of_layers(capsys):
    debugging.dump_function(L.Dense(2, name="top")(C.input_variable(3, name="x")), "model")
    first, *lines = capsys.readouterr().out.splitlines()
    assert first == "model: top: Dense(x: Tensor[3]) -> Tensor[2]"
    assert re.findall(r"= (\w+)\(", "".join(lines)) == ["Times", "Plus", "Dense"]


def test_the_trace_level_prints_programs(capsys):
    debugging.set_computation_network_trace_level(1)
    try:
        C.exp(C.input_variable(2)).eval(noise(1, 2))
    finally:
        debugging.set_computation_network_trace_level(0)
    assert "%1 = Exp(%0) [2]" in capsys.readouterr().err


def test_node_timing_counts_each_step_of_a_loop(capsys):
    x = C.sequence.input_variable(2, needs_gradient=True)
    model = L.Recurrence(lambda h, x: C.sin(h + x, name="wave"))(C.cos(x, name="once"))
    debugging.set_node_timing(True)
    try:
        model.grad([noise(5, 2)])
    finally:
        debugging.set_node_timing(False)
    model.print_node_timing()
    rows = {row[-1]: row for row in map(str.split, capsys.readouterr().out.splitlines())}
    assert (rows["wave"][0], rows["once"][0]) == ("5", "1")
    assert np.all(np.array(rows["wave"][1:3], float) > 0)
    model.print_node_timing()
    assert "No op has been timed" in capsys.readouterr().out


def test_the_profiler_counts_phases_while_enabled(tmp_path):
    model = L.Dense(1)(C.input_variable(2))
    trainer, method = C.Trainer(model, C.square(model), C.sgd(model.parameters, 0.1)), C.Trainer.train_minibatch
    debugging.enable_profiler()
    debugging.start_profiler(tmp_path, reserve_mem=1000)
    for switch in (debugging.disable_profiler, debugging.enable_profiler) * 2:
        switch()
        trainer.train_minibatch(noise(2, 2))
    debugging.stop_profiler()
    timeline, summary = (path.read_text() for path in sorted(tmp_path.iterdir()))
    counts = dict(re.findall(r"(?m)^([a-z ]+?) +(\d+) ", summary))
    assert counts == dict.fromkeys(["train minibatch", "forward", "backward", "update parameters"], "2")
    assert 0 < len(json.loads(timeline)) < 8
    assert C.Trainer.train_minibatch is method


def test_a_legacy_file_holds_the_model(tmp_path):
    model = L.Dense(2, C.tanh)(C.input_variable(3))
    debugging.save_as_legacy_model(model, tmp_path / "old.dnn")
    assert (tmp_path / "old.dnn").read_bytes().startswith("BCN".encode("utf-16-le"))
    assert_close(np.ravel(C.load_model(tmp_path / "old.dnn").eval(noise(1, 3))), model.eval(noise(1, 3)).ravel())
