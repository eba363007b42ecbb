"""What the workers of a test job do: `python scenarios.py FOLDER NAME...` leaves each one's results in FOLDER.

Starting processes is slow, so one job goes through many scenarios. Most also run alone, which gives the right answer.
"""

import contextlib
import json
import os
import sys
import warnings
from pathlib import Path

import numpy as np
from scipy.sparse import csr_matrix

import cntk as C
from cntk.io import CTFDeserializer, MinibatchSource, StreamDef, StreamDefs
from tests.distributed import recording

rank, count = C.Communicator.rank, C.Communicator.num_workers
parallel, blocks = C.data_parallel_distributed_learner, C.block_momentum_distributed_learner
WIDTH = 30


class Halving(C.UserLearner):
    def update(self, gradients, samples, sweep_end):
        for parameter, gradient in gradients.items():
            parameter.value = parameter.value - gradient.to_ndarray() / samples / 2
        return True


def momentum(parameters):
    return C.momentum_sgd(parameters, C.learning_parameter_schedule([0.3, 0.2, 0.1], epoch_size=40), 0.8)


def data(rows, seed=0, dtype=np.float32):
    random = np.random.RandomState(seed)
    return np.eye(WIDTH, dtype=dtype)[random.randint(WIDTH, size=rows)], np.eye(3, dtype=dtype)[np.arange(rows) % 3]


class Net:
    def __init__(self, learners, dropout=0.0, dtype=np.float32, writers=None, hidden_size=6):
        C.cntk_py.reset_random_seed(0)
        with C.default_options(dtype=dtype):
            self.x, self.y = C.input_variable(WIDTH, is_sparse=True), C.input_variable(3)
            hidden = C.tanh(C.layers.Embedding(hidden_size)(self.x))
            self.z = C.layers.Dense(3)(C.dropout(hidden, dropout) if dropout else hidden)
        criterion = C.cross_entropy_with_softmax(self.z, self.y), C.classification_error(self.z, self.y)
        self.trainer = C.Trainer(self.z, criterion, learners(self.z.parameters), writers)

    def step(self, x, y, sparse=True):
        return self.trainer.train_minibatch({self.x: csr_matrix(x) if sparse else x, self.y: y} if len(x) else {})

    def weights(self):
        return np.concatenate([each.value.ravel() for each in self.z.parameters]).tolist()

    def session(self, source, size=12, **options):
        streams = {self.x: source.streams.x, self.y: source.streams.y}
        C.training_session(self.trainer, source, size, streams, **options).train()


def text_source(folder, rows, **options):
    path = Path(folder, f"{rows}-{rank()}.ctf")
    path.write_text("".join(f"|x {x.argmax()}:1 |y {y[0]} {y[1]} {y[2]}\n" for x, y in zip(*data(rows), strict=True)))
    streams = StreamDefs(x=StreamDef("x", WIDTH, is_sparse=True), y=StreamDef("y", 3))
    return MinibatchSource(CTFDeserializer(str(path), streams), randomize=False, **options)


class OwnData(C.io.MinibatchSourceFromData):
    """One sweep over this worker's arrays, in minibatches of its own size."""

    def __init__(self, arrays, size):
        super().__init__(dict(zip("xy", arrays, strict=True)), len(arrays[0]))
        self.size = size

    def next_minibatch(self, num_samples, number_of_workers=1, worker_rank=0, device=None):
        return super().next_minibatch(self.size)


class Epochs(C.cntk_py.ProgressWriter):
    def __init__(self):
        super().__init__()
        self.training, self.tests = [], []

    def on_write_training_summary(self, samples, updates, summaries, loss, metric, milliseconds):
        self.training.append([samples, loss / max(samples, 1)])

    def on_write_test_summary(self, samples, updates, summaries, metric, milliseconds):
        self.tests.append([samples, metric])


def steps(folder):
    """Minibatches of 1 to 9 samples, shared out, so that in some steps a worker has none."""
    cases = {
        "sparse": (Net(lambda p: parallel(momentum(p))), lambda: True),
        "dense": (Net(lambda p: parallel(C.adam(p, 0.05, 0.9))), lambda: False),
        "sparse_in_one_worker": (Net(lambda p: parallel(C.sgd(p, 0.3))), lambda: rank() == 1),
        "large": (Net(lambda p: parallel(C.sgd(p, 0.01)), hidden_size=600), lambda: False),
        "double": (Net(lambda p: parallel(momentum(p)), dtype=np.float64), lambda: True),
        "two_learners": (Net(lambda p: [parallel(momentum(p[:1])), parallel(Halving(p[1:], 1))]), lambda: True),
    }
    results = {}
    for name, (net, is_sparse) in cases.items():
        losses = []
        for rows in (7, 1, 9, 2, 8, 5, 9, 9):
            x, y = data(rows, len(losses), net.x.dtype)
            assert net.step(x[rank() :: count()], y[rank() :: count()], is_sparse())
            losses.append(net.trainer.previous_minibatch_loss_average)
        assert not net.step([], [])
        results[name] = [*net.weights(), *losses, net.trainer.total_number_of_samples_seen]
    return results


def sessions(folder):
    """A warm-up, cross-validation, checkpoints and a test, from a file and from arrays."""
    writer, errors = Epochs(), []
    net = Net(lambda p: parallel(momentum(p), distributed_after=24), writers=writer)
    held_out = text_source(folder, 25, max_sweeps=1)
    net.session(
        text_source(folder, 60),
        max_samples=120,
        progress_frequency=(4, C.DataUnit.minibatch),
        checkpoint_config=C.CheckpointConfig(os.path.join(folder, "session"), 36),
        cv_config=C.CrossValidationConfig(held_out, 48, 6, lambda *figures: errors.append(figures[1:3])),
        test_config=C.TestConfig(text_source(folder, 31, max_sweeps=1), 6),
    )
    other = Net(lambda p: C.sgd(p, 0))
    criterion = C.combine([other.trainer.loss_function, other.trainer.evaluation_function])
    learner, test = parallel(momentum(other.z.parameters)), C.TestConfig(data(13), 6, criterion=criterion)
    result = criterion.train(data(25), 6, parameter_learners=[learner], max_epochs=2, callbacks=[test])
    x, y = data(7)
    own = {net.x: x[rank() :: count()], net.y: y[rank() :: count()]}
    return {
        "file": net.weights(),
        "log": [*writer.training, *writer.tests, *errors],
        "arrays": [*other.weights(), result.test_summary.samples, result.test_summary.metric],
        "evaluator": C.Evaluator(net.trainer.loss_function).test_minibatch(own, distributed=True),
    }


def resuming(folder):
    """The weights of a whole session with dropout, and of one that goes on from its second checkpoint."""
    results = {}
    for name, wrap in {
        "exact": parallel,
        "warm_up": lambda local: parallel(local, 30),
        "two_bits": lambda local: parallel(local, num_quantization_bits=2),
        "blocks": lambda local: blocks(local, 20, reset_sgd_momentum_after_aggregation=False),
    }.items():
        path, results[name] = os.path.join(folder, f"resuming_{name}", "model"), []
        for is_resumed in (False, True):
            net = Net(lambda p, wrap=wrap: wrap(momentum(p)), dropout=0.3)
            if is_resumed and not rank():
                for file in Path(path).parent.iterdir():
                    if file.stem not in ("model0", "model1"):
                        file.unlink()
            C.Communicator().barrier()
            saving = C.CheckpointConfig(path, 40, preserve_all=True)
            net.session(text_source(folder, 50), 7, max_samples=130, checkpoint_config=saving)
            results[name].append(net.weights())
    return results


class Frames(C.UserLearner):
    """Adds up the gradient, which in `on_pieces` counts how often each frame was trained on, and in what state."""

    def update(self, gradients, samples, sweep_end):
        for parameter, gradient in gradients.items():
            parameter.value = parameter.value + gradient.to_ndarray()
        return True


PIECE_LENGTHS = [3 + 5 * i % 11 for i in range(16)]


def on_pieces(folder):
    """For each frame, the sum over the steps that trained on it of the frames of its sequence up to there."""
    path, frames = Path(folder, f"pieces-{rank()}.ctf"), np.repeat(range(16), PIECE_LENGTHS)
    path.write_text("".join(f"{sequence} |x {frame}:1\n" for frame, sequence in enumerate(frames)))
    deserializer = CTFDeserializer(path, {"x": StreamDef("x", len(frames), True)}) | {"chunkSizeInBytes": 200}
    source, held_out = (MinibatchSource(deserializer, max_sweeps=1, truncation_length=n) for n in (2, 0))
    x, tally = C.sequence.input_variable(len(frames)), C.parameter(len(frames), init=0)
    loss = C.reduce_sum(x * tally) * C.layers.Recurrence(C.plus)(C.reshape(C.reduce_sum(x), 1))
    trainer = C.Trainer(None, (loss, loss), parallel(Frames([tally], 1)))
    saving = C.CheckpointConfig(os.path.join(folder, "pieces"), 24, preserve_all=True)
    validation = C.CrossValidationConfig(held_out, 24, 60)
    C.training_session(trainer, source, 12, {x: source["x"]}, checkpoint_config=saving, cv_config=validation).train()
    return tally.value.tolist()


def pieces(folder):
    """Truncated sequences, in a whole session and in one that goes on from its second checkpoint."""
    whole = on_pieces(folder)
    for file in Path(folder).glob("pieces*") if not rank() else ():
        if file.suffix != ".ctf" and file.stem not in ("pieces0", "pieces1"):
            file.unlink()
    C.Communicator().barrier()
    return [whole, on_pieces(folder)]


def uneven(folder):
    """Block momentum where the workers have different amounts of data."""
    results = {}
    for name, learners in {
        "one": lambda p: blocks(momentum(p), 24),
        "two": lambda p: [blocks(momentum(p[:1]), 24), blocks(momentum(p[1:]), 40)],
        "mixed": lambda p: [parallel(momentum(p[:1])), blocks(momentum(p[1:]), 24)],
    }.items():
        net, step = Net(learners), 0
        while net.step(*data((3 + rank()) * (step < 2 + 4 * rank()), step + rank())):
            step += 1
        results[f"loop_{name}"] = [net.trainer.total_number_of_samples_seen, *net.weights()]

        net, errors = Net(learners, writers=Epochs()), []
        net.session(
            OwnData(data((3 + rank()) * (2 + 4 * rank()), rank()), 3 + rank()),
            progress_frequency=25,
            checkpoint_config=C.CheckpointConfig(os.path.join(folder, f"uneven_{name}"), 35),
            cv_config=C.CrossValidationConfig(OwnData(data(5), 2), 20, callback=lambda *x, to=errors: to.append(x[2])),
        )
        results[f"session_{name}"] = [net.trainer.total_number_of_samples_seen, *net.weights(), *errors]
    return results


def drift(folder):
    """Dropout in each worker, and workers that start from weights of their own."""
    results = {"seed": C.dropout(C.input_variable(4), 0.5).root_function.attributes["rngSeed"]}
    for name, wrap in {"parallel": parallel, "blocks": lambda local: blocks(local, 6)}.items():
        net = Net(lambda p, wrap=wrap: wrap(momentum(p)))
        net.z.b.value = np.full(3, rank(), np.float32)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            net.step(*data(4, rank()))
        results[name] = {"weights": net.weights(), "warnings": [str(each.message) for each in caught]}
    return results


def mistakes(folder):
    """The error that each worker gets. The job goes on, as all get theirs in the same exchange."""
    results = {}

    @contextlib.contextmanager
    def noting(name):
        try:
            yield
        except (RuntimeError, OSError) as error:
            results[name] = str(error)

    net = Net(lambda p: parallel(momentum(p)))
    net.step(*data(3))
    with noting("out_of_step"):
        C.Communicator().barrier() if rank() else net.step(*data(3))
    with noting("unwritable"):
        net.trainer.save_checkpoint(os.path.join(__file__, "model"))
    with noting("other_model"):
        Net(lambda p: parallel(momentum(p)), dtype=np.float64 if rank() else np.float32).step([], [])
    return results


def listening(folder):
    """The addresses on which this process listens, in the kernel's hexadecimal."""
    C.Communicator().barrier()
    if sys.platform != "linux":
        return None
    own = {os.path.realpath(link).split("[")[-1].rstrip("]") for link in Path("/proc/self/fd").glob("*")}
    lines = [line.split() for table in Path("/proc/self/net").glob("tcp*") for line in table.read_text().splitlines()]
    return [line[1].split(":")[0] for line in lines if line[3] == "0A" and line[9] in own]


def recorded(folder):
    return recording.record(folder)


def killed(folder):
    """Worker 1 dies between two steps."""
    net = Net(lambda p: parallel(momentum(p)))
    net.step(*data(3))
    Path(folder, f"{rank()}.json").write_text(json.dumps({"listening": listening(folder)}))
    if rank():
        os.kill(os.getpid(), 9)
    net.step(*data(3))


if __name__ == "__main__":
    folder, *names = sys.argv[1:]
    results = {name: globals()[name](folder) for name in names}
    Path(folder, f"{rank()}.json").write_text(json.dumps(results))
    C.Communicator.finalize()
