"""A float64 input gets all the digits in its file, and everything else sees float32."""

import pickle
import struct

import numpy as np
import pytest

import cntk as C
from cntk._native import scalar_loops
from cntk.io import CBFDeserializer, MinibatchSource, MinibatchSourceFromData, StreamInformation, UserDeserializer
from tests.readers.helpers import put, text

TIMES = [1700000001 + 0.1 * i for i in range(12)]


def as_float64(data):
    x = C.sequence.input_variable(data.shape[-1], dtype=np.float64, is_sparse=data.is_sparse)
    return np.concatenate((x * 1).eval({x: data})).ravel().tolist()


def times(folder, **options):
    content = "".join(f"{i // 3} |x {time!r} |y 0:{time!r}\n" for i, time in enumerate(TIMES))
    return MinibatchSource(text(put(folder / "a.ctf", content), x=1, y=-1), max_sweeps=1, randomize=False, **options)


@pytest.mark.parametrize("form", ["interpreted", "compiled"])
def test_numbers_are_those_of_python_to_the_last_bit(tmp_path, monkeypatch, form):
    monkeypatch.setattr(scalar_loops.Loop, "suited_to", lambda loop, _: getattr(loop, form))
    random = np.random.default_rng(0)
    values = (random.normal(size=200) * 10.0 ** random.integers(-12, 17, 200)).tolist()
    words = [style % value for value in values for style in ("%r", "%.3f", "%+.8E", "%.14g", "%d")]
    words += [".5", "-.5", "5.", "1e300", "4e-320", "9007199254740993", "0." + "3" * 400]
    source = MinibatchSource(text(put(tmp_path / "a.ctf", "|x " + " ".join(words)), x=len(words)))
    assert as_float64(source.next_minibatch(1)[source["x"]]) == [float(word) for word in words]


@pytest.mark.parametrize("name", "xy")
@pytest.mark.parametrize("length", [0, 2])
def test_minibatches_have_them_at_once_or_after_the_source_is_gone(tmp_path, name, length):
    def minibatches():
        source = times(tmp_path, truncation_length=length)
        while minibatch := source.next_minibatch(3):
            assert minibatch[source[name]].data.dtype == np.float32
            yield minibatch[source[name]]

    assert [time for data in minibatches() for time in as_float64(data)] == TIMES
    assert [time for data in list(minibatches()) for time in as_float64(data)] == TIMES


def test_digits_that_are_out_of_reach_are_reported(tmp_path):
    source = times(tmp_path)
    data = source.next_minibatch(3)[source["x"]]
    put(tmp_path / "a.ctf", "0 |x 1 |y 0:1\n" * 3)
    for each in pickle.loads(pickle.dumps(data)), data:
        with pytest.warns(UserWarning, match="only the digits of float32"):
            assert as_float64(each) == [1700000000] * 3


def test_binary_files_arrays_and_chunks_keep_them_too(tmp_path):
    class Chunks(UserDeserializer):
        def stream_infos(self):
            return [StreamInformation("x", 0, "dense", np.float64, (1,))]

        def num_chunks(self):
            return 1

        def get_chunk(self, chunk_id):
            return {"x": np.array([[1700000001.0]])}

    head = b"nib_ktnc" + struct.pack("<IIId", 1, 1, 1, 1700000001)
    table = b"nib_ktnc" + struct.pack("<IIBI1sBIqIIq", 1, 1, 0, 1, b"x", 1, 1, 12, 1, 1, len(head))
    binary = CBFDeserializer(put(tmp_path / "a.cbf", head + table))
    arrays = MinibatchSourceFromData({"x": np.array([[1700000001]])})
    for source in MinibatchSource(binary), MinibatchSource(Chunks()), arrays:
        assert as_float64(source.next_minibatch(1)[source["x"]]) == [1700000001]
