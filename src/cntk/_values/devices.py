"""The CPU and the CUDA devices. PyTorch is loaded only when a question cannot be answered without it."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass, field

from cntk._base.host import load_torch
from cntk._base.launch import read_launch
from cntk._base.options import Record


class DeviceKind(enum.IntEnum):
    """The kinds of device."""

    CPU = 0
    GPU = 1


@dataclass(frozen=True, repr=False)
class DeviceDescriptor:
    """One device. Get it from `cpu`, `gpu` or `all_devices`."""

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

    @staticmethod
    def cpu_device() -> DeviceDescriptor:
        """The same as `cpu`."""
        return CPU

    @staticmethod
    def gpu_device(device_id: int) -> DeviceDescriptor:
        """The same as `gpu`."""
        return gpu(device_id)

    @staticmethod
    def use_default_device() -> DeviceDescriptor:
        """The same as the function of this name."""
        return use_default_device()

    @staticmethod
    def all_devices() -> tuple[DeviceDescriptor, ...]:
        """The same as the function of this name."""
        return all_devices()

    @staticmethod
    def try_set_default_device(new_default_device: DeviceDescriptor, acquire_device_lock: bool = False) -> bool:
        """The same as the function of this name."""
        return try_set_default_device(new_default_device, acquire_device_lock)

    @staticmethod
    def set_excluded_devices(excluded_devices: Iterable[DeviceDescriptor]) -> None:
        """The same as the function of this name."""
        set_excluded_devices(excluded_devices)

    @staticmethod
    def get_gpu_properties(device: DeviceDescriptor) -> Record:
        """The same as the function of this name."""
        return get_gpu_properties(device)


CPU = DeviceDescriptor(DeviceKind.CPU, 0)


@dataclass
class _Choice:
    default: DeviceDescriptor | None = None
    excluded: set[DeviceDescriptor] = field(default_factory=set)


_choice = _Choice()


def cpu() -> DeviceDescriptor:
    """The CPU."""
    return CPU


def gpu(device_id: int) -> DeviceDescriptor:
    """The CUDA device with this number."""
    device = DeviceDescriptor(DeviceKind.GPU, device_id)
    if device not in all_devices():
        raise ValueError(f"There is no GPU {device_id}: PyTorch sees {len(all_devices()) - 1} CUDA devices.")
    return device


def all_devices() -> tuple[DeviceDescriptor, ...]:
    """Every GPU, then the CPU."""
    return (*(DeviceDescriptor(DeviceKind.GPU, number) for number in range(load_torch().cuda.device_count())), CPU)


def use_default_device() -> DeviceDescriptor:
    """The device used where none is named: the one that was set, else a GPU, else the CPU.

    The workers of a job on one machine take the GPUs in turn.
    """
    if _choice.default is None:
        allowed = [device for device in all_devices() if device not in _choice.excluded]
        if not allowed:
            raise RuntimeError("No default device can be chosen: every device is excluded.")
        gpus = [device for device in allowed if device != CPU]
        _choice.default = gpus[read_launch().local_rank % len(gpus)] if gpus else CPU
    return _choice.default


def try_set_default_device(new_default_device: DeviceDescriptor, acquire_device_lock: bool = False) -> bool:
    """Make a device the default. Returns False if it is excluded, or if a lock is asked for, as none can be had."""
    if not isinstance(new_default_device, DeviceDescriptor):
        raise TypeError(f"Expected a device such as cntk.cpu(), got {new_default_device!r}.")
    if new_default_device in _choice.excluded or acquire_device_lock:
        return False
    _choice.default = new_default_device
    return True


def set_excluded_devices(excluded_devices: Iterable[DeviceDescriptor]) -> None:
    """Keep these devices from becoming the default."""
    _choice.excluded = set(excluded_devices)


def get_gpu_properties(device: DeviceDescriptor) -> Record:
    """A GPU's `name`, `device_id`, `version_major`, `version_minor`, `cuda_cores` and `total_memory` in MiB."""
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
