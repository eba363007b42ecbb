#!/usr/bin/env python3
"""Time workloads.py under this Python's `cntk` and under CNTK 2.7, in turn, each in a process of its own.

    python compare.py [NAME...] [--rounds 3] [--geomean 2] [--floor 1] [--sizes '{"mlp": {"width": 300}}']
    python compare.py --file FILE      the workloads that another file lists in ALL
    python compare.py --by-hand        also the same models written in PyTorch, and in JAX where it is installed

Prints the median time of a call after warm-up, the time of the first call, and peak memory. Ratios are medians over
the rounds. Where there is a GPU, all but CNTK 2.7, which is the CPU build, run on it.
"""

import argparse
import importlib
import importlib.util
import json
import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

SELF = Path(__file__).resolve()
RELEASE = SELF.with_name("cntk27")


def load(file):
    sys.path.insert(0, str(Path(file).parent))
    return importlib.import_module(Path(file).stem)


def measure(file, name, sizes, seconds=2):
    call = getattr(load(file), name)(**json.loads(sizes))

    def times(seconds, at_least):
        taken = []
        while len(taken) < at_least or sum(taken) < seconds:
            start = time.perf_counter()
            call()
            taken.append(time.perf_counter() - start)
        return taken

    first = times(seconds, 2)[0]
    print(
        json.dumps([median(times(0.75 * seconds, 4)), first, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024])
    )


def run(python, file, name, sizes):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}
    if python == RELEASE:
        environment.pop("PYTHONPATH", None)  # or it could import our `cntk`
    command = [str(python), "-B", str(SELF), "--measure", str(file), name, json.dumps(sizes)]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    if done.returncode:
        sys.exit("{}\n{} failed under {}".format(done.stderr.decode(errors="replace"), name, python))
    return json.loads(done.stdout.decode().splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--file", type=lambda file: Path(file).resolve(), default=SELF.with_name("workloads.py"))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sizes", type=json.loads, default={})
    parser.add_argument("--by-hand", action="store_true")
    parser.add_argument("--geomean", type=float, default=0, help="mean speed-up needed for exit 0")
    parser.add_argument("--floor", type=float, default=0, help="least speed-up needed for exit 0")
    args = parser.parse_args()
    if args.by_hand and args.file != SELF.with_name("workloads.py"):
        parser.error("only the models of workloads.py are written by hand")
    others = [library for library in ("torch", "jax") if args.by_hand and importlib.util.find_spec(library)]

    heads = ("", "speed-up", "ours: ms, first call s, MB", "CNTK 2.7")
    print(
        "{:20} {:>8}   {:>34}   {:>34}".format(*heads) + "".join("{:>22}".format(o + ": ms, ours/it") for o in others)
    )
    speedups = {}
    for name in args.names or [workload.__name__ for workload in load(args.file).ALL]:
        sides = [(sys.executable, args.file), (RELEASE, args.file)]
        by_hand = [] if name.startswith("read_") else others
        sides += [(sys.executable, SELF.with_name("by_hand_{}.py".format(library))) for library in by_hand]
        rounds = [[run(*side, name, args.sizes.get(name, {})) for side in sides] for _ in range(args.rounds)]
        ratios = [median(each[side][0] / each[0][0] for each in rounds) for side in range(len(sides))]
        figures = [[median(column) for column in zip(*side)] for side in zip(*rounds)]
        cells = ["{:14.3f} {:10.2f} {:8.0f}".format(1000 * call, first, memory) for call, first, memory in figures[:2]]
        extra = "".join("{:15.3f} {:6.2f}".format(1000 * f[0], 1 / ratio) for f, ratio in zip(figures[2:], ratios[2:]))
        speedups[name] = ratios[1]
        print("{:20} {:7.2f}x   {}   {}{}".format(name, speedups[name], *cells, extra), flush=True)
    mean = math.exp(sum(map(math.log, speedups.values())) / len(speedups))
    slowest = min(speedups, key=speedups.get)
    print("{:.2f}x CNTK 2.7 (geometric mean); least {:.2f}x, {}".format(mean, speedups[slowest], slowest))
    return int(mean < args.geomean or speedups[slowest] < args.floor)


if __name__ == "__main__":
    sys.exit(measure(*sys.argv[2:]) if sys.argv[1:2] == ["--measure"] else main())
