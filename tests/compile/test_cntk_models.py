import numpy as np
import pytest

import cntk as C
from recntk.c import compile_model, load
from tests.helpers import assert_close, noise

pytestmark = pytest.mark.usefixtures("quick_compiler")


@pytest.mark.parametrize("cell", [C.layers.LSTM, C.layers.GRU])
def test_a_recurrence_runs_a_frame_at_a_time(tmp_path, cell):
    model = C.layers.Dense(2)(C.layers.Recurrence(cell(4))(C.sequence.input_variable(3)))
    model.save(str(tmp_path / "steps.model"))
    assert compile_model(tmp_path / "steps.model", tmp_path / "out").is_recurrent
    compiled, frames = load(tmp_path / "out"), noise(5, 3)
    for _ in range(2):
        assert_close(np.array([compiled.predict(frame).ravel() for frame in frames]), model.eval([frames])[0])
        compiled.reset()


def test_criteria_are_left_out_and_a_layer_can_be_chosen(tmp_path):
    x, labels = C.sequence.input_variable(3, name="x"), C.sequence.input_variable(2, name="labels")
    hidden = C.layers.Dense(4, C.tanh, name="hidden")(x)
    z = C.layers.Dense(2, name="z")(hidden)
    C.combine([C.cross_entropy_with_softmax(z, labels), z]).save(str(tmp_path / "net.model"))
    for nodes, layer in ((), z), (["hidden"], hidden):
        result = compile_model(tmp_path / "net.model", tmp_path / "out", nodes=nodes)
        assert (list(result.inputs), list(result.outputs)) == (["x"], [layer.name])
        assert_close(load(tmp_path / "out").predict(noise(3)).ravel(), layer.eval([noise(3)[None]])[0][0])
