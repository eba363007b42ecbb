"""Axes, static and dynamic.

Users count static axes from the left, as NumPy does. Nodes and files count them from the right: Python's axis `k` is
stored as `-k-1`, or as `rank-1-k` once the rank is known. `stored_axis` and `position` convert between the two.
"""

from __future__ import annotations

import itertools
import numbers
from typing import Any

DYNAMIC_INDEX = 2**31 - 1
_ALL_STATIC_INDEX = DYNAMIC_INDEX - 1
_UNKNOWN_INDEX = DYNAMIC_INDEX - 2
_END_INDEX = DYNAMIC_INDEX - 3
_ALL_INDEX = DYNAMIC_INDEX - 4
_MARKER_NAMES = {_ALL_STATIC_INDEX: "AllStaticAxes", _UNKNOWN_INDEX: "UnknownAxes", _ALL_INDEX: "AllAxes"}

_names_in_use: set[str] = set()


class Axis:
    """An axis of the data: a static one, which is part of a sample's shape, or a dynamic one, for batch or time.

    Where an op takes a static axis, a plain number will do. Inputs on the same sequence axis must get sequences of
    equal lengths, so an input whose lengths differ, such as the target of a translation, needs an axis of its own.

    Args:
        key: The index of a static axis, counted as in NumPy, or the name of a dynamic one.
        ordered: Whether a dynamic axis is a sequence axis.

    Examples:
        >>> C.sequence.input_variable(3, sequence_axis=C.Axis("words")).dynamic_axes
        (Axis('defaultBatchAxis'), Axis('words'))
    """

    def __init__(self, key: int | str, ordered: bool = True) -> None:
        if isinstance(key, str):
            self._index, self._name, self._ordered = DYNAMIC_INDEX, key, bool(ordered)
            _names_in_use.add(key)
        elif isinstance(key, numbers.Integral):
            self._index = int(key)
            self._name = _MARKER_NAMES.get(self._index, f"staticAxisIdx={self._index}")
            self._ordered = self._index not in _MARKER_NAMES
        else:
            raise TypeError(f"An Axis is made from an index or a name, not from {key!r}.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Axis) and self._index == other._index and self._name == other._name

    def __hash__(self) -> int:
        return hash(self._name)

    def __repr__(self) -> str:
        return f"Axis('{self._name}')"

    as_string = __repr__

    def __reduce__(self) -> tuple[Any, ...]:
        """By way of the constructor, so that another process knows the name to be in use."""
        return Axis, (self._name, self._ordered) if self.is_dynamic_axis() else (self._index,)

    @property
    def name(self) -> str:
        """The name; dynamic axes with equal names are the same axis."""
        return self._name

    @property
    def is_ordered(self) -> bool:
        """Whether the order of elements along the axis has a meaning."""
        return self._ordered

    @property
    def is_static_axis(self) -> bool:
        """Whether this is one axis of a sample's shape."""
        return self._index != DYNAMIC_INDEX and self._index not in _MARKER_NAMES

    @property
    def is_sequence_axis(self) -> bool:
        """Whether this is the time axis of sequences."""
        return self._index == DYNAMIC_INDEX and self._ordered

    @property
    def is_batch_axis(self) -> bool:
        """Whether this is the axis that lists a minibatch's items."""
        return self == BATCH

    def is_dynamic_axis(self) -> bool:
        """Whether this is a batch or sequence axis."""
        return self._index == DYNAMIC_INDEX

    def static_axis_index(self, checked: bool = True) -> int:
        """The index of a static axis.

        Args:
            checked: Whether any other axis raises ValueError, rather than giving the large number that marks its kind.
        """
        if checked and not self.is_static_axis:
            raise ValueError(f"{self} is not a static axis, so it has no index.")
        return self._index

    @staticmethod
    def default_dynamic_axis() -> Axis:
        """The sequence axis that inputs get unless they name another."""
        return SEQUENCE

    @staticmethod
    def default_batch_axis() -> Axis:
        """The batch axis."""
        return BATCH

    @staticmethod
    def all_static_axes() -> Axis:
        """Stands for all axes of a sample at once."""
        return ALL_STATIC

    @staticmethod
    def all_axes() -> Axis:
        """Stands for all static and dynamic axes at once."""
        return ALL

    @staticmethod
    def default_input_variable_dynamic_axes() -> tuple[Axis, ...]:
        """The batch axis and the default sequence axis."""
        return (BATCH, SEQUENCE)

    @staticmethod
    def unknown_dynamic_axes() -> tuple[Axis, ...]:
        """The dynamic axes of a placeholder that has yet to learn them."""
        return UNKNOWN_AXES

    @staticmethod
    def new_unique_dynamic_axis(name: str) -> Axis:
        """A sequence axis that differs from all that have been made so far.

        Args:
            name: Its name. If that is taken, a number is added.
        """
        candidates = itertools.chain([name], (f"{name}{number}" for number in itertools.count(1)))
        return Axis(next(candidate for candidate in candidates if candidate not in _names_in_use))

    @staticmethod
    def operand_sequence_axis() -> Axis:
        """Stands for the sequence axis of an op's operand."""
        return OPERAND_SEQUENCE

    @staticmethod
    def end_static_axis() -> Axis:
        """The same as `new_leading_axis`."""
        return NEW_LEADING

    @staticmethod
    def new_leading_axis() -> Axis:
        """Stands for a new static axis in front of the others."""
        return NEW_LEADING


Axes = tuple[Axis, ...]

BATCH = Axis("defaultBatchAxis", False)
SEQUENCE = Axis("defaultDynamicAxis")
OPERAND_SEQUENCE = Axis("__operandSequenceAxis")
ALL_STATIC = Axis(_ALL_STATIC_INDEX)
ALL = Axis(_ALL_INDEX)
NEW_LEADING = Axis(_END_INDEX)
UNKNOWN_AXES: Axes = (Axis(_UNKNOWN_INDEX),)


def stored_axis(axis: int | Axis | None) -> Axis:
    """Turn an axis as a user gives it into the form that nodes store. None means all static axes."""
    if axis is None:
        return ALL_STATIC
    if not isinstance(axis, Axis):
        axis = Axis(axis)
    return Axis(-1 - axis._index) if axis.is_static_axis and axis != NEW_LEADING else axis


def normalized_axis(axis: Axis, rank: int) -> Axis:
    """A stored static axis as a count from the right that is never negative."""
    index = rank if axis == NEW_LEADING else axis.static_axis_index()
    if index < -rank:
        raise ValueError(f"there is no axis {-index - 1} in a shape of rank {rank}")
    return Axis(index + rank if index < 0 else index)


def position(axis: Axis, rank: int) -> int:
    """Where a stored static axis lies in a Python shape. Negative where it lies before the first axis."""
    return rank - 1 - normalized_axis(axis, rank)._index


def as_dynamic_axes(axes: Axis | list[Axis] | Axes) -> Axes:
    """Check a user's dynamic axes and return them as a tuple, batch axis first."""
    listed = tuple(axes) if isinstance(axes, list | tuple) else (axes,)
    if not all(isinstance(axis, Axis) for axis in listed):
        raise TypeError(f"dynamic_axes must hold Axis objects, got {axes!r}.")
    if listed != UNKNOWN_AXES and not all(axis.is_dynamic_axis() for axis in listed):
        raise ValueError(f"dynamic_axes must hold batch or sequence axes, got {axes!r}.")
    if len(set(listed)) < len(listed) or len(listed) > 2:
        raise ValueError(f"dynamic_axes holds a batch axis and at most one sequence axis, got {axes!r}.")
    return listed
