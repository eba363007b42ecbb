"""The Trainer, which computes gradients for a minibatch and has its learners apply them."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from cntk._base.borrowed import borrowed
from cntk._base.host import in_plain_modes, uninterrupted
from cntk._base.spans import span
from cntk._function.evaluation import match_feeds, user_result
from cntk._function.function import Function
from cntk._graph.variables import Variable, as_variable
from cntk._values.devices import CPU, DeviceDescriptor, use_default_device
from cntk.eval.evaluator import Evaluator, as_function, sum_of, with_sum
from cntk.learners._learner import Gradients, LearnerBase, Step
from cntk.train._checkpoints import restore, save
from cntk.train._learners import as_learners
from cntk.train._losses import NaNWatch, Total

if TYPE_CHECKING:
    from cntk._lower.execution import Pass
    from cntk._runtime.program_cache import Feeds

__all__ = ["Trainer"]
__getattr__ = borrowed(globals(), "MinibatchData sanitize_function sanitize_var_map typemap use_default_device")

FilePath = str | os.PathLike[str]

_OF_LOSS = {0: None}


class DataUnit(enum.IntEnum):
    """What progress is counted in: samples as the loss counts them, minibatches, or sweeps over all the data."""

    sweep = 0
    sample = 1
    minibatch = 2


_PLACE_OF_UNIT = {DataUnit.sample: 0, DataUnit.minibatch: 1, DataUnit.sweep: 2}


class Trainer(Evaluator):
    """Trains the learners' parameters to lower a loss, which is summed over each minibatch.

    A sample is what the loss has a value for: a step of a sequence, or a whole sequence if the loss has no sequence
    axis.

    Args:
        model: The model, which a checkpoint holds along with the criterion. It may be None.
        criterion: The loss, a pair of loss and metric, or a function with these outputs. The metric is only reported.
        parameter_learners: A learner, or a list of learners with different parameters. A parameter that none has stays
            as it is.
        progress_writers: A progress writer, such as a `ProgressPrinter`, or a list of them.

    Examples:
        >>> x, y = C.input_variable(1), C.input_variable(1)
        >>> model = C.layers.Dense(1, init=0)(x)
        >>> trainer = C.Trainer(model, C.squared_error(model, y), C.sgd(model.parameters, 0.125))
        >>> for _ in range(3):
        ...     _ = trainer.train_minibatch({x: np.float32([[1]]), y: np.float32([[4]])})
        ...     print(trainer.previous_minibatch_loss_average)
        16.0
        4.0
        1.0
    """

    def __init__(self, model: Any, criterion: Any, parameter_learners: Any, progress_writers: Any = None) -> None:
        self._model = None if model is None else as_function(model, "The model")
        self._loss, metric = self._get_loss_metric(criterion)
        self._set_metric(metric, progress_writers)
        loss, counted = self._loss.output, _counted_variable(self._loss.output)
        outputs = [] if self._model is None else list(self._model.outputs)
        outputs += [each for each in with_sum(loss, counted, "aggregateLoss") if each is loss or each not in outputs]
        self._set_graph(outputs + self._metric_outputs())

        # The loss comes first and the metric second.
        self._outputs = (loss, *self._test_outputs[:1], *([] if counted is loss else [counted]))
        self._counted_at = self._outputs.index(counted)
        self._learners = learners = as_learners(parameter_learners, self._graph.parameters, self._writers)
        self._learned, self._leader, self._group = learners.parameters, learners.leader, learners.group
        self._last = Step(0, False, CPU)
        self._loss_total, self._metric_total = Total(), Total()
        self._watch = NaNWatch()

    @staticmethod
    def _get_loss_metric(criterion: Any) -> tuple[Function, Function | None]:
        """The loss and the metric, or None. CNTK's examples call this too."""
        parts = criterion.outputs if isinstance(criterion, Function) else criterion
        parts = list(parts) if isinstance(parts, tuple | list) else [parts]
        if len(parts) not in (1, 2):
            raise ValueError(f"A criterion is a loss, or a loss and a metric; this one has {len(parts)} parts.")
        has_metric = len(parts) == 2 and parts[1] is not None
        return as_function(parts[0], "The loss"), as_function(parts[1], "The metric") if has_metric else None

    @property
    def model(self) -> Function | None:
        """The model, if one was given."""
        return self._model

    @property
    def loss_function(self) -> Function:
        """The loss."""
        return self._loss

    @property
    def parameter_learners(self) -> tuple[LearnerBase, ...]:
        """The learners."""
        return self._learners.all

    @property
    def previous_minibatch_sample_count(self) -> int:
        """The number of samples, as the loss counts them, in the last training minibatch."""
        return self._last.samples

    @property
    def previous_minibatch_loss_average(self) -> float:
        """The mean loss of the last training minibatch, before its update."""
        return self._watch.total(self._last.loss) / self._last_count()

    @property
    def previous_minibatch_evaluation_average(self) -> float:
        """The summed metric of the last training minibatch, over the number of samples that the loss had."""
        if self._metric is None:
            raise ValueError("The trainer's criterion has a loss but no metric.")
        return float(self._last.metric) / self._last_count()

    def _last_count(self) -> int:
        if not self._last.samples:
            raise RuntimeError("There is no average: no minibatch has been trained on, or the last one was empty.")
        return self._last.samples

    @property
    def total_number_of_samples_seen(self) -> int:
        """The samples that the first learner has learnt from, also before a checkpoint."""
        return self._leader._samples_seen

    @uninterrupted
    @in_plain_modes
    @span("train minibatch")
    def train_minibatch(
        self,
        arguments: Any,
        outputs: Any = None,
        device: DeviceDescriptor | None = None,
        is_sweep_end: bool | None = None,
    ) -> Any:
        """Compute the gradients for a minibatch, and have the learners apply them. Ctrl-C waits for the step to end.

        Args:
            arguments: A dictionary from input variables, or their names, to data as `Function.eval` takes it. A single
                input needs no dictionary. A worker without data gives an empty one.
            outputs: Variables or functions whose values are wanted too, as they were before the update.
            device: Where to compute. By default, the default device.
            is_sweep_end: Whether the minibatch ends a sweep over the data, which moves on the schedules that have no
                `epoch_size`. It cannot be given with a reader's minibatch, which knows that itself.

        Returns:
            Whether any learner has learnt: False if there was no data, or if all rates are 0. With `outputs`, a pair of
                that and a dictionary of their values.
        """
        feeds = match_feeds(self._arguments, arguments)
        sweep_end = bool(is_sweep_end)
        for data, _ in feeds.values():
            if type(data) is not np.ndarray and hasattr(data, "end_of_sweep"):
                if is_sweep_end is not None:
                    raise ValueError("is_sweep_end cannot be given with a reader's minibatch, which has its own.")
                sweep_end = sweep_end or bool(data.end_of_sweep)
        step = Step(0, sweep_end, device or use_default_device())
        if not outputs:
            return self._learn(self._backward(feeds, step, self._outputs)[1] if feeds else None, step)
        keys = [outputs] if isinstance(outputs, Variable | Function) else list(outputs)
        if not feeds:
            return self._learn(None, step), dict.fromkeys(keys)
        run, gradients = self._backward(feeds, step, (*self._outputs, *map(as_variable, keys)))
        values = {key: user_result(run.batch(at), True, step.device) for at, key in enumerate(keys, len(self._outputs))}
        return self._learn(gradients, step), values

    def _backward(self, feeds: Feeds, step: Step, outputs: tuple[Variable, ...]) -> tuple[Pass, Gradients]:
        """Compute the gradients of all learned parameters, and note the count, loss and metric in `step`."""
        session = self._graph._session
        carried = dict(session.carried)
        run = session.run(outputs, feeds, step.device, self._learned)
        if self._metric is not None:
            # From a GPU it then comes back before the loss, so that reading both takes one wait.
            step.metric = sum_of(run.values[1])
        step.samples, step.loss = run.values[self._counted_at].shape[0], sum_of(run.values[0])
        number = self._leader._minibatches_seen + 1
        self._watch.look(step.loss, number, lambda: session.explain_nan(outputs, feeds, step.device, carried))
        gradients = run.gradients(_OF_LOSS, self._learned)
        run.finish()
        return run, gradients

    @span("update parameters")
    def _learn(self, gradients: Gradients | None, step: Step) -> bool:
        """Hand the gradients to the learners. They are also told of an empty minibatch, as other workers may wait."""
        updated = self._learners.step(gradients or [None] * len(self._learned), step)
        self._last = step
        if self._writers and step.samples:
            self._loss_total.add(step.loss)
            self._metric_total.add(step.metric)
            for writer in self._writers:
                writer._after_training(step.samples, self._training_totals)
        self._watch.report()
        return updated

    def _training_totals(self) -> tuple[float, float]:
        self._watch.report(at_once=True)
        return self._loss_total.read(), self._metric_total.read()

    def test_minibatch(self, arguments: Any, device: DeviceDescriptor | None = None) -> float:  # type: ignore[override]
        """The mean metric of a minibatch, without dropout and without learning. The criterion must have a metric.

        Args:
            arguments: A dictionary from input variables, or their names, to data as `Function.eval` takes it. A single
                input needs no dictionary.
            device: Where to compute. By default, the default device.
        """
        return super().test_minibatch(arguments, device)

    @uninterrupted
    @in_plain_modes
    def summarize_training_progress(self) -> None:
        """Have the writers sum up the training minibatches since the last summary, as an epoch."""
        totals = self._learners.pool(self._training_totals)
        for writer in self._writers:
            writer._summarize_training(totals)
        self._loss_total.clear()
        self._metric_total.clear()

    def total_number_of_units_seen(self, unit: DataUnit = DataUnit.sample) -> int:
        """How much the first learner has learnt from, also before a checkpoint.

        Args:
            unit: Whether to count samples, minibatches or sweeps.
        """
        return self._leader._counts()[_PLACE_OF_UNIT[DataUnit(unit)]]

    def _agreed_units(self, unit: DataUnit) -> int:
        """The count when last it was the same in all workers. A session acts on that, so that all act together."""
        return self._leader._agreed_counts()[_PLACE_OF_UNIT[unit]]

    @uninterrupted
    @in_plain_modes
    @span("save checkpoint")
    def save_checkpoint(self, filename: FilePath, external_state: dict[str, Any] = {}) -> None:
        """Write two files from which training can go on. Whatever interrupts this leaves the old pair or the new one.

        The first is a model, with the criterion's outputs after its own, and the positions of its random streams. The
        second holds each learner's counts, rate schedule and running averages, and the state that recurrences carry
        between minibatches. Neither holds a reader's position, unless you put it into `external_state`.

        With distributed learners, every worker must call this, and worker 0 writes.

        Args:
            filename: The model's file, which `load_model` opens. The second file has `.ckp` added to this name.
            external_state: Your own numbers, text, arrays, lists and dictionaries, under keys that are strings.

        Examples:
            >>> x, w = C.input_variable(1), C.parameter(1, init=1)
            >>> trainer = C.Trainer(None, w * x, C.sgd([w], 0.5))
            >>> trainer.save_checkpoint("model", {"epoch": 3})
            >>> _ = trainer.train_minibatch(np.float32([[1]]))
            >>> trainer.restore_from_checkpoint("model"), w.value.tolist()
            ({'epoch': 3}, [1.0])
        """
        self._watch.report(at_once=True)
        save(filename, self._graph, self._learners.all, external_state, self._group)

    def restore_from_checkpoint(self, filename: FilePath) -> dict[str, Any]:
        """Go on from a checkpoint of ReCNTK or of CNTK 2.7. If this fails, nothing has changed.

        The trainer must have been built in the same way. The saved rate schedules replace those of its learners, so
        call `reset_learning_rate` afterwards to change them.

        Args:
            filename: The name that `save_checkpoint` was given.

        Returns:
            The external state that was saved.
        """
        return self._restore(filename)

    @uninterrupted
    @in_plain_modes
    def _restore(self, path: FilePath, use_external: Callable[[dict[str, Any]], Any] | None = None) -> dict[str, Any]:
        external_state = restore(path, self._graph, self._learners.all, self._group, use_external)
        self._watch = NaNWatch()
        return external_state


def _counted_variable(loss: Variable) -> Variable:
    """The variable whose rows are the samples: the loss, or the first one below it that has dynamic axes."""
    stack, seen = [loss], set()
    while stack:
        variable = stack.pop()
        if variable.dynamic_axes:
            return variable
        node = variable._node
        if node is not None and node not in seen:
            seen.add(node)
            stack += [*reversed(node.inputs), *reversed(node.outputs)]
    raise ValueError(f"The loss {loss} depends on nothing with a batch axis, so there are no samples to train on.")
