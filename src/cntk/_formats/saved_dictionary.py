"""A dictionary that saves itself. Protobuf is loaded only when it does."""

from __future__ import annotations

from typing import Any

from cntk._base.atomic import atomic_write
from cntk._base.dictionary import Boxed


class Dictionary(dict[str, Any]):
    """A dictionary that can be kept in CNTK's file format, as checkpoints are."""

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, Boxed(value).content)

    def save(self, filename: Any) -> None:
        """Write the dictionary to a file."""
        from cntk._formats.v2.dictionary import write_dictionary

        with atomic_write(filename) as file:
            write_dictionary(file, self)

    @staticmethod
    def load(filename: Any) -> Dictionary:
        """The dictionary in a checkpoint, a model or any other such file."""
        from cntk._formats.v2.dictionary import read_dictionary

        return Dictionary(read_dictionary(filename))
