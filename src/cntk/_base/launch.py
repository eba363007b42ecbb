"""This process's place in a job, as told by the environment variables of whatever started it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass

_VARIABLES = (
    ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
)
"""Those of torchrun, Open MPI and MPICH. torchrun comes first, as an MPI launcher may start it on each machine."""


@dataclass(frozen=True)
class Launch:
    """A worker's number and the number of workers, in the job and on this machine."""

    rank: int = 0
    count: int = 1
    local_rank: int = 0
    local_count: int | None = 1
    """None if the launcher does not say."""


def read_launch(environment: Mapping[str, str] = os.environ) -> Launch:
    """The launch that the variables describe. Without any, the process is alone."""
    for rank_name, count_name, local_rank_name, local_count_name in _VARIABLES:
        if rank_name not in environment or count_name not in environment:
            continue
        # Names as plain as RANK may be set for other reasons.
        if rank_name == "RANK" and "MASTER_ADDR" not in environment:
            continue
        rank, count = _number(environment, rank_name), _number(environment, count_name)
        if rank >= count:
            raise ValueError(f"{rank_name} is {rank}, but must be less than {count_name}, which is {count}.")
        local_rank = _number(environment, local_rank_name) if local_rank_name in environment else rank
        local_count = _number(environment, local_count_name) if local_count_name in environment else None
        return Launch(rank, count, local_rank, local_count)
    return Launch()


def _number(environment: Mapping[str, str], name: str) -> int:
    if not environment[name].strip().isdecimal():
        raise ValueError(f"The environment variable {name} must be a whole number, got {environment[name]!r}.")
    return int(environment[name])
