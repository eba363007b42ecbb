"""Models built from the layers. Run under CNTK 2.7, this script records them in `recorded_layers.json`."""

import json
import os
import warnings

import numpy as np

import cntk as C
from cntk import layers as L

RECORDING = os.path.splitext(os.path.abspath(__file__))[0] + ".json"
DECODER = C.Axis("decoder")


def steps(size=3, **options):
    return C.sequence.input_variable(size, **options)


def sample(shape=3):
    return C.input_variable(shape)


def under_options(build, **options):
    with C.default_options(**options):
        return build()


def attending(*settings):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        return L.AttentionModel(4, *settings, name="look")(steps(), steps(2, sequence_axis=DECODER))


def decoder():
    attend, cell = L.AttentionModel(4), L.LSTM(3)

    @C.Function
    def decode(history, encoded):
        @C.Function
        def step(dh, dc, x):
            return cell(dh, dc, C.splice(x, attend(encoded, dh)))

        return L.Recurrence(step)(history)

    return decode(steps(2, sequence_axis=DECODER, name="history"), steps(name="encoded"))


def full_lstm():
    cell = L.LSTM(2, 3, use_peepholes=True, enable_self_stabilization=True)
    return L.Recurrence(cell, go_backwards=True, initial_state=(0.1, 0.2), return_full_state=True)(steps())


def counting_up():
    unfold = L.UnfoldFrom(lambda state: (state * 2, state + 1), lambda word: C.greater(word, 2), name="count")
    return unfold(C.constant(1, (1,)), steps())


MODELS = {
    "dense": lambda: L.Dense(4, activation=C.relu, name="top")(sample((2, 3))),
    "dense on the last axis": lambda: L.Dense((2, 2), input_rank=1, init=C.he_normal())(sample((2, 3))),
    "dense mapped": lambda: L.Dense(2, map_rank=1, bias=False)(sample((2, 3, 2))),
    "embedding": lambda: L.Embedding(4)(steps()),
    "fixed embedding": lambda: L.Embedding(weights=np.arange(12).reshape(3, 2, 2))(sample((3, 2))),
    "layer normalization": lambda: L.LayerNormalization(2, 1)(sample((2, 3))),
    "named parts": lambda: (L.Stabilizer(name="s") >> L.Activation(C.tanh, name="a") >> L.Label("l"))(sample()),
    "dropout takes a seed": lambda: L.Sequential([L.Dense(3), L.Dropout(0.5), L.Dense(2)], name="all")(sample()),
    "lstm": lambda: L.Recurrence(L.LSTM(2), name="loop")(steps()),
    "lstm with everything": full_lstm,
    "gru": lambda: L.Fold(L.GRU(2, 2, enable_self_stabilization=True), name="fold")(steps()),
    "plain cell": lambda: L.Fold(L.RNNStep(2, 3), go_backwards=True)(steps()),
    "fold of all states": lambda: L.Fold(L.LSTM(2), return_full_state=True, name="both")(steps()),
    "running sum": lambda: L.Recurrence(C.plus, initial_state=1)(steps()),
    "given states": lambda: L.RecurrenceFrom(L.LSTM(2))(sample(2), sample(2), steps()),
    "window": lambda: L.Sequential([(L.Delay(-1), L.identity, L.Delay(2, 3)), C.splice])(steps()),
    "last steps": lambda: L.PastValueWindow(3, -2)(steps()),
    "first steps": lambda: L.PastValueWindow(3, -2, go_backwards=True)(steps()),
    "unfold further": lambda: L.UnfoldFrom(L.Dense(2), length_increase=1.5)(sample(2), steps()),
    "unfold until": counting_up,
    "attention": attending,
    "attention on a window": lambda: attending(3, -3),
    "attention in a loop": decoder,
    "residual": lambda: L.For(range(2), lambda i: [L.ResNetBlock(L.Dense(3), name="r" + str(i)), C.relu])(sample()),
    "clique": lambda: L.SequentialClique([L.Dense(3), L.Dense(3), L.Dense(3)])(sample()),
    "options": lambda: under_options(
        lambda: L.Sequential([L.Dense(3), L.Recurrence(L.GRU(2))])(steps()),
        activation=C.relu,
        init=C.uniform(1),
        init_bias=0.3,
        initial_state=0.5,
    ),
    "double": lambda: under_options(
        lambda: L.Sequential([L.Dense(3), L.LayerNormalization(), L.Fold(L.LSTM(2))])(steps()), dtype=np.float64
    ),
}


def data_for(variable, random):
    if len(variable.dynamic_axes) == 1:
        return random.rand(2, *variable.shape).astype(variable.dtype)
    lengths = (3, 1) if variable.dynamic_axes[1] == DECODER else (2, 4)
    return [random.rand(length, *variable.shape).astype(variable.dtype) for length in lengths]


def describe(title):
    """What a user can see of a new model, and its values on fixed data."""
    C.cntk_py.reset_random_seed(0)
    model, random = MODELS[title](), np.random.RandomState(0)
    values = model.forward({each: data_for(each, random) for each in model.arguments})[1]
    ops = C.logging.depth_first_search(model, lambda item: isinstance(item, C.Function))
    return {
        "name": model.name,
        "ops": [[op.op_name, op.name] for op in ops],
        "parameters": [[each.name, list(each.shape)] for each in model.parameters],
        "values": [item.astype(float).round(6).tolist() for output in model.outputs for item in values[output]],
    }


if __name__ == "__main__":
    with open(RECORDING, "w") as file:
        entries = [json.dumps(title) + ": " + json.dumps(describe(title)) for title in MODELS]
        file.write("{\n" + ",\n".join(entries) + "\n}\n")
