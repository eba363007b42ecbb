"""Where workers first meet: a private folder on one machine, or the first worker's port on several."""

from __future__ import annotations

import contextlib
import hashlib
import ipaddress
import math
import os
import shutil
import socket
import stat
import struct
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch.distributed as dist

from cntk._base.launch import Launch, srun_launch

LOOPBACK = "127.0.0.1"
_SECONDS_TO_START, _SECONDS_BETWEEN_LOOKS = 300, 0.01
_JOB_VARIABLES = [
    "TORCHELASTIC_RUN_ID",
    "TORCHELASTIC_RESTART_COUNT",
    "MASTER_PORT",
    "PMIX_NAMESPACE",
    "PMIX_SERVER_TMPDIR",
    "OMPI_MCA_orte_hnp_uri",
    "PMI_KVS",
    "PMI_JOBID",
    "PMI_PORT",
    "FLUX_JOB_ID",
    "MPIRUN_ID",
    "HOROVOD_GLOO_RENDEZVOUS_PORT",
]
"""Each is the same for all workers of a job on one machine, if it is set."""


def timeout_or(default: float) -> timedelta:
    """How long to wait for another worker: `RECNTK_WORKER_TIMEOUT`, or else `default`, in seconds."""
    text = os.environ.get("RECNTK_WORKER_TIMEOUT", str(default))
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= 1e9:
        raise ValueError(f"RECNTK_WORKER_TIMEOUT must be a positive number of seconds, got {text!r}.")
    return timedelta(seconds=seconds)


def is_on_one_machine(launch: Launch) -> bool:
    """Whether all workers run here. If the launcher does not say, they do unless `MASTER_ADDR` is off loopback."""
    if launch.local_count is not None:
        return launch.local_count >= launch.count
    return "MASTER_ADDR" not in os.environ or ipaddress.ip_address(_master()[1]).is_loopback


def own_address(launch: Launch) -> str:
    """The address to listen on: loopback, or the one from which this machine reaches the first worker's."""
    if is_on_one_machine(launch):
        return LOOPBACK
    family, address, port = _master()
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((address, port))  # Chooses a route, and sends nothing.
        return probe.getsockname()[0]


def _master() -> tuple[socket.AddressFamily, str, int]:
    host, port = os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT", "")
    if not host or not port.isdecimal() or not 0 < int(port) < 2**16:
        advice = " Export both before you call srun." if srun_launch(os.environ) else ""
        raise ValueError(
            "Workers on several machines need MASTER_ADDR and MASTER_PORT: the address of worker 0's machine, and a "
            f"free port on it. Got {host!r} and {port!r}.{advice}"
        )
    try:
        family, _, _, _, address = min(socket.getaddrinfo(host, None, type=socket.SOCK_STREAM), key=lambda x: x[0])
    except socket.gaierror as error:
        raise ValueError(f"MASTER_ADDR is {host!r}, which is no known address: {error.strerror}.") from error
    return family, str(address[0]), int(port)


def open_store(launch: Launch, topic: str) -> contextlib.AbstractContextManager[dist.Store]:
    """A store that all workers have reached. Leave it only when all have read what they need."""
    return _in_folder(launch, topic) if is_on_one_machine(launch) else _at_port(launch, topic)


@contextlib.contextmanager
def _at_port(launch: Launch, topic: str) -> Iterator[dist.Store]:
    family, address, port = _master()
    # torchrun may already serve that port. PyTorch would listen on every address, so the socket is made here.
    serves = not launch.rank and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    listener = socket.create_server((address, port), family=family).detach() if serves else None
    timeout = timeout_or(_SECONDS_TO_START)
    options = {"wait_for_workers": False, "master_listen_fd": listener, "use_libuv": sys.platform != "win32"}
    store = dist.TCPStore(address, port, None, serves, timeout, **options)  # type: ignore[arg-type]
    own = dist.PrefixStore(f"recntk/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{topic}", store)
    _wait_for_all(own, launch, lambda: None)
    yield own


@contextlib.contextmanager
def _in_folder(launch: Launch, topic: str) -> Iterator[dist.Store]:
    """A killed job may have left files under the same name. So worker 0 clears the store, and then lets others in."""
    folder = _private_folder() / f"{job_key()}-{topic}"
    folder.mkdir(0o700, exist_ok=True)
    name = _name_for_torch(path := folder / "store")

    def admit() -> None:
        for each in folder.glob("*.waiting") if not launch.rank else ():
            each.unlink(missing_ok=True)

    try:
        if launch.rank:
            request = folder / f"{launch.rank}.waiting"
            request.touch()
            _wait(lambda: [0] if request.exists() or not path.exists() else [], launch)
        else:
            path.unlink(missing_ok=True)
        store = dist.FileStore(name, -1)
        store.set_timeout(timeout_or(_SECONDS_TO_START))
        _wait_for_all(store, launch, admit)
        yield store
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    if not launch.rank:
        shutil.rmtree(folder, ignore_errors=True)


def _name_for_torch(path: Path) -> Any:
    if sys.platform == "win32":
        from cntk._base.windows_files import narrow_name

        try:
            return narrow_name(path)
        except UnicodeError:
            raise RuntimeError(f"PyTorch cannot open '{path}'. Set TEMP to a folder with a name in ASCII.") from None
    return os.fsencode(path)


def _wait_for_all(store: dist.Store, launch: Launch, meanwhile: Callable[[], None]) -> None:
    def missing() -> list[int]:
        meanwhile()
        return [rank for rank in range(launch.count) if not store.check([f"here/{rank}"])]

    store.set(f"here/{launch.rank}", "yes")
    _wait(missing, launch)


def _wait(missing: Callable[[], list[int]], launch: Launch) -> None:
    seconds, began = timeout_or(_SECONDS_TO_START).total_seconds(), time.monotonic()
    while ranks := missing():
        if time.monotonic() - began > seconds:
            raise RuntimeError(
                f"Worker {launch.rank} of {launch.count} has waited {seconds:g} s for the workers {ranks} to start. "
                "Look for an error in their output, or allow more seconds with RECNTK_WORKER_TIMEOUT."
            )
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _private_folder() -> Path:
    """A folder that only this user can enter. On Windows the temporary folder already is one."""
    user = os.getuid() if hasattr(os, "getuid") else None
    folder = Path(tempfile.gettempdir(), "recntk-workers" if user is None else f"recntk-workers-{user}")
    folder.mkdir(0o700, exist_ok=True)
    found = folder.lstat()
    if user is not None and (not stat.S_ISDIR(found.st_mode) or found.st_uid != user or found.st_mode & 0o077):
        raise RuntimeError(f"Workers meet in '{folder}', but it is not a private folder. Remove it, or set TMPDIR.")
    return folder


def job_key() -> str:
    """A name that the workers of this job share, and no other job that runs on this machine."""
    parts = [os.environ.get(name, "") for name in _JOB_VARIABLES]
    if srun_launch(os.environ):
        parts += [os.environ.get(name, "") for name in ("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_STEPID")]
    if "PMI_FD" in os.environ or not any(parts):
        parts.append(str(_launcher_id()))
    return hashlib.sha256("\n".join([socket.gethostname(), *parts]).encode()).hexdigest()[:24]


def _launcher_id() -> int:
    """MPICH names no job. Its process is at the other end of `PMI_FD`, also when a shell script stands between."""
    with contextlib.suppress(KeyError, ValueError, OSError, AttributeError):
        with socket.fromfd(int(os.environ["PMI_FD"]), socket.AF_UNIX, socket.SOCK_STREAM) as line:
            process = struct.unpack("3i", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        if process > 0:
            return process
    return os.getppid()
