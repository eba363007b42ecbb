"""NumPy, as of 1.16."""

from __future__ import annotations

import functools
import inspect
import os
import pickle
import sys
from typing import IO, Any

import numpy as np

from recntk.launcher.rows import Function

NINF = -np.inf
cast = {
    key: functools.partial(np.array, dtype=key) for key in [*np.sctypeDict, *np.sctypeDict.values(), *"?bBhHiIlLqQefd"]
}


def asscalar(a: Any) -> Any:
    """The only element."""
    return a.item()


def alen(a: Any) -> int:
    """The length of the first axis, or 1 for a number."""
    return len(np.atleast_1d(a))


def asfarray(a: Any, dtype: Any = np.float64) -> np.ndarray:
    """An array of floating-point numbers."""
    return np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else np.float64)


def msort(a: Any) -> np.ndarray:
    """A copy, sorted along the first axis."""
    return np.sort(a, axis=0)


def in1d(ar1: Any, ar2: Any, assume_unique: bool = False, invert: bool = False) -> np.ndarray:
    """`isin`, flat."""
    return np.isin(ar1, ar2, assume_unique, invert).ravel()


def ptp(a: np.ndarray, *args: Any, **more: Any) -> Any:
    """The method `ptp`."""
    return np.ptp(a, *args, **more)


def itemset(a: np.ndarray, *args: Any) -> None:
    """Set one element. A single number is a flat position, and none means the only element."""
    *index, value = args
    position = tuple(index) if len(index) > 1 else index[0] if index else 0
    (a if isinstance(position, tuple) else a.flat)[position] = value


def newbyteorder(a: np.ndarray, new_order: Any = "S") -> np.ndarray:
    """The same bytes, read in another order."""
    return a.view(a.dtype.newbyteorder(new_order))


def only_element(convert: Function, error: Exception, a: np.ndarray) -> Any:
    """Convert an array that has axes and one element. Storing such an array in another's element comes here too."""
    return convert(np.asarray(a).reshape(())) if a.ndim and a.size == 1 else NotImplemented


def empty_is_false(_: Function, error: Exception, a: np.ndarray) -> Any:
    """The truth of an array without elements."""
    return NotImplemented if a.size else False


def from_bytes(_: Function, error: Exception, string: Any, dtype: Any = float, count: int = -1, sep: str = "") -> Any:
    """Binary `fromstring`, which gave a copy that can be written to."""
    if sep:
        return NotImplemented
    return np.frombuffer(string.encode() if isinstance(string, str) else string, dtype, count).copy()


def _objects_if_ragged(value: Any) -> Any:
    if isinstance(value, list | tuple):
        try:
            np.shape(value)
        except ValueError:
            return np.array(value, dtype=object)
    return value


def ragged(function: Function, error: Exception, /, *args: Any, **more: Any) -> Any:
    """Make arrays of objects from lists whose items differ in length."""
    dtype = args[1] if args[1:] and function.__name__ in ("array", "asarray", "asanyarray") else more.get("dtype")
    if "inhomogeneous" not in str(error) or dtype is not None:
        return NotImplemented
    return function(*map(_objects_if_ragged, args), **{key: _objects_if_ragged(value) for key, value in more.items()})


def copy_if_needed(array: Function, error: Exception, *args: Any, **more: Any) -> Any:
    """`copy=False` once meant what `copy=None` does."""
    return array(*args, **{**more, "copy": None}) if more.get("copy") is False else NotImplemented


def stack_any(stack: Function, error: Exception, arrays: Any = None, /, *args: Any, **more: Any) -> Any:
    """Stack what a generator, a `map` or a dictionary's values give."""
    return stack(list(arrays), *args, **more) if '"sequence" type' in str(error) else NotImplemented


def sum_generator(_: Function, error: Exception, a: Any = None, *args: Any, **more: Any) -> Any:
    """Sum a generator as Python does."""
    return sum(a) if inspect.isgenerator(a) and not args and not more else NotImplemented


def float_count(
    space: Function, error: Exception, start: Any, stop: Any, num: Any = 50, *args: Any, **more: Any
) -> Any:
    """Cut the number of points to a whole one."""
    return space(start, stop, int(num), *args, **more) if isinstance(num, float | np.floating) else NotImplemented


def nan_threshold(set_options: Function, error: Exception, *args: Any, **more: Any) -> Any:
    """A threshold of NaN meant that arrays print in full."""
    if str(more.get("threshold")) != "nan":
        return NotImplemented
    return set_options(*args, **{**more, "threshold": sys.maxsize})


_DATA_CLASSES = {
    "numpy": "ndarray dtype",
    "numpy._core.multiarray": "_reconstruct scalar",
    "builtins": "set frozenset complex bytearray range slice list dict int float",
    "collections": "OrderedDict defaultdict Counter deque",
    "datetime": "date time datetime timedelta",
    "_codecs": "encode",
}


class _DataUnpickler(pickle.Unpickler):
    """Builds arrays, numbers, text, dates and containers, and calls nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        module = {"numpy.core.multiarray": "numpy._core.multiarray", "__builtin__": "builtins"}.get(module, module)
        if name not in _DATA_CLASSES.get(module, "").split():
            raise ValueError(
                f"The file holds a {module}.{name}, and loading that runs code. "
                "If you trust the file, pass allow_pickle=True to np.load."
            )
        return super().find_class(module, name)


def _read_objects(file: IO[bytes], **options: Any) -> np.ndarray:
    version = np.lib.format.read_magic(file)
    (np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0)(file)
    return _DataUnpickler(file, **options).load()


def load_objects(_: Function, error: Exception, file: Any, *args: Any, encoding: str = "ASCII", **more: Any) -> Any:
    """Load an .npy file of objects, if they are plain data and `allow_pickle` was left alone."""
    if "Object arrays" not in str(error) or "allow_pickle" in more or len(args) > 1:
        return NotImplemented
    if isinstance(file, str | os.PathLike):
        with open(file, "rb") as opened:
            return _read_objects(opened, encoding=encoding)
    # NumPy has read the header, and stands at the objects.
    return _DataUnpickler(file, encoding=encoding).load()


def load_member(_: Function, error: Exception, archive: Any, key: str) -> Any:
    """The same for an array in an .npz file."""
    if "Object arrays" not in str(error):
        return NotImplemented
    with archive.zip.open(key if key in archive.zip.namelist() else key + ".npy") as file:
        return _read_objects(file, **archive.pickle_kwargs)
