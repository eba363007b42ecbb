"""The low-level way to make a learner, which libraries built on CNTK use through `cntk_py`."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from cntk._graph.variables import Parameter
from cntk.learners._learner import Learner
from cntk.learners._recipes import adam
from cntk.learners._schedules import Schedule


@dataclass
class AdditionalLearningOptions:
    """The arguments that all learners take. `dict_options` may hold a size under `Learner._MINIBATCH_SIZE`."""

    l1_regularization_weight: float = 0.0
    l2_regularization_weight: float = 0.0
    gaussian_noise_injection_std_dev: Any = 0.0
    gradient_clipping_threshold_per_sample: float = math.inf
    gradient_clipping_with_truncation: bool = True
    dict_options: dict[str, Any] = field(default_factory=dict)


def adam_learner(
    parameters: Iterable[Parameter],
    lr: Schedule,
    momentum: Schedule,
    unit_gain: bool,
    variance_momentum: Schedule,
    epsilon: float = 1e-8,
    adamax: bool = False,
    options: AdditionalLearningOptions | None = None,
) -> Learner:
    """`adam` with its common arguments in one object. The minibatch size in there leaves the schedules as they are."""
    common = asdict(options or AdditionalLearningOptions())
    size = common.pop("dict_options").get(Learner._MINIBATCH_SIZE)
    learner = adam(parameters, lr, momentum, unit_gain, variance_momentum, epsilon=epsilon, adamax=adamax, **common)
    if size is not None:
        learner.minibatch_size = size
    return learner
