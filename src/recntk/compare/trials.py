"""Random samples that reach all of a model: several ranges of values, and each row of its tables."""

from __future__ import annotations

import bisect
import itertools
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from recntk.models import Model
from recntk.models.graph import GraphModel
from recntk.spec import Port

COUNT = 24
_FREE_SIZES, _STEPS, _MOST_STEPS, _MOST_SAMPLES, _MOST_ROWS = (32, 48), 5, 128, 512, 1 << 17


def random_images(planes: int) -> Iterator[np.ndarray]:
    """Patches of colour with grain, upright and oblong."""
    random = np.random.default_rng(0)
    for at in range(COUNT // 3):
        patches = np.kron(random.integers(0, 200, (5 + at % 3, 7 - at % 3, max(3, planes))), np.ones((40, 40, 1)))
        yield (patches + random.integers(0, 56, patches.shape)).astype(np.uint8)


def _shape(port: Port, steps: int, free: int) -> tuple[int, ...]:
    free *= 2 if len(port.shape) > 2 else 1  # Networks for images shrink them by 32 and more.
    return (steps,) * port.is_sequence + tuple(size if size > 0 else free for size in port.shape)


def _is_length(port: Port) -> bool:
    return "len" in port.title.lower() and "int" in (port.dtype or "") and set(port.shape) <= {1}


def _rows(model: Model[Any], ports: Sequence[Port], at: int) -> int | None:
    """How many whole numbers from 0 an input chooses from, if it is one of indices or one-hot."""
    port = ports[at]
    if port.is_sparse and port.shape:
        return port.shape[-1]
    if isinstance(model, GraphModel):
        return model.index_counts()[at]
    dtype = np.dtype(port.dtype or np.float32)
    if dtype.kind not in "biu" or _is_length(port):
        return None
    if dtype.itemsize == 1:
        return 2 if dtype.kind == "b" else np.iinfo(dtype.name).max + 1

    def is_refused(number: int) -> bool:
        try:
            model.run([[np.full(_shape(own, _STEPS, _FREE_SIZES[0]), number if own is port else 1)] for own in ports])
        except (ValueError, RuntimeError):
            return True
        return False

    limit = next((1 << bits for bits in range(1, _MOST_ROWS.bit_length()) if is_refused(1 << bits)), 2)
    return bisect.bisect_left(range(limit + 1), True, limit // 2, limit, key=is_refused)


def random_rows(model: Model[Any], ports: Sequence[Port]) -> Iterator[list[Any]]:
    """An item for each of a model's inputs, whose `ports` may have sizes that the model leaves free."""
    random, rows = np.random.default_rng(0), [_rows(model, ports, at) for at in range(len(ports))]
    tables = [(port, count) for port, count in zip(ports, rows, strict=True) if count]
    draws = [-(-n // math.prod(_shape(x, 1, _FREE_SIZES[0])[: -1 if x.is_sparse else None])) for x, n in tables]
    steps = min(_MOST_STEPS, max([_STEPS, *(-(-n // COUNT) for n in draws)]))
    needed = [-(-n // steps) if port.is_sequence else n for n, (port, _) in zip(draws, tables, strict=True)]
    if max(needed, default=0) > _MOST_SAMPLES:
        warnings.warn("The random data has only some of the words or indices that the model knows.", stacklevel=2)
    indices = [itertools.cycle(random.permutation(count or 0)) for count in rows]

    def item(at: int, number: int) -> Any:
        port, count, free = ports[at], rows[at], _FREE_SIZES[number % 2]
        shape = _shape(port, steps + number % 3, free)
        if count and port.is_sparse:
            hot = np.fromiter(indices[at], np.int64, size := math.prod(shape[:-1]))
            ones = scipy.sparse.csr_matrix((np.ones(size, np.float32), (np.arange(size), hot)), (size, count))
            return ones if len(port.shape) == 1 else ones.toarray().reshape(shape)
        if count or _is_length(port):
            return np.fromiter(indices[at] if count else [free], np.int64, math.prod(shape)).reshape(shape)
        # A recurrence that is driven hard turns rounding into large errors.
        is_image = not port.is_sequence and (len(port.shape) > 1 or port.shape >= (256,))
        ranges = ((0, 1), (-1, 1), (0, 0.1)) if port.is_sequence else ((0, 1), (-3, 3), (0, 255 if is_image else 10))
        low, high = ranges[number % 3]
        return random.uniform(low, high, shape).astype(np.float32)

    for number in range(min(_MOST_SAMPLES, max([COUNT, *needed]))):
        yield [item(at, number) for at in range(len(ports))]
