"""Trains a small model with each distributed learner. Runs under CNTK 2.7 too, which made recorded.json:

mpiexec -n 1 cntk27 recording.py recorded.json; mpiexec -n 3 cntk27 recording.py recorded.json
"""

import json
import os
import sys
import tempfile

import numpy as np

import cntk as C

SETUPS = {
    "exact": lambda local: C.data_parallel_distributed_learner(local),
    "one_bit": lambda local: C.data_parallel_distributed_learner(local, num_quantization_bits=1),
    "blocks": lambda local: C.block_momentum_distributed_learner(local, 36),
    "blocks_plain": lambda local: C.block_momentum_distributed_learner(local, 36, 50, False, False, 0.7),
    "blocks_nesterov": lambda local: C.block_momentum_distributed_learner(local, 24, 40, block_learning_rate=0.5),
}


class Syncs(C.logging.ProgressPrinter):
    def __init__(self):
        super().__init__(distributed_freq=2)
        self.syncs, self.epochs = [], []

    def on_write_distributed_sync_update(self, samples, updates, aggregate_metric):
        self.syncs.append([*samples, *updates])

    def on_write_training_summary(self, samples, updates, summaries, aggregate_loss, aggregate_metric, milliseconds):
        self.epochs.append([samples, updates, aggregate_loss, aggregate_metric])


def train(wrap, path):
    same, own = np.random.RandomState(0), np.random.RandomState(1 + C.Communicator.rank())
    x, y = C.input_variable(5), C.input_variable(3)
    shapes = [(5, 4), (4,), (4, 3), (3,)]
    a, b, c, d = weights = [C.parameter(init=same.uniform(-1, 1, shape).astype("f")) for shape in shapes]
    z = C.times(C.tanh(C.times(x, a) + b), c) + d
    learner = wrap(C.momentum_sgd(weights, C.learning_parameter_schedule_per_sample(0.02), C.momentum_schedule(0.5)))
    writer = Syncs()
    trainer = C.Trainer(z, (C.cross_entropy_with_softmax(z, y), C.classification_error(z, y)), [learner], [writer])
    counts = []
    for step in range(14):
        trainer.train_minibatch({x: own.randn(4, 5).astype("f"), y: np.eye(3, dtype="f")[own.randint(3, size=4)]})
        if step == 6:
            trainer.save_checkpoint(path)
        if step == 9:
            trainer.summarize_training_progress()
        counts.append(trainer.total_number_of_samples_seen)
    assert not trainer.train_minibatch({})
    values = np.concatenate([each.value.ravel() for each in weights]).astype(float).round(6).tolist()
    return {"weights": values, "counts": counts, "syncs": writer.syncs, "epochs": writer.epochs}


def record(folder):
    return {name: train(wrap, os.path.join(folder, name)) for name, wrap in SETUPS.items()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        results = record(scratch)
    if C.Communicator.rank() == 0:
        known = {}
        if os.path.exists(sys.argv[1]):
            with open(sys.argv[1]) as file:
                known = json.load(file)
        known[str(C.Communicator.num_workers())] = results
        with open(sys.argv[1], "w") as file:
            json.dump(known, file)
    C.Communicator.finalize()
