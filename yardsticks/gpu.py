#!/usr/bin/env python3
"""On a GPU: the tests that do not depend on the device, users' programs, and the speed beside hand-written PyTorch.

    python gpu.py [--programs FOLDER] [--short]

It needs no network, and ends within ten minutes: what has not finished by then is stopped, and counts as failed.
The programs and the benchmark also run with the options that are off by default. Both sides of the benchmark compute
in float32. --short only tries this script, on a few tests and tiny models, so its times mean nothing.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import compare

SELF = Path(__file__).resolve()
DEADLINE = time.monotonic() + 570
SECONDS_FOR_CHECKS = 330
TESTS = ["tests/gpu", "tests/ops", "tests/sequence", "tests/spatial", "tests/layers"]
PLAIN, OPTIONS = {"RECNTK_GPU": ""}, {"RECNTK_GPU": "graphs,prefetch"}
SIDES = [("workloads.py", PLAIN), ("workloads.py", OPTIONS), ("by_hand_torch.py", {"NVIDIA_TF32_OVERRIDE": "0"})]
TINY = {"width": 4, "batch": 2}
SHORT_SIZES = {
    "logistic_regression": {},
    "mlp": TINY,
    "convnet": TINY,
    "resnet": TINY,
    "lstm": TINY,
    "sparse_embedding": {"words": 50, "batch": 2},
}
WORKLOADS = [*SHORT_SIZES, "custom_cell", "predict_one"]


def python(arguments, variables, seconds):
    """Whether it succeeded, its standard output and its standard error."""
    command, limit = [sys.executable, "-u", *map(str, arguments)], min(seconds, DEADLINE - time.monotonic())
    try:
        done = subprocess.run(
            command, cwd=SELF.parents[1], env=os.environ | variables, capture_output=True, timeout=limit
        )
    except subprocess.TimeoutExpired as late:
        return False, (late.stdout or b"").decode(errors="replace"), "It was stopped, as its time was up."
    return not done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")


def check(programs, short):
    """Run the tests and the programs side by side. Gives, for each, whether it passed."""
    workers = ["--numprocesses", "6"] if importlib.util.find_spec("xdist") and not short else []
    tests = ["tests/gpu/test_devices.py"] if short else TESTS
    jobs = {"tests": (["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *workers, *tests], PLAIN)}
    if programs:
        command = [programs / "check_programs.py", programs, *["gan"] * short]
        jobs |= {"programs": (command, PLAIN), "programs with graphs and prefetch": (command, OPTIONS)}
    else:
        print("The programs are skipped: --programs names their folder.")
    with ThreadPoolExecutor(len(jobs)) as pool:
        results = list(pool.map(lambda job: python(*job, SECONDS_FOR_CHECKS), jobs.values()))
    for name, (_, output, errors) in zip(jobs, results):
        print(f"== {name}\n{output}{errors}", flush=True)
    return [passed for passed, _, _ in results]


def measure(file, short):
    for name in SHORT_SIZES if short else WORKLOADS:
        compare.measure(SELF.with_name(file), name, json.dumps(SHORT_SIZES[name] if short else {}), 0 if short else 2)


def benchmark(short):
    """Time each side alone. Gives, for each, whether it got through all workloads."""
    print("== benchmark: ms for a call, and our time over PyTorch's")
    outcomes, columns = [], []
    for file, variables in SIDES:
        passed, output, errors = python([SELF, "--measure", file, *["--short"] * short], variables, 100)
        print(errors, end="")
        outcomes.append(passed)
        columns.append([1000 * json.loads(line)[0] for line in output.splitlines()] + [float("nan")] * len(WORKLOADS))
    print("{:20}{:>10}{:>18}{:>18}".format("", "PyTorch", "ours", "graphs, prefetch"))
    for name, plain, tuned, by_hand in zip(SHORT_SIZES if short else WORKLOADS, *columns):
        print(f"{name:20}{by_hand:10.3f}" + "".join(f"{ours:11.3f}{ours / by_hand:7.2f}" for ours in (plain, tuned)))
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--programs", type=lambda folder: Path(folder).resolve())
    parser.add_argument("--short", action="store_true")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        return measure(args.measure, args.short)

    import torch

    import cntk as C

    if C.use_default_device() == C.cpu():
        return f"PyTorch {torch.__version__} has no GPU that it can compute on."
    print(f"{C.use_default_device()}, PyTorch {torch.__version__}, CUDA {torch.version.cuda}", flush=True)
    outcomes = check(args.programs, args.short) + benchmark(args.short)
    print(f"{sum(outcomes)} of {len(outcomes)} parts passed")
    return int(not all(outcomes))


if __name__ == "__main__":
    sys.exit(main())
