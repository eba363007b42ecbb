"""A read-only dictionary whose entries are also attributes."""

from __future__ import annotations

from typing import Any


class Record(dict[str, Any]):
    """Named values, read as `record.name` or `record["name"]`."""

    def __init__(self, **args_dict: Any) -> None:
        super().__init__(args_dict)
        # An entry such as "values" or "items" must win over the method of that name.
        self.__dict__.update(args_dict)

    def __getattr__(self, key: str) -> Any:
        if key in self:
            return self[key]
        raise AttributeError(f"The record has no entry {key!r}; it has {sorted(self)}.")

    def __setattr__(self, key: str, value: Any) -> None:
        raise AttributeError(f"A record cannot be changed; use updated_with({key}=...) to get a changed copy.")

    def updated_with(self, **kwargs: Any) -> Record:
        """A copy with these entries added or replaced."""
        return Record(**{**self, **kwargs})
