"""What a script can ask about the workers of its job."""

from __future__ import annotations

from cntk._workers.group import whole_job


class WorkerDescriptor:
    """One worker."""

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
    """The workers of the job. The first use of this class in a process waits until all have started."""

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
        """Wait for the other workers, and disconnect from them."""
        whole_job().leave()

    @staticmethod
    def num_workers() -> int:
        """The number of workers: 1 without a launcher."""
        return whole_job().count

    @staticmethod
    def rank() -> int:
        """This worker's number, from 0."""
        return whole_job().rank
