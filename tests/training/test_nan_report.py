"""A loss that turns NaN is reported once, with the minibatch and the op."""

import warnings

import numpy as np
import pytest
import torch

import cntk as C
from cntk._runtime.paths import on_path
from cntk.layers import BatchNormalization, Dense, Dropout, Recurrence
from cntk.train._losses import NaNWatch
from tests.helpers import assert_close, noise


def reports(loss, batches, rate=0.01):
    trainer = C.Trainer(None, loss, C.sgd(loss.parameters, rate))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for batch in batches:
            trainer.train_minibatch(batch)
    assert trainer.total_number_of_units_seen(C.DataUnit.minibatch) == len(batches)
    return [str(each.message) for each in caught]


@pytest.mark.parametrize("path", ["interpreter", "tuned", "native"])
def test_bad_data_is_named_with_the_layer_that_read_it(path):
    x, bad = C.input_variable(3, name="pixels"), np.full((2, 3), np.nan, np.float32)
    loss = C.square(Dense(1)(Dense(4, C.tanh, name="hidden")(x)))
    with on_path(path):
        (report,) = reports(loss, [noise(2, 3), noise(2, 3), bad, noise(2, 3), bad])
    assert "NaN in minibatch 3." in report
    assert "in Dense 'hidden', whose operand Input('pixels', [#], [3]) holds NaN" in report


def test_a_nan_that_does_not_reach_the_loss_is_not_blamed():
    x = C.input_variable(1)
    harmless = C.element_select(C.less(x, 1), C.asin(x, name="unused"), 0)
    loss = C.acos(harmless + x, name="angle") * C.parameter(1, 1)
    (report,) = reports(loss, [np.float32([[0.1]]), np.float32([[2]])])
    assert "minibatch 2. The first op that gave it is Acos 'angle'." in report


def test_divergence_is_reported_and_sound_training_is_not():
    def loss():
        return C.square(Dense(1, init=1)(C.input_variable(3)))

    assert reports(loss(), [noise(8, 3)] * 50, 0.1) == []
    (report,) = reports(loss(), [noise(8, 3)] * 50, 100)
    assert "Times" in report and "learning rate" in report


def test_the_search_starts_from_the_state_that_the_step_began_with():
    x = C.sequence.input_variable(1)
    total = Recurrence(lambda h, x: C.asin(C.sin(h), name="wrapped") + C.acos(h, name="angle") * 0 + x)(x)
    loss, frame = total * C.parameter(1, 1), np.float32([[0.6]])
    (report,) = reports(loss, [{x: ([frame], [step == 0])} for step in range(4)])
    assert "minibatch 3. The first op that gave it is Acos 'angle'" in report


def test_the_search_draws_the_same_mask_and_leaves_no_trace():
    def trained(limit):
        x = C.input_variable(1)
        normal = BatchNormalization()(x)
        dropped = Dropout(0.9, seed=3)(x * 0 + limit)
        loss = C.asin(dropped, name="angle") + normal * 0
        found = reports(loss, [noise(2, 1)] * 40)
        (dropout,) = C.logging.depth_first_search(loss, lambda node: getattr(node, "op_name", "") == "Dropout", -1)[-1:]
        return found, [constant.value for constant in normal.constants], dropout.attributes["rngOffset"]

    (found, statistics, offset), (none, expected_statistics, expected_offset) = trained(0.5), trained(0.05)
    assert len(found) == 1 and "Asin 'angle'" in found[0] and not none
    assert_close(statistics, expected_statistics, 0)
    assert offset == expected_offset > 0


def test_checked_mode_looks_at_a_loss_on_a_gpu_at_once(request):
    request.addfinalizer(lambda: C.debugging.set_checked_mode(False))
    C.debugging.set_checked_mode(True)
    watch = NaNWatch()
    watch.look(torch.tensor(np.nan), 4, lambda: "The cause.")
    with pytest.warns(RuntimeWarning, match="minibatch 4. The cause."):
        watch.report()


def test_losses_on_a_gpu_are_looked_at_as_they_arrive():
    class Late(float):
        def is_ready(self):
            return number >= self.due

    watch = NaNWatch()
    with pytest.warns(RuntimeWarning, match=r"minibatch 7\. .*set_checked_mode") as caught:
        for number in range(1, 20):
            loss = Late(1.0 if number < 7 else np.nan)
            loss.due = number + 3
            watch.look(loss, number, None)
            watch.report()
            assert len(caught) == (number >= 10)


def test_nan_is_reported_again_after_a_session_has_gone_back(tmp_path):
    x, weight = C.input_variable(1), C.parameter(1, init=1)
    trainer = C.Trainer(None, weight * x, C.sgd([weight], 0.5))
    saving = C.CheckpointConfig(tmp_path / "model")
    session = C.training_session(trainer, (noise(2, 1),), 2, None, max_samples=2, checkpoint_config=saving)
    session.train()
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="NaN in minibatch 2"):
            trainer.train_minibatch(np.float32([[np.nan]]))
        session.restore_from_checkpoint(tmp_path / "model")
