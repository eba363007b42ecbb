"""Small training jobs. Each gives a loss, and a function from a step's number to its minibatch."""

import contextlib
import sys
import warnings

import numpy as np
import torch

import cntk as C
from cntk import layers as L
from cntk._base.seeds import reset_random_seed
from tests.helpers import Scaled


def numbers(step, *shape):
    return np.random.RandomState([step, *shape]).uniform(-1, 1, shape).astype(np.float32)


def lengths(step):
    return 2 + np.random.RandomState(step).randint(5, size=3 + step % 2)


def on_batch(model, shape):
    x = C.input_variable(shape)
    return C.reduce_sum(C.square(model(x) - 0.5)), lambda step: {x: numbers(step, 4, *shape)}


def on_sequences(model, lengths=lengths):
    x = C.sequence.input_variable(3)
    loss = C.reduce_sum(C.square(model(x) - 0.5))
    return loss, lambda step: {x: [numbers(step + 9 * at, n, 3) for at, n in enumerate(lengths(step))]}


def dense():
    return on_batch(L.Sequential([L.Dense(5, C.leaky_relu), L.Dense(4, C.tanh), L.Dense(2)]), (3,))


def normalized():
    layers = [L.Convolution2D(3, 4, pad=True), L.BatchNormalization(map_rank=1), C.relu, L.MaxPooling(2), L.Dense(2)]
    return on_batch(L.Sequential(layers), (2, 4, 4))


def blended():
    layers = [L.BatchNormalization(blend_time_constant=9), L.BatchNormalization(normalization_time_constant=-1)]
    return on_batch(L.Dense(3) >> L.Sequential(layers), (2,))


def lstm(lengths=lengths):
    return on_sequences(L.Recurrence(L.LSTM(4)), lengths)


def custom_cells(lengths=lengths):
    backwards = L.Recurrence(L.GRU(2), go_backwards=True)
    return on_sequences(L.Recurrence(L.LSTM(4, use_peepholes=True)) >> backwards, lengths)


def stack():
    weights = C.parameter((C.InferredDimension, 4), C.glorot_uniform())
    return on_sequences(lambda x: C.optimized_rnnstack(x, weights, 4, 2, bidirectional=True))


def attention():
    encode, attend, cell = L.Recurrence(L.GRU(3)), L.AttentionModel(4), L.GRU(3)

    @C.Function
    def model(x):
        memory = encode(x)
        return L.Recurrence(C.Function(lambda h, y: cell(h, C.splice(y, attend(memory, h)))))(x)

    return on_sequences(model)


def selections():
    def model(x):
        h = L.Dense(2)(x)
        chosen = C.sequence.gather(h, C.greater(x[0], 0) + C.sequence.is_first(x))
        return C.sequence.first(h) + C.sequence.reduce_sum(chosen) + C.sequence.last(C.sequence.slice(h, 1, 0))

    return on_sequences(model)


def along_time():
    return on_sequences(L.SequentialConvolution(2, 2, pad=True))


def lookups():
    table = C.parameter((4, 2), C.glorot_uniform())

    def model(x):
        places = C.floor(2 * x + 2)
        return C.gather(table, places) + C.one_hot(places, 4, True) @ C.tanh(table)

    return on_batch(model, (3,))


def shared_table():
    a, b = (C.sequence.input_variable(9, is_sparse=True) for _ in range(2))
    embed = L.Embedding(3)

    def words(step):
        return C.Value.one_hot([np.random.RandomState([step, n]).randint(9, size=n).tolist() for n in (2, 3)], 9)

    return C.squared_error(embed(a), C.tanh(embed(b))), lambda step: {a: words(step), b: words(step + 50)}


def regions():
    def model(x):
        corners = C.constant([[0, 0, 2, 3], [1, 1, 3, 3]]) + C.floor(C.abs(C.reduce_mean(x)))
        return C.roipooling(L.Convolution2D(1, 2)(x), corners, C.MAX_POOLING, (2, 2), 1)

    return on_batch(model, (2, 4, 4))


def user_function():
    return on_batch(lambda x: L.Dense(2)(C.user_function(Scaled(x + 1, 2))), (3,))


def momentum(parameters):
    return C.momentum_sgd(parameters, 0.02, 0.9)


class Training:
    def __init__(self, job, device=None, learner=momentum, writers=()):
        reset_random_seed(0)
        (self.loss, self.minibatch), self.device, self.steps = job(), device, 0
        self.trainer = C.Trainer(None, (self.loss, self.loss * 2), learner(self.loss.parameters), list(writers))

    def run(self, steps):
        for self.steps in range(self.steps + 1, self.steps + steps + 1):  # noqa: B020
            self.trainer.train_minibatch(self.minibatch(self.steps), device=self.device)
        return self

    def outcome(self):
        figures = self.trainer.previous_minibatch_loss_average, self.trainer.previous_minibatch_evaluation_average
        return [*figures, *(each.value for each in (*self.loss.parameters, *self.loss.constants))]


@contextlib.contextmanager
def no_waits():
    """The host must not wait for the GPU in here. The stand-in counts waits, and CUDA can refuse them."""
    if stand_in := sys.modules.get("pretend_device"):
        train = C.Trainer.train_minibatch
        stand_in.state.waits.clear()
        # Its wrapper would begin a new count with each step.
        C.Trainer.train_minibatch = train.__wrapped__
        try:
            yield
        finally:
            C.Trainer.train_minibatch = train
        assert not stand_in.state.waits
        return
    with warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
