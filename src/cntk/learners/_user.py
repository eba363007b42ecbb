"""Learners whose rule the user writes: in Python, or as a graph of `assign` ops."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from cntk._function.function import Function
from cntk._graph.variables import Constant, Parameter, Stored
from cntk._lower.execution import to_host
from cntk._values.arrays import NDArrayView
from cntk._values.gradients import Gradient
from cntk.learners._builtin import Learner
from cntk.learners._learner import (
    Commit,
    Gradients,
    LearnerBase,
    Step,
    UpdateOptions,
    checked_parameters,
    stored_arrays,
)
from cntk.learners._rules import Rule
from cntk.learners._schedules import Schedule

# Entries of a checkpoint that CNTK neither writes nor reads.
_COUNTS_KEY, _VALUES_KEY = "recntk.counts", "recntk.values"


class _ArrayView(NDArrayView, np.lib.mixins.NDArrayOperatorsMixin):
    """A view that NumPy's operators and functions also take."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.host(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        def plain(items: Iterable[Any]) -> tuple[Any, ...]:
            return tuple(np.asarray(item) if isinstance(item, _ArrayView) else item for item in items)

        if "out" in kwargs:
            kwargs["out"] = plain(kwargs["out"])
        return getattr(ufunc, method)(*plain(inputs), **kwargs)


def _on_host(parameter: Stored, gradient: Gradient) -> np.ndarray:
    return np.zeros(parameter.shape, parameter.dtype) if gradient is None else np.asarray(to_host(gradient))


class UserLearner(LearnerBase):
    """The base of a learner written in Python: override `update`.

    The trainer keeps the counts that move the schedule on, and saves them in its checkpoints. Nothing is clipped,
    regularized or scaled for you.

    Args:
        parameters: The parameters to learn.
        lr_schedule: A number, a list or a schedule, whose present value `learning_rate()` gives.
        as_numpy: Whether the gradients, which are `NDArrayView`s, also work in NumPy expressions.

    Examples:
        >>> class SignDescent(C.UserLearner):
        ...     def update(self, gradient_values, training_sample_count, sweep_end):
        ...         for parameter, gradient in gradient_values.items():
        ...             parameter.value = parameter.value - self.learning_rate() * np.sign(gradient)
        ...         return True
        >>> x, w = C.input_variable(1), C.parameter(1, init=1)
        >>> trainer = C.Trainer(None, w * x, SignDescent([w], 0.25))
        >>> _ = trainer.train_minibatch(np.float32([[3]]))
        >>> w.value.tolist()
        [0.75]
    """

    _restores_at_once = True

    def __init__(self, parameters: Iterable[Parameter], lr_schedule: Any, as_numpy: bool = True) -> None:
        super().__init__(parameters, lr_schedule)
        self.as_numpy = as_numpy

    def update(  # type: ignore[override]
        self, gradient_values: dict[Parameter, NDArrayView], training_sample_count: int, sweep_end: bool
    ) -> bool:
        """Override this to change the parameters. A trainer calls it for each minibatch that has samples.

        Args:
            gradient_values: For each parameter, a dense copy of its gradient, summed over the samples.
            training_sample_count: The number of samples.
            sweep_end: Whether the minibatch ends a sweep over the data.

        Returns:
            False if nothing was learnt, which ends a training session. None counts as True.
        """
        raise NotImplementedError(f"{type(self).__name__} must override update().")

    def create_checkpoint(self) -> dict[str, Any]:
        """Override this to put state of your own into checkpoints: numbers, text, arrays, lists and dictionaries."""
        return {}

    def restore_from_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Override this to take back state of your own.

        Args:
            checkpoint: What `create_checkpoint` gave.
        """
        if checkpoint:
            raise ValueError(f"{type(self).__name__} has no restore_from_checkpoint() for {sorted(checkpoint)}.")

    def _step(self, gradients: Gradients, step: Step) -> bool:
        if not step.samples:
            return False
        kind = _ArrayView if self.as_numpy else NDArrayView
        views = {parameter: kind.__new__(kind) for parameter in self._learned}
        for (parameter, view), gradient in zip(views.items(), gradients, strict=True):
            view._adopt(_on_host(parameter, gradient), step.device, False)
        answer = self.update(views, step.samples, step.sweep_end)
        if answer is not None and not answer:
            return False
        self._count(step)
        return True

    def _state(self) -> dict[str, Any]:
        return {**self.create_checkpoint(), _COUNTS_KEY: super()._state()}

    def _prepare_restore(self, state: dict[str, Any]) -> Commit:
        """Only the user's code can check the user's part, and it restores that part in doing so."""
        own = dict(state)
        commit = super()._prepare_restore(own.pop(_COUNTS_KEY) if _COUNTS_KEY in own else super()._state())
        self.restore_from_checkpoint(own)
        return commit


class GraphLearner(Learner):
    """Puts each gradient into a constant, and evaluates a function that assigns to the parameters."""

    def __init__(self, parameters: Iterable[Parameter], gradients: Sequence[Constant], update: Any) -> None:
        super().__init__(parameters, Schedule(1.0), Rule(), UpdateOptions())
        if not isinstance(update, Function):
            raise TypeError(f"The update function must return a Function, such as combine([...]); got {update!r}.")
        if len(gradients) != len(self._learned):
            raise ValueError(f"There are {len(self._learned)} parameters but {len(gradients)} gradients.")
        leaves = update._whole().inputs
        if unused := set(self._learned).difference(leaves):
            raise ValueError(f"The update function leaves out {sorted(map(repr, unused))}.")
        known = {*self._learned, *gradients}
        self._gradients, self._update = gradients, update
        self._kept = [leaf for leaf in leaves if isinstance(leaf, Stored) and leaf not in known]

    def _learn(self, gradients: Gradients, rate: float, step: Step) -> None:
        for constant, gradient in zip(self._gradients, gradients, strict=True):
            view = constant.get_value()
            if hasattr(gradient, "to_dense"):
                view.tensor(step.device).copy_(gradient.to_dense())
                view.touch()
            else:
                view.copy_from(_on_host(constant, gradient))
        self._update._session.run(self._update.outputs, {}, step.device).finish()

    def _state(self) -> dict[str, Any]:
        return {**super()._state(), _VALUES_KEY: [leaf.value for leaf in self._kept]}

    def _prepare_restore(self, state: dict[str, Any]) -> Commit:
        commit_counts = super()._prepare_restore(state)
        stored = state.get(_VALUES_KEY, [leaf.value for leaf in self._kept])
        values = stored_arrays(stored, self._kept, "The values that the update function keeps")

        def commit() -> None:
            commit_counts()
            for leaf, value in zip(self._kept, values, strict=True):
                leaf.value = value

        return commit


def universal(update_func: Callable[[Any, Any], Any], parameters: Iterable[Parameter]) -> Learner:
    """A learner whose update is a graph of `assign` ops, which is evaluated once for each minibatch.

    Other parameters and constants in that graph, such as running averages, are saved in checkpoints.

    Args:
        update_func: Is called once, with a list of the parameters and one of constants that will hold their gradients,
            summed over the minibatch. It returns a function that assigns to every parameter.
        parameters: The parameters to learn.

    Examples:
        >>> def descend(parameters, gradients):
        ...     return C.combine([C.assign(p, p - 0.5 * g) for p, g in zip(parameters, gradients)])
        >>> w = C.parameter(1, init=3)
        >>> _ = C.universal(descend, [w]).update({w: np.array([2])}, 1)
        >>> w.value.tolist()
        [2.0]
    """
    try:
        inspect.signature(update_func).bind(None, None)
    except TypeError:
        raise ValueError("update_func must take two arguments: a list of parameters, and one of gradients.") from None
    learned = list(checked_parameters(parameters))
    gradients = [Constant(0, parameter.shape, parameter.dtype, name="grad") for parameter in learned]
    return GraphLearner(learned, gradients, update_func(learned, gradients))
