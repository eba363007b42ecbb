"""Converts each Paddle model below a folder, and compares it in ONNX Runtime with the expected.npz beside it.

    python yardsticks/check_paddle.py FOLDER [--time [--paddle2onnx COMMAND]]

With --time each model is also converted by `recntk convert`, and by Paddle2ONNX if its command is given. A time runs
from the start of the process to its end, and is the shortest of several rounds.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from recntk.check import open_session
from recntk.formats.paddle.files import locate
from recntk.models import to_onnx

TOLERANCE = 1e-4
SECONDS_ALLOWED = 2.0


def largest_error(model, folder):
    """Infinite if the number of outputs, a shape or a type differs."""
    with np.load(folder / "expected.npz") as arrays:
        feeds = {key[3:]: arrays[key] for key in arrays if key.startswith("in:")}
        expected = [arrays[f"out:{index}"] for index in range(len(arrays) - len(feeds))]
    results = open_session(model).run(feeds)
    if [(x.shape, x.dtype) for x in results] != [(x.shape, x.dtype) for x in expected]:
        return np.inf
    errors = [np.abs(x[x != y].astype(float) - y[x != y]).max(initial=0) for x, y in zip(results, expected)]
    return float(np.max(errors))


def timed(command, rounds):
    """The seconds that a command takes, and whether it succeeds."""
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        status = subprocess.run(command, capture_output=True).returncode
        times.append(time.perf_counter() - start)
    return min(times), status == 0


def time_paddle2onnx(command, folder, target, rounds):
    """Its seconds, and whether what it wrote gives the expected results."""
    files = locate(folder)
    options = ["--model_dir", str(folder), "--model_filename", files.graph.name, "--save_file", str(target)]
    options += ["--params_filename", files.weights.name] if files.weights else []
    seconds, succeeded = timed(shlex.split(command) + options, rounds)
    try:
        return seconds, succeeded and largest_error(target, folder) <= TOLERANCE
    except Exception:  # ONNX Runtime's exceptions share no narrower base.
        return seconds, False


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--time", action="store_true", help="time `recntk convert`, with its check")
    parser.add_argument("--paddle2onnx", metavar="COMMAND", help="time this command too")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    if options.paddle2onnx and not options.time:
        parser.error("--paddle2onnx needs --time")
    folders = sorted(path.parent for path in options.folder.rglob("expected.npz"))
    if not folders:
        parser.error(f"there is no expected.npz below {options.folder}")

    matches = quick = quicker = theirs_right = 0
    for folder in folders:
        try:
            error = largest_error(to_onnx(folder), folder)
            line = f"{'ok' if error <= TOLERANCE else 'DIFFERS':7} error {error:.1e}"
            matches += error <= TOLERANCE
        except Exception as failure:
            line = f"FAILS   {failure}"
        if options.time:
            with tempfile.TemporaryDirectory() as scratch:
                convert = [sys.executable, "-m", "recntk", "convert", folder, Path(scratch, "ours.onnx")]
                ours, succeeded = timed([*convert, "--expect", folder / "expected.npz"], options.rounds)
                quick += succeeded and ours < SECONDS_ALLOWED
                line += f"  recntk {ours:.2f} s" + " (fails)" * (not succeeded)
                if options.paddle2onnx:
                    target = Path(scratch, "theirs.onnx")
                    theirs, right = time_paddle2onnx(options.paddle2onnx, folder, target, options.rounds)
                    quicker += succeeded and ours < theirs
                    theirs_right += right
                    line += f"  paddle2onnx {theirs:.2f} s, {theirs / ours:.1f}x" + " (no correct model)" * (not right)
        print(f"{folder.name:30} {line}", flush=True)

    total = len(folders)
    if options.time:
        print(f"{quick} of {total} convert in under {SECONDS_ALLOWED:g} s")
    if options.paddle2onnx:
        print(f"{quicker} of {total} convert faster than by paddle2onnx, which gets {theirs_right} right")
    print(f"{matches} of {total} Paddle models match")
    return matches < total


if __name__ == "__main__":
    sys.exit(main())
