"""CNTK's typed dictionary as the classes of its native module."""

from __future__ import annotations

from typing import Any

import numpy as np

from cntk._base.atomic import atomic_write
from cntk._base.dictionary import Boxed
from cntk._formats.v2.dictionary import Dictionary as Dictionary
from cntk._formats.v2.dictionary import read_value, write_value


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_is_same(first[key], second[key]) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_is_same, first, second))
    return np.array_equal(first, second)


class DictionaryValue(Boxed):
    """One value of such a dictionary."""

    def __eq__(self, other: object) -> bool:
        return _is_same(self.content, Boxed(other).content)

    def save(self, filename: Any) -> None:
        """Write the value to a file of its own."""
        with atomic_write(filename) as file:
            write_value(file, self.content)

    @staticmethod
    def load(filename: Any) -> DictionaryValue:
        """The value that `save` wrote."""
        return DictionaryValue(read_value(filename))
