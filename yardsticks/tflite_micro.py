"""Random int8 layers, compiled and run beside TFLite Micro itself. It needs `pip install --pre tflite-micro`.

    python yardsticks/tflite_micro.py [--models N] [--record]

Each model has about 40 layers with random scales, and every byte of every layer must be equal. --record stores the
first model and TFLite Micro's results for the tests.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
sys.path[0] = str(ROOT)  # This file would hide the package of the same name.

from tflite_micro.python.tflite_micro.runtime import Interpreter  # noqa: E402

from recntk.c import compile_model, load  # noqa: E402
from tests.tflite.writing import every_layer  # noqa: E402

SAMPLES = 4


def in_tflite_micro(w, inputs):
    """Each output, stacked over the samples."""
    interpreter, rows = Interpreter.from_bytes(w.content(), arena_size=1 << 20), []
    for sample in zip(*inputs):
        for place, values in enumerate(sample):
            interpreter.set_input(values, place)
        interpreter.invoke()
        rows.append([interpreter.get_output(place).copy() for place in range(len(w.outputs))])
    return [*map(np.stack, zip(*rows))]


def compiled(w, inputs, folder):
    """The same from our build."""
    (folder / "net.tflite").write_bytes(w.content())
    model = load(compile_model(folder / "net.tflite", folder / "net", check=False).folder)
    reals = [(x - np.float32(w.grids[at][1])) * np.float32(w.grids[at][0]) for x, at in zip(inputs, w.inputs)]
    outputs = map(np.stack, zip(*(model.predict(*sample) for sample in zip(*reals))))
    return [np.rint(y / w.grids[at][0]) + w.grids[at][1] for y, at in zip(outputs, w.outputs)]


def main():
    """Print each layer that differs, and the count of those that do not."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", type=int, default=10)
    parser.add_argument("--record", action="store_true")
    arguments, same = parser.parse_args(), []
    for seed in range(arguments.models):
        w = every_layer(seed)
        shuffled = [w.random.permutation(256) - 128 for _ in range(SAMPLES)]
        inputs = [w.bytes(SAMPLES, *w.shapes[w.x]), np.int8(shuffled)[:, None]]
        expected = in_tflite_micro(w, inputs)
        if arguments.record and seed == 0:
            given, wanted = (np.hstack([x.reshape(SAMPLES, -1) for x in side]) for side in (inputs, expected))
            model = np.frombuffer(w.content(), np.uint8)
            np.savez_compressed(ROOT / "tests/tflite/every_layer.npz", model=model, inputs=given, outputs=wanted)
        with tempfile.TemporaryDirectory() as work:
            for at, got, want in zip(w.outputs, compiled(w, inputs, Path(work)), expected):
                same.append(np.array_equal(got, want))
                if not same[-1]:
                    print(f"model {seed}, t{at}: {np.sum(got != want)} bytes differ, by up to {abs(got - want).max()}")
    print(f"{sum(same)} of {len(same)} layers are exact")
    return not all(same)


if __name__ == "__main__":
    sys.exit(main())
