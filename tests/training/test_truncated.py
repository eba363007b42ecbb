"""Training on sequences that come in pieces goes on exactly after tests and checkpoints."""

import numpy as np
import pytest

import cntk as C
from cntk._formats.v2.dictionary import read_dictionary, write_dictionary
from cntk._runtime.paths import on_path
from cntk.io import CTFDeserializer, MinibatchSource, StreamDef, StreamDefs
from cntk.layers import GRU, LSTM, Dense, Recurrence, Sequential
from tests.helpers import assert_close, noise


@pytest.fixture
def reader(tmp_path):
    lines = [f"{i} |x {np.sin(i + t)} {np.cos(t)} |y {t % 3}\n" for i in range(12) for t in range(4 + 5 * i % 13)]
    (tmp_path / "a.ctf").write_text("".join(lines))
    streams = StreamDefs(x=StreamDef("x", 2), y=StreamDef("y", 1))
    return lambda **options: MinibatchSource(
        CTFDeserializer(tmp_path / "a.ctf", streams), truncation_length=3, **options
    )


def make_trainer():
    C.cntk_py.reset_random_seed(0)
    x, y = C.sequence.input_variable(2, name="x"), C.sequence.input_variable(1, name="y")
    joined = C.splice(x, C.sequence.past_value(x, time_step=4))
    z = Sequential([Recurrence(LSTM(4)), Recurrence(GRU(3)), Dense(1)])(joined)
    return C.Trainer(z, (C.squared_error(z, y), C.abs(z - y)), C.momentum_sgd(z.parameters, 0.1, 0.5))


def feed(source):
    return source.next_minibatch(9, {"x": source["x"], "y": source["y"]})


def weights(trainer):
    return [parameter.value.tobytes() for parameter in trainer.model.parameters]


def run_session(reader, samples, **configs):
    trainer, source = make_trainer(), reader()
    streams = {argument: source[argument.name] for argument in trainer.loss_function.arguments}
    C.training_session(trainer, source, 9, streams, max_samples=samples, **configs).train()
    return weights(trainer)


@pytest.mark.parametrize("path", ["interpreter", "tuned", "native"])
def test_a_resumed_session_ends_like_one_that_was_not_interrupted(reader, tmp_path, path):
    with on_path(path):
        for samples in 27, 90, 153, 180:
            resumed = run_session(reader, samples, checkpoint_config=C.CheckpointConfig(tmp_path / "run", 9))
        assert resumed == run_session(reader, 180)


def test_cross_validation_changes_nothing(reader):
    config = C.CrossValidationConfig(reader(max_sweeps=1), 18, 6)
    assert run_session(reader, 90, cv_config=config) == run_session(reader, 90)


def test_a_model_that_has_not_seen_a_restored_sequence_begins_it_anew(reader):
    source, restored, x = reader(), reader(), C.sequence.input_variable(2)
    count = Recurrence(C.plus)(x[0] * 0 + 1)
    feed(source)
    restored.restore_from_checkpoint(source.get_checkpoint_state())
    with pytest.raises(RuntimeError, match="has not seen its beginning"):
        count.eval(feed(source)["x"])
    first, second = (count.eval(feed(restored)["x"]) for _ in range(2))
    assert [piece[0, 0] for piece in first] == [1] * len(first)
    assert max(piece[0, 0] for piece in second) == 4


def test_state_carried_by_start_flags_is_saved_and_checked(tmp_path):
    def step(trainer, start):
        trainer.train_minibatch(({"x": noise(2, 3, 2), "y": noise(2, 3, 1)}, [start, start]))
        return [parameter.value for parameter in trainer.model.parameters]

    trainer, restored = make_trainer(), make_trainer()
    step(trainer, True), step(trainer, False)
    trainer.save_checkpoint(tmp_path / "run")
    restored.restore_from_checkpoint(tmp_path / "run")
    assert_close(step(restored, False), step(trainer, False), 0)

    content = read_dictionary(tmp_path / "run.ckp")
    content["recntk.carried"][0]["state"] = noise(1, 2, 7)
    with open(tmp_path / "run.ckp", "wb") as file:
        write_dictionary(file, content)
    with pytest.raises(ValueError, match=r"run\.ckp.*\(1, 2, 7\) does not fit"):
        restored.restore_from_checkpoint(tmp_path / "run")
    assert weights(restored) == weights(trainer)
