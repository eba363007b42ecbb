"""`interrupted.py FOLDER COUNT` kills a session at COUNT random moments, and compares each resumed one's weights.

Each session runs in a fork of this process, so that PyTorch is loaded once. RECNTK_TEST_LENGTH multiplies
its length; from 17 on, it goes over to native code on the way.
"""

import os
import random
import signal
import sys
import time
import traceback
from pathlib import Path

import numpy as np
import torch

import cntk as C


def train(data, folder):
    scale = int(os.environ.get("RECNTK_TEST_LENGTH", "1"))
    C.cntk_py.reset_random_seed(1)
    x, y = C.input_variable(4), C.input_variable(2)
    layers = [C.layers.Dense(8, C.tanh), C.layers.Dropout(0.3), C.layers.Dense(2)]
    model = C.layers.Sequential(layers)(x)
    learner = C.adam(model.parameters, 0.1, [0.9, 0.5], gaussian_noise_injection_std_dev=1e-3)
    trainer = C.Trainer(model, (C.squared_error(model, y), C.squared_error(model, y)), learner)

    def lower_rate(index, error, samples, minibatches):
        learner.reset_learning_rate(learner.learning_rate() / (1 + error))
        return True

    def reader(**limits):
        streams = C.io.StreamDefs(x=C.io.StreamDef("x", 4), y=C.io.StreamDef("y", 2))
        return C.io.MinibatchSource(C.io.CTFDeserializer(data, streams), **limits)

    source = reader()
    C.training_session(
        trainer,
        source,
        8,
        {x: source.streams.x, y: source.streams.y},
        max_samples=scale * 150,
        checkpoint_config=C.CheckpointConfig(folder / "model", scale * 24, preserve_all=folder.name.endswith("0")),
        cv_config=C.CrossValidationConfig(reader(max_sweeps=1), scale * 36, 16, lower_rate),
    ).train(C.cpu())
    np.save(folder / "weights.npy", np.concatenate([parameter.value.ravel() for parameter in model.parameters]))


def is_killed(data, folder, after=None):
    """Train in a child process, which is killed after so many seconds unless it has ended."""
    child = os.fork()
    if not child:
        try:
            train(data, folder)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    if after is not None:
        time.sleep(after)
        os.kill(child, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL), f"The session in {folder} failed."
    return code != 0


def main(root, count):
    torch.set_num_threads(1)
    data, rows = root / "data.ctf", np.random.RandomState(0).randn(50, 4).round(3)
    data.write_text("".join(f"|x {a} {b} {c} {d} |y {a * b} {c - d}\n" for a, b, c, d in rows))
    train(data, root / "warm")
    began = time.monotonic()
    is_killed(data, root / "whole")
    seconds, moments, kills = time.monotonic() - began, random.Random(0), 0
    for attempt in range(100 * count):
        folder = root / f"run{attempt}"
        if is_killed(data, folder, moments.uniform(0, seconds)):
            is_killed(data, folder)
            np.testing.assert_array_equal(np.load(folder / "weights.npy"), np.load(root / "whole" / "weights.npy"))
            kills += 1
        if kills == count:
            break
    print(f"{kills} resumed sessions ended alike")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
