"""The CPU and the CUDA devices. PyTorch is loaded only when a question cannot be answered without it."""

from __future__ import annotations

import contextlib
import ctypes
import enum
import functools
import os
import sys
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field

from cntk._base.host import load_torch
from cntk._base.launch import read_launch
from cntk._base.options import Record


class DeviceKind(enum.IntEnum):
    """The kinds of device, as `DeviceDescriptor.type` gives them."""

    CPU = 0
    GPU = 1


@dataclass
class _Choice:
    default: DeviceDescriptor | None = None
    excluded: set[DeviceDescriptor] = field(default_factory=set)


_choice = _Choice()
_GPU_OPTIONS = ("graphs", "nccl", "prefetch", "tf32")


def gpu_options() -> frozenset[str]:
    """What `RECNTK_GPU` turns on."""
    return _parse_options(os.environ.get("RECNTK_GPU", ""))


@functools.cache
def _parse_options(text: str) -> frozenset[str]:
    options = frozenset(text.replace(",", " ").split())
    if not options.issubset(_GPU_OPTIONS):
        raise ValueError(f"RECNTK_GPU takes any of {', '.join(_GPU_OPTIONS)}, with commas between; it is {text!r}.")
    return options


def cpu() -> DeviceDescriptor:
    """The CPU."""
    return CPU


def gpu(device_id: int) -> DeviceDescriptor:
    """A CUDA device. If PyTorch sees none of this number, this raises ValueError.

    Args:
        device_id: Its number, counted from 0.
    """
    device = DeviceDescriptor(DeviceKind.GPU, device_id)
    if device not in all_devices():
        raise ValueError(f"There is no GPU {device_id}: PyTorch sees {len(all_devices()) - 1} CUDA devices.")
    return device


@functools.cache
def _has_gpu_driver() -> bool:
    """Whether NVIDIA's or AMD's is installed. PyTorch calls the GPUs of both CUDA devices."""
    for name in ("nvcuda.dll", "amdhip64.dll") if sys.platform == "win32" else ("libcuda.so.1",):
        with contextlib.suppress(OSError):
            return bool(ctypes.CDLL(name))
    return os.path.exists("/dev/kfd")


def all_devices() -> tuple[DeviceDescriptor, ...]:
    """Every GPU, then the CPU."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    count = load_torch().cuda.device_count() if "torch" in sys.modules or (not is_hidden and _has_gpu_driver()) else 0
    return (*(DeviceDescriptor(DeviceKind.GPU, number) for number in range(count)), CPU)


def _can_compute(device: DeviceDescriptor) -> bool:
    """PyTorch also counts a card that its build has no kernels for, or that is full. Only a kernel tells."""
    if device == CPU:
        return True
    try:
        return load_torch().ones((), device=device.torch_name).item() == 1
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        warnings.warn(f"GPU {device.id()} is not used, as PyTorch cannot compute on it: {cause}", RuntimeWarning, 3)
        return False


def use_default_device() -> DeviceDescriptor:
    """The device used where none is named: the one that was set, else a GPU, else the CPU.

    The workers of a job on one machine take the GPUs in turn. One that cannot compute is passed over, with a warning.
    """
    if _choice.default is None:
        allowed = [device for device in all_devices() if device not in _choice.excluded]
        gpus = [device for device in allowed if device != CPU]
        turn = read_launch().local_rank % len(gpus) if gpus else 0
        found = next(filter(_can_compute, [*gpus[turn:], *gpus[:turn], *allowed[len(gpus) :]]), None)
        if found is None:
            raise RuntimeError("No default device can be chosen: every device that can compute is excluded.")
        _choice.default = found
    return _choice.default


def try_set_default_device(new_default_device: DeviceDescriptor, acquire_device_lock: bool = False) -> bool:
    """Choose the device that is used where none is named. It can be changed at any time.

    Args:
        new_default_device: A device from `cpu` or `gpu`.
        acquire_device_lock: Whether to take the device for this process alone. That cannot be done, so it fails.

    Returns:
        Whether the default was set. It is not if the device is excluded or cannot compute, or if a lock is asked for.

    Examples:
        >>> C.try_set_default_device(C.cpu())
        True
        >>> C.use_default_device()
        CPU
    """
    if not isinstance(new_default_device, DeviceDescriptor):
        raise TypeError(f"Expected a device such as cntk.cpu(), got {new_default_device!r}.")
    if new_default_device in _choice.excluded or acquire_device_lock or not _can_compute(new_default_device):
        return False
    _choice.default = new_default_device
    return True


def set_excluded_devices(excluded_devices: Iterable[DeviceDescriptor]) -> None:
    """Keep devices from becoming the default. A default that has been chosen already stays.

    Args:
        excluded_devices: The devices to avoid, in place of any that were excluded before.
    """
    _choice.excluded = set(excluded_devices)


def get_gpu_properties(device: DeviceDescriptor) -> Record:
    """What PyTorch reports of a GPU.

    Args:
        device: A device from `gpu`.

    Returns:
        A record of `name`, `device_id`, `total_memory` in MiB, the compute capability as `version_major` and
            `version_minor`, and `cuda_cores`, which is worked out from that and the number of multiprocessors.
    """
    if device.type() != DeviceKind.GPU:
        raise ValueError("get_gpu_properties needs a GPU, and was given the CPU.")
    found = load_torch().cuda.get_device_properties(device.id())
    cores_per_processor = 64 if (found.major, found.minor) in ((6, 0), (7, 0), (7, 5), (8, 0)) else 128
    return Record(
        name=found.name,
        device_id=device.id(),
        version_major=found.major,
        version_minor=found.minor,
        cuda_cores=found.multi_processor_count * cores_per_processor,
        total_memory=found.total_memory >> 20,
    )


@dataclass(frozen=True, repr=False)
class DeviceDescriptor:
    """One device: the CPU or a GPU. Get it from `cpu`, `gpu` or `all_devices`, which it also has as static methods.

    Args:
        _kind: Whether it is the CPU or a GPU.
        _number: Its number among those of its kind.
    """

    _kind: DeviceKind
    _number: int

    def id(self) -> int:
        """The device's number among those of its kind."""
        return self._number

    def type(self) -> DeviceKind:
        """Whether it is the CPU or a GPU."""
        return self._kind

    def is_locked(self) -> bool:
        """Whether a process holds the device for itself, which none does here."""
        return False

    @property
    def torch_name(self) -> str:
        """What PyTorch calls the device."""
        return f"cuda:{self._number}" if self._kind else "cpu"

    def __repr__(self) -> str:
        return f"GPU[{self._number}] {get_gpu_properties(self).name}" if self._kind else "CPU"

    as_string = __repr__

    def __call__(self) -> DeviceDescriptor:
        """Itself: `device` is a property of CNTK's values and views, but a method of those that user functions get."""
        return self

    cpu_device = staticmethod(cpu)
    gpu_device = staticmethod(gpu)
    all_devices = staticmethod(all_devices)
    use_default_device = staticmethod(use_default_device)
    try_set_default_device = staticmethod(try_set_default_device)
    set_excluded_devices = staticmethod(set_excluded_devices)
    get_gpu_properties = staticmethod(get_gpu_properties)


CPU = DeviceDescriptor(DeviceKind.CPU, 0)
