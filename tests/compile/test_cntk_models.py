import numpy as np
import pytest

import cntk as C
from recntk.c import compile_model, load
from tests.helpers import assert_close, noise

pytestmark = pytest.mark.usefixtures("quick_compiler")


def assert_streams(model, frames, folder):
    model.save(str(folder / "net.model"))
    assert compile_model(folder / "net.model", folder / "out").is_recurrent
    compiled = load(folder / "out")
    for _ in range(2):
        assert_close(np.array([compiled.predict(frame).ravel() for frame in frames]), model.eval([frames])[0])
        compiled.reset()


@pytest.mark.parametrize("cell", [C.layers.LSTM, C.layers.GRU])
def test_a_recurrence_runs_a_frame_at_a_time(tmp_path, cell):
    model = C.layers.Dense(2)(C.layers.Recurrence(cell(4))(C.sequence.input_variable(3)))
    assert_streams(model, noise(5, 3), tmp_path)


def test_criteria_are_left_out_and_a_layer_can_be_chosen(tmp_path):
    x, labels = C.sequence.input_variable(3, name="x"), C.sequence.input_variable(2, name="labels")
    hidden = C.layers.Dense(4, C.tanh, name="hidden")(x)
    z = C.layers.Dense(2, name="z")(hidden)
    C.combine([C.cross_entropy_with_softmax(z, labels), z]).save(str(tmp_path / "net.model"))
    for nodes, layer in ((), z), (["hidden"], hidden):
        result = compile_model(tmp_path / "net.model", tmp_path / "out", nodes=nodes)
        assert (list(result.inputs), list(result.outputs)) == (["x"], [layer.name])
        assert_close(load(tmp_path / "out").predict(noise(3)).ravel(), layer.eval([noise(3)[None]])[0][0])


def looped(x, steps):
    earlier = C.placeholder()
    state = C.tanh(x + C.sequence.past_value(earlier, 0.5, steps))
    return state.replace_placeholders({earlier: state.output})


def test_delays_of_any_length_keep_their_frames(tmp_path):
    x, past = C.sequence.input_variable(2), C.sequence.past_value
    model = C.splice(x - past(x, time_step=4) / 2, past(past(x * 2, noise(2), 7)), looped(past(x, 1, 3), 5))
    assert_streams(model, noise(20, 2), tmp_path)


ACROSS_FRAMES = {
    "future": lambda x: x + C.sequence.future_value(x, time_step=40),
    "future_after_a_recurrence": lambda x: C.sequence.future_value(looped(x, 1), time_step=40),
    "delayed_constant": lambda x: x * C.sequence.past_value(C.sequence.broadcast_as(1, x), 0, 40),
    "first_frames": lambda x: C.sequence.slice(x, 0, 40),
    "last_frames": lambda x: C.sequence.slice(x, -40, 0),
    "largest": lambda x: C.sequence.reduce_max(C.sequence.future_value(x, time_step=40)),
}


@pytest.mark.parametrize("name", ACROSS_FRAMES)
def test_what_needs_other_frames_is_refused_even_without_the_check(tmp_path, name):
    ACROSS_FRAMES[name](C.sequence.input_variable(2)).save(str(tmp_path / "net.model"))
    with pytest.raises(ValueError, match=r"frame at a time.*--input-shape"):
        compile_model(tmp_path / "net.model", tmp_path / "out", check=False)
