"""The job's workers as one object, which connects on first use, and what a script can ask about them."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import os
import socket
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from cntk._base.host import load_torch, set_thread_count, thread_count
from cntk._base.launch import Launch, read_launch
from cntk._base.options import get_global_option, set_global_option
from cntk._workers.handshake import Purpose, Request, Verdict, decide, describe_clash, is_served

if TYPE_CHECKING:
    from cntk._workers.collectives import Collectives

_NUMBERS = 5
"""How many numbers a worker can send along with its request."""


class Partner(Protocol):
    """A learner that other workers may need while this one waits for something else."""

    def _serve(self, verdict: Verdict) -> None:
        """Take part in the exchange that the verdict asks for."""


class Group:
    """The workers of a launch, by default this process alone. Making it waits until each has made its own."""

    def __init__(self, launch: Launch = Launch()) -> None:
        self.rank, self.count, self.hosts = launch.rank, launch.count, [socket.gethostname()]
        self._partners: weakref.WeakValueDictionary[int, Partner] = weakref.WeakValueDictionary()
        self._numbering = itertools.count()
        self._launch, self._has_left = launch, False
        if launch.count > 1:
            places = [json.loads(each) for each in self.collectives.gather_bytes(json.dumps(_place()).encode())]
            self.hosts = [host for host, _ in places]
            _share_cores(places[self.rank][1], [cores for host, cores in places if host == self.hosts[self.rank]])

    @functools.cached_property
    def collectives(self) -> Collectives:
        """The connections, made on first use. Exchange only after a handshake has shown that all are about to."""
        load_torch()
        from cntk._workers.collectives import Collectives

        return Collectives(self._launch)

    def register(self, partner: Partner) -> int:
        """The number by which all workers know a learner. They must make their learners in the same order."""
        number = next(self._numbering)
        self._partners[number] = partner
        return number

    def handshake(self, own: Request, *numbers: float) -> tuple[Verdict, list[list[float]]]:
        """Wait until this worker's purpose is served. Gives the last verdict, and each worker's `numbers`."""
        if self._has_left:
            raise RuntimeError("The workers can exchange nothing after Communicator.finalize().")
        while True:
            rows = self._gather([*own, *numbers, *[0.0] * (_NUMBERS - len(numbers))])
            requests = [Request(Purpose(int(row[0])), int(row[1])) for row in rows]
            verdict, learner = decide(requests)
            if verdict is Verdict.CLASH:
                raise RuntimeError(describe_clash(requests))
            if verdict in (Verdict.AVERAGE, Verdict.FINISH, Verdict.RECOUNT):
                if learner not in self._partners:
                    raise RuntimeError(f"Another worker trains with a learner that worker {self.rank} does not have.")
                self._partners[learner]._serve(verdict)
            if is_served(own, verdict, learner):
                return verdict, [row[2 : 2 + len(numbers)] for row in rows]

    def _gather(self, row: list[float]) -> list[list[float]]:
        if self.count == 1:
            return [row]
        import torch

        return self.collectives.gather(torch.tensor(row, dtype=torch.float64)).tolist()

    def all_reduce(self, numbers: Sequence[float]) -> Sequence[float]:
        """A few figures of a test, each summed over the workers."""
        if self.count == 1:
            return numbers
        return [sum(column) for column in zip(*self.handshake(Request(Purpose.TEST), *numbers)[1], strict=True)]

    def barrier(self) -> None:
        """Wait for all workers."""
        self.handshake(Request(Purpose.BARRIER))

    def write_on_main(self, data: bytes, write: Callable[[list[bytes]], None]) -> None:
        """Have worker 0 write a checkpoint, given every worker's `data`. All wait, and all get an error if it fails."""
        if self.count == 1:
            return write([data])
        self.handshake(Request(Purpose.CHECKPOINT))
        received = self.collectives.send_to_main(data)
        try:
            if not self.rank:
                write(received)
        except Exception as error:
            self.collectives.broadcast_bytes(f"{type(error).__name__}: {error}".encode(errors="replace"))
            raise
        if failure := self.collectives.broadcast_bytes(b""):
            raise RuntimeError(f"Worker 0 could not write the checkpoint. {failure.decode()}")

    def leave(self) -> None:
        """Wait for the others, and disconnect. Those that expected more of this worker get an error, and it none."""
        if self.count > 1 and not self._has_left:
            with contextlib.suppress(RuntimeError):
                self.handshake(Request(Purpose.LEAVE))
            self._has_left = True
            self.collectives.close()


@functools.cache
def whole_job() -> Group:
    """The group of this process."""
    return Group(read_launch(strict=True))


def _place() -> tuple[str, list[int]]:
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    return socket.gethostname(), sorted(cores)


def fair_threads(threads: int, own: Sequence[int], everyones: Sequence[Sequence[int]]) -> int:
    """A worker's part of the `threads` that it would use alone, given the cores that each local worker may run on."""
    users = Counter(itertools.chain.from_iterable(everyones))
    return max(1, threads * len(own) // sum(users[core] for core in own))


def _share_cores(own: Sequence[int], everyones: Sequence[Sequence[int]]) -> None:
    import torch

    is_chosen = os.environ.get("OMP_NUM_THREADS") or os.environ.get("MKL_NUM_THREADS")
    if not is_chosen and not get_global_option("threads_are_chosen", False):
        torch.set_num_threads(fair_threads(torch.get_num_threads(), own, everyones))


def set_max_num_cputhreads(count: int) -> None:
    """Use this many threads, whatever other workers share the machine."""
    set_thread_count(count)
    set_global_option("threads_are_chosen", True)


def get_max_num_cputhreads() -> int:
    """The number of threads in use."""
    return thread_count()


class WorkerDescriptor:
    """One worker, as `Communicator.workers` lists it.

    Args:
        global_rank: Its number in the job, from 0.
        host_id: The name of its machine.
    """

    def __init__(self, global_rank: int = 0, host_id: str = "") -> None:
        self.m_global_rank, self.m_host_id = global_rank, host_id

    @property
    def global_rank(self) -> int:
        """The worker's number in the job, from 0."""
        return self.m_global_rank

    @property
    def host_id(self) -> str:
        """The name of its machine."""
        return self.m_host_id

    def is_main(self) -> bool:
        """Whether it is worker 0."""
        return not self.m_global_rank

    def __eq__(self, other: object) -> bool:
        return isinstance(other, WorkerDescriptor) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.m_global_rank, self.m_host_id))

    def __repr__(self) -> str:
        return f"WorkerDescriptor({self.m_global_rank}, {self.m_host_id!r})"


class Communicator:
    """The workers of the job. The first use of this class in a process waits until all have started.

    Examples:
        >>> C.Communicator.rank(), C.Communicator.num_workers()
        (0, 1)
    """

    def __init__(self) -> None:
        self._group = whole_job()

    def workers(self) -> list[WorkerDescriptor]:
        """All workers, by rank."""
        return [WorkerDescriptor(rank, host) for rank, host in enumerate(self._group.hosts)]

    def current_worker(self) -> WorkerDescriptor:
        """This process."""
        return self.workers()[self._group.rank]

    def is_main(self) -> bool:
        """Whether this process is worker 0, which writes the checkpoints."""
        return not self._group.rank

    def barrier(self) -> None:
        """Wait until every worker has called this."""
        self._group.barrier()

    @staticmethod
    def finalize() -> None:
        """Wait for the other workers, and disconnect from them. They can exchange nothing afterwards."""
        whole_job().leave()

    @staticmethod
    def num_workers() -> int:
        """The number of workers: 1 without a launcher."""
        return whole_job().count

    @staticmethod
    def rank() -> int:
        """This worker's number, from 0."""
        return whole_job().rank
