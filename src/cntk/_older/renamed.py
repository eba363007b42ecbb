"""Functions of the 2.0 betas that have another name or form today. Each warns when it is called."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from cntk import device, layers, learners, ops
from cntk._base.axes import BATCH, SEQUENCE
from cntk._base.options import default_override_or
from cntk._function.function import Function
from cntk._graph.variables import Variable
from cntk._older.warning import warn_older
from cntk._values.value import Value


def _renamed(old: str, new: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def older(*args: Any, **kwargs: Any) -> Any:
        warn_older(old, new)
        return function(*args, **kwargs)

    older.__name__, older.__doc__ = old, f"The older spelling of `{new}`."
    return older


LayerStack = _renamed(
    "LayerStack", "cntk.layers.For(range(n), ...)", lambda N, constructor: layers.For(range(N), constructor)
)
Placeholder = _renamed("Placeholder", "cntk.placeholder", ops.placeholder)
best = _renamed("best", "cntk.use_default_device", device.use_default_device)
cntk_device = _renamed(
    "cntk_device", "cntk.cpu or cntk.gpu", lambda device_id: device.cpu() if device_id == -1 else device.gpu(device_id)
)
default = _renamed("default", "cntk.use_default_device", device.use_default_device)
one_hot = _renamed("one_hot", "cntk.Value.one_hot", Value.one_hot)
placeholder_variable = _renamed("placeholder_variable", "cntk.placeholder", ops.placeholder)
restore_model = _renamed("restore_model", "Function.restore", Function.restore)
save_model = _renamed("save_model", "Function.save", Function.save)
set_default_device = _renamed("set_default_device", "cntk.try_set_default_device", device.try_set_default_device)


def Input(
    shape: Any,
    dtype: Any = default_override_or(np.float32),
    needs_gradient: bool = True,
    is_sparse: bool = False,
    dynamic_axes: Any = (BATCH, SEQUENCE),
    name: str = "",
) -> Variable:
    """An input, by default of sequences."""
    warn_older("Input", "cntk.sequence.input_variable")
    return ops.input_variable(shape, dtype, needs_gradient, is_sparse, dynamic_axes, name)


def reconcile_dynamic_axis(x: Any, dynamic_axes_as: Any, name: str = "") -> Function:
    """The older spelling of `reconcile_dynamic_axes`."""
    warn_older("reconcile_dynamic_axis", "cntk.reconcile_dynamic_axes")
    return ops.reconcile_dynamic_axes(x, dynamic_axes_as, name)


def get_train_loss(trainer: Any) -> float:
    """The mean loss of the last minibatch."""
    warn_older("get_train_loss", "trainer.previous_minibatch_loss_average")
    return trainer.previous_minibatch_loss_average


def get_train_eval_criterion(trainer: Any) -> float:
    """The mean metric of the last minibatch."""
    warn_older("get_train_eval_criterion", "trainer.previous_minibatch_evaluation_average")
    return trainer.previous_minibatch_evaluation_average


def adam_sgd(
    parameters: Any,
    lr: Any,
    momentum: Any,
    unit_gain: Any = True,
    variance_momentum: Any = None,
    low_memory: bool = True,
    *options: Any,
    **named_options: Any,
) -> Any:
    """With `low_memory` this was the learner that is now `fsadagrad`, and without it `adam`."""
    learner: Any = learners.fsadagrad if low_memory else learners.adam
    warn_older(f"adam_sgd(low_memory={bool(low_memory)})", f"cntk.{learner.__name__}")
    if variance_momentum is None:
        variance_momentum = learners.momentum_as_time_constant_schedule(720000)
    return learner(parameters, lr, momentum, unit_gain, variance_momentum, *options, **named_options)


class _OneHotOfLists(Function):
    """The op on constant indices, as in 2.7. Fed to a variable, it counts as the minibatch that the betas made."""

    _lists: tuple[Any, Any]

    @property
    def data(self) -> Value:
        warn_older("Feeding one_hot(lists, num_classes)", "cntk.Value.one_hot")
        return Value.one_hot(*self._lists)


def taking_lists(op: Callable[..., Function]) -> Callable[..., Any]:
    """The op `one_hot`, extended to calls that meant `Value.one_hot`."""

    @functools.wraps(op)
    def either(*args: Any, **kwargs: Any) -> Any:
        lists = args[0] if args and isinstance(args[0], list) else []
        is_ragged = len({len(item) for item in lists if hasattr(item, "__len__")}) > 1
        if is_ragged or not kwargs.keys().isdisjoint(("batch", "dtype", "device")):
            warn_older("one_hot(lists, num_classes)", "cntk.Value.one_hot")
            return Value.one_hot(*args, **kwargs)
        result: Any = op(*args, **kwargs)
        if lists:
            result.__class__, result._lists = _OneHotOfLists, (lists, args[1] if args[1:] else kwargs["num_classes"])
        return result

    either.__module__ = ops.__name__
    return either
