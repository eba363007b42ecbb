"""NDArrayView: a tensor without dynamic axes, and the storage of every parameter and constant."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cntk._base.host import in_plain_modes, load_torch
from cntk._base.shapes import CODE_OF_DTYPE, DType, Shape, as_dtype, as_shape, is_concrete, shape_text
from cntk._values.devices import CPU, DeviceDescriptor
from cntk._values.sparse import Sparse, is_scipy_sparse
from cntk._values.transfers import upload

if TYPE_CHECKING:
    import torch

Host = np.ndarray | Sparse
"""Data in host memory."""


def to_user(data: Host) -> Any:
    """What users get for host data: an array, or a CSR matrix where it is sparse and has at most two axes."""
    if isinstance(data, Sparse):
        return data.tocsr() if data.ndim <= 2 else data.toarray()
    return data


class ArrayMixin:
    """The base of `NDArrayView` and `Value`, which gives them `asarray`."""

    def _whole(self) -> Host:
        """All the data as one tensor."""
        raise NotImplementedError

    def asarray(self) -> Any:
        """A copy as a NumPy array, or as a CSR matrix if the data is sparse and has at most two axes."""
        return to_user(self._whole().copy())


class NDArrayView(ArrayMixin):
    """A dense or sparse tensor on a device, without dynamic axes. Parameters and constants keep their values in one.

    Called directly, the class makes a dense one that is filled with zeros; `from_data` makes one from an array.

    Dense data lies in a NumPy array until a GPU asks for it, and then on that GPU. Writes happen in place, so a tensor
    handed to the runtime stays current; `version` counts them, for whoever caches something derived from the data.

    Args:
        shape: The size of each axis.
        data_type: The element type, such as `np.float32`.
        device: The device that the data is meant for. By default, the CPU.

    Examples:
        >>> view = C.NDArrayView.from_data(np.float32([[1, 2], [3, 4]]))
        >>> view.slice_view((1, 0), (2,)).asarray()
        array([3., 4.], dtype=float32)
    """

    writes = 0
    """Counts the writes to all views together."""
    moves = 0
    """How often any view has changed device, which outdates the arrays and tensors handed out before."""

    def __init__(self, shape: Any, data_type: Any, device: DeviceDescriptor | None = None) -> None:
        shape = as_shape(shape)
        if not is_concrete(shape):
            raise ValueError(f"An NDArrayView needs a shape with known sizes, got {shape}.")
        self._adopt(np.zeros(shape, as_dtype(data_type)), device, False)

    def _adopt(self, data: Host, device: DeviceDescriptor | None, read_only: bool) -> None:
        self._host: Host | None = data
        self._tensor: torch.Tensor | None = None
        self._shape, self._dtype = tuple(data.shape), data.dtype.type
        self._device = device or CPU
        self._read_only = read_only
        self.version = 0

    @staticmethod
    def wrap(data: Host, device: DeviceDescriptor | None = None, read_only: bool = False) -> NDArrayView:
        """A view that takes over host data, without a copy or a check. For data of your own, use `from_data`.

        Args:
            data: An array, or a sparse tensor in ReCNTK's own form.
            device: The device that the data is meant for. By default, the CPU.
            read_only: Whether writing to it is refused.
        """
        view = NDArrayView.__new__(NDArrayView)
        view._adopt(data, device, read_only)
        return view

    @staticmethod
    def from_dense(
        np_array: np.ndarray, device: DeviceDescriptor | None = None, read_only: bool = False, borrow: bool = False
    ) -> NDArrayView:
        """A view of a NumPy array.

        Args:
            np_array: The data. Integers other than int8 and int16 become float32.
            device: The device that the data is meant for. By default, the CPU.
            read_only: Whether writing to it is refused.
            borrow: Whether to share the array's memory. It is still copied if it is read-only, is not in C order or has
                to change its type.
        """
        if not isinstance(np_array, np.ndarray):
            raise TypeError(f"from_dense needs a NumPy array, got {type(np_array).__name__}.")
        share = borrow and np_array.flags.writeable
        data = np.array(np_array, as_dtype(np_array.dtype), order="C", copy=None if share else True)
        return NDArrayView.wrap(data, device, read_only)

    @staticmethod
    def from_csr(
        csr_array: Any,
        device: DeviceDescriptor | None = None,
        read_only: bool = False,
        borrow: bool = False,
        shape: Any = None,
    ) -> NDArrayView:
        """A sparse view of a SciPy matrix.

        Args:
            csr_array: The data. Other sparse formats are converted to CSR.
            device: The device that the data is meant for. By default, the CPU.
            read_only: Whether writing to it is refused.
            borrow: Whether to share the matrix's memory, rather than copy it.
            shape: Another shape of the same size and the same last axis, which splits the rows into several axes.
        """
        if not is_scipy_sparse(csr_array):
            raise TypeError(f"from_csr needs a SciPy sparse matrix, got {type(csr_array).__name__}.")
        data = Sparse.from_scipy(csr_array, None if shape is None else as_shape(shape))
        if data.dtype != as_dtype(data.dtype):
            data = data.astype(np.float32)
        return NDArrayView.wrap(data if borrow else data.copy(), device, read_only)

    @staticmethod
    def from_data(
        data: Any, device: DeviceDescriptor | None = None, read_only: bool = False, borrow: bool = False
    ) -> NDArrayView:
        """A view of a NumPy array, a NumPy number or a SciPy sparse matrix.

        Args:
            data: The data. A view is returned as it is.
            device: The device that the data is meant for. By default, the CPU.
            read_only: Whether writing to it is refused.
            borrow: Whether to share the data's memory where that is possible, rather than copy it.
        """
        if isinstance(data, NDArrayView):
            return data
        if is_scipy_sparse(data):
            return NDArrayView.from_csr(data, device, read_only, borrow)
        return NDArrayView.from_dense(
            np.asarray(data) if isinstance(data, np.number) else data, device, read_only, borrow
        )

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self._shape

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self._dtype

    @property
    def device(self) -> DeviceDescriptor:
        """The device that the data is meant for, or was last used on."""
        return self._device

    @property
    def is_sparse(self) -> bool:
        """Whether only the entries that are not zero are stored."""
        return isinstance(self._host, Sparse)

    @property
    def is_read_only(self) -> bool:
        """Whether writing is refused."""
        return self._read_only

    def __repr__(self) -> str:
        return f"NDArrayView({shape_text(self._shape)}, {self._device})"

    as_string = __repr__

    def __getstate__(self) -> dict[str, Any]:
        """A copy gets the data once. Its own array and tensor would no longer share their memory."""
        return {**vars(self), "_host": self.host(), "_tensor": None}

    def get_data_type(self) -> int:
        """CNTK's code for the element type."""
        return CODE_OF_DTYPE[self._dtype]

    def host(self) -> Host:
        """The data for reading, without a copy unless it lies on a GPU."""
        if self._host is not None:
            return self._host
        assert self._tensor is not None
        return self._tensor.cpu().numpy()

    def array(self) -> np.ndarray:
        """The dense data in host memory, where it moves if it lies on a GPU. Call `touch` after writing to it."""
        data = self.host()
        if self._device != CPU:
            NDArrayView.moves += self._tensor is not None
            self._host, self._tensor, self._device = data, None, CPU
        return data.toarray() if isinstance(data, Sparse) else data

    def tensor(self, device: DeviceDescriptor) -> torch.Tensor:
        """The data as a dense PyTorch tensor, which shares its memory. Call `touch` after writing to it.

        Args:
            device: Where the tensor is to lie. The view moves there.
        """
        if self._tensor is None or device != self._device:
            self._move(device)
        assert self._tensor is not None
        return self._tensor

    @in_plain_modes
    def _move(self, device: DeviceDescriptor) -> None:
        data = self.host()
        tensor = load_torch().from_numpy(data.toarray() if isinstance(data, Sparse) else data).to(device.torch_name)
        NDArrayView.moves += self._tensor is not None or device != CPU
        self._tensor, self._device, self._host = tensor, device, data if device == CPU or self.is_sparse else None

    def touch(self) -> None:
        """Note that the data was changed in place."""
        self.version += 1
        NDArrayView.writes += 1

    def to_ndarray(self) -> np.ndarray:
        """A dense copy."""
        data = self.host()
        return data.toarray() if isinstance(data, Sparse) else data.copy()

    def _whole(self) -> Host:
        return self.host()

    def copy_from(self, source: NDArrayView | np.ndarray) -> None:
        """Overwrite the data in place. The view must be dense and not read-only.

        Args:
            source: A view or array of the same shape.
        """
        data = source.to_ndarray() if isinstance(source, NDArrayView) else source
        if self._read_only or type(self._host) is Sparse:
            raise ValueError(f"{self} is {'read-only' if self._read_only else 'sparse'} and cannot be overwritten.")
        if data.shape != self._shape:
            raise ValueError(f"Data of shape {data.shape} cannot be copied into shape {self._shape}.")
        self.touch()
        if isinstance(self._host, np.ndarray):
            self._host[...] = data
        else:
            assert self._tensor is not None
            self._tensor.copy_(upload(np.array(data, self._dtype, order="C"), self._device.torch_name))
        # Before, in case of a Ctrl-C; after, in case another thread has meanwhile cached the old data.
        self.touch()

    def set_value(self, value: float) -> None:
        """Set every element to one number.

        Args:
            value: That number.
        """
        self.copy_from(np.full(self._shape, value, self._dtype))

    def deep_clone(self, device: DeviceDescriptor | None = None, read_only: bool = False) -> NDArrayView:
        """A view of a copy of the data.

        Args:
            device: The device that the copy is meant for. By default, this view's.
            read_only: Whether writing to the copy is refused.
        """
        return NDArrayView.wrap(self.host().copy(), device or self._device, read_only)

    def as_shape(self, shape: Any) -> NDArrayView:
        """The same elements under another shape. Dense data is shared if it is contiguous.

        Args:
            shape: A shape with as many elements.
        """
        data = self._host
        is_contiguous = isinstance(data, np.ndarray) and data.flags.c_contiguous
        if is_contiguous or (data is None and self.tensor(self._device).is_contiguous()):
            return _Part(self, (), as_shape(shape), self._read_only)
        return NDArrayView.wrap(self.host().reshape(as_shape(shape)), self._device, self._read_only)

    def slice_view(self, start_offset: Any, extent: Any, read_only: bool = True) -> NDArrayView:
        """A box cut out of the tensor. It shares dense data. Sparse data is cut along its first axis only.

        Args:
            start_offset: Where the box begins, with an index for each axis.
            extent: The shape of the box. If it has fewer axes than the view, the leading ones are indexed away.
            read_only: Whether writing to the result is refused.
        """
        starts, sizes, data = as_shape(start_offset), as_shape(extent), self._host
        box = (1,) * (len(starts) - len(sizes)) + sizes
        fits = all(0 <= at <= at + size <= whole for at, size, whole in zip(starts, box, self._shape, strict=False))
        if not fits or not len(starts) == len(box) == len(self._shape):
            raise ValueError(f"A slice of extent {sizes} at {starts} does not fit in shape {self._shape}.")
        if isinstance(data, Sparse):
            if box[1:] != self._shape[1:]:
                raise ValueError(f"Sparse data of shape {self._shape} can be sliced along its first axis only.")
            rows = data.take(np.arange(starts[0], starts[0] + box[0]))
            return NDArrayView.wrap(rows.reshape(sizes), self._device, read_only)
        return _Part(self, tuple(slice(at, at + size) for at, size in zip(starts, box, strict=True)), sizes, read_only)


def _of_whole(name: str, is_data: bool = False) -> Any:
    """An attribute that a part keeps in its whole."""

    def get(part: _Part) -> Any:
        value = getattr(part._base, name)
        return part._cut(value) if is_data and value is not None else value

    return property(get, lambda part, value: setattr(part._base, name, value))


class _Part(NDArrayView):
    """A box of a dense view, in any shape. It follows that view from device to device."""

    _host, _tensor = _of_whole("_host", is_data=True), _of_whole("_tensor", is_data=True)
    _device, version = _of_whole("_device"), _of_whole("version")

    def __init__(self, base: NDArrayView, box: tuple[slice, ...], shape: Shape, read_only: bool) -> None:
        self._base, self._dtype, self._read_only = base, base.dtype, read_only
        self._box: Any = (*box, ...)
        self._shape = np.broadcast_to(0, base.shape)[self._box].reshape(shape).shape

    def _cut(self, data: Any) -> Any:
        return data[self._box].reshape(self._shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return NDArrayView.wrap, (self.to_ndarray(), self._device, self._read_only)

    def array(self) -> np.ndarray:
        return self._cut(self._base.array())

    def _move(self, device: DeviceDescriptor) -> None:
        self._base.tensor(device)
