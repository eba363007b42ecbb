"""The Trainer and the Evaluator, and learners that users write."""

import numpy as np
import pytest

import cntk as C
from tests.helpers import assert_close, noise, on_both_paths


def linear(sequence=False):
    x = (C.sequence.input_variable if sequence else C.input_variable)(2, name="x")
    weight = C.parameter(init=np.array([1, 2], np.float32))
    return x, weight, C.reduce_sum(x * weight)


@pytest.mark.parametrize("scalar_loss", [False, True])
def test_step_counts_frames_and_reports_values_from_before_it(scalar_loss):
    _, weight, model = linear(sequence=True)
    loss = C.reduce_sum(model, C.Axis.all_axes()) * 1 if scalar_loss else model
    trainer = C.Trainer(model, (loss, C.sequence.last(model)), C.sgd([weight], 0.3))
    data = [np.array([[1, 0], [0, 1]], np.float32), np.array([[1, 1]], np.float32)]
    updated, values = trainer.train_minibatch({"x": data}, outputs=[model.output])
    assert updated
    assert_close(values[model.output], [np.array([1, 2]), np.array([3])])
    assert (trainer.previous_minibatch_sample_count, trainer.total_number_of_samples_seen) == (3, 3)
    assert trainer.previous_minibatch_loss_average == pytest.approx(6 / 3)
    assert trainer.previous_minibatch_evaluation_average == pytest.approx(5 / 3)
    assert_close(weight.value, np.array([0.8, 1.8]))
    assert trainer.test_minibatch(data) == pytest.approx((1.8 + 2.6) / 2)
    assert C.Evaluator(model).test_minibatch(data) == pytest.approx((0.8 + 1.8 + 2.6) / 3)


def test_empty_minibatch_changes_nothing():
    _, weight, model = linear()
    trainer = C.Trainer(None, model, C.sgd([weight], 1))
    assert trainer.train_minibatch({}) is False
    assert weight.value.tolist() == [1, 2]
    with pytest.raises(RuntimeError, match="empty"):
        print(trainer.previous_minibatch_loss_average)


def test_metric_does_not_change_when_the_caller_reuses_its_array():
    x, weight, model = linear()
    trainer, data = C.Trainer(None, (model, C.alias(x)), C.sgd([weight], 0.1)), np.ones((3, 2), np.float32)
    trainer.train_minibatch({x: data})
    data[:] = 9
    assert trainer.previous_minibatch_evaluation_average == 2


def test_shared_transposed_sparse_and_absent_gradients():
    def train():
        words = C.input_variable(5, is_sparse=True)
        table, a, b, c, unused = (C.parameter(init=noise(*shape)) for shape in [(5, 3), *[(3, 3)] * 3, (1,)])
        model = C.times(C.times(words, table), a + b + C.transpose(c, (1, 0)))
        learners = [C.adam([a, table], 0.1, 0.9), C.momentum_sgd([b, c, unused], 0.1, 0.5, l2_regularization_weight=1)]
        trainer = C.Trainer(model + unused, model * model, learners)
        for _ in range(3):
            trainer.train_minibatch(C.Value.one_hot([0, 3, 3], 5))
        return [each.value for each in (table, a, b, c, unused)]

    table, _, _, _, unused = on_both_paths(train)
    assert (table != noise(5, 3)).any(axis=1).tolist() == [True, False, False, True, False]
    assert 0 < unused / noise(1) < 1


class Averaging(C.UserLearner):
    """Momentum of one half, on NumPy expressions."""

    velocity = np.zeros(2, np.float32)

    def update(self, gradient_values, training_sample_count, sweep_end):
        (weight,) = self.parameters()
        assert gradient_values[weight].to_ndarray().shape == (2,)
        self.velocity = (self.velocity + self.learning_rate() / training_sample_count * gradient_values[weight]) / 2
        weight.value -= self.velocity
        return True

    def create_checkpoint(self):
        return {"velocity": self.velocity}

    def restore_from_checkpoint(self, checkpoint):
        self.velocity = checkpoint["velocity"]


def averaging_graph(parameters, gradients):
    velocity = C.constant(0, (2,))
    new = (velocity + 0.1 / 4 * gradients[0]) / 2
    return C.combine(C.assign(velocity, new), C.assign(parameters[0], parameters[0] - new))


@pytest.mark.parametrize(
    ("make", "rate"),
    [(Averaging, [0.1, 0.1, 0.3]), (lambda parameters, _: C.universal(averaging_graph, parameters), 0.1)],
)
def test_users_learner_equals_the_built_in_one_across_a_checkpoint(make, rate, tmp_path):
    def train(make):
        for is_second in (False, True):
            _, weight, model = linear()
            trainer = C.Trainer(model, model * model, make([weight], C.learning_parameter_schedule(rate)))
            if is_second:
                trainer.restore_from_checkpoint(tmp_path / "half")
            for _ in range(2):
                trainer.train_minibatch(noise(4, 2), is_sweep_end=True)
            trainer.save_checkpoint(tmp_path / "half")
        assert trainer.total_number_of_samples_seen == 16
        return weight.value

    assert_close(train(make), train(lambda parameters, schedule: C.momentum_sgd(parameters, schedule, 0.5)))


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda w, z: C.Trainer(z, z, []), "at least one learner"),
        (lambda w, z: C.Trainer(z, z, [C.sgd([w], 1), C.sgd([w], 1)]), "two learners"),
        (lambda w, z: C.Trainer(z, z, C.sgd([C.parameter(1, name="stray")], 1)), "stray"),
        (lambda w, z: C.Trainer(z, (z, z, z), C.sgd([w], 1)), "3 parts"),
        (lambda w, z: C.Trainer(None, w * w, C.sgd([w], 1)), "batch axis"),
        (lambda w, z: C.Trainer(z, z, C.sgd([w], 1)).test_minibatch(noise(1, 2)), "no metric"),
    ],
)
def test_mistakes_are_named(call, text):
    with pytest.raises(ValueError, match=text):
        call(*linear()[1:])


def test_a_criterion_is_split_into_loss_and_metric():
    _, _, model = linear()
    loss, metric = C.Trainer._get_loss_metric(C.combine([model, model * 2]))
    assert (loss.eval(np.float32([[1, 1]])).item(), metric.eval(np.float32([[1, 1]])).item()) == (3, 6)
    assert C.Trainer._get_loss_metric(model)[1] is None
