"""Training one model with several processes, started by `mpiexec`, `torchrun` or `srun`. It also runs alone."""

from __future__ import annotations

from cntk._base.borrowed import borrowed
from cntk._workers.group import Communicator, WorkerDescriptor
from cntk.learners._learner import LearnerBase
from cntk.train.distributed._learner import DistributedLearner

__all__ = [
    "Communicator",
    "DistributedLearner",
    "WorkerDescriptor",
    "block_momentum_distributed_learner",
    "data_parallel_distributed_learner",
    "mpi_communicator",
]
__getattr__ = borrowed(globals(), "ctypes platform trainer typemap")


def mpi_communicator() -> Communicator:
    """A communicator for all workers of the job."""
    return Communicator()


def data_parallel_distributed_learner(
    learner: LearnerBase,
    distributed_after: int = 0,
    num_quantization_bits: int = 32,
    use_async_buffered_parameter_update: bool = False,
) -> DistributedLearner:
    """A learner that adds up all workers' gradients in each step, once `distributed_after` samples have been seen.

    With fewer than 32 bits the gradients are rounded for the journey, and what that loses joins the next step's.
    """
    from cntk.train.distributed._data_parallel import DataParallel

    if use_async_buffered_parameter_update:
        raise RuntimeError("use_async_buffered_parameter_update must be False: as in CNTK 2.7, steps are synchronous.")
    return DataParallel(learner, distributed_after, num_quantization_bits)


def block_momentum_distributed_learner(
    learner: LearnerBase,
    block_size: int,
    block_momentum_as_time_constant: float | None = None,
    use_nestrov_momentum: bool = True,
    reset_sgd_momentum_after_aggregation: bool = True,
    block_learning_rate: float = 1.0,
    distributed_after: int = 0,
) -> DistributedLearner:
    """A learner whose workers train apart, and combine their changes after each `block_size` samples in all.

    The summed change is smoothed with a momentum of `1 - 1 / workers` unless a time constant in samples is given.
    """
    from cntk.train.distributed._block_momentum import BlockMomentum

    return BlockMomentum(
        learner,
        distributed_after,
        block_size,
        block_momentum_as_time_constant,
        use_nestrov_momentum,
        reset_sgd_momentum_after_aggregation,
        block_learning_rate,
    )
