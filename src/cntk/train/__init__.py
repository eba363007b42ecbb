"""Training: the Trainer, sessions that drive it, and learners for several workers."""

from cntk._base.borrowed import borrowed
from cntk.train import distributed, trainer
from cntk.train.distributed import (
    Communicator,
    DistributedLearner,
    WorkerDescriptor,
    block_momentum_distributed_learner,
    data_parallel_distributed_learner,
    mpi_communicator,
)
from cntk.train.trainer import Trainer
from cntk.train.training_session import (
    CheckpointConfig,
    CrossValidationConfig,
    DataUnit,
    TestConfig,
    TrainingSession,
    minibatch_size_schedule,
    training_session,
)

__all__ = [
    "CheckpointConfig",
    "Communicator",
    "CrossValidationConfig",
    "DataUnit",
    "DistributedLearner",
    "TestConfig",
    "Trainer",
    "TrainingSession",
    "WorkerDescriptor",
    "block_momentum_distributed_learner",
    "data_parallel_distributed_learner",
    "distributed",
    "minibatch_size_schedule",
    "mpi_communicator",
    "trainer",
    "training_session",
]
__getattr__ = borrowed(
    globals(),
    "Enum MinibatchData ctypes enum platform sanitize_function sanitize_var_map sys typemap unique use_default_device",
)
