"""Train a convolutional network on Fashion-MNIST (Zalando Research, MIT licence), and print its accuracy and time.

    python fashion_mnist.py [FOLDER] [--epochs 3] [--save MODEL_FILE]

FOLDER holds the four idx files, gzipped or not; by default it is where Debian's dataset-fashion-mnist puts them.
An ordinary CNTK script: it runs under CNTK 2.7 as well.
"""

import argparse
import gzip
import os
import sys
import time

import numpy as np

import cntk as C
from cntk.layers import BatchNormalization, Convolution2D, Dense, For, MaxPooling, Sequential

CLASSES, BATCH = 10, 64


def read_idx(folder, name):
    """An idx file is a magic number that ends in the rank, the big-endian sizes, and then the bytes."""
    for path, opener in ((os.path.join(folder, name + ".gz"), gzip.open), (os.path.join(folder, name), open)):
        if os.path.exists(path):
            with opener(path, "rb") as file:
                content = file.read()
            rank = content[3]
            return np.frombuffer(content, np.uint8, offset=4 + 4 * rank).reshape(np.frombuffer(content, ">i4", rank, 4))
    sys.exit("{} is not in {}. Install dataset-fashion-mnist, or name the data's folder.".format(name, folder))


def load(folder, part):
    images = read_idx(folder, part + "-images-idx3-ubyte")[:, np.newaxis].astype(np.float32) / 255
    return images, np.eye(CLASSES, dtype=np.float32)[read_idx(folder, part + "-labels-idx1-ubyte")]


def network():
    def stage(index):
        convolution = Convolution2D((3, 3), 32 << index, pad=True, bias=False)
        return [convolution, BatchNormalization(map_rank=1), C.relu, MaxPooling((2, 2), strides=2)]

    return Sequential([For(range(2), stage), Dense(128, activation=C.relu), Dense(CLASSES)])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--save", metavar="MODEL_FILE")
    args = parser.parse_args()
    (images, labels), (test_images, test_labels) = load(args.folder, "train"), load(args.folder, "t10k")

    x, y = C.input_variable((1, 28, 28), name="image"), C.input_variable(CLASSES)
    z = network()(x)
    rates = C.learning_parameter_schedule([0.1] * (args.epochs - 1) + [0.01], epoch_size=len(images))
    learner = C.momentum_sgd(z.parameters, rates, C.momentum_schedule(0.9))
    criteria = C.cross_entropy_with_softmax(z, y), C.classification_error(z, y)
    trainer = C.Trainer(z, criteria, [learner], [C.logging.ProgressPrinter(tag="Training", num_epochs=args.epochs)])

    start, random = time.time(), np.random.RandomState(0)
    for _ in range(args.epochs):
        order = random.permutation(len(images))
        for first in range(0, len(order), BATCH):
            chosen = order[first : first + BATCH]
            trainer.train_minibatch({x: images[chosen], y: labels[chosen]})
        trainer.summarize_training_progress()
    seconds = time.time() - start

    scores = np.concatenate(
        [z.eval({x: test_images[first : first + 250]}) for first in range(0, len(test_images), 250)]
    )
    accuracy = np.mean(scores.argmax(1) == test_labels.argmax(1))
    print("Test accuracy: {:.1%}, after {:.0f} s of training".format(accuracy, seconds))
    if args.save:
        z.save(args.save)


if __name__ == "__main__":
    main()
