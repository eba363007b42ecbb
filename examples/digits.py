"""Train a small network on handwritten digits from a CTF file, save it, load it again and test it.

    python digits.py [MODEL_FILE]

An ordinary CNTK script: it runs under CNTK 2.7 as well.
"""

import os
import sys
import tempfile

import cntk as C

DATA = os.path.join(os.path.dirname(os.path.abspath(__file__)), "data")
PIXELS, DIGITS, SWEEPS = 64, 10, 30


def reader(name, sweeps):
    streams = C.io.StreamDefs(
        pixels=C.io.StreamDef("pixels", PIXELS), digit=C.io.StreamDef("digit", DIGITS, is_sparse=True)
    )
    return C.io.MinibatchSource(C.io.CTFDeserializer(os.path.join(DATA, name), streams), max_sweeps=sweeps)


def train():
    pixels, digit = C.input_variable(PIXELS, name="pixels"), C.input_variable(DIGITS, is_sparse=True)
    layers = [C.layers.Dense(128, activation=C.relu), C.layers.Dense(DIGITS, name="scores")]
    model = C.layers.Sequential(layers)(pixels / 16)
    criteria = C.cross_entropy_with_softmax(model, digit), C.classification_error(model, digit)
    learner = C.momentum_sgd(model.parameters, C.learning_parameter_schedule(0.5), C.momentum_schedule(0.9))
    trainer = C.Trainer(model, criteria, [learner], [C.logging.ProgressPrinter(freq=250, tag="Training")])

    source = reader("digits_train.ctf", SWEEPS)
    while True:
        batch = source.next_minibatch(32, {pixels: source.streams.pixels, digit: source.streams.digit})
        if not batch:
            trainer.summarize_training_progress()
            return model
        trainer.train_minibatch(batch)


def accuracy(model):
    (pixels,), digit = model.arguments, C.input_variable(DIGITS, is_sparse=True)
    source = reader("digits_test.ctf", 1)
    everything = source.next_minibatch(10000, {pixels: source.streams.pixels, digit: source.streams.digit})
    return 1 - C.eval.Evaluator(C.classification_error(model, digit)).test_minibatch(everything)


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = sys.argv[1] if sys.argv[1:] else os.path.join(folder, "digits.model")
        train().save(path)
        print("Test accuracy of the reloaded model: {:.1%}".format(accuracy(C.load_model(path))))


if __name__ == "__main__":
    main()
