"""Criteria and metrics: their sums over minibatches, and their form in the log."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from cntk._base.host import in_plain_modes
from cntk._function.evaluation import match_feeds
from cntk._graph.variables import Variable
from cntk._graph.walk import nodes_of
from cntk._lower.execution import Pass
from cntk._values.devices import use_default_device
from cntk._workers.group import Group
from cntk.eval.evaluator import sum_of
from cntk.ops import combine
from cntk.train._losses import Total
from recntk.brainscript.networks import Network
from recntk.brainscript.readers.epochs import Minibatch


def decimals(value: float, digits: int) -> str:
    """A number with so many decimals, and with an exponent if it is very large or small."""
    return f"{value:.{digits}{'e' if 'e' in f'{value:.{digits}g}' else 'f'}}"


class Figure(NamedTuple):
    """A node's values, added up over a number of samples."""

    name: str
    total: float = 0.0
    samples: int = 0

    @property
    def mean(self) -> float:
        """The value for one sample."""
        return self.total / self.samples if self.samples else 0.0

    def __str__(self) -> str:
        shown = f"{decimals(100 * self.mean, 3)}%" if self.name.endswith("s") else decimals(self.mean, 8)
        return f"{self.name} = {shown} * {self.samples}"


def gains(figures: list[Figure], before: list[Figure]) -> list[Figure]:
    """What figures have gained since `before`, which is empty at the start."""
    pairs = zip(figures, before, strict=False)
    return [Figure(new.name, new.total - old.total, new.samples - old.samples) for new, old in pairs] or figures


def listed(figures: Sequence[Figure]) -> str:
    """Figures as the log has them."""
    return "; ".join(map(str, figures))


class Nodes:
    """Some variables of a network, to be computed without training."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        self.variables = tuple(variables)
        self._function = combine(list(dict.fromkeys(variables)))
        self.inputs = self._function.arguments

    @in_plain_modes
    def run(self, minibatch: Minibatch) -> Pass:
        """Their values."""
        done = self._function._session.run(self.variables, match_feeds((), minibatch.feeds), use_default_device())
        done.finish()
        return done


class Criteria(Nodes):
    """The nodes that the log reports. A built-in sum is computed for each sample, as Python's losses are."""

    def __init__(self, network: Network, names: Sequence[str]) -> None:
        self.names = list(dict.fromkeys(names))
        forms = [(network.per_sample(name), name) for name in self.names]
        super().__init__([network[name] if form is None else form for form, name in forms])
        self.are_sums = [form is not None or not network[name].dynamic_axes for form, name in forms]
        mixes = any(
            not node.outputs[0].dynamic_axes and any(operand.dynamic_axes for operand in node.inputs)
            for node in nodes_of(self._function._node)[:-1]
        )
        self.are_separable = not mixes and all(variable.dynamic_axes for variable in self.variables)
        """Whether a sequence's values do not depend on the others in its minibatch."""


class Tally:
    """The running sums of some criteria. On a GPU, nothing is waited for until they are read."""

    def __init__(self, criteria: Criteria) -> None:
        self._names, self._are_sums = criteria.names, criteria.are_sums
        self._totals = [Total() for _ in self._names]
        self._samples = [0] * len(self._names)

    def add(self, values: Sequence[Any], minibatch: Minibatch) -> None:
        """Takes in each criterion's values for a minibatch."""
        for at, is_sum in enumerate(self._are_sums):
            self._totals[at].add(sum_of(values[at]))
            self._samples[at] += minibatch.samples if is_sum else values[at].shape[0]

    def read(self, group: Group | None = None) -> list[Figure]:
        """The figures so far: this worker's, or those of a group whose workers all ask."""
        pairs: list[Any] = [(total.read(), count) for total, count in zip(self._totals, self._samples, strict=True)]
        pairs = list(map(group.all_reduce, pairs)) if group else pairs
        return [Figure(name, total, round(count)) for name, (total, count) in zip(self._names, pairs, strict=True)]


class Pace(NamedTuple):
    """After which minibatches the log reports progress."""

    every: int = 0
    first: int = 0

    def is_due(self, done: int) -> bool:
        """Whether it does after so many."""
        return done <= self.first or (self.every > 0 and not done % self.every)
