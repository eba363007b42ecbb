"""Typical CNTK jobs, written once against the public API so that the release and this project run the same code.

Each workload takes its sizes as arguments and returns the callable to time. Runs on Python 3.6 and later.
"""

import itertools
import os

import numpy as np

import cntk as C
from cntk.io import CTFDeserializer, ImageDeserializer, MinibatchSource, StreamDef, StreamDefs, transforms
from cntk.layers import (
    LSTM,
    BatchNormalization,
    Convolution2D,
    Dense,
    Embedding,
    Fold,
    For,
    GlobalAveragePooling,
    MaxPooling,
    Recurrence,
    Sequential,
    Stabilizer,
)

random = np.random.RandomState(0)


def dense(*shape):
    return random.rand(*shape).astype(np.float32)


def one_hot(rows, classes):
    return np.eye(classes, dtype=np.float32)[random.randint(classes, size=rows)]


def image_batches(shape, batch, classes=10):
    return [(dense(batch, *shape), one_hot(batch, classes)) for _ in range(4)]


def tagged_batches(width, classes, batch, longest):
    lengths = [random.permutation(np.linspace(longest // 3, longest, batch).astype(int)) for _ in range(4)]
    return [([dense(n, width) for n in row], [one_hot(n, classes) for n in row]) for row in lengths]


def text_batches(words, batch):
    texts = [[random.randint(words, size=10 + i % 30).tolist() for i in range(batch)] for _ in range(4)]
    return [(text, one_hot(batch, 5)) for text in texts]


def training(z, x, y, batches, learner=None):
    """One training step, with its loss read back, on each minibatch in turn."""
    criteria = C.cross_entropy_with_softmax(z, y), C.classification_error(z, y)
    learner = learner or C.momentum_sgd(z.parameters, C.learning_parameter_schedule(0.01), C.momentum_schedule(0.9))
    trainer, batches = C.Trainer(z, criteria, [learner]), itertools.cycle(batches)

    def step():
        features, labels = next(batches)
        trainer.train_minibatch({x: features, y: labels})
        assert np.isfinite(trainer.previous_minibatch_loss_average)

    return step


def classifier(model, shape, batch, classes=10):
    x, y = C.input_variable(shape), C.input_variable(classes)
    return training(model(x), x, y, image_batches(shape, batch, classes))


def tagger(model, width, classes, batch, longest):
    x, y = C.sequence.input_variable(width), C.sequence.input_variable(classes)
    return training(model(x), x, y, tagged_batches(width, classes, batch, longest))


def convolutions(width):
    def pair(i):
        return [For(range(2), lambda: Convolution2D((3, 3), width << i, C.relu, pad=True)), MaxPooling((2, 2), 2)]

    return Sequential([For(range(2), pair), Dense(10)])


def logistic_regression(batch=32):
    return classifier(Dense(2), (2,), batch, classes=2)


def mlp(width=200, batch=64):
    return classifier(Sequential([Dense(width, C.relu), Dense(width, C.relu), Dense(10)]), (784,), batch)


def convnet(width=32, batch=64):
    return classifier(convolutions(width), (3, 32, 32), batch)


def resnet(width=16, batch=32):
    def unit(h, filters, stride=1):
        return BatchNormalization(map_rank=1)(Convolution2D((3, 3), filters, pad=True, strides=stride, bias=False)(h))

    def model(h):
        for stage in range(3):
            filters = width << stage
            h = C.relu(unit(h, filters, 2 if stage else 1))
            for _ in range(2):
                h = C.relu(h + unit(C.relu(unit(h, filters)), filters))
        return Dense(10)(GlobalAveragePooling()(h))

    return classifier(model, (3, 32, 32), batch)


def lstm(width=256, batch=8):
    return tagger(Sequential([For(range(3), lambda: Recurrence(LSTM(width))), Dense(132)]), 165, 132, batch, 120)


def custom_cell(width=32, batch=16):
    return tagger(Sequential([Recurrence(LSTM(width, use_peepholes=True)), Dense(8)]), 16, 8, batch, 100)


def sparse_embedding(words=50000, batch=32):
    x, y = C.sequence.input_variable(words, is_sparse=True), C.input_variable(5)
    z = Sequential([Embedding(100), Fold(LSTM(64)), Dense(5)])(x)
    return training(z, x, y, [(C.Value.one_hot(text, words), labels) for text, labels in text_batches(words, batch)])


def predict_one(width=32):
    x, image = C.input_variable((3, 32, 32)), dense(1, 3, 32, 32)
    z = convolutions(width)(x)
    return lambda: z.eval({x: image})


def tiny_batch_norm(width=64, batch=32):
    hidden = For(range(2), lambda: [Dense(width), BatchNormalization(), C.relu])
    return classifier(Sequential([hidden, Dense(10)]), (30,), batch)


def tiny_rmsprop(width=24, batch=32):
    x, y = C.input_variable(4), C.input_variable(2)
    z = Sequential([Dense(width, C.relu), Dense(width, C.relu), Dense(2)])(x)
    learner = C.rmsprop(z.parameters, C.learning_parameter_schedule(0.001), 0.9, 1.2, 0.7, 10, 1e-5)
    return training(z, x, y, image_batches((4,), batch, 2), learner)


def frame_by_frame(width=128):
    x, frame = C.sequence.input_variable(65), [dense(1, 65)]
    z = Sequential([For(range(2), lambda: [Stabilizer(), Recurrence(LSTM(width))]), Dense(65)])(x)
    z.eval(({x: frame}, [True]))
    return lambda: z.eval(({x: frame}, [False]))


def sweep(deserializer):
    """Open the data and read all of it once, shuffled."""

    def read():
        source = MinibatchSource(deserializer(), max_sweeps=1)
        while source.next_minibatch(128):
            pass

    return read


def write(name, lines):
    with open(name, "w") as file:
        file.writelines(line + "\n" for line in lines)
    return os.path.abspath(name)


def read_dense_text(rows=10000, width=784):
    pixels = random.randint(256, size=(rows, width)).tolist()
    path = write("dense.ctf", ("|y 0 1 |x " + " ".join(map(str, row)) for row in pixels))
    return sweep(lambda: CTFDeserializer(path, StreamDefs(x=StreamDef("x", width), y=StreamDef("y", 2))))


def read_sparse_text(rows=300000, length=15):
    words = enumerate(random.randint(50000, size=rows))
    path = write("sparse.ctf", ("{} |x {}:1 |# word |y {}:1".format(i // length, w, w % 9) for i, w in words))
    streams = StreamDefs(x=StreamDef("x", 50000, is_sparse=True), y=StreamDef("y", 9, is_sparse=True))
    return sweep(lambda: CTFDeserializer(path, streams))


def read_images(count=400, side=320):
    from PIL import Image

    for i in range(count):
        blobs = Image.fromarray(random.randint(256, size=(24, 24, 3)).astype(np.uint8))
        blobs.resize((side, side), Image.BICUBIC).save("{}.jpg".format(i), quality=90)
    path = write("images.map", (".../{}.jpg\t{}".format(i, i % 10) for i in range(count)))
    steps = [transforms.crop("randomside", side_ratio=0.8), transforms.scale(224, 224, 3)]
    streams = StreamDefs(x=StreamDef("image", transforms=steps), y=StreamDef("label", 10))
    return sweep(lambda: ImageDeserializer(path, streams))


ALL = [
    logistic_regression,
    mlp,
    convnet,
    resnet,
    lstm,
    custom_cell,
    sparse_embedding,
    predict_one,
    read_dense_text,
    read_sparse_text,
    read_images,
]
