"""Keeping TF32 out of our kernels, or letting it in, while the program around us keeps its own choice."""

from __future__ import annotations

import threading
from typing import Any

import torch

from cntk._values.devices import gpu_options


class _Precision:
    """PyTorch's settings hold for the whole process. So they change only while some thread is inside this block."""

    def __init__(self) -> None:
        self._lock, self._inside = threading.Lock(), 0
        self._changed: list[tuple[Any, str]] = []

    def __enter__(self) -> None:
        wanted = "tf32" if "tf32" in gpu_options() else "ieee"
        top: Any = torch.backends
        with self._lock:
            self._inside += 1
            # A setting reads as the one above it unless it was set itself. Going downwards, we touch only those that
            # were set, as following the one above can neither be told nor put back.
            first = [] if top.fp32_precision == "none" else [top]
            for setting in *first, top.cudnn, top.cudnn.conv, top.cudnn.rnn, top.cuda.matmul:
                if (found := setting.fp32_precision) != wanted:
                    self._changed.append((setting, found))
                    setting.fp32_precision = wanted

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            while self._changed and not self._inside:
                setting, found = self._changed.pop()
                setting.fp32_precision = found


precision = _Precision()
