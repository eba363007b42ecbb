"""Training and testing a criterion Function in one call."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from cntk._base.options import Record
from cntk._function.view import View


class Fitting(View):
    """`train` and `test`."""

    def train(
        self,
        minibatch_source: Any,
        minibatch_size: Any = 32,
        streams: Any = None,
        model_inputs_to_streams: Mapping[Any, Any] | None = None,
        parameter_learners: Any = [],
        callbacks: Any = [],
        progress_frequency: Any = None,
        max_epochs: float | None = None,
        epoch_size: int | None = None,
        max_samples: int | None = None,
    ) -> Record:
        """Run a training session on this criterion, whose outputs are a loss and perhaps a metric.

        The data is a tuple of arrays for the arguments, or a source with `streams` for them. `callbacks` are progress
        writers and the session's configs. The result has `updates`, `epoch_summaries` and any `test_summary`.
        """
        from cntk.train._criterion import train

        data = (minibatch_source, minibatch_size, streams, model_inputs_to_streams)
        lengths = (progress_frequency, max_epochs, epoch_size, max_samples)
        return train(self._criterion(), *data, parameter_learners, callbacks, *lengths)

    def test(
        self,
        minibatch_source: Any,
        minibatch_size: Any = 32,
        streams: Any = None,
        model_inputs_to_streams: Mapping[Any, Any] | None = None,
        callbacks: Any = None,
    ) -> Record:
        """The mean `metric`, which is the second output if there are two, and the `samples`. Data is as in `train`."""
        from cntk.train._criterion import test

        return test(self._criterion(), minibatch_source, minibatch_size, streams, model_inputs_to_streams, callbacks)

    def _criterion(self) -> Any:
        return self if self._is_composite else self._composite(self._node)
