"""What the reader tests share."""

import struct
import tracemalloc

import numpy as np

from cntk.io import CTFDeserializer, MinibatchSource, StreamDef


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def text(path, chunk_bytes=None, **widths):
    """A CTF deserializer whose streams are named after their fields. A negative width means sparse."""
    deserializer = CTFDeserializer(path, {name: StreamDef(name, abs(n), n < 0) for name, n in widths.items()})
    return deserializer | ({"chunkSizeInBytes": chunk_bytes} if chunk_bytes else {})


def numbered(path, lengths, chunk_bytes=None):
    """Sequences of these lengths, in which every sample is the number of its sequence."""
    return text(put(path, "".join(f"{i} |x {i}\n" * n for i, n in enumerate(lengths))), chunk_bytes, x=1)


def lists(data):
    """The sequences of a MinibatchData as nested lists."""
    return [(one.toarray() if data.is_sparse else one).tolist() for one in data.as_sequences()]


def read_all(deserializers, size=64, **options):
    """For each stream, all sequences of one sweep in the file's order."""
    source, found = MinibatchSource(deserializers, **{"randomize": False, "max_sweeps": 1, **options}), {}
    while minibatch := source.next_minibatch(size):
        for info, data in minibatch.items():
            found.setdefault(info.name, []).extend(lists(data))
    return found


def numbers(source, size, *partition):
    """The first value of each sequence of the next minibatch."""
    minibatch = source.next_minibatch(size, None, None, *partition)
    return [int(one.flat[0]) for one in minibatch[source["x"]].as_sequences()] if minibatch else []


def drain(source, size, *partition):
    return list(iter(lambda: numbers(source, size, *partition), []))


def feature_file(frames, order=">"):
    frames = np.asarray(frames)
    return (
        struct.pack(order + "iihh", len(frames), 100000, 4 * frames.shape[1], 9) + frames.astype(order + "f4").tobytes()
    )


def mutations(data, count, seed):
    """Copies of a file that are cut short, or have a few bytes overwritten, dropped or doubled."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        at, size = random.integers(len(data)), random.integers(1, 5)
        noise = [random.bytes(size), b"\xff" * size, b"\xff\xff\xff\x7f", b"\0" * size, b"", data[at : at + size] * 2]
        kind = random.integers(len(noise) + 1)
        yield data[:at] if kind == len(noise) else data[:at] + noise[kind] + data[at + size :]


def count_refusals(path, count, seed, read):
    """How many damaged copies of a file `read(number)` refuses by name. None may make it allocate much."""
    refusals = 0
    tracemalloc.start()
    try:
        for number, damaged in enumerate(mutations(path.read_bytes(), count, seed)):
            put(path, damaged)
            try:
                read(number)
            except ValueError as error:
                assert path.name in str(error)
                refusals += 1
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()
    return refusals
