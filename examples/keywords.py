"""Train a keyword spotter, compile it with its featurizer, and score the compiled model.

    python keywords.py [CLIPS] [-o FOLDER] [--target cortex-m4]

CLIPS has a subfolder of .wav files for each word, as Speech Commands has. Without it, four made-up words are
synthesized. One clip in five is kept for the test.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import scipy.io.wavfile

import cntk as C
from recntk.c import compile_model
from recntk.evaluate import evaluate
from recntk.models import open_model
from recntk.sound import features, make_featurizer, read_sound

RATE, BACKGROUND = 16000, "background_noise"
VOWELS = {"a": (750, 1200), "i": (300, 2300), "u": (320, 850), "e": (500, 1850)}  # Two formants each, in Hz.
random = np.random.default_rng(0)


def synthesize(folder):
    """Each word glides through its vowels, with another pitch, pace and voice each time."""
    for word in "aia", "uai", "iau", "eue":
        (folder / word).mkdir(parents=True)
        for number in range(50):
            progress = np.linspace(0, 1, random.integers(5000, 9000))
            formants = [np.interp(progress, [0.1, 0.5, 0.9], own) for own in zip(*map(VOWELS.get, word))]
            tones, voice = np.arange(1, 30)[:, None] * random.uniform(100, 220), random.uniform(0.9, 1.1)
            levels = sum(np.exp(-(((tones - voice * formant) / 150) ** 2)) for formant in formants)
            sound = (levels * np.sin(2 * np.pi * tones * np.arange(len(progress)) / RATE)).sum(0)
            before = random.integers(RATE - len(sound))
            sound = np.pad(sound * np.sin(np.pi * progress) ** 0.5 / 10, (before, RATE - len(sound) - before))
            scipy.io.wavfile.write(folder / word / f"{number}.wav", RATE, np.int16((sound + hiss()) * 32767))
    return folder


def hiss():
    return random.normal(0, 10 ** random.uniform(-4, -1.7), RATE)


def network(x, classes):
    """Causal convolutions. They forget what is over 30 frames old, so the board can listen without ever resetting."""
    for gap in 1, 2, 4, 8:
        window = C.splice(x, C.sequence.past_value(x, time_step=gap), C.sequence.past_value(x, time_step=2 * gap))
        x = C.layers.Dense(48, activation=C.relu)(window)
    return C.softmax(C.layers.Dense(classes)(x), name="scores")


def targets(clip, answer, classes):
    """The classes that are right in each frame: the word just after its middle, the background far from it, or both."""
    loudness, rows = clip.sum(1) ** 4 + 1e-9, np.zeros((len(clip), classes), np.float32)
    since = np.arange(len(clip)) - min(np.average(range(len(clip)), weights=loudness), len(clip) - 8)
    rows[(since < 6) | (since > 15), 0] = 1
    rows[(since > -8) & (since < 35), answer] = 1
    return rows


def train(clips, answers, labels, updates):
    x, wanted = C.sequence.input_variable(clips[0].shape[1], name="features"), C.sequence.input_variable(len(labels))
    scores, rows = network(x, len(labels)), [targets(*pair, len(labels)) for pair in zip(clips, answers)]
    rates = C.learning_parameter_schedule([0.003, 0.003, 0.0006], epoch_size=updates * 32 * len(clips[0]) // 3)
    learner = C.adam(scores.parameters, rates, C.momentum_schedule(0.9), minibatch_size=C.learners.IGNORE)
    trainer = C.Trainer(scores, (-C.log(C.reduce_sum(wanted * scores)), None), [learner])
    for _ in range(updates):
        batch = random.integers(len(clips), size=32)
        trainer.train_minibatch({x: [clips[at] for at in batch], wanted: [rows[at] for at in batch]})
    scores.custom_attributes["recntk.labels"] = json.dumps(labels)
    return scores


def main(work):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips", type=Path, nargs="?")
    parser.add_argument("-o", "--output", type=Path, default=work / "keywords")
    parser.add_argument("--target", default="host")
    options = parser.parse_args()

    files = sorted((options.clips or synthesize(work / "clips")).absolute().glob("*/*.wav"))
    noises = [read_sound(file, RATE) for file in files if file.parent.name.strip("_") == BACKGROUND]
    files = [file for file in files if file.parent.name.strip("_") != BACKGROUND]
    labels = [BACKGROUND, *sorted({file.parent.name for file in files})]
    if len(labels) < 2:
        parser.error(f"{options.clips} has no subfolders with .wav files")
    testing, training = files[::5], [file for at, file in enumerate(files) if at % 5]
    noises = [noise[at : at + RATE] for noise in noises for at in range(0, len(noise), RATE)]
    noises += [hiss() for _ in range(len(training) // len(labels))]
    answers = [labels.index(file.parent.name) for file in training] + [0] * len(noises)

    featurizer = make_featurizer(RATE, frame=320, window=512, filters=40)
    scores = train(features(featurizer, training + noises), answers, labels, max(len(answers) // 2, 300))
    spotter = open_model(scores, featurizer)
    result = compile_model(spotter, options.output, name="keywords", target=options.target)
    print(f"Compiled: flash {result.flash_bytes / 1024:.0f} KiB, RAM {result.ram_bytes / 1024:.0f} KiB")
    (work / "test.txt").write_text("".join(f'"{file}"\n' for file in testing), encoding="utf-8")
    report = evaluate(options.output if options.target == "host" else spotter, work / "test.txt").report
    print(f"Test accuracy on {len(testing)} clips: {report.accuracy:.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
