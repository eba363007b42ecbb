"""Value: a minibatch of data as an object that can be handed from call to call."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from cntk._base.deprecation import warn_user
from cntk._base.shapes import CODE_OF_DTYPE, DType, Shape, as_dtype, as_shape, shape_text
from cntk._values import batches
from cntk._values.arrays import ArrayMixin, Host, NDArrayView, to_user
from cntk._values.batches import Batch, Target
from cntk._values.devices import DeviceDescriptor
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse


class Value(ArrayMixin):
    """A minibatch of dense or sparse data, with the lengths of its sequences if it has any.

    It can be fed wherever an array can. Readers give their data in this form, and so does `eval` with `as_numpy=False`.
    For sequences of unequal length, see `create` and `one_hot`.

    Args:
        batch: A NumPy array or a SciPy sparse matrix, which is copied, or an `NDArrayView`. Without `seq_starts`, the
            variable that it is fed to decides what its leading axes mean.
        seq_starts: For data of shape `(sequences, time, ...)`, whether each sequence starts anew (True) or goes on from
            the minibatch before (False).
        device: The device that the data is meant for. By default, the CPU.
    """

    ONE_HOT_SKIP = 2**32 - 1
    """The index that stands for a row of zeros in `one_hot`."""

    def __init__(
        self, batch: Any, seq_starts: Sequence[bool] | None = None, device: DeviceDescriptor | None = None
    ) -> None:
        self._view = NDArrayView.from_data(batch, device)
        self._layout: Layout | None = None
        if seq_starts:
            if len(self._view.shape) < 2:
                raise ValueError(f"Sequence start flags need data of shape (batch, time, ...), got {self._view.shape}.")
            count, length, *sample = self._view.shape
            self._view = self._view.as_shape((count * length, *sample))
            self._layout = Layout(np.full(count, length), seq_starts)

    @staticmethod
    def packed(
        data: Host, layout: Layout | None, device: DeviceDescriptor | None = None, read_only: bool = False
    ) -> Value:
        """A value that takes over host data, without a copy or a check. For data of your own, use `create`.

        Args:
            data: With a layout, the frames of all sequences one after the other.
            layout: The `layout` of a value with the same sequence lengths, or None.
            device: The device that the data is meant for. By default, the CPU.
            read_only: Whether writing to it is refused.
        """
        value = Value.__new__(Value)
        value._view, value._layout = NDArrayView.wrap(data, device, read_only), layout
        return value

    @staticmethod
    def create(
        var: Any,
        data: Any,
        seq_starts: Sequence[bool] | None = None,
        device: DeviceDescriptor | None = None,
        read_only: bool = False,
    ) -> Value:
        """A minibatch for a variable, in that variable's element type. The data is copied.

        Args:
            var: The variable that the data is meant for.
            data: An array, a SciPy sparse matrix, or a list with one of these for each sequence.
            seq_starts: Whether each sequence starts anew (True) or goes on from the minibatch before (False). By
                default all start anew.
            device: The device that the data is meant for. By default, the CPU.
            read_only: Whether writing to it is refused.

        Examples:
            >>> value = C.Value.create(C.sequence.input_variable(1), [np.float32([[1], [2]]), np.float32([[3]])])
            >>> value.shape, value.mask.tolist()
            ((2, 2, 1), [[2, 1], [2, 0]])
        """
        if not hasattr(var, "dynamic_axes"):
            raise TypeError(f"Value.create needs a variable first, got {type(var).__name__}.")
        if var.dynamic_axes and (seq_starts or _lists_sequences(var, data)):
            rows, layout = batches.pack_sequences(var, data, seq_starts or None)
            return Value.packed(rows, layout, device, read_only)
        return Value.packed(batches.as_host(var, data).copy(), None, device, read_only)

    @staticmethod
    def one_hot(batch: Any, num_classes: Any, dtype: Any = None, device: DeviceDescriptor | None = None) -> Value:
        """A sparse minibatch of one-hot rows, made from class indices.

        Args:
            batch: A list of indices, or a list with one such list for each sequence. `Value.ONE_HOT_SKIP` gives a row
                of zeros.
            num_classes: The length of a row. It may be the shape of a sample, which then takes an index for each row.
            dtype: The element type. By default, float32.
            device: The device that the data is meant for. By default, the CPU.

        Examples:
            >>> words = C.sequence.input_variable(3, is_sparse=True)
            >>> vectors = C.times(words, [[10], [20], [30]])
            >>> [sequence.tolist() for sequence in vectors.eval(C.Value.one_hot([[2, 0], [1]], 3))]
            [[[30.0], [10.0]], [[20.0]]]
        """
        if not isinstance(batch, list | np.ndarray) or not len(batch):
            raise ValueError(f"one_hot needs a list of indices, or of lists of indices, got {batch!r}.")
        sample, is_flat = as_shape(num_classes), isinstance(batch[0], numbers.Number)
        indices = np.asarray(batch if is_flat else list(itertools.chain.from_iterable(batch)))
        if indices.dtype.kind not in "iu" or indices.ndim != 1:
            raise ValueError(f"one_hot needs integer indices, one or two lists deep, got {indices.dtype} data.")
        skipped = indices == Value.ONE_HOT_SKIP
        outside = indices[~skipped & ((indices < 0) | (indices >= sample[-1]))]
        if len(outside):
            raise ValueError(f"The index {outside[0]} is outside the {sample[-1]} classes given to one_hot.")
        per_frame = math.prod(sample[:-1])
        lengths, left_over = np.divmod([len(indices)] if is_flat else [len(item) for item in batch], per_frame)
        if left_over.any():
            raise ValueError(f"Samples of shape {sample} take {per_frame} indices each, and some are left over.")
        columns = np.where(skipped, -1, indices.astype(np.int64))
        rows = Sparse.one_hot((int(lengths.sum()), *sample), columns, as_dtype(dtype))
        return Value.packed(rows, None if is_flat else Layout(lengths), device)

    @property
    def layout(self) -> Layout | None:
        """How the data divides into sequences, if that is known."""
        return self._layout

    @property
    def shape(self) -> Shape:
        """The shape of `data`. For sequences it begins with their number and the length of the longest."""
        if self._layout is None:
            return self._view.shape
        return (self._layout.count, self._layout.longest, *self._view.shape[1:])

    @property
    def data(self) -> NDArrayView:
        """All the data as one tensor, with shorter sequences padded by zeros."""
        layout = self._layout
        if layout is None:
            return self._view
        rows = self._view.host()
        if layout.is_ragged:
            source = np.full(layout.count * layout.longest, -1)
            source[layout.padded_of_row] = np.arange(layout.rows)
            if isinstance(rows, Sparse):
                rows = rows.take(source)
            else:
                rows = rows[source]
                rows[source < 0] = 0
        return NDArrayView.wrap(rows.reshape(self.shape), self.device, self.is_read_only)

    @property
    def mask(self) -> np.ndarray:
        """For each sequence and step: 2 where a sequence begins, 1 on its other frames, 0 on padding."""
        return (self._layout or Layout(np.ones(self.shape[:1] or 1))).mask()

    @property
    def device(self) -> DeviceDescriptor:
        """The device that the data is meant for."""
        return self._view.device

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self._view.dtype

    @property
    def is_sparse(self) -> bool:
        """Whether the data is sparse."""
        return self._view.is_sparse

    @property
    def is_read_only(self) -> bool:
        """Whether writing is refused."""
        return self._view.is_read_only

    @property
    def is_valid(self) -> bool:
        """Always true: a value owns its data, so later calls do not spoil it."""
        return True

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"Value({shape_text(self.shape)}, {self.device})"

    as_string = __repr__

    def masked_count(self) -> int:
        """How many steps of `data` are padding."""
        layout = self._layout
        return 0 if layout is None else layout.count * layout.longest - layout.rows

    def get_data_type(self) -> int:
        """CNTK's code for the element type."""
        return CODE_OF_DTYPE[self.dtype]

    def deep_clone(self, read_only: bool = False) -> Value:
        """A value with a copy of the data.

        Args:
            read_only: Whether writing to the copy is refused.
        """
        return Value.packed(self._view.host().copy(), self._layout, self.device, read_only)

    def _whole(self) -> Host:
        if self._layout is not None and self._layout.is_ragged:
            warn_user("asarray() pads the shorter sequences with zeros; as_sequences() does not.")
        return self.data.host()

    def as_sequences(self, variable: Any = None) -> list[Any]:
        """A list with a copy of each sequence, without padding: an array, or a CSR matrix if the data is sparse.

        Args:
            variable: The variable that the data is meant for. Only sparse data without a `layout` needs it.
        """
        rows, layout = self._view.host(), self._layout
        if isinstance(rows, Sparse) and layout is None:
            if variable is None:
                raise ValueError("as_sequences needs the variable to tell where sparse sequences begin.")
            if not variable.dynamic_axes:
                return [to_user(rows.copy())]
            rows, layout = self.batch_for(variable)
            layout = layout or Layout(np.ones(len(rows)))
        if layout is None:
            assert isinstance(rows, np.ndarray)
            return list(rows.copy()) if rows.ndim else [rows.copy()]
        return split_sequences(rows.copy(), layout)

    def batch_for(self, target: Target) -> Batch:
        """The data as the runtime takes it: the rows of all samples, and their layout.

        Args:
            target: The variable whose shape and element type the rows get.
        """
        data = self._view.host()
        if target.dtype is not None and data.dtype != target.dtype:
            data = data.astype(target.dtype)
        if self._layout is None:
            return batches.from_array(target, data)
        return batches.from_packed(target, data, self._layout)


def _lists_sequences(target: Target, data: Any) -> bool:
    """Whether `data` is a list with an item per sequence, rather than numbers that make up one array."""
    return isinstance(data, list | tuple) and not (len(data) and isinstance(data[0], numbers.Number) and target.shape)


class _Ragged(list[np.ndarray]):
    """Sequences of unequal length. Scripts hand these to `np.array`, which used to give an array of objects."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if len({np.shape(part) for part in self}) == 1 or dtype not in (None, object):
            return np.array(list(self), dtype)
        return np.fromiter(self, object, len(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def split_sequences(rows: Host, layout: Layout) -> list[Any]:
    """Cut packed rows into one array or CSR matrix per sequence. The arrays share the memory of `rows`."""
    if layout.count == 1 and type(rows) is np.ndarray:
        return [rows]
    bounds = list(itertools.pairwise(layout.offsets.tolist()))
    if isinstance(rows, Sparse):
        return [to_user(rows.take(np.arange(begin, end))) for begin, end in bounds]
    parts = [rows[begin:end] for begin, end in bounds]
    return _Ragged(parts) if layout.is_ragged else parts


def read_batch(target: Target, data: Any, starts: Sequence[bool] | None = None) -> Batch:
    """Anything that a user may feed to a variable, as rows. A reader's minibatch counts as its `data`."""
    axes = len(target.dynamic_axes)
    if type(data) is np.ndarray and starts is None:
        if axes == 1 and data.shape[1:] == target.shape and data.dtype == target.dtype and data.ndim:
            return Batch(data)
    elif isinstance(value := data if isinstance(data, Value) else getattr(data, "data", None), Value):
        if starts is not None:
            raise ValueError(f"The Value given for {target} has its own sequence start flags; it takes no others.")
        return value.batch_for(target)
    if starts is not None and axes < 2:
        raise ValueError(f"Sequence start flags were given for {target}, which has no sequence axis.")
    if axes and (_lists_sequences(target, data) or (starts is not None and isinstance(data, np.ndarray))):
        rows, layout = batches.pack_sequences(target, data, starts)
        assert layout is not None
        return batches.from_packed(target, rows, layout)
    return batches.from_array(target, batches.as_host(target, data), starts)
