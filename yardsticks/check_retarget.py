"""Retargets five pretrained models to 2 and to 10 classes, compiles each result, and opens it in CNTK 2.7.

    check_retarget.py CORPUS_FOLDER
    check_retarget.py CORPUS_FOLDER --fashion-mnist FOLDER

A model matches if it has learnt its generated pictures, and the compiled code and 2.7 give its scores. The environment
variable CNTK27 names the command that runs Python with the release; the default is `cntk27` beside this file.

With --fashion-mnist, it instead compares the head with scikit-learn's logistic regression on the same standardised
features: 100 training pictures a class, and the first --test-pictures of the test set.
"""

import argparse
import gzip
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import cntk as C

MODELS = {
    "models/cifar_batchnorm_convnet.model": {},
    "models/v1_cifar_convnet.cmf": {},
    "models/v1_cifar_resnet.cmf": {},
    "paddle/ppocr_mobile_v2_cls": {"size": (48, 192), "channels": "BGR", "mean": 0.5, "std": 0.5},
    "resnet18": {"size": 64},
}
TOLERANCE = 1e-3


def reason(error):
    return "%s: %s" % (type(error).__name__, str(error).strip().split("\n")[0])


def located(corpus, name):
    return os.path.join(corpus, name) if "/" in name else name


def write_classes(folder, pictures, classes):
    import cv2

    for index, (picture, own) in enumerate(zip(pictures, classes)):
        (folder / str(own)).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / str(own) / ("%d.png" % index)), picture)


def stripes(classes, seed):
    """A noisy picture for each entry, whose class shows in its colour and in the direction of its stripes."""
    random, (rows, columns) = np.random.RandomState(seed), np.mgrid[:48, :64]
    colours = np.random.RandomState(0).uniform(30, 110, (10, 3))
    pictures = []
    for own in classes:
        wave = np.sin((rows * np.cos(own * 0.9) + columns * np.sin(own * 0.9)) * (0.3 + own / 20) + random.rand())
        pictures.append((colours[own] * (1.2 + wave[..., None]) + random.normal(0, 6, (48, 64, 3))).clip(0, 255))
    return np.array(pictures, np.uint8)


def retarget_and_compile(source, options, data, count, saved):
    """Gives what is wrong, or else leaves the inputs and scores beside the saved model."""
    from recntk.c import compile_model, load
    from recntk.retarget import retarget

    result = retarget(source, data, saved, **options)
    classes = np.arange(count).repeat(2)
    inputs = np.array([result.preprocessing.apply(picture) for picture in stripes(classes, 1)])
    scores = C.load_model(str(saved)).eval(inputs)
    accuracy = (scores.argmax(axis=1) == classes).mean()
    if accuracy < 0.8:
        return "it gets only %.0f%% of new pictures right" % (100 * accuracy)
    compile_model(saved, saved.with_suffix(""))
    compiled = load(saved.with_suffix(""))
    error = np.abs([compiled.predict(one).ravel() for one in inputs] - scores).max()
    if not error <= TOLERANCE or compiled.labels != result.labels:
        return "the compiled model is off by %.2g, and has the labels %s" % (error, compiled.labels)
    print("%s: %.0f%% right, compiled within %.1e" % (saved.stem, 100 * accuracy, error), flush=True)
    np.savez(saved.with_suffix(".npz"), inputs=inputs, scores=scores)
    return None


def in_release(work):
    for kept in sorted(work.glob("*.npz")):
        try:
            expected, model = np.load(str(kept)), C.load_model(str(kept.with_suffix(".model")))
            error = np.abs(model.eval(expected["inputs"]) - expected["scores"]).max()
            print("%s: 2.7 %s %.1e" % (kept.stem, "agrees within" if error <= TOLERANCE else "is off by", error))
        except Exception as error:
            print("%s: in 2.7, %s" % (kept.stem, reason(error)))
        sys.stdout.flush()


def check_all(corpus, work):
    for count in (2, 10):
        classes = np.arange(count).repeat(6)
        write_classes(work / str(count), stripes(classes, 0), classes)
        for name, options in MODELS.items():
            saved = work / ("%s_%d.model" % (Path(name).stem, count))
            try:
                problem = retarget_and_compile(located(corpus, name), options, work / str(count), count, saved)
            except Exception as error:
                problem = reason(error)
            if problem:
                print("%s: %s" % (saved.stem, problem), flush=True)
    release = os.environ.get("CNTK27", str(Path(__file__).resolve().with_name("cntk27")))
    # The release's convolutions can crash on a single thread.
    environment = dict(os.environ, OMP_NUM_THREADS="2")
    environment.pop("PYTHONPATH", None)
    command = [release, os.path.abspath(__file__), work, "--in-release"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    print(*done.stdout.splitlines(), *done.stderr.splitlines()[-5:] * bool(done.returncode), sep="\n")
    return done.stdout.count(": 2.7 agrees"), 2 * len(MODELS), "retargeted models"


def fashion(folder, part):
    def read(kind, offset):
        with gzip.open(os.path.join(folder, "%s-%s-ubyte.gz" % (part, kind))) as file:
            return np.frombuffer(file.read(), np.uint8, offset=offset)

    return read("images-idx3", 16).reshape(-1, 28, 28, 1).repeat(3, axis=3), read("labels-idx1", 8)


def against_scikit_learn(corpus, work, folder, test_pictures):
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    from recntk.retarget import retarget

    pictures, classes = fashion(folder, "train")
    chosen = np.concatenate([np.flatnonzero(classes == own)[:100] for own in range(10)])
    pictures, classes = pictures[chosen], classes[chosen]
    test, truth = (part[:test_pictures] for part in fashion(folder, "t10k"))
    write_classes(work, pictures, classes)
    matches = 0
    for name, options in MODELS.items():
        result = retarget(located(corpus, name), work, holdout=0, **options)
        both = C.combine([result.features, result.model])

        def run(some, both=both, steps=result.preprocessing):
            parts = (some[start : start + 50] for start in range(0, len(some), 50))
            values = [both.eval(np.array([steps.apply(picture) for picture in part])) for part in parts]
            return [np.concatenate([value[output] for value in values]) for output in both.outputs]

        features, scores = run(test)
        rival = make_pipeline(StandardScaler(), LogisticRegression(max_iter=5000)).fit(run(pictures)[0], classes)
        ours, theirs = 100 * (scores.argmax(axis=1) == truth).mean(), 100 * rival.score(features, truth)
        print("%s: %.2f%%, scikit-learn %.2f%%, %d epochs" % (name, ours, theirs, result.epochs), flush=True)
        matches += abs(ours - theirs) <= 1
    return matches, len(MODELS), "heads"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus")
    parser.add_argument("--fashion-mnist", metavar="FOLDER", help="the folder with its four .gz files")
    parser.add_argument("--test-pictures", type=int, default=10000)
    parser.add_argument("--in-release", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.in_release:
        return in_release(Path(args.corpus))
    with tempfile.TemporaryDirectory() as work:
        if args.fashion_mnist:
            found = against_scikit_learn(args.corpus, Path(work), args.fashion_mnist, args.test_pictures)
        else:
            found = check_all(args.corpus, Path(work))
    print("%d of %d %s match" % found)
    return 0 if found[0] == found[1] else 1


if __name__ == "__main__":
    sys.exit(main())
