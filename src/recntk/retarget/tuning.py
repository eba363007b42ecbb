"""Fine-tuning: the kept layers learn too, under a head that was fitted to them first."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

import cntk
from recntk.models.graph_cuts import with_fixed_statistics
from recntk.retarget.augmentation import Variation
from recntk.retarget.features import BATCH, Features
from recntk.retarget.head import Settings, standardised, train_head

EPOCHS = 10
_PENALTY = 0.1
"""Keeps the first head unsure, so that even images that it gets right teach the layers something."""
_RATE = 0.02
"""The largest step, as a share of a parameter's typical value. Models differ too much for an absolute rate."""


def _learners(parameters: Sequence[cntk.Parameter], steps: int) -> list[cntk.learners.Learner]:
    """Adam, whose rate rises for a tenth of the steps and then falls. Parameters of about one size share a learner."""
    groups = defaultdict(list)
    for parameter in parameters:
        groups[round(math.log2(max(np.sqrt(np.mean(parameter.value**2)), 1e-3)))].append(parameter)
    shares = np.interp(np.arange(1, steps + 1), [0, steps / 10, steps + 1], [0, _RATE, 0])
    schedule = functools.partial(
        cntk.learning_parameter_schedule, minibatch_size=cntk.learners.IGNORE, epoch_size=BATCH
    )
    return [cntk.adam(own, schedule(list(shares * 2.0**power)), 0.9, True, 0.99) for power, own in groups.items()]


def _with_trainable_head(
    function: cntk.Function, rows: np.ndarray, classes: np.ndarray, importance: np.ndarray
) -> cntk.Function:
    """A head that starts at random would spoil the layers below it, so this one is fitted first."""
    head = train_head(rows, classes, classes.max() + 1, Settings(regularization=_PENALTY), importance)
    mean, spread = standardised(rows)[1:]
    weights, bias = (
        cntk.parameter(init=values.astype(function.dtype))
        for values in (head.weights * spread[:, None], head.bias + mean @ head.weights)
    )
    return cntk.times((function - mean.astype(function.dtype)) * (1 / spread).astype(function.dtype), weights) + bias


def fine_tuned(
    features: Features,
    rows: np.ndarray,
    images: Sequence[np.ndarray],
    classes: np.ndarray,
    importance: np.ndarray,
    variation: Variation,
    epochs: int,
    progress: Callable[[str], None],
) -> Features:
    """A copy of the features that has learnt from varied copies of the images, which gave `rows`."""
    function = features.function.clone("clone")
    linear = _with_trainable_head(with_fixed_statistics(function), rows, classes, importance)
    dtype, (count,) = function.dtype, linear.shape
    truth, weight = cntk.input_variable(count, dtype), cntk.input_variable((), dtype)
    batches = math.ceil(len(images) / BATCH)
    loss = cntk.cross_entropy_with_softmax(linear, truth) * weight
    trainer = cntk.Trainer(linear, (loss, None), _learners(linear.parameters, epochs * batches))
    for epoch in range(1, epochs + 1):
        losses = []
        for chosen in np.resize(variation.random.permutation(len(images)), (batches, BATCH)):
            varied = features.batch(variation.varied(images[at]) for at in chosen)
            targets, weights = np.eye(count, dtype=dtype)[classes[chosen]], importance[chosen].astype(dtype)
            trainer.train_minibatch({linear.arguments[0]: varied, truth: targets, weight: weights})
            losses.append(trainer.previous_minibatch_loss_average)
        progress(f"Fine-tuning: epoch {epoch} of {epochs}, loss {np.mean(losses):.4f}")
    return dataclasses.replace(features, function=function)
