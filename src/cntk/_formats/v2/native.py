"""The dictionary classes of CNTK's native module, for scripts that look into checkpoints or configure readers."""

from __future__ import annotations

import os
from typing import Any

from cntk._base.atomic import atomic_write
from cntk._formats.v2.dictionary import read_dictionary, write_dictionary


class Dictionary(dict[str, Any]):
    """A `dict` that can be kept in a file, as models and checkpoints are."""

    @staticmethod
    def load(filename: str | os.PathLike[str]) -> Dictionary:
        """The dictionary in a v2 model or a checkpoint."""
        return Dictionary(read_dictionary(filename))

    def save(self, filename: str | os.PathLike[str]) -> None:
        """Write the dictionary, atomically."""
        with atomic_write(filename) as file:
            write_dictionary(file, self)


def DictionaryValue(value: Any = None) -> Any:
    """The value itself, since dictionaries hold Python's values without a wrapper."""
    return value
