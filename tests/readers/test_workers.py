"""However the number of workers changes, each frame is read once in each sweep."""

import collections
import random

import numpy as np
import pytest

from cntk._readers.sampler import with_all_positions
from tests.readers import record_orders

WANTED = {number: 2 * length for number, length in enumerate(record_orders.LENGTHS)}
SETTINGS = ["in order", "shuffled", "window of chunks", "window of samples", "truncated"]


def read(source, workers, rank, steps, frames):
    for _ in range(steps):
        for data in source.next_minibatch(12, None, None, workers, rank).values():
            frames.update(np.concatenate(data.as_sequences()).astype(int).ravel().tolist())


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("kind", ["file", "user"])
def test_a_job_goes_on_with_any_number_of_workers(tmp_path, kind, setting):
    dice = random.Random(kind + setting)
    for _ in range(6):
        frames, states = collections.Counter(), []
        for is_last in False, False, False, True:
            workers, before, states = dice.randint(1, 4), states, []
            for rank in range(workers):
                source = record_orders.open_source(tmp_path, kind, setting)
                if before:
                    own = before[rank if rank < len(before) else 0]
                    source.current_position = own if len(before) == workers else with_all_positions(own, before)
                read(source, workers, rank, 70 if is_last else dice.randint(1, 5), frames)
                states.append(source.current_position)
        assert frames == WANTED


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("kind", ["file", "user"])
def test_workers_that_have_all_read_the_same_share_the_rest(tmp_path, kind, setting):
    frames = collections.Counter()
    for rank in range(3):
        source = record_orders.open_source(tmp_path, kind, setting)
        read(source, 1, 0, 3, collections.Counter() if rank else frames)
        for _ in range(40):
            read(source, 3, rank, 1, frames)
            source.current_position = source.current_position
    assert frames == WANTED


def test_positions_are_found_wherever_a_script_has_put_them():
    saved = [{"epoch": 3, "readers": [{"minibatchSourcePosition": position}]} for position in (5, 9)]
    pooled = {"worker.0.minibatchSourcePosition": 5, "worker.1.minibatchSourcePosition": 9}
    assert with_all_positions(saved[0], saved) == {"epoch": 3, "readers": [{"minibatchSourcePosition": 5, **pooled}]}
