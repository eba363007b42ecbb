"""NumPy's files as items for an input."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from recntk.spec import Port


def is_npy(path: Path) -> bool:
    """Whether a file begins as NumPy's do."""
    with open(path, "rb") as file:
        return file.peek().startswith(np.lib.format.MAGIC_PREFIX)


def npy_items(path: Path, port: Port) -> Iterator[Any]:
    """One sample or a stack of them. For a sequence input a stack is one sequence, and one more axis lists several."""
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError, SyntaxError, TokenError) as error:
        raise ValueError(f"{path} is not a whole array of numbers: {error}.") from None
    if array.dtype.kind not in "biuf" or not array.size:
        raise ValueError(f"{path} holds no numbers, but an array of type {array.dtype} and shape {array.shape}.")
    wanted = port.shape
    # Axes of size 1 in front, as BrainScript has them, need not be there, and a sample may be flattened.
    forms = [wanted[start:] for start in range(len(wanted) + 1) if set(wanted[:start]) <= {1}]
    forms += [(port.size,)] if min(wanted, default=0) > 0 else []
    for form in forms:
        lead = array.ndim - len(form)
        fits = lead >= 0 and all(size < 0 or size == own for size, own in zip(form, array.shape[lead:], strict=True))
        if fits and (lead <= 1 + port.is_sequence or (lead == 2 and array.shape[1] == 1)):
            free = iter(own for size, own in zip(form, array.shape[lead:], strict=True) if size < 0)
            sample = tuple(next(free) if size < 0 else size for size in wanted)
            steps = (array.shape[lead - 1] if lead else 1,) * port.is_sequence
            return iter(array.reshape(-1, *steps, *sample))
    raise ValueError(f"{path} has the shape {array.shape}, but a sample of {port.title!r} has the shape {wanted}.")
