#!/usr/bin/env python3
"""Build random graphs here and under CNTK 2.7, and compare them.

    python check_graphs.py [--count N] [--first SEED] [--seeds SEED...]

A graph matches if shapes, the order of parameters, values and gradients agree, and each side's saved file gives the
same again on the other. A graph that 2.7 refuses or dies on does not match. $CNTK27 names the release's Python, by
default the script `cntk27` beside this one.
"""

import argparse
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from random_graphs import build, differences, observe

import cntk as C

HERE = Path(__file__).resolve().parent
ATTEMPTS = 8
PATIENCE = 20
"""The seconds of processor time after which 2.7 is taken to hang on a graph."""


def first_line(error):
    return "%s: %s" % (type(error).__name__, str(error).strip().split("\n")[0][:300])


def attempt(compute):
    """The result, or the error as text. Whether 2.7 can compile some loops depends on where in memory they lie."""
    errors = []  # They keep the graphs that failed, so the next lies elsewhere.
    for _ in range(ATTEMPTS):
        try:
            return compute()
        except Exception as error:
            errors.append(error)
    return first_line(errors[-1])


def record(seed, folder):
    """Under 2.7: save the graph, and what it and our saved copy compute."""

    def built():
        graph = build(seed)
        graph.model.save(str(folder / ("%d.theirs" % seed)))
        return observe(graph)

    found = attempt(built), attempt(lambda: observe(build(seed), C.load_model(str(folder / ("%d.ours" % seed)))))
    (folder / ("%d.seen" % seed)).write_bytes(pickle.dumps(found, 2))


def record_all(seeds, folder):
    """Each graph gets a process of its own, so that a crash or a hang costs only that graph."""
    for seed in seeds:
        child = os.fork()
        if not child:
            signal.setitimer(signal.ITIMER_PROF, PATIENCE)
            record(seed, folder)
            os._exit(0)
        os.waitpid(child, 0)


def faults(seed, folder):
    path = folder / ("%d.seen" % seed)
    if not path.exists():
        return ["2.7 crashed or hung"]
    built, loaded = pickle.loads(path.read_bytes())
    for title, found in (("2.7 failed: ", built), ("2.7 failed on our file: ", loaded)):
        if isinstance(found, str):
            return [title + found]
    try:
        graph = build(seed)
        comparisons = {
            "built here": (observe(graph), built),
            "2.7's file here": (observe(graph, C.load_model(str(folder / ("%d.theirs" % seed)))), built),
            "our file in 2.7": (loaded, built),
        }
    except Exception as error:
        return ["we failed: " + first_line(error)]
    return ["%s: %s" % (title, line) for title, pair in comparisons.items() for line in differences(*pair)[:3]]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--seeds", type=int, nargs="+", help="these graphs, and not a range")
    parser.add_argument("--record", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    seeds = args.seeds or range(args.first, args.first + args.count)
    if args.record:
        return record_all(seeds, args.record)

    with tempfile.TemporaryDirectory() as name:
        folder, matching = Path(name), 0
        for seed in seeds:
            with contextlib.suppress(Exception):  # `faults` builds it again, and reports the error.
                build(seed).model.save(str(folder / ("%d.ours" % seed)))
        release = os.environ.get("CNTK27") or str(HERE / "cntk27")
        # With one thread, 2.7's convolutions fail.
        environment = dict(os.environ, OMP_NUM_THREADS="2", OMP_WAIT_POLICY="passive")
        command = [release, __file__, "--record", name, "--seeds", *map(str, seeds)]
        ran = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if ran.returncode:
            return "CNTK 2.7 did not run:\n" + ran.stdout.decode(errors="replace")[-2000:]
        for seed in seeds:
            lines = faults(seed, folder)
            matching += not lines
            for line in lines:
                print("seed %d: %s" % (seed, line), flush=True)
    print("%d of %d graphs match" % (matching, len(seeds)))
    return int(matching < len(seeds))


if __name__ == "__main__":
    sys.exit(main())
