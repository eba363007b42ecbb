"""Reading a user's data as rows for one variable: which axes are the batch, the time and the sample."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from cntk._base.axes import Axes
from cntk._base.deprecation import warn_user
from cntk._base.shapes import FREE, INFERRED, UNKNOWN_SHAPE, Shape, is_concrete
from cntk._values.arrays import Host, NDArrayView
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse, is_scipy_sparse


class Target(Protocol):
    """What has to be known of the variable that data is meant for."""

    @property
    def shape(self) -> Shape:
        """The shape of one sample."""

    @property
    def dtype(self) -> Any:
        """The element type."""

    @property
    def dynamic_axes(self) -> Axes:
        """None, the batch axis, or that and a sequence axis."""


class Batch(NamedTuple):
    """One variable's data: `[rows, *sample]`, or the bare sample if it has no dynamic axes. Sequences have a layout."""

    data: Host
    layout: Layout | None = None


def as_host(target: Target, data: Any) -> Host:
    """An array, nested list, view or SciPy matrix in the target's element type, not copied unless it has to be."""
    if isinstance(data, NDArrayView):
        data = data.host()
    elif is_scipy_sparse(data):
        data = Sparse.from_scipy(data)
    elif not isinstance(data, np.ndarray | Sparse):
        try:
            return np.asarray(data, target.dtype)
        except (ValueError, TypeError) as error:
            raise ValueError(f"The data for {target} is not a regular array of numbers: {error}") from None
    if target.dtype is None or data.dtype == target.dtype:
        return data
    if data.dtype.kind not in "biuf":
        raise ValueError(
            f"The data for {target} has type {data.dtype}; give numbers, and sequences as a list of arrays."
        )
    wanted = np.dtype(target.dtype)
    warn_user(f"The data for {target} is {data.dtype} and is converted to {wanted} on each call.")
    return data.astype(wanted)


def _fits(given: Shape, declared: Shape) -> bool:
    return given == declared or (
        len(given) == len(declared)
        and all(want in (got, INFERRED, FREE) for got, want in zip(given, declared, strict=True))
    )


def _mismatch(target: Target, shape: Shape) -> ValueError:
    leading = ("", "batch, ", "batch, time, ")[len(target.dynamic_axes)]
    return ValueError(
        f"Data of shape {shape} does not fit {target}, whose samples have shape {target.shape}: "
        f"expected ({leading}{', '.join(map(str, target.shape))})."
    )


def _split(target: Target, shape: Shape, most: int) -> tuple[Shape, Shape]:
    """The leading axes, at most `most` of them, and the sample's."""
    cut = len(shape) - len(target.shape)
    if not 0 <= cut <= most or not _fits(shape[cut:], target.shape):
        raise _mismatch(target, shape)
    return shape[:cut], shape[cut:]


def from_array(target: Target, data: Host, starts: Sequence[bool] | None = None) -> Batch:
    """Read one array. Axes that it lacks in front of the sample's count as having size 1."""
    shape, rank = tuple(data.shape), len(target.dynamic_axes)
    if target.shape == UNKNOWN_SHAPE:
        leading, sample = shape[:rank], shape[rank:]
    else:
        leading, sample = _split(target, shape, 2)
    if rank == 2:
        count, length = (1, 1, *leading)[-2:]
        return Batch(data.reshape((count * length, *sample)), Layout.shared([length] * count, starts))
    if math.prod(leading[rank:]) != 1:
        raise _mismatch(target, shape)
    return Batch(data.reshape((math.prod(leading),) * rank + sample))


def pack_sequences(target: Target, items: Sequence[Any], starts: Sequence[bool] | None = None) -> Batch:
    """Join a list with one array for each sequence. The result has a layout, whatever the target's axes."""
    if not len(items):
        raise ValueError(f"The minibatch for {target} is empty.")
    sample, dtype = target.shape, target.dtype
    lengths = [len(x) for x in items if type(x) is np.ndarray and x.shape[1:] == sample != () and x.dtype == dtype]
    if len(lengths) == len(items):
        return Batch(np.concatenate(items), Layout.shared(lengths, starts))
    parts: list[Any] = []
    for item in items:
        part = as_host(target, item)
        if part.shape[1:] != target.shape or not part.ndim:
            if target.shape == (1,) and part.ndim and part.shape[-1] != 1:
                part = part.reshape((*part.shape, 1))
            leading, sample = _split(target, tuple(part.shape), 1)
            part = part.reshape((math.prod(leading), *sample))
        if parts and (part.shape[1:] != parts[0].shape[1:] or isinstance(part, Sparse) != isinstance(parts[0], Sparse)):
            raise ValueError(
                f"The items of a minibatch for {target} must be all dense or all sparse, with one sample shape; "
                f"got {parts[0].shape[1:]} and {part.shape[1:]}."
            )
        parts.append(part)
    joined = Sparse.concatenate(parts) if isinstance(parts[0], Sparse) else np.concatenate(parts)
    return Batch(joined, Layout.shared([len(part) for part in parts], starts))


def from_packed(target: Target, data: Host, layout: Layout) -> Batch:
    """Read rows that have a layout already. Flat samples, as readers give them, take the target's shape."""
    sample, rank = data.shape[1:], len(target.dynamic_axes)
    if not _fits(sample, target.shape):
        known = math.prod(size for size in target.shape if size >= 0)
        unknown = sum(size < 0 for size in target.shape)
        fits = (
            sample == (known,) if is_concrete(target.shape) else len(sample) == unknown == 1 and not sample[0] % known
        )
        if not fits:
            raise _mismatch(target, (layout.count, layout.longest, *sample))
        data = data.reshape((len(data), *(size if size >= 0 else sample[0] // known for size in target.shape)))
    if rank == 2:
        return Batch(data, layout)
    if layout.longest != 1 or layout.is_ragged:
        raise ValueError(
            f"{target} has no sequence axis, but its data holds sequences of up to {layout.longest} steps."
        )
    return Batch(data) if rank else from_array(target, data)
