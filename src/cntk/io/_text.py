"""Writing sequences as CNTK text."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

__all__ = ["sequence_to_cntk_text_format"]


def _is_tensor(data: Any) -> bool:
    """Whether `data` is an array, or lists within lists that end in numbers."""
    if not isinstance(data, list):
        return isinstance(data, np.ndarray)
    while isinstance(data, list) and data:
        data = data[0]
    return isinstance(data, numbers.Number | list)


def _samples(field: str, sequence: Any) -> list[str]:
    if _is_tensor(sequence):
        return [" ".join(np.ravel(sample).astype(str)) for sample in np.asarray(sequence)]
    if isinstance(sequence, list) and all(isinstance(sample, Mapping) for sample in sequence):
        return [" ".join(f"{index}:{sample[index]}" for index in sorted(sample)) for sample in sequence]
    raise ValueError(f"The field {field!r} needs an array of samples, or a list of dictionaries from index to value.")


def sequence_to_cntk_text_format(seq_idx: int, alias_tensor_map: Mapping[str, Any]) -> str:
    """The lines of one sequence. Each field has an array of dense samples or a list of {index: value} dictionaries."""
    fields = {field: _samples(field, alias_tensor_map[field]) for field in sorted(alias_tensor_map)}
    return "\n".join(
        f"{seq_idx:d}\t" + " ".join(f"|{field} {own[step]}" for field, own in fields.items() if step < len(own))
        for step in range(max(map(len, fields.values()), default=0))
    )
