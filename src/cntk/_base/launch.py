"""This process's place in a job, as told by the environment variables of whatever started it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass

_VARIABLES = (
    ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_RANK", "HOROVOD_LOCAL_SIZE"),
    ("JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", "JSM_NAMESPACE_LOCAL_RANK", "JSM_NAMESPACE_LOCAL_SIZE"),
    ("FLUX_TASK_RANK", "FLUX_JOB_SIZE", "FLUX_TASK_LOCAL_ID", ""),
)
"""Those of torchrun, Open MPI, MVAPICH, MPICH and its kin, horovodrun, jsrun and Flux. Any of these may run under
Slurm, and torchrun under any other, so the innermost launcher comes first."""
_BARE_RANKS = ("PMIX_RANK", "PMI_RANK", "PMI_ID", "PALS_RANKID", "ALPS_APP_PE")
"""These launchers may number their tasks without saying how many there are."""
_FIRST_SPECIAL_STEP = 2**32 - 16
"""From here on, Slurm's step numbers stand for a batch script, the shell of `salloc` and the like."""


@dataclass(frozen=True)
class Launch:
    """A worker's number and the number of workers, in the job and on this machine."""

    rank: int = 0
    count: int = 1
    local_rank: int = 0
    local_count: int | None = 1
    """None if the launcher does not say. Under `srun` on several machines it is given as 1."""


def read_launch(environment: Mapping[str, str] = os.environ, strict: bool = False) -> Launch:
    """The launch that the variables describe. Without any, the process is alone.

    With `strict`, it is an error if they show that there are other tasks, but not how to find them.
    """
    step = srun_launch(environment)
    for names in _VARIABLES:
        # Names as plain as RANK may be set for other reasons.
        if names[0] in environment and names[1] in environment and (names[0] != "RANK" or "MASTER_ADDR" in environment):
            launch = _launch(environment, *names)
            if step and (launch.rank, launch.count, launch.local_count) == (step.rank, step.count, None):
                return step
            return launch
    if strict and step is None:
        _refuse_unknown_job(environment)
    return step or Launch()


def srun_launch(environment: Mapping[str, str]) -> Launch | None:
    """The place among several tasks of `srun`. A batch script and a terminal have a task's variables, but are alone."""
    step = environment.get("SLURM_STEP_ID", environment.get("SLURM_STEPID", ""))
    count_name = "SLURM_STEP_NUM_TASKS" if "SLURM_STEP_NUM_TASKS" in environment else "SLURM_NTASKS"
    if not step.isdecimal() or int(step) >= _FIRST_SPECIAL_STEP or "SLURM_PTY_PORT" in environment:
        return None
    if "SLURM_PROCID" not in environment or environment.get(count_name, "1") == "1":
        return None
    launch = _launch(environment, "SLURM_PROCID", count_name, "SLURM_LOCALID", "")
    machines = environment.get("SLURM_STEP_NUM_NODES", environment.get("SLURM_NNODES", "1"))
    return Launch(launch.rank, launch.count, launch.local_rank, launch.count if machines == "1" else 1)


def _refuse_unknown_job(environment: Mapping[str, str]) -> None:
    signs = [name for name in _BARE_RANKS if environment.get(name, "0") != "0"]
    if "RANK" in environment and (count := environment.get("WORLD_SIZE", "")).isdecimal() and int(count) > 1:
        signs.append("WORLD_SIZE")
    if signs:
        raise RuntimeError(
            f"{signs[0]} is {environment[signs[0]]}, so this is one task of several, but it cannot find the others. "
            "Give each task RANK, WORLD_SIZE, LOCAL_RANK, MASTER_ADDR and MASTER_PORT, or to train alone unset "
            f"{signs[0]}."
        )


def _launch(environment: Mapping[str, str], *names: str) -> Launch:
    rank_name, count_name, local_rank_name, local_count_name = names
    rank, count = _number(environment, rank_name), _number(environment, count_name)
    if rank >= count:
        raise ValueError(f"{rank_name} is {rank}, but must be less than {count_name}, which is {count}.")
    local_rank = _number(environment, local_rank_name) if local_rank_name in environment else rank
    local_count = _number(environment, local_count_name) if local_count_name in environment else None
    return Launch(rank, count, local_rank, local_count)


def _number(environment: Mapping[str, str], name: str) -> int:
    if not environment[name].strip().isdecimal():
        raise ValueError(f"The environment variable {name} must be a whole number, got {environment[name]!r}.")
    return int(environment[name])
