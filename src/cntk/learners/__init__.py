"""Learners, which update parameters from gradients, and the schedules of their rates."""

from cntk._base.borrowed import borrowed
from cntk.learners._builtin import Learner
from cntk.learners._factories import (
    adadelta,
    adagrad,
    adam,
    adam_sgd,
    default_unit_gain_value,
    fsadagrad,
    momentum_sgd,
    nesterov,
    rmsprop,
    set_default_unit_gain_value,
    sgd,
)
from cntk.learners._schedules import (
    IGNORE,
    UnitType,
    learning_parameter_schedule,
    learning_parameter_schedule_per_sample,
    learning_rate_schedule,
    momentum_as_time_constant_schedule,
    momentum_schedule,
    momentum_schedule_per_sample,
    rate_and_size,
    require_schedule,
    schedule_for_learner,
    training_parameter_schedule,
)
from cntk.learners._user import UserLearner, universal

__all__ = [
    "IGNORE",
    "Learner",
    "UnitType",
    "UserLearner",
    "adadelta",
    "adagrad",
    "adam",
    "adam_sgd",
    "default_unit_gain_value",
    "fsadagrad",
    "learning_parameter_schedule",
    "learning_parameter_schedule_per_sample",
    "learning_rate_schedule",
    "momentum_as_time_constant_schedule",
    "momentum_schedule",
    "momentum_schedule_per_sample",
    "momentum_sgd",
    "nesterov",
    "rmsprop",
    "set_default_unit_gain_value",
    "sgd",
    "training_parameter_schedule",
    "universal",
]
__getattr__ = borrowed(globals(), "Enum NDArrayView asarray map_if_possible typemap unique warnings")

# Libraries built on CNTK import these names.
_infer_learning_parameter_schedule = schedule_for_learner
_infer_learning_rate_schedule_and_ref_minibatch_size = rate_and_size
_verify_learning_rate_type = _verify_momentum_type = require_schedule
