#!/usr/bin/env python3
"""Time the cntk command: an epoch beside the same network's from Python, and whole runs beside the original command.

    python brainscript_speed.py [--original COMMAND --repository CNTK_GIT_DIR] [--cpu]

An epoch reads and trains on made-up data; the best of several is shown. Whole runs are CNTK's examples that come with
their data, from start to exit, and the better of two. --cpu shows processor time, which a busy machine disturbs
less; set OMP_NUM_THREADS=1 with it.
"""

import argparse
import contextlib
import io
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import cntk as C
from cntk.layers import Convolution2D, Dense, Embedding, MaxPooling, Recurrence, Sequential
from recntk.brainscript.command import main as command

EPOCHS, SAMPLES, MINIBATCH, CLASSES = 6, 4096, 64, 10
CONFIG = """
command = train ; makeMode = false ; modelPath = out/net
train = {
    BrainScriptNetworkBuilder = {
        x = Input {(%s), sparse = %s} ; y = Input {10} ; z = Sequential (%s) (x)
        ce = CrossEntropyWithSoftmax (y, z) ; errs = ClassificationError (y, z)
        featureNodes = (x) ; labelNodes = (y) ; criterionNodes = (ce) ; evaluationNodes = (errs)
    }
    SGD = { maxEpochs = %d ; minibatchSize = %d ; learningRatesPerSample = 0.001 ; momentumAsTimeConstant = 600 }
    reader = { file = data.ctf ; input = { x = { dim = %d ; format = %s } ; y = { dim = 10 ; format = dense } } }
}
"""
NETWORKS = {
    "dense": (
        (256,),
        "DenseLayer {200, activation = ReLU} : LinearLayer {10}",
        lambda: [Dense(200, C.relu), Dense(10)],
    ),
    "convolution": (
        (1, 16, 16),
        "ConvolutionalLayer {16, (5:5), pad = true} : ReLU : MaxPoolingLayer {(2:2), stride=(2:2)} : LinearLayer {10}",
        lambda: [Convolution2D(5, 16, C.relu, pad=True), MaxPooling((2, 2), 2), Dense(10)],
    ),
    "LSTM": (
        (1000,),
        "EmbeddingLayer {50} : RecurrentLSTMLayer {100} : LinearLayer {10}",
        lambda: [Embedding(50), Recurrence(C.layers.LSTM(100)), Dense(10)],
    ),
}
EXAMPLES = {
    "logistic regression": ("Tutorials/HelloWorld-LogisticRegression", ".", "configFile=lr_bs.cntk"),
    "Simple2d": ("Tests/EndToEndTests/Simple2d", "Data", "configFile=../OneHidden.cntk DataDir=. OutputDir=Out"),
    "sequence classes": (
        "Tests/EndToEndTests/Text/SequenceClassification",
        "Data",
        "configFile=../Config/seqcla.cntk DeviceId=-1",
    ),
    "slot tagger, 1 epoch": ("Tutorials/SLUHandsOn", ".", "configFile=SLUHandsOn.cntk TrainTagger=[SGD=[maxEpochs=1]]"),
}


def write_data(size, is_text):
    random = np.random.RandomState(0)
    sequences = np.repeat(np.arange(SAMPLES), random.randint(5, 16, SAMPLES) if is_text else 1)
    with open("data.ctf", "w") as file:
        for sequence in sequences[:SAMPLES]:
            x = [f"{random.randint(size)}:1"] if is_text else random.randint(2, size=size).tolist()
            print(sequence, "|x", *x, "|y", *np.eye(CLASSES, dtype=int)[random.randint(CLASSES)], file=file)


def epoch_of_command(shape, layers, is_text):
    dims, kind = ":".join(map(str, shape[::-1])), "sparse" if is_text else "dense"
    Path("a.cntk").write_text(CONFIG % (dims, str(is_text).lower(), layers, EPOCHS, MINIBATCH, np.prod(shape), kind))
    with contextlib.redirect_stderr(io.StringIO()) as log:
        status = command(["configFile=a.cntk"])
    if status:
        sys.exit(log.getvalue())
    return min(map(float, re.findall(r"epochTime=(\S+)s", log.getvalue())))


def epoch_of_python(shape, layers, is_text):
    variable = C.sequence.input_variable if is_text else C.input_variable
    x, y = variable(shape, is_sparse=is_text), variable(CLASSES)
    z = Sequential(layers())(x)
    rate, momentum = C.learning_parameter_schedule_per_sample(0.001), C.momentum_as_time_constant_schedule(600)
    criterion = C.cross_entropy_with_softmax(z, y), C.classification_error(z, y)
    trainer = C.Trainer(z, criterion, C.momentum_sgd(z.parameters, rate, momentum), C.logging.ProgressPrinter())
    streams = {"x": C.io.StreamDef("x", shape, is_text), "y": C.io.StreamDef("y", CLASSES)}
    source = C.io.MinibatchSource(C.io.CTFDeserializer("data.ctf", streams))
    inputs, times = {x: source.streams.x, y: source.streams.y}, []
    for epoch in range(1, EPOCHS + 1):
        began = time.perf_counter()
        while trainer.total_number_of_samples_seen < epoch * SAMPLES:
            trainer.train_minibatch(source.next_minibatch(MINIBATCH, inputs))
        times.append(time.perf_counter() - began)
    return min(times)


def lay_out(repository, folder):
    git = ["git", "--git-dir", repository]
    for path in subprocess.check_output([*git, "ls-tree", "-r", "--name-only", "HEAD", folder], text=True).splitlines():
        if "baseline" not in path:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_bytes(subprocess.check_output([*git, "show", f"HEAD:{path}"]))


def whole_run(program, folder, inner, arguments, clock):
    shutil.rmtree("run", ignore_errors=True)
    began = shutil.copytree(folder, "run") and clock()
    subprocess.run([*program, *arguments.split()], cwd=Path("run", inner), check=True, capture_output=True)
    return clock() - began


def processor_time():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--original", type=lambda path: [os.path.abspath(path)])
    parser.add_argument("--repository", type=os.path.abspath, default=os.environ.get("CNTK_GIT_DIR"))
    parser.add_argument("--cpu", action="store_true")
    options = parser.parse_args()
    if options.cpu:
        time.perf_counter = time.process_time  # The command's log reads this clock too.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        print(f"{'an epoch, in ms':24}{'command':>10}{'Python':>10}{'ratio':>8}")
        for name, (shape, script, layers) in NETWORKS.items():
            write_data(np.prod(shape), is_text := name == "LSTM")
            with contextlib.redirect_stdout(io.StringIO()):
                turns = [
                    (epoch_of_command(shape, script, is_text), epoch_of_python(shape, layers, is_text))
                    for _ in range(3)
                ]
            ours, theirs = np.min(turns, axis=0)
            print(f"{name:24}{1000 * ours:10.1f}{1000 * theirs:10.1f}{ours / theirs:8.2f}", flush=True)
        if not (options.original and options.repository):
            return print("Whole runs are skipped: they need --original and --repository.")
        print(f"\n{'a whole run, in s':24}{'command':>10}{'original':>10}{'ratio':>8}")
        clock = processor_time if options.cpu else time.perf_counter
        for name, example in EXAMPLES.items():
            lay_out(options.repository, example[0])
            ours, theirs = (
                min(whole_run(one, *example, clock) for _ in range(2)) for one in (["cntk"], options.original)
            )
            print(f"{name:24}{ours:10.2f}{theirs:10.2f}{ours / theirs:8.2f}", flush=True)


if __name__ == "__main__":
    main()
