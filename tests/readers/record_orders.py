"""Writes orders.json when CNTK 2.7 runs it: the minibatches and checkpoints of sources in several settings."""

import json
import os
import tempfile

import numpy as np

import cntk as C
from cntk import cntk_py, io

LENGTHS = [1 + i * i % 5 for i in range(24)]
IN_SAMPLES = {"randomization_window_in_chunks": 0, "randomization_window_in_samples": 30}
SETTINGS = {
    "in order": {"randomize": False},
    "shuffled": {"randomization_seed": 3},
    "window of chunks": {"randomization_window_in_chunks": 3},
    "window of samples": IN_SAMPLES,
    "truncated": {"truncation_length": 3},
}
CASES = [("file", setting, workers) for setting in SETTINGS for workers in (1, 2)]
CASES += [("user", setting, 1) for setting in SETTINGS] + [("user", "in order", 2)]
"""With several workers, 2.7 can crash on a shuffled UserDeserializer."""


class Chunks(io.UserDeserializer):
    def stream_infos(self):
        return [io.StreamInformation("x", 0, "dense", np.float32, (1,))]

    def num_chunks(self):
        return 6

    def get_chunk(self, chunk_id):
        return {"x": [np.full((LENGTHS[i], 1), i, np.float32) for i in range(4 * chunk_id, 4 * chunk_id + 4)]}


def open_source(folder, kind, setting):
    path = os.path.join(str(folder), "numbers.ctf")
    with open(path, "w", newline="\n") as file:  # Chunks are cut by bytes.
        file.writelines("{0} |x {0}\n".format(i) * length for i, length in enumerate(LENGTHS))  # noqa: UP032
    deserializer = io.CTFDeserializer(path, {"x": io.StreamDef("x", 1)})
    deserializer["chunkSizeInBytes"] = cntk_py.DictionaryValue(90)
    return io.MinibatchSource(deserializer if kind == "file" else Chunks(), max_sweeps=2, **SETTINGS[setting])


def record(folder, kind, setting, workers):
    """For the last worker, the sequences of each minibatch (with * at a sweep's end), and the third checkpoint.

    2.7 cannot show truncated sequences, so of those it is the numbers of sequences and of samples, and their sum.
    """
    total = C.reduce_sum(C.sequence.input_variable(1), C.Axis.all_axes())
    source, minibatches, state = open_source(folder, kind, setting), [], None
    while True:
        minibatch = source.next_minibatch(14, None, None, workers, workers - 1)
        if not minibatch:
            return {"minibatches": " | ".join(minibatches), "state": state}
        data = minibatch[source["x"]]
        if setting == "truncated":
            numbers = [data.num_sequences, data.num_samples, total.eval({total.arguments[0]: data})]
        else:
            numbers = data.data.data.asarray()[:, 0, 0]
        minibatches.append(" ".join(str(int(number)) for number in numbers) + "*" * data.end_of_sweep)
        if len(minibatches) == 3:
            state = {key: value for key, value in source.get_checkpoint_state().items() if "." not in key}
        if hasattr(data.data, "erase"):
            data.data.erase()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        rows = [json.dumps([*case, record(scratch, *case)], sort_keys=True) for case in CASES]
    with open(os.path.join(os.path.dirname(os.path.abspath(__file__)), "orders.json"), "w") as output:
        output.write("[\n" + ",\n".join(rows) + "\n]\n")
