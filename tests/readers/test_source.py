import gc
import itertools
import json
import weakref
from pathlib import Path

import numpy as np
import pytest

import cntk as C
from cntk._native import scalar_loops
from cntk._readers import packer
from cntk._readers.ctf import TextDeserializer
from cntk.io import MinibatchSource
from tests.readers import record_orders
from tests.readers.helpers import drain, lists, numbered, numbers, put, read_all, text

RECORDED = json.loads(Path(__file__).with_name("orders.json").read_text())
LENGTHS = record_orders.LENGTHS


@pytest.mark.parametrize(("kind", "setting", "workers", "wanted"), RECORDED)
def test_minibatches_and_checkpoints_are_those_of_cntk(tmp_path, kind, setting, workers, wanted):
    assert record_orders.record(tmp_path, kind, setting, workers) == wanted


@pytest.mark.parametrize("setting", ["window of chunks", "window of samples"])
def test_the_compiled_shuffle_and_small_buffers_give_the_same(tmp_path, monkeypatch, setting):
    wanted = record_orders.record(tmp_path, "file", setting, 1)
    monkeypatch.setattr(scalar_loops.Loop, "suited_to", lambda loop, _: loop.compiled)
    monkeypatch.setattr(packer, "BUFFER_VALUES", 20)
    assert record_orders.record(tmp_path, "file", setting, 1) == wanted


@pytest.mark.parametrize("partition", [(1, 0), (2, 1)])
@pytest.mark.parametrize("setting", ["in order", "shuffled", "window of chunks", "window of samples"])
@pytest.mark.parametrize("kind", ["file", "user"])
def test_a_restored_source_goes_on_as_the_first_did(tmp_path, kind, setting, partition):
    source, states, minibatches = record_orders.open_source(tmp_path, kind, setting), [], []
    while not minibatches or minibatches[-1]:
        states.append(source.get_checkpoint_state())
        minibatches.append(numbers(source, 16, *partition))
    for at in np.random.default_rng(0).permutation(len(states)):
        for restored in (source, record_orders.open_source(tmp_path, kind, setting)):
            restored.current_position = states[at]
            assert drain(restored, 16, *partition) == minibatches[at:-1]


@pytest.mark.parametrize("kind", ["file", "user"])
def test_a_failed_restore_changes_nothing(tmp_path, kind):
    source = record_orders.open_source(tmp_path, kind, "shuffled")
    numbers(source, 9)
    state = source.get_checkpoint_state()
    for wrong in ({"cursor": 3}, dict.fromkeys(state, -1)):
        with pytest.raises(ValueError):
            source.restore_from_checkpoint(wrong)
    assert source.get_checkpoint_state() == state


def test_a_position_within_a_sequence_goes_on_with_the_next(tmp_path):
    source = MinibatchSource(numbered(tmp_path / "a.ctf", [3, 3, 3], 16), randomize=False)
    for position, wanted in ((1, [1]), (4, [2]), (8, [0])):
        source.restore_from_checkpoint({"minibatchSourcePosition": position})
        assert numbers(source, 1) == wanted


@pytest.mark.parametrize("randomize", [False, True])
def test_workers_read_every_sequence_once_whatever_the_sizes(tmp_path, randomize):
    deserializer, seen = numbered(tmp_path / "a.ctf", LENGTHS, 60), []
    for rank in range(3):
        source = MinibatchSource(deserializer, max_sweeps=2, randomize=randomize)
        sizes = itertools.cycle([1, 20, 7])
        while own := numbers(source, next(sizes), 3, rank):
            seen += own
    assert sorted(seen) == sorted(2 * list(range(len(LENGTHS))))


def test_limits(tmp_path):
    deserializer = numbered(tmp_path / "a.ctf", [2, 2, 2])
    assert drain(MinibatchSource(deserializer, 9, randomize=False), 4) == [[0, 1], [2, 0], [1]]
    assert drain(MinibatchSource(deserializer, C.io.FULL_DATA_SWEEP, randomize=False), 1) == [[0], [1], [2]]
    assert MinibatchSource(deserializer).is_infinite()
    assert not MinibatchSource(deserializer, max_sweeps=1).is_infinite()


def test_only_the_window_stays_in_memory(tmp_path, monkeypatch):
    load, loaded = TextDeserializer.load, []

    def watched(self, chunk):
        table = load(self, chunk)
        loaded.append(weakref.ref(table.columns[0].layout.offsets))
        return table

    monkeypatch.setattr(TextDeserializer, "load", watched)
    source = MinibatchSource(numbered(tmp_path / "a.ctf", [2] * 200, 100), 400, randomization_window_in_chunks=3)
    gc.disable()
    try:
        most = max(sum(chunk() is not None for chunk in loaded) for _ in iter(lambda: numbers(source, 6), []))
    finally:
        gc.enable()
    assert len(loaded) > 30
    assert most <= 5


def test_an_error_leaves_the_position(tmp_path):
    source = MinibatchSource(text(put(tmp_path / "a.ctf", "|x 1\n|x 2\n|x ?\n"), 10, x=1), randomize=False)
    assert numbers(source, 1) == [1]
    for _ in range(2):
        with pytest.raises(ValueError, match="line 3"):
            source.next_minibatch(2)
    assert numbers(source, 1) == [2]


def test_minibatch_data_feeds_a_function(tmp_path):
    source = MinibatchSource(numbered(tmp_path / "a.ctf", [1, 3, 2]), randomize=False)
    x = C.sequence.input_variable(1)
    minibatch = source.next_minibatch(6, {x: source.stream_info(x)})
    data = minibatch[x]
    assert (data.shape, data.num_sequences, data.num_samples, data.end_of_sweep) == ((3, 3, 1), 3, 6, True)
    assert data.data.mask.tolist() == [[2, 0, 0], [2, 1, 1], [2, 1, 0]]
    assert C.sequence.reduce_sum(x).eval(minibatch).ravel().tolist() == [0, 3, 4]


def test_truncated_sequences_carry_their_state(tmp_path):
    source = MinibatchSource(numbered(tmp_path / "a.ctf", LENGTHS), max_sweeps=1, truncation_length=2)
    x = C.sequence.input_variable(1)
    count = C.layers.Recurrence(C.plus)(x * 0 + 1)
    steps = {}
    while minibatch := source.next_minibatch(6, {x: source["x"]}):
        for piece, counted in zip(lists(minibatch[x]), count.eval(minibatch), strict=True):
            steps.setdefault(piece[0][0], []).extend(counted.ravel().tolist())
    assert steps == {i: list(range(1, length + 1)) for i, length in enumerate(LENGTHS)}


def test_truncation_loses_no_frame_when_the_size_changes(tmp_path):
    source, frames = MinibatchSource(numbered(tmp_path / "a.ctf", LENGTHS), max_sweeps=1, truncation_length=2), 0
    for size in itertools.cycle([8, 2, 4]):
        if not (minibatch := source.next_minibatch(size)):
            break
        frames += minibatch[source["x"]].num_samples
    assert frames == sum(LENGTHS)


@pytest.mark.parametrize("kind", ["file", "user"])
def test_a_restored_truncated_source_loses_no_frame(tmp_path, kind):
    def rest_of(source):
        return [lists(data) for minibatch in iter(lambda: source.next_minibatch(9), {}) for data in minibatch.values()]

    for count in (1, 7, 15):
        source, restored = (record_orders.open_source(tmp_path, kind, "truncated") for _ in range(2))
        for _ in range(count):
            source.next_minibatch(9)
        restored.restore_from_checkpoint(source.get_checkpoint_state())
        assert restored.get_checkpoint_state() == source.get_checkpoint_state()
        assert rest_of(restored) == rest_of(source) != []


def test_files_are_joined_by_key(tmp_path):
    first = text(put(tmp_path / "a.ctf", "7 |x 7\n18446744073709551615 |x 1\n3 |x 3\n5 |x 5\n"), 10, x=1)
    second = text(put(tmp_path / "b.ctf", "05 |y 50\n05 |y 51\n18446744073709551615 |y 10\n7 |y 70\n"), 10, y=1)
    with pytest.warns(UserWarning, match=r"1 of the 4 sequences of .*a\.ctf are skipped .*b\.ctf .* '3'"):
        assert read_all([first, second]) == {"x": [[[7]], [[1]], [[5]]], "y": [[[70]], [[10]], [[50], [51]]]}
    with pytest.raises(ValueError, match="no sequence key in common"):
        read_all([first, text(put(tmp_path / "b.ctf", "|y 1\n"), y=1)])
    with pytest.raises(ValueError, match="name of its own"):
        read_all([first, first])


@pytest.mark.parametrize(
    "options",
    [
        {"max_samples": 5, "max_sweeps": 1},
        {"randomization_window_in_samples": 5},
        {"frame_mode": True, "truncation_length": 2},
        {"max_samples": -1},
        {"max_sweeps": 1.5},
    ],
)
def test_options_that_cannot_hold_are_refused(tmp_path, options):
    with pytest.raises((ValueError, RuntimeError), match=r"max_s|window|frame_mode"):
        MinibatchSource(numbered(tmp_path / "a.ctf", [1]), **options)


def test_wrong_requests_are_refused(tmp_path):
    source = MinibatchSource(numbered(tmp_path / "a.ctf", [1]))
    for arguments in ((0,), (1, {"x": "x"}), (1, None, None, 2, 2)):
        with pytest.raises(ValueError):
            source.next_minibatch(*arguments)
    with pytest.raises(RuntimeError, match=r"'y'; the source has \[x"):
        source["y"]
    with pytest.raises(NotImplementedError, match="HTKMLFDeserializer"):
        C.io.LatticeDeserializer("lattices", {})


def test_older_spellings_work_and_warn(tmp_path):
    deserializer = numbered(tmp_path / "a.ctf", [1, 2, 1])
    with pytest.deprecated_call(match="epoch_size"):
        assert drain(MinibatchSource(deserializer, epoch_size=3, randomize=False), 9) == [[0, 1]]
    with pytest.deprecated_call(match="StreamConfiguration"):
        streams = [C.io.StreamConfiguration("x", 1)]
    with pytest.deprecated_call(match="text_format_minibatch_source"):
        assert drain(C.io.text_format_minibatch_source(tmp_path / "a.ctf", streams, 3, False), 9) == [[0, 1]]
    bare = C.io.CTFDeserializer(tmp_path / "a.ctf")
    with pytest.deprecated_call(match="map_input"):
        bare.map_input("features", dim=1, alias="x")
    (data,) = MinibatchSource(bare, randomize=False).next_minibatch(3).values()
    with pytest.deprecated_call(match="mask"):
        assert data.mask.tolist() == [[2, 0], [2, 1]]
    with pytest.deprecated_call(match="value"):
        assert [one.tolist() for one in data.value] == [[[0]], [[1], [1]]]


def test_native_names_that_scripts_use(tmp_path):
    source = MinibatchSource(numbered(tmp_path / "a.ctf", [1] * 9), randomize=False)
    requests = [(2,), (1, C.cpu()), (0, 1), (0, 4, 2, 1, C.cpu())]
    found = [source.get_next_minibatch(*sizes)[source["x"]].asarray().ravel().tolist() for sizes in requests]
    assert found == [[0, 1], [2], [3], [5, 7]]
    with pytest.raises(ValueError, match="never in sequences"):
        source.get_next_minibatch(2, 0)

    x = C.input_variable(2)
    arrays, streams = C.TrainingSession._sanitize_minibatch_source(np.ones((3, 2), np.float32), None, -x, False)
    assert arrays.next_minibatch(9)[streams[x]].num_samples == arrays._num_samples == 3
    assert not arrays.next_minibatch(9)


def test_truncation_names_a_sequence_whose_streams_differ_in_length(tmp_path):
    source = MinibatchSource(text(put(tmp_path / "a.ctf", "0 |x 1 |y 1\n0 |x 2\n"), x=1, y=1), truncation_length=2)
    with pytest.raises(ValueError, match=r"a\.ctf: .*'x' has 2, 'y' has 1"):
        source.next_minibatch(2)
