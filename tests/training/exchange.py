"""Checkpoints between CNTK 2.7 and ReCNTK. This script runs under both.

`exchange.py save FOLDER` trains with each learner, saves a checkpoint, trains on, and records the weights.
`exchange.py check FOLDER` restores each checkpoint into a new model, takes the same steps, and compares.
The files in checkpoints/ were saved by CNTK 2.7.
"""

import json
import os
import sys

import numpy as np
import scipy.sparse

import cntk as C

RATE = C.learning_parameter_schedule([0.1, 0.05, 0.02], epoch_size=12)
LEARNERS = {
    "sgd": lambda p: C.sgd(p, RATE, gaussian_noise_injection_std_dev=0.01, l1_regularization_weight=0.1),
    "momentum": lambda p: C.momentum_sgd(p, RATE, C.momentum_as_time_constant_schedule(20)),
    "nesterov": lambda p: C.nesterov(p, C.learning_parameter_schedule([0.1, 0.05, 0.2]), 0.8),
    "adam": lambda p: C.adam(p, RATE, 0.9),
    "adamax": lambda p: C.adam(p, RATE, 0.9, adamax=True),
    "fsadagrad": lambda p: C.fsadagrad(p, RATE, 0.9, variance_momentum=0.95),
    "adagrad": lambda p: C.adagrad(p, RATE),
    "adadelta": lambda p: C.adadelta(p, 1.0, 0.8, 1e-3),
    "rmsprop": lambda p: C.rmsprop(p, RATE, 0.9, 1.2, 0.7, 10, 0.01),
    "two": lambda p: [C.adagrad(p[:1], RATE), C.momentum_sgd(p[1:], 0.1, 0.5, minibatch_size=C.learners.IGNORE)],
}
LEARNERS.update({"sparse_" + name: LEARNERS[name] for name in ("momentum", "adagrad", "adadelta")})


def make_trainer(name, start):
    x = C.input_variable(6, is_sparse=name.startswith("sparse"), name="x")
    shapes = [(6, 3), (2, 1, 3), ()]
    values = [np.cos(start + np.arange(np.prod(shape))).astype("f").reshape(shape) for shape in shapes]
    table, bias, scale = [C.parameter(value.shape, value) for value in values]
    model = C.tanh(C.times(x, table) + bias) * scale
    error = model - 0.3
    return C.Trainer(model, (error * error, error), LEARNERS[name]([table, bias, scale]))


def train(trainer, steps):
    (x,) = trainer.model.arguments
    for step in steps:
        data = np.eye(6, dtype="f")[np.random.RandomState(step).randint(6, size=3 + step % 3)]
        trainer.train_minibatch({x: scipy.sparse.csr_matrix(data) if x.is_sparse else data}, is_sweep_end=step % 2 == 1)
    return np.concatenate([parameter.value.ravel() for parameter in trainer.model.parameters])


def save(folder, name):
    trainer = make_trainer(name, 1)
    train(trainer, range(3))
    trainer.save_checkpoint(os.path.join(folder, name), {"name": name, "steps": [3, 0.5]})
    return train(trainer, range(3, 7)).tolist()


def check(folder, name, weights):
    trainer = make_trainer(name, 2)
    assert trainer.restore_from_checkpoint(os.path.join(folder, name)) == {"name": name, "steps": [3, 0.5]}
    assert trainer.total_number_of_samples_seen == 12
    np.testing.assert_allclose(train(trainer, range(3, 7)), weights, atol=1e-5, err_msg=name)


if __name__ == "__main__":
    action, folder = sys.argv[1:]
    record = os.path.join(folder, "weights.json")
    if action == "save":
        weights = {name: np.round(save(folder, name), 7).tolist() for name in LEARNERS}
        with open(record, "w") as file:
            json.dump(weights, file)
    else:
        with open(record) as file:
            for name, weights in json.load(file).items():
                check(folder, name, weights)
                print(name, "goes on alike")
