"""Uses of a dropout with a seed. `yardsticks/cntk27 seeded_masks.py` records their masks. Runs on Python 3.6."""

import json
import os
import tempfile

import numpy as np

import cntk as C

RECORDED = os.path.join(os.path.dirname(__file__), "seeded_masks.json")
RAGGED = [2, 5, 1, 3, 2]


def mask(model, data):
    value = model.forward({model.arguments[0]: data}, [model.output], {model.output})[1][model.output]
    return "".join("1" if kept else "0" for item in value for kept in np.ravel(item))


def ones(*shape):
    return np.ones(shape, np.float32)


def sequences(lengths):
    return [ones(length, 3) for length in lengths]


def plain(shape=6, rate=0.5, **options):
    return C.dropout(C.input_variable(shape, needs_gradient=True, **options), rate, seed=5)


def twice(model, data):
    return [mask(model, data), mask(model, data)]


def over_frames(make, data):
    return twice(make(C.sequence.input_variable(3, needs_gradient=True)), data)


def frames(x):
    return C.dropout(x, 0.4, seed=7)


def loop(backwards):
    return C.layers.Recurrence(lambda state, x: C.dropout(state + x, 0.4, seed=7), go_backwards=backwards)


def after_a_call(change):
    model = plain()
    first = mask(model, ones(4, 6))
    return [first] + twice(change(model), ones(4, 6))


def reloaded(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save(os.path.join(folder, "model"))
        return C.load_model(os.path.join(folder, "model"))


def restored(model):
    twin = C.dropout(C.input_variable(6, needs_gradient=True), 0.5)
    with tempfile.TemporaryDirectory() as folder:
        model.save(os.path.join(folder, "model"))
        twin.restore(os.path.join(folder, "model"))
    return twin


def evaluated(model):
    model.eval(ones(4, 6))
    return model


def with_attribute(model, name, value):
    model.set_attribute(name, value)
    return model


def far_on():
    model = plain(2**12)
    model.forward(ones(4200, 2**12), [model.output], {model.output})
    return [mask(reloaded(model), ones(1, 2**12))[:64]]


CASES = {
    "samples": lambda: twice(plain(), ones(4, 6)),
    "images": lambda: twice(plain((3, 2, 4), 0.2), ones(2, 3, 2, 4)),
    "float64": lambda: twice(plain(dtype=np.float64), np.ones((4, 6))),
    "layer": lambda: twice(C.layers.Dropout(0.3, seed=0)(C.input_variable(6, needs_gradient=True)), ones(4, 6)),
    "equal sequences": lambda: over_frames(frames, sequences([3, 3])),
    "unequal sequences": lambda: over_frames(frames, sequences(RAGGED)),
    "continued sequences": lambda: over_frames(frames, (sequences(RAGGED), [True, False, True, True, True])),
    "last frames": lambda: over_frames(lambda x: frames(C.sequence.last(x)), sequences(RAGGED)),
    "sliced sequences": lambda: over_frames(lambda x: frames(C.sequence.slice(x, 1, 0)), sequences([2, 5, 3, 3])),
    "loop": lambda: over_frames(loop(False), sequences([3, 3])),
    "backward loop": lambda: over_frames(loop(True), sequences([3, 3])),
    "unequal loop": lambda: over_frames(loop(False), sequences(RAGGED)),
    "unequal backward loop": lambda: over_frames(loop(True), sequences(RAGGED)),
    "evaluated": lambda: after_a_call(evaluated),
    "cloned": lambda: after_a_call(lambda model: model.clone("clone")),
    "reloaded": lambda: after_a_call(reloaded),
    "restored": lambda: after_a_call(restored),
    "new rate": lambda: after_a_call(lambda model: with_attribute(model, "dropoutRate", 0.8)),
    "new seed": lambda: after_a_call(lambda model: with_attribute(model, "rngSeed", 9)),
    "seeded later": lambda: twice(
        with_attribute(C.dropout(C.input_variable(6, needs_gradient=True), 0.5), "rngSeed", 9), ones(4, 6)
    ),
    "far on": far_on,
}

if __name__ == "__main__":
    with open(RECORDED, "w") as file:
        json.dump({name: case() for name, case in CASES.items()}, file, indent=1)
