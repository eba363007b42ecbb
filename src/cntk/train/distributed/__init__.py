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
    """A learner that adds up all workers' gradients in each step.

    But for rounding, the result is that of one process on all the workers' data. A training session splits each
    minibatch among the workers, so rates keep their meaning. Without a launcher, the learner inside simply runs alone.

    Args:
        learner: The local learner, such as `sgd` gives. Every worker applies it to the same sum.
        distributed_after: The number of samples for which each worker first trains on its own. Until then a training
            session gives each all the data.
        num_quantization_bits: The bits in which each number travels. Below 32 the gradients are quantized, and what
            that loses joins the next step's.
        use_async_buffered_parameter_update: Must be False: as in CNTK 2.7, steps are synchronous.

    Examples:
        >>> w = C.parameter(1, init=1)
        >>> learner = C.data_parallel_distributed_learner(C.sgd([w], 0.5))
        >>> _ = learner.update({w: np.array([4])}, 8)
        >>> w.value.tolist()
        [0.75]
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
    """A learner whose workers train apart, and combine their changes after each block of samples.

    With `w0` for the weights at the start of the block, and `d` for the sum of `w0 - w` over the workers:

    ```
    v = m * v + (1 - m) * block_learning_rate * d
    w = w0 - (1 + m) * v    # or w0 - v, without Nesterov's momentum
    ```

    A training session gives each worker minibatches of the full size. A checkpoint and the end of the data also end a
    block.

    Args:
        learner: The local learner, which each worker applies to its own gradients.
        block_size: The number of samples in a block, over all workers together.
        block_momentum_as_time_constant: A time constant `t` in samples: a block of `n` samples has `m = exp(-n / t)`,
            and 0 means no momentum. By default a full block has `m = 1 - 1 / workers`.
        use_nestrov_momentum: Whether the weights move on by another `m * v`.
        reset_sgd_momentum_after_aggregation: Whether the local learner forgets its past gradients after each block.
        block_learning_rate: The factor on the summed change.
        distributed_after: The number of samples for which each worker first trains on its own. Until then a training
            session gives each all the data.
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
