#!/usr/bin/env python3
"""Time workloads.py under this Python's `cntk` and under CNTK 2.7, in turn, each in a process of its own.

    python compare.py [NAME...] [--rounds 3] [--geomean 2] [--floor 1] [--sizes '{"mlp": {"width": 300}}']

Prints the median time of a call after warm-up, the time of the first call, and peak memory.
"""

import argparse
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


def measure(name, sizes):
    import workloads

    call = getattr(workloads, name)(**json.loads(sizes))

    def times(seconds, at_least):
        taken = []
        while len(taken) < at_least or sum(taken) < seconds:
            start = time.perf_counter()
            call()
            taken.append(time.perf_counter() - start)
        return taken

    first = times(0.5, 2)[0]
    print(json.dumps([median(times(1.5, 4)), first, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]))


def run(python, name, sizes):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}
    if python == RELEASE:
        environment.pop("PYTHONPATH", None)  # or it could import our `cntk`
    command = [str(python), "-B", str(SELF), "--measure", name, json.dumps(sizes)]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    if done.returncode:
        sys.exit("{}\n{} failed under {}".format(done.stderr.decode(errors="replace"), name, python))
    return json.loads(done.stdout.decode().splitlines()[-1])


def main():
    import workloads

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=[workload.__name__ for workload in workloads.ALL])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sizes", type=json.loads, default={})
    parser.add_argument("--geomean", type=float, default=0, help="mean speed-up needed for exit 0")
    parser.add_argument("--floor", type=float, default=0, help="least speed-up needed for exit 0")
    args = parser.parse_args()

    print("{:20} {:>8}   {:>34}   {:>34}".format("", "speed-up", "ours: ms, first call s, MB", "CNTK 2.7"))
    speedups = {}
    for name in args.names:
        sizes = args.sizes.get(name, {})
        pairs = [(run(sys.executable, name, sizes), run(RELEASE, name, sizes)) for _ in range(args.rounds)]
        speedups[name] = median(theirs[0] / ours[0] for ours, theirs in pairs)
        sides = [[median(column) for column in zip(*side)] for side in zip(*pairs)]
        cells = ["{:14.3f} {:10.2f} {:8.0f}".format(1000 * call, first, memory) for call, first, memory in sides]
        print("{:20} {:7.2f}x   {}   {}".format(name, speedups[name], *cells), flush=True)
    mean = math.exp(sum(map(math.log, speedups.values())) / len(speedups))
    slowest = min(speedups, key=speedups.get)
    print("{:.2f}x CNTK 2.7 (geometric mean); least {:.2f}x, {}".format(mean, speedups[slowest], slowest))
    return int(mean < args.geomean or speedups[slowest] < args.floor)


if __name__ == "__main__":
    sys.exit(measure(*sys.argv[2:]) if sys.argv[1:2] == ["--measure"] else main())
