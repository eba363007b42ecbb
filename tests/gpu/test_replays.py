"""Steps and loops that replay as CUDA graphs give what plain calls give."""

from functools import partial

import numpy as np
import pytest

import cntk as C
from cntk import layers as L
from tests.gpu import jobs
from tests.gpu.jobs import Training
from tests.helpers import assert_close

pytestmark = pytest.mark.filterwarnings("error:A model runs without CUDA graphs")


@pytest.fixture
def count_replays(replays, monkeypatch):
    """Compares what a function gives with graphs and without."""

    def count(compute):
        found, count = compute(), len(replays)
        monkeypatch.delenv("RECNTK_GPU")
        assert_close(found, compute(), 1e-4)
        assert len(replays) == count
        return count

    return count


def same_lengths(step):
    return 3, 5, 2


def dropped():
    return jobs.on_batch(L.Sequential([L.Dense(8), lambda h: C.dropout(h, 0.5, name="drop"), L.Dense(2)]), (3,))


WHOLE = {
    "dense": jobs.dense,
    "normalized": jobs.normalized,
    "dropped": dropped,
    "lstm": partial(jobs.lstm, same_lengths),
    "custom_cells": partial(jobs.custom_cells, same_lengths),
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_step_with_the_same_sizes_is_one_graph_forward_and_one_backward(name, count_replays):
    assert count_replays(lambda: Training(WHOLE[name]).run(7).outcome()) == 8


@pytest.mark.parametrize("job", [jobs.custom_cells, jobs.attention])
def test_cells_replay_though_the_lengths_change(job, count_replays):
    assert count_replays(lambda: Training(job).run(9).outcome()) >= 12


def test_padding_does_not_go_on_with_a_state_that_grows(count_replays):
    def job():
        factor = C.parameter(1, 1e9)
        growing = L.Recurrence(lambda h, x: h * factor + x * 1e-9)
        return jobs.on_sequences(growing, lambda step: (1, 2, 2)[: 2 + step % 2])

    def outcome():
        return Training(job, learner=lambda p: C.sgd(p, 1e-20)).run(6).outcome()

    assert count_replays(outcome) and np.isfinite(outcome()[0])


@pytest.mark.parametrize("name", ["lstm", "custom_cells"])
def test_sequences_go_on_from_a_replay(name, count_replays):
    def outcome():
        training = Training(WHOLE[name]).run(6)
        for step in 7, 8:
            training.trainer.train_minibatch((training.minibatch(step), [False, True, False]))
        return training.outcome()

    assert count_replays(outcome)


def test_changes_between_replays_take_effect(count_replays):
    def outcome():
        normalized, dropping = Training(jobs.normalized).run(6), Training(dropped).run(6)
        for each in *normalized.loss.parameters, normalized.loss.find_by_name("aggregate_count", -1):
            each.value = each.value * np.float32(each.is_parameter / 2)
        dropping.loss.find_by_name("drop").set_attribute("dropoutRate", 0.25)
        return [normalized.run(2).outcome(), dropping.run(2).outcome()]

    assert count_replays(outcome)


def test_evaluation_replays_and_follows_weights_that_have_moved(count_replays):
    def outcome():
        training = Training(jobs.normalized, C.cpu())
        return [[training.loss.eval(training.minibatch(n)) for n in range(5)] for _ in range(2) if training.run(1)]

    assert count_replays(outcome) == 4


HOST_WORK = {
    "sparse": jobs.shared_table,
    "selections": jobs.selections,
    "noise": lambda: jobs.on_batch(lambda x: L.Dense(2)(x + C.random.normal_like(x)), (3,)),
    "user": jobs.user_function,
    "along_time": lambda: jobs.on_sequences(L.SequentialConvolution(2, 2, pad=True), same_lengths),
}


@pytest.mark.parametrize("name", HOST_WORK)
def test_a_step_with_work_on_the_host_is_not_recorded(name, count_replays):
    assert not count_replays(lambda: Training(HOST_WORK[name]).run(6).outcome())
