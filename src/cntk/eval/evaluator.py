"""The Evaluator, which averages a metric over minibatches."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from cntk._base.axes import ALL
from cntk._base.borrowed import borrowed
from cntk._base.host import in_plain_modes, uninterrupted
from cntk._base.spans import span
from cntk._function.evaluation import match_feeds
from cntk._function.function import Function
from cntk._graph.variables import Variable
from cntk._values.devices import DeviceDescriptor, use_default_device
from cntk._values.sparse import Sparse
from cntk._values.transfers import PendingSum
from cntk._workers.group import Group, whole_job
from cntk.logging._writer import ProgressWriter, as_writers
from cntk.ops import combine
from cntk.ops._reductions import reduce_elements

if TYPE_CHECKING:
    from cntk._runtime.program_cache import Feeds

__all__ = ["Evaluator"]
__getattr__ = borrowed(globals(), "MinibatchData sanitize_function sanitize_var_map typemap use_default_device")

_FEW_ELEMENTS = 128
"""Python adds up so many in less time than it takes to call NumPy."""


def as_function(operand: Any, what: str) -> Function:
    """A function for the whole graph of a function or a variable. `what` names the operand in errors."""
    if isinstance(operand, Variable):
        return combine([operand], name=operand.name)
    if not isinstance(operand, Function):
        raise TypeError(f"{what} must be a Function or a Variable, got {type(operand).__name__}.")
    return operand._whole()


def with_sum(criterion: Variable, counted: Variable, name: str) -> list[Variable]:
    """The outputs that a checkpoint's model has for a criterion: itself, and its sum or what its samples count on."""
    if criterion.dynamic_axes:
        return [criterion, reduce_elements(criterion, "Sum", ALL, name=name).output]
    return list(dict.fromkeys([criterion, counted]))


def sum_of(values: Any) -> Any:
    """The sum of a result's elements in double precision: a float, or on a GPU a `PendingSum`."""
    if type(values) is not np.ndarray:
        if isinstance(values, Sparse):
            values = values.values
        elif values.is_cpu:
            values = values.detach().numpy()
        else:
            return PendingSum(values)
    if values.size <= _FEW_ELEMENTS:
        return sum(values.ravel().tolist(), 0.0)
    return float(np.add.reduce(values, None, np.float64))


class Evaluator:
    """Computes the mean of a metric for each minibatch, and tells the progress writers.

    The model runs as in `Function.eval`: without dropout, and with batch normalization's stored statistics.

    Args:
        eval_function: The metric, with one output. All its elements are summed, and divided by the number of its
            samples, which in a sequence are the steps.
        progress_writers: A progress writer, or a list of them.

    Examples:
        >>> x, y = C.input_variable(1), C.input_variable(1)
        >>> evaluator = C.Evaluator(C.squared_error(x, y))
        >>> evaluator.test_minibatch({x: np.float32([[1], [3]]), y: np.float32([[0], [0]])})
        5.0
    """

    def __init__(self, eval_function: Any, progress_writers: Any = None) -> None:
        self._set_metric(as_function(eval_function, "The evaluation function"), progress_writers)
        self._set_graph(self._metric_outputs())
        self._group = Group()

    def _set_metric(self, metric: Function | None, progress_writers: Any) -> None:
        self._metric, self._writers, self._test_total = metric, as_writers(progress_writers), 0.0
        self._test_outputs: tuple[Variable, ...] = ()
        if metric is not None:
            # A metric that is one number for the whole minibatch counts the samples of its first operand.
            output = metric.output
            self._test_outputs = (output,) if output.dynamic_axes else (output, metric._node.inputs[0])

    def _metric_outputs(self) -> list[Variable]:
        outputs = self._test_outputs
        return with_sum(outputs[0], outputs[-1], "aggregateEvalMetric") if outputs else []

    def _set_graph(self, outputs: list[Variable]) -> None:
        self._graph = combine(outputs)
        self._arguments = self._graph.arguments

    @property
    def evaluation_function(self) -> Function | None:
        """The metric."""
        return self._metric

    def progress_writers(self) -> tuple[ProgressWriter, ...]:
        """The writers that are told of each minibatch."""
        return tuple(self._writers)

    def test_minibatch(
        self, arguments: Any, device: DeviceDescriptor | None = None, distributed: bool = False
    ) -> float:
        """The mean metric of a minibatch, or NaN if it has no samples.

        Args:
            arguments: A dictionary from input variables, or their names, to data as `Function.eval` takes it. A single
                input needs no dictionary.
            device: Where to compute. By default, the default device.
            distributed: Whether the mean is over all workers' minibatches. Then every worker must call this, with an
                empty dictionary if it has no data.
        """
        total, samples = self._test(match_feeds(self._arguments, arguments), device, distributed)
        return total / samples if samples else math.nan

    @uninterrupted
    @in_plain_modes
    @span("test minibatch")
    def _test(self, feeds: Feeds, device: DeviceDescriptor | None, distributed: bool) -> tuple[float, int]:
        """The summed metric and the number of samples."""
        if self._metric is None:
            raise ValueError("There is nothing to test: the trainer's criterion has a loss but no metric.")
        total, samples = 0.0, 0
        if feeds:
            run = self._graph._session.run(self._test_outputs, feeds, device or use_default_device(), apart=True)
            total = float(sum_of(run.values[0]))
            samples = run.values[-1].shape[0] if self._test_outputs[-1].dynamic_axes else 1
            run.finish()
        if distributed:
            total, count = whole_job().all_reduce([total, samples])
            samples = round(count)
        if samples and self._writers:
            self._test_total += total
            for writer in self._writers:
                writer._after_test(samples, self._test_totals)
        return total, samples

    def _test_totals(self) -> tuple[float, float]:
        return 0.0, self._test_total

    def summarize_test_progress(self) -> None:
        """Have the writers sum up the test minibatches since the last summary."""
        for writer in self._writers:
            writer._summarize_test(self._test_totals)
        self._test_total = 0.0

    def print_node_timing(self) -> None:
        """Print what each op has cost since the last call, if `debugging.set_node_timing` is on."""
        self._graph.print_node_timing()
