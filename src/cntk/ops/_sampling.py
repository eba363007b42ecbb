"""Ops that draw random numbers: dropout and the sampling of classes."""

from __future__ import annotations

from cntk._base.seeds import AUTO_SEED
from cntk._function.function import Function
from cntk._graph.primitives.sampling import LIKE_CNTK, new_stream
from cntk.ops._build import Operand, apply

__all__ = ["dropout", "random_sample", "random_sample_inclusion_frequency"]


def dropout(x: Operand, dropout_rate: float = 0.0, seed: int = AUTO_SEED, name: str = "") -> Function:
    """In training, set each element to 0 with probability `dropout_rate` and scale the rest up to keep the mean.

    With a `seed`, the masks on a CPU are those of CNTK 2.7. Without one, they come from a faster generator.
    """
    if not 0 <= dropout_rate < 1:
        raise ValueError(f"The dropout rate must be at least 0 and below 1, got {dropout_rate}.")
    attrs = {"dropoutRate": dropout_rate, LIKE_CNTK: seed not in (None, AUTO_SEED), **new_stream(seed)}
    return apply("Dropout", [x], attrs, name)


def random_sample(
    weights: Operand, num_samples: int, allow_duplicates: bool, seed: int = AUTO_SEED, name: str = ""
) -> Function:
    """Draw classes in proportion to their weights, anew on each call, as the sparse one-hot lines of a matrix."""
    attrs = {"numSamples": num_samples, "allowDuplicates": allow_duplicates, **new_stream(seed)}
    return apply("RandomSample", [weights], attrs, name)


def random_sample_inclusion_frequency(
    weights: Operand, num_samples: int, allow_duplicates: bool, seed: int = AUTO_SEED, name: str = ""
) -> Function:
    """How often `random_sample` includes each class on average. Without duplicates this is an estimate."""
    attrs = {"numSamples": num_samples, "allowDuplicates": allow_duplicates, **new_stream(seed)}
    return apply("RandomSampleInclusionFrequency", [weights], attrs, name)
