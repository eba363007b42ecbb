#!/usr/bin/env python3
"""Show how time and memory grow with the work, that memory stays flat over a long run, and how soon training starts.

    python growth.py [scaling] [steady] [start]

Each measurement is a process of its own. A time is that of the fastest call after warm-up, in two such processes.
Memory is the peak beyond what the process held with a tiny model trained.
"""

import gc
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import workloads

import cntk as C
from cntk.layers import LSTM, Dense, Recurrence, Sequential

SELF = Path(__file__).resolve()


def megabytes(field):
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) / 1024


def deep_graph(depth):
    def build_and_run():
        x = z = C.input_variable(4, needs_gradient=True)
        for _ in range(depth):
            z = C.tanh(z + 1)
        z.grad({x: workloads.dense(2, 4)})

    return build_and_run


def recurrent():
    return Sequential([Recurrence(LSTM(32, use_peepholes=True)), Dense(8)])


SCALED = {
    "batch, mlp": (lambda n: workloads.mlp(batch=n), 256),
    "batch, convnet": (lambda n: workloads.convnet(batch=n), 16),
    "sequence length": (lambda n: workloads.tagger(recurrent(), 16, 8, 16, n), 200),
    "vocabulary": (lambda n: workloads.sparse_embedding(words=n), 50000),
    "graph size": (deep_graph, 1000),
    "file size": (lambda n: workloads.read_sparse_text(rows=n), 150000),
}


def scaled(name, size):
    workloads.logistic_regression()()
    before, call, taken = megabytes("VmRSS"), SCALED[name][0](size), []
    while len(taken) < 3 or sum(taken) < 3:
        start = time.perf_counter()
        call()
        taken.append(time.perf_counter() - start)
    return min(taken[len(taken) // 2 :]), megabytes("VmHWM") - before


def changing_lengths():
    x, y = C.sequence.input_variable(16), C.sequence.input_variable(8)
    z = recurrent()(x)
    trainer = C.Trainer(z, C.cross_entropy_with_softmax(z, y), C.momentum_sgd(z.parameters, 0.01, 0.9))
    frames, labels = workloads.dense(40, 16), workloads.one_hot(40, 8)

    def step():
        lengths = workloads.random.randint(1, 41, size=workloads.random.randint(1, 9))
        trainer.train_minibatch({x: [frames[:n] for n in lengths], y: [labels[:n] for n in lengths]})

    return step, 100000


def loads_and_clones():
    Sequential([Dense(500, C.relu), Dense(10)])(C.input_variable(500)).save("one_megabyte.model")
    return lambda: C.load_model("one_megabyte.model").clone("clone").eval(workloads.dense(1, 500)), 1000


def steady(name):
    step, count = globals()[name]()
    held = []
    for share in count // 10, count - count // 10:
        for _ in range(share):
            step()
        gc.collect()
        held.append(megabytes("VmRSS"))
    return count, *held


FIRST_MINIBATCH = """
import os, runpy, sys, cntk
train = cntk.Trainer.train_minibatch
cntk.Trainer.train_minibatch = lambda *arguments: (train(*arguments), os._exit(0))
runpy.run_path(sys.argv.pop(), run_name="__main__")
"""


def seconds_to_first_minibatch(**environment):
    start, demo = time.perf_counter(), SELF.parents[1] / "examples" / "digits.py"
    subprocess.check_output([sys.executable, "-c", FIRST_MINIBATCH, demo], env={**os.environ, **environment})
    return time.perf_counter() - start


def apart(*call):
    with tempfile.TemporaryDirectory() as folder:
        return json.loads(subprocess.check_output([sys.executable, SELF, "--measure", json.dumps(call)], cwd=folder))


def main(parts):
    for name, (_, size) in SCALED.items() if "scaling" in parts else ():
        runs = [apart("scaled", name, factor * size) for factor in (1, 10, 1, 10)]
        (time_1, memory_1), (time_10, memory_10) = min(runs[::2]), min(runs[1::2])
        print(
            f"{name:16} {size:>7} to {10 * size:<8} time x{time_10 / time_1:<6.1f}{memory_1:.0f} to {memory_10:.0f} MB"
        )
    for name in ("changing_lengths", "loads_and_clones") if "steady" in parts else ():
        count, early, late = apart("steady", name)
        print(f"{name:16} {early:.0f} MB after {count // 10} rounds, {late:.0f} MB after {count}")
    if "start" in parts:
        with tempfile.TemporaryDirectory() as empty:
            cold, *warm = (seconds_to_first_minibatch(RECNTK_CACHE=empty) for _ in range(4))
        print(f"first minibatch of the demo after {median(warm):.1f} s; {cold:.1f} s with nothing compiled yet")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        function, *arguments = json.loads(sys.argv[2])
        print(json.dumps(globals()[function](*arguments)))
    else:
        main(sys.argv[1:] or ["scaling", "steady", "start"])
