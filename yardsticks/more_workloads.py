"""Further jobs, of the kinds found in CNTK's Examples and in its users' repositories.

Run with `compare.py --file yardsticks/more_workloads.py`. Each workload returns the callable to time. Runs on Python
3.6 and later.
"""

import itertools

import numpy as np
from workloads import dense, one_hot, random, write

import cntk as C
from cntk.io import CTFDeserializer, MinibatchSource, StreamDef, StreamDefs
from cntk.layers import (
    LSTM,
    AveragePooling,
    BatchNormalization,
    Convolution,
    Convolution2D,
    ConvolutionTranspose2D,
    Dense,
    Dropout,
    Embedding,
    For,
    GlobalAveragePooling,
    LayerNormalization,
    MaxPooling,
    Recurrence,
    Sequential,
)


def trainer_of(model, loss, metric=None):
    """Adam, but not for sparse inputs, on which 2.7 lacks it."""
    kind = C.momentum_sgd if any(x.is_sparse for x in model.arguments) else C.adam
    learner = kind(model.parameters, C.learning_parameter_schedule(0.001), C.momentum_schedule(0.9))
    return C.Trainer(model, (loss, metric), [learner])


def steps(trainer, feeds):
    """One training step, with its loss read back, on each minibatch in turn."""
    feeds = itertools.cycle(feeds)

    def step():
        trainer.train_minibatch(next(feeds))
        assert np.isfinite(trainer.previous_minibatch_loss_average)

    return step


def classifying(z, y):
    return trainer_of(z, C.cross_entropy_with_softmax(z, y), C.classification_error(z, y))


def texts(words, lengths):
    return C.Value.one_hot([random.randint(words, size=n).tolist() for n in lengths], words)


def text_convolutions(width=100, batch=32, words=5000):
    """Windows of three widths over a sentence, and the maximum of each filter."""
    x, y = C.sequence.input_variable(words, is_sparse=True), C.input_variable(2)
    embedded = Embedding(width)(x)
    found = [Convolution((n,), width, sequential=True, activation=C.relu, pad=True)(embedded) for n in (3, 4, 5)]
    z = Dense(2)(Dropout(0.5)(C.splice(*[C.sequence.reduce_max(each) for each in found], axis=0)))
    feeds = [{x: texts(words, random.randint(8, 40, size=batch)), y: one_hot(batch, 2)} for _ in range(4)]
    return steps(classifying(z, y), feeds)


def self_attention(width=64, batch=16, length=32, heads=4):
    """Two encoder blocks of a transformer."""

    def block(h):
        q, k, v = (Dense(width, map_rank=1)(h) for _ in range(3))
        size, mixed = width // heads, []
        for at in range(0, width, size):
            scores = C.times_transpose(q[:, at : at + size], k[:, at : at + size]) / size**0.5
            mixed.append(C.times(C.softmax(scores, axis=1), v[:, at : at + size]))
        h = LayerNormalization()(h + Dense(width, map_rank=1)(C.splice(*mixed, axis=1)))
        return LayerNormalization()(h + Dense(width, map_rank=1)(Dense(4 * width, C.relu, map_rank=1)(h)))

    x, y = C.input_variable((length, width)), C.input_variable(5)
    z = Dense(5)(C.reduce_mean(block(block(x)), axis=0))
    return steps(classifying(z, y), [{x: dense(batch, length, width), y: one_hot(batch, 5)}])


def session_from_file(width=50, batch=25, rows=2000):
    """A training session of one sweep over a text file."""
    lines = (
        "|x {} |y {}".format(" ".join(map("{:.3f}".format, dense(30))), " ".join(map(str, one_hot(1, 4)[0])))
        for _ in range(rows)
    )
    path, x, y = write("table.ctf", lines), C.input_variable(30), C.input_variable(4)
    z = Sequential([For(range(2), lambda: Dense(width, C.sigmoid)), Dense(4)])(x)
    trainer = classifying(z, y)

    def session():
        streams = StreamDefs(x=StreamDef("x", 30), y=StreamDef("y", 4))
        source = MinibatchSource(CTFDeserializer(path, streams), max_sweeps=1)
        C.training_session(trainer, source, batch, {x: source.streams.x, y: source.streams.y}).train()

    return session


def variational_autoencoder(width=400, batch=64, code=20):
    x = C.input_variable(784)
    h = Dense(width, C.relu)(x)
    mean, log_variance = Dense(code)(h), Dense(code)(h)
    sample = mean + C.exp(log_variance / 2) * C.random.normal_like(mean)
    z = Sequential([Dense(width, C.relu), Dense(784, C.sigmoid)])(sample)
    misfit = -C.reduce_sum(x * C.log(z) + (1 - x) * C.log(1 - z))
    divergence = C.reduce_sum(C.square(mean) + C.exp(log_variance) - log_variance - 1) / 2
    return steps(trainer_of(z, misfit + divergence), [{x: dense(batch, 784)}])


def u_net(width=16, batch=2, side=64):
    def pair(h, filters):
        return For(range(2), lambda: Convolution2D((3, 3), filters, C.relu, pad=True))(h)

    def level(h, filters, depth):
        h = pair(h, filters)
        if not depth:
            return h
        below = level(MaxPooling((2, 2), 2)(h), 2 * filters, depth - 1)
        return pair(C.splice(ConvolutionTranspose2D((2, 2), filters, strides=2)(below), h, axis=0), filters)

    x, y = C.input_variable((1, side, side)), C.input_variable((1, side, side))
    z = Convolution2D((1, 1), 1, C.sigmoid)(level(x, width, 2))
    dice = 1 - (2 * C.reduce_sum(z * y) + 1) / (C.reduce_sum(z) + C.reduce_sum(y) + 1)
    return steps(trainer_of(z, dice), [{x: dense(batch, 1, side, side), y: dense(batch, 1, side, side).round()}])


def semantic_matching(width=64, batch=32, words=1200):
    """A DSSM: questions and answers are drawn together, against other answers of the minibatch."""
    ends = [C.sequence.input_variable(words, is_sparse=True, sequence_axis=C.Axis(name)) for name in "qa"]
    layers = (
        [Embedding(width), Recurrence(LSTM(width)), C.sequence.last, Dense(width, C.relu), Dense(25, C.tanh)]
        for _ in ends
    )
    question, answer = (Sequential(tower)(x) for tower, x in zip(layers, ends))
    z = C.cosine_distance_with_negative_samples(question, answer, 1, 4)
    loss = C.reduce_log_sum_exp(10 * z) - 10 * z[0]
    feeds = [{x: texts(words, random.randint(4, 20, size=batch)) for x in ends} for _ in range(4)]
    return steps(trainer_of(z, loss), feeds)


def speech_with_ctc(width=128, batch=4, phones=40):
    x, y = C.sequence.input_variable(39), C.sequence.input_variable(phones + 1)
    h = C.splice(Recurrence(LSTM(width))(x), Recurrence(LSTM(width), go_backwards=True)(x))
    z = Dense(phones + 1)(h)
    loss = C.forward_backward(C.labels_to_graph(y), z, blankTokenId=phones, delayConstraint=3)
    error = C.edit_distance_error(z, y, squashInputs=True, tokensToIgnore=[phones])

    def labels(count):
        """Each phone lasts five frames, and the first of them is marked by a 2."""
        frames = np.eye(phones + 1, dtype=np.float32)[random.randint(phones, size=count).repeat(5)]
        frames[::5] *= 2
        return frames

    counts = [random.randint(12, 24, size=batch) for _ in range(4)]
    feeds = [{x: [dense(5 * n, 39) for n in row], y: [labels(n) for n in row]} for row in counts]
    return steps(trainer_of(z, loss, error), feeds)


def adversarial_pair(width=128, batch=128):
    """A GAN: two steps for the discriminator and one for the generator."""
    noise, real = C.input_variable(100), C.input_variable(784)
    fake = Sequential([Dense(width, C.relu), Dense(784, C.tanh)])(noise)
    on_real = Sequential([Dense(width, C.relu), Dense(1, C.sigmoid)])(real)
    on_fake = on_real.clone("share", {real: fake.output})
    judge = steps(
        trainer_of(on_real, -C.log(on_real) - C.log(1 - on_fake)), [{noise: dense(batch, 100), real: dense(batch, 784)}]
    )
    forge = steps(trainer_of(fake, -C.log(on_fake)), [{noise: dense(batch, 100)}])
    return lambda: (judge(), judge(), forge())


def inception(width=16, batch=16):
    """Modules of parallel branches, with batch normalization."""

    def unit(window, filters, stride=1):
        convolution = Convolution2D(window, filters, pad=True, strides=stride, bias=False)
        return Sequential([convolution, BatchNormalization(map_rank=1), C.relu])

    def module(h):
        branches = [
            [unit((1, 1), width)],
            [unit((1, 1), width), unit((3, 3), 2 * width)],
            [unit((1, 1), width), unit((1, 7), width), unit((7, 1), width)],
            [AveragePooling((3, 3), 1, pad=True), unit((1, 1), width)],
        ]
        return C.splice(*[Sequential(branch)(h) for branch in branches], axis=0)

    x, y = C.input_variable((3, 32, 32)), C.input_variable(10)
    h = module(MaxPooling((3, 3), 2, pad=True)(module(unit((3, 3), 2 * width, 2)(x))))
    z = Dense(10)(GlobalAveragePooling()(h))
    return steps(classifying(z, y), [{x: dense(batch, 3, 32, 32), y: one_hot(batch, 10)}])


def deep_dream(width=32, side=64):
    """The gradient of a layer's activity by the image, as for style transfer."""
    x = C.input_variable((3, side, side), needs_gradient=True)

    def stage(i):
        return [For(range(2), lambda: Convolution2D((3, 3), width << i, C.relu, pad=True)), AveragePooling((2, 2), 2)]

    activity, image = C.reduce_mean(C.square(For(range(2), stage)(x))), dense(1, 3, side, side)
    return lambda: activity.grad({x: image}, [x])


ALL = [
    text_convolutions,
    self_attention,
    session_from_file,
    variational_autoencoder,
    u_net,
    semantic_matching,
    speech_with_ctc,
    adversarial_pair,
    inception,
    deep_dream,
]
