"""Exchanges that all workers take part in: through Gloo, or through NCCL if each worker has a GPU of its own."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from cntk._base.launch import Launch
from cntk._values.devices import gpu_options
from cntk._workers import rendezvous

_SECONDS_HERE, _SECONDS_APART = 30 * 86400, 2 * 3600
"""How long an exchange waits. A process that dies closes its sockets, but a machine that dies only falls silent."""
_FEW_BYTES = 1 << 17
"""Up to this size for all workers together, sending everything to everyone in one round beats a ring's many rounds."""


@contextlib.contextmanager
def _yielding_threads() -> Iterator[None]:
    """Threads started in here do not take a core from another when they wake.

    Gloo's socket thread would take it from the thread that holds its lock, and then spin on that lock.
    """
    with contextlib.ExitStack() as undo:
        with contextlib.suppress(AttributeError, OSError):
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                undo.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


def _as_tensor(data: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(data, np.uint8).copy())


class Collectives:
    """The connections to other processes. They are our own, and leave PyTorch's default process group alone.

    A process that is alone has none, and can only gather, reduce and send all to all.
    """

    def __init__(self, launch: Launch) -> None:
        self._launch, self.count = launch, launch.count
        if self.count == 1:
            return
        if not dist.is_available() or not dist.is_gloo_available():
            raise RuntimeError("Training with several workers needs a build of PyTorch with torch.distributed.")
        self._is_local = rendezvous.is_on_one_machine(launch)
        self._timeout = rendezvous.timeout_or(_SECONDS_HERE if self._is_local else _SECONDS_APART)
        self._open = contextlib.ExitStack()
        self._nccl: Any = None
        self._has_chosen = False
        with rendezvous.open_store(launch, "gloo") as self._store:
            self._gloo: Any = self._connect()
            self.gather(torch.zeros(1))
        # No worker may open the next store while worker 0 is still clearing this one away.
        self.gather(torch.zeros(1))
        atexit.register(self.close)

    def _connect(self) -> Any:
        gloo: Any = dist.ProcessGroupGloo
        options = gloo._Options()
        interface = "" if self._is_local else os.environ.get("GLOO_SOCKET_IFNAME", "").split(",")[0]
        place = {"interface": interface} if interface else {"hostname": rendezvous.own_address(self._launch)}
        with _yielding_threads():
            device = gloo.create_device(**place)
        options._devices, options._threads, options._timeout = [device], 1, self._timeout
        return gloo(self._store, self._launch.rank, self.count, options)

    def choose_backend(self, device: torch.device) -> None:
        """Start NCCL if every worker asks for it and has a GPU of its own. If not, tensors go through host memory.

        Each worker calls this before its first exchange of tensors on this device.
        """
        if self._has_chosen:
            return
        self._has_chosen = True
        has_gpu = device.type == "cuda" and "nccl" in gpu_options() and dist.is_nccl_available()
        gpus = self.gather_bytes(str(torch.cuda.get_device_properties(device).uuid).encode() if has_gpu else b"")
        if not all(gpus) or len(set(gpus)) < self.count:
            return
        if self._is_local:
            os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
            store = self._open.enter_context(rendezvous.open_store(self._launch, "nccl"))
        else:
            store = dist.PrefixStore("nccl", self._store)
        torch.cuda.set_device(device)
        self._nccl = dist.ProcessGroupNCCL(store, self._launch.rank, self.count, dist.ProcessGroupNCCL.Options())
        self._open.callback(self._nccl.abort)

    def _run(self, tensor: Tensor, start: Callable[[Any, Tensor], Any]) -> Tensor:
        """Start an exchange on the backend for `tensor`, and wait. Gives the tensor, or its copy on the host."""
        direct = tensor.is_cuda and self._nccl is not None
        tensor = tensor if direct else tensor.cpu()
        try:
            start(self._nccl if direct else self._gloo, tensor).wait()
        except RuntimeError as error:
            cause = "which has ended or crashed. Look for an error in its output."
            if "timed out" in str(error).lower():
                cause = f"which has been silent for {self._timeout.total_seconds():g} s (see RECNTK_WORKER_TIMEOUT)."
            worker = f"Worker {self._launch.rank} of {self.count}"
            raise RuntimeError(f"{worker} has lost contact with another worker, {cause}") from error
        return tensor

    def gather(self, tensor: Tensor) -> Tensor:
        """Every worker's tensor, all of one shape, along a new first axis."""
        rows = self.all_to_all(tensor.reshape(1, -1).expand(self.count, -1))
        return rows.view(self.count, *tensor.shape)

    def gather_lists(self, values: Tensor, lengths: list[int] | None = None) -> list[Tensor]:
        """Every worker's vector, whatever their lengths. Knowing these saves an exchange."""
        lengths = lengths or self.gather(torch.tensor(len(values))).tolist()
        padded = values.new_zeros(max(*lengths, 1))
        padded[: len(values)] = values
        return [row[:length] for row, length in zip(self.gather(padded), lengths, strict=True)]

    def gather_bytes(self, data: bytes) -> list[bytes]:
        """Every worker's bytes."""
        return [row.numpy().tobytes() for row in self.gather_lists(_as_tensor(data))]

    def all_reduce(self, tensor: Tensor) -> None:
        """Replace a contiguous tensor by its sum over the workers. All get the same bits."""
        if self.count == 1 or not tensor.numel():
            return
        if tensor.nbytes * self.count > _FEW_BYTES:
            tensor.copy_(self._run(tensor, lambda backend, data: backend.allreduce([data])))
        else:
            tensor.copy_(functools.reduce(torch.add, self.gather(tensor)))

    def all_to_all(self, parts: Tensor) -> Tensor:
        """Send row n to worker n, and give the rows that came from each."""
        if self.count == 1:
            return parts
        received = parts.new_empty(parts.shape, device=parts.device if self._nccl is not None else "cpu")
        self._run(parts.contiguous(), lambda backend, data: backend.alltoall_base(received, data, [], []))
        return received.to(parts.device)

    def send_to_main(self, data: bytes) -> list[bytes]:
        """On worker 0 every worker's bytes, and elsewhere nothing."""
        lengths = self.gather(torch.tensor(len(data))).tolist()
        coming = [0] * self.count if self._launch.rank else lengths
        going = [len(data)] + [0] * (self.count - 1)
        received = torch.empty(sum(coming), dtype=torch.uint8)
        self._run(_as_tensor(data), lambda backend, sent: backend.alltoall_base(received, sent, coming, going))
        return [] if self._launch.rank else [part.numpy().tobytes() for part in received.split(lengths)]

    def broadcast(self, tensor: Tensor) -> None:
        """Overwrite a contiguous tensor with worker 0's."""
        tensor.copy_(self._run(tensor, lambda backend, data: backend.broadcast([data])))

    def broadcast_bytes(self, data: bytes) -> bytes:
        """Worker 0's bytes."""
        length = torch.tensor([len(data)])
        self.broadcast(length)
        content = _as_tensor(data[: int(length)].ljust(int(length)))
        if len(content):
            self.broadcast(content)
        return content.numpy().tobytes()

    def close(self) -> None:
        """Drop the connections."""
        if self._nccl is not None:
            torch.cuda.synchronize()
        self._open.close()
        self._gloo = self._nccl = None
