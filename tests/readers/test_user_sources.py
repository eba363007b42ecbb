import numpy as np
import pytest
from scipy.sparse import csr_matrix

import cntk as C
from cntk.io import MinibatchSource, MinibatchSourceFromData, StreamInformation, UserDeserializer
from cntk.layers.typing import Sequence, tensor
from tests.readers.helpers import lists, read_all


class Given(UserDeserializer):
    def __init__(self, *chunks):
        super().__init__()
        self.chunks = chunks

    def stream_infos(self):
        return [StreamInformation("x", 0, "dense", np.float32, (2,)), StreamInformation("y", 1, "sparse", "f", (2,))]

    def num_chunks(self):
        return len(self.chunks)

    def get_chunk(self, chunk_id):
        return self.chunks[chunk_id]


EYE = np.eye(2)


def test_chunks_hold_samples_or_sequences_or_nothing():
    samples = {"x": 2 * EYE, "y": csr_matrix(EYE)}
    sequences = {"x": [3 * EYE], "y": [csr_matrix(EYE[1:])]}
    found = read_all(Given(samples, {"x": [], "y": []}, sequences))
    assert found == {"x": [[[2, 0]], [[0, 2]], [[3, 0], [0, 3]]], "y": [[[1, 0]], [[0, 1]], [[0, 1]]]}


@pytest.mark.parametrize(
    ("chunk", "cause"),
    [
        ({"x": EYE}, "the stream 'y'"),
        ({"x": np.eye(3), "y": EYE}, r"shape \(3, 3\) does not fit the stream 'x' of shape \(2,\)"),
        ({"x": EYE, "y": EYE[:1]}, "'x': 2, 'y': 1"),
        ({"x": [EYE[:0]], "y": [EYE]}, "empty sequence"),
    ],
)
def test_a_wrong_chunk_is_named(chunk, cause):
    with pytest.raises(ValueError, match=f"Chunk 1 .*{cause}"):
        read_all(Given({"x": EYE, "y": EYE}, chunk))


def test_an_endless_source_of_empty_chunks_ends():
    assert MinibatchSource(Given({"x": [], "y": []})).next_minibatch(1) == {}


def test_a_user_deserializer_stands_alone():
    with pytest.raises(ValueError, match="one UserDeserializer alone"):
        MinibatchSource([Given(), Given()])


def test_arrays_are_cut_at_the_end_of_a_sweep_and_at_the_limit():
    source = MinibatchSourceFromData({"x": np.arange(5.0)[:, None], "y": csr_matrix(np.eye(5, dtype="f"))}, 7)
    seen = []
    while minibatch := source.next_minibatch(3):
        x, y = minibatch[source.streams.x], minibatch[source["y"]]
        assert y.asarray().indices.tolist() == x.asarray().ravel().tolist()
        seen.append((x.asarray().ravel().tolist(), x.end_of_sweep))
    assert seen == [([0, 1, 2], False), ([3, 4], True), ([0, 1], True)]


def test_sequences_in_memory_fill_a_minibatch_by_samples():
    sequences = [np.full((n, 1), n, "f") for n in (1, 2, 5, 1)]
    source = MinibatchSourceFromData({"x": (sequences, Sequence[tensor]), "y": np.ones((4, 2), "f")})
    assert lists(source.next_minibatch(4)[source["x"]]) == [[[1]], [[2], [2]]]
    state = source.get_checkpoint_state()
    assert state == {"cursor": 2, "total_num_samples": 3}
    for _ in range(2):
        assert source.next_minibatch(4)[source["x"]].num_samples == 5
        source.restore_from_checkpoint(state)


def test_workers_share_arrays_without_overlap():
    sources = [MinibatchSourceFromData({"x": np.arange(7, dtype="f")}, C.io.FULL_DATA_SWEEP) for _ in range(2)]
    seen = [
        number
        for rank, source in enumerate(sources)
        for minibatch in (source.next_minibatch(3, 2, rank) for _ in range(5))
        for data in minibatch.values()
        for number in data.asarray().tolist()
    ]
    assert sorted(seen) == list(range(7))


def test_arrays_of_unequal_lengths_are_refused():
    with pytest.raises(TypeError, match="'x': 2, 'y': 3"):
        MinibatchSourceFromData({"x": np.ones(2), "y": np.ones(3)})
