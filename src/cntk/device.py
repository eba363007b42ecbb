"""Choosing between the CPU and GPUs."""

from cntk._base.borrowed import borrowed
from cntk._base.deprecation import renamed
from cntk._values.devices import (
    DeviceDescriptor,
    DeviceKind,
    all_devices,
    cpu,
    get_gpu_properties,
    gpu,
    set_excluded_devices,
    try_set_default_device,
    use_default_device,
)

__all__ = [
    "DeviceDescriptor", "DeviceKind", "all_devices", "best", "cpu", "default", "get_gpu_properties", "gpu",
    "set_default_device", "set_excluded_devices", "try_set_default_device", "use_default_device",
]  # fmt: skip
__getattr__ = borrowed(globals(), "Enum typemap unique")

best = renamed("best", "cntk.use_default_device", use_default_device)
default = renamed("default", "cntk.use_default_device", use_default_device)
set_default_device = renamed("set_default_device", "cntk.try_set_default_device", try_set_default_device)
