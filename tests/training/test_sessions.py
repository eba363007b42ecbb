"""Training sessions, `Function.train` and `Function.test`."""

import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cntk as C
from tests.helpers import assert_close, noise

X = noise(10, 2)
Y = X @ np.array([[2], [-1]], np.float32)


def make_criterion(variable=C.input_variable):
    x, y, weight = variable(2), variable(1), C.parameter((2, 1))
    error = C.times(x, weight) - y
    return C.combine(error * error, C.abs(error)), weight


def make_session(max_samples=30, kind=C.TrainingSession, frequency=None, saving=None, cv=None, test=None):
    criterion, weight = make_criterion()
    epochs = []
    writer = C.logging.TrainingSummaryProgressCallback(10, lambda index, loss, metric, samples: epochs.append(samples))
    trainer = C.Trainer(None, criterion, C.momentum_sgd([weight], 0.5, 0.5), writer)
    return kind(trainer, (X, Y), 4, None, max_samples, frequency, saving, cv, test), trainer, weight, epochs


@pytest.mark.parametrize(
    ("frequency", "samples"),
    [
        (12, [14, 10, 3]),
        ((4, C.DataUnit.minibatch), [14, 13]),
        ((1, C.DataUnit.sweep), [10, 10]),
        (None, [27]),
        (0, []),
    ],
)
def test_summaries_come_as_often_as_asked(frequency, samples):
    session, trainer, _, epochs = make_session(27, frequency=frequency)
    session.train()
    assert (epochs, trainer.total_number_of_samples_seen) == (samples, 27)


def test_cross_validation_sees_all_data_each_time_and_can_stop_training():
    rounds = []

    def callback(index, error, samples, minibatches):
        rounds.append((index, samples, minibatches))
        assert error == pytest.approx(abs(X @ weight.value - Y).mean())
        return index < 1

    _, trainer, weight, _ = make_session()
    with pytest.warns(DeprecationWarning, match=r"source|mb_size"):
        config = C.CrossValidationConfig(
            frequency=10, callback=callback, criterion=trainer.loss_function, source=(X, Y), mb_size=3
        )
    C.training_session(trainer, (X, Y), 4, None, max_samples=100, cv_config=config).train()
    assert (rounds, trainer.total_number_of_samples_seen) == ([(0, 10, 4), (1, 10, 4)], 20)


def test_subclass_chooses_sizes_and_hears_of_everything(tmp_path):
    heard = []

    class Listening(C.TrainingSession):
        def get_minibatch_size(self):
            return 5

        def on_minibatch_end(self):
            return len(heard) < 2

        def on_checkpoint_end(self, index):
            heard.append((index, os.path.exists(tmp_path / f"run{index}.ckp")))

    session, trainer, _, _ = make_session(100, Listening, saving=C.CheckpointConfig(tmp_path / "run", 10, True, True))
    session.train()
    assert (heard, trainer.total_number_of_samples_seen) == ([(0, True), (1, True), (2, True)], 25)


def test_session_that_dies_in_cross_validation_makes_up_for_it(tmp_path):
    def run(name, dies_at=None):
        def callback(index, error, samples, minibatches):
            if index == dies_at:
                raise KeyboardInterrupt
            rounds.append(index)
            trainer.parameter_learners[0].reset_learning_rate(0.1 / (index + 1))

        rounds, saving = [], C.CheckpointConfig(tmp_path / name, 10)
        session, trainer, weight, _ = make_session(saving=saving, cv=C.CrossValidationConfig(None, 10, 1, callback))
        session.train()
        return rounds, weight.value.tolist()

    _, weights = run("whole")
    with pytest.raises(KeyboardInterrupt):
        run("cut", dies_at=1)
    assert run("cut") == ([1, 2], weights)
    assert run("cut") == ([], weights)


def test_session_resumes_from_the_last_whole_checkpoint_and_renews_the_final_one(tmp_path):
    def run(max_samples):
        session, _, weight, epochs = make_session(
            max_samples, saving=C.CheckpointConfig(tmp_path / "a.b", 2, True, True)
        )
        session.train()
        return epochs, weight.value.tolist()

    _, weights = run(30)
    for name in ("a.b", "a.b.ckp", "a.b14.ckp"):
        (tmp_path / name).unlink()
    assert run(30) == ([2], weights)
    epochs, weights = run(40)
    assert (epochs, C.load_model(tmp_path / "a.b").parameters[0].value.tolist()) == ([10], weights)


def test_session_refuses_a_checkpoint_without_a_position_and_changes_nothing(tmp_path):
    session, trainer, weight, _ = make_session(saving=C.CheckpointConfig(tmp_path / "run"))
    trainer.save_checkpoint(tmp_path / "run")
    weight.value += 1
    with pytest.raises(ValueError, match=r"run\.ckp.*not saved by a session"):
        session.train()
    assert weight.value.tolist() == [[1], [1]]


def test_endless_test_source_is_refused_before_training(tmp_path):
    (tmp_path / "data.ctf").write_text("|x 1 2\n")
    source = C.io.MinibatchSource(
        C.io.CTFDeserializer(tmp_path / "data.ctf", C.io.StreamDefs(x=C.io.StreamDef("x", 2)))
    )
    session, trainer, _, _ = make_session(test=C.TestConfig(source))
    with pytest.raises(ValueError, match="Test minibatch source must have a limited"):
        session.train()
    assert trainer.total_number_of_samples_seen == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="The sessions run in forks.")
def test_killed_sessions_resume_to_the_same_weights(tmp_path):
    count = os.environ.get("RECNTK_TEST_KILLS", "4")
    command = [sys.executable, Path(__file__).with_name("interrupted.py"), tmp_path, count]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""})
    assert done.stdout == f"{count} resumed sessions ended alike\n", done.stderr


def test_function_trains_and_tests():
    criterion, weight = make_criterion()
    result = criterion.train(
        (X, Y),
        5,
        parameter_learners=[C.sgd([weight], 1)],
        max_epochs=30,
        callbacks=[C.TestConfig((X, Y + 1), criterion=criterion)],
    )
    assert_close(weight.value, np.array([[2], [-1]]), 1e-3)
    assert [epoch.samples for epoch in result.epoch_summaries] == [10] * 30
    assert result.updates[0].loss == result.epoch_summaries[0].loss > result.updates[-1].loss
    assert result.test_summary == pytest.approx({"metric": 1, "samples": 10}, abs=1e-3)


def test_function_tests_every_frame_of_sequences():
    criterion, _ = make_criterion(C.sequence.input_variable)
    result = criterion.test((np.split(X, [3, 4]), np.split(Y, [3, 4])), 6)
    assert result == pytest.approx({"metric": abs(Y).mean(), "samples": 10})


@pytest.mark.parametrize("is_terminal", [True, False])
def test_bar_shows_only_on_a_terminal_and_lets_lines_through(is_terminal, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stdout", screen)
    monkeypatch.setattr(sys.modules["cntk.train.training_session"], "SECONDS_BEFORE", 0)
    monkeypatch.setattr(os, "environ", {"TERM": "xterm", "COLUMNS": "70"})
    criterion, weight = make_criterion()
    printer = C.logging.ProgressPrinter(tag="bold")
    criterion.train((X, Y), 5, parameter_learners=C.sgd([weight], 0.1), callbacks=printer, max_epochs=2)
    assert sys.stdout is screen
    assert ("5 samples, loss" in screen.getvalue()) == ("\x1b" in screen.getvalue()) == is_terminal
    (line,) = [line for line in screen.getvalue().split("\n") if "Finished Epoch[2]: [bold] loss" in line]
    assert line.endswith("samples/s);")
