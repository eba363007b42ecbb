"""Ops that draw random numbers: dropout and the sampling of classes."""

from __future__ import annotations

from cntk._base.seeds import AUTO_SEED
from cntk._function.function import Function
from cntk._graph.primitives.sampling import LIKE_CNTK, new_stream
from cntk.ops._build import Operand, apply

__all__ = ["dropout", "random_sample", "random_sample_inclusion_frequency"]


def dropout(x: Operand, dropout_rate: float = 0.0, seed: int = AUTO_SEED, name: str = "") -> Function:
    """In training, `x` with elements set to 0 at random, and the rest divided by `1 - dropout_rate`. Otherwise `x`.

    There is no mode to switch: a trainer and `grad` drop elements, while `eval` and `test_minibatch` do not.

    Args:
        x: The operand.
        dropout_rate: The probability that an element is dropped: at least 0, and below 1.
        seed: With a seed, the masks on a CPU are those of CNTK 2.7. Without one, they come from a faster generator.
        name: A name for the node.

    Examples:
        >>> x = C.input_variable(100, needs_gradient=True)
        >>> ones = np.ones((1, 100), np.float32)
        >>> np.unique(C.dropout(x, 0.5).eval(ones)), np.unique(C.dropout(x, 0.5).grad(ones))
        (array([1.], dtype=float32), array([0., 2.], dtype=float32))
    """
    if not 0 <= dropout_rate < 1:
        raise ValueError(f"The dropout rate must be at least 0 and below 1, got {dropout_rate}.")
    attrs = {"dropoutRate": dropout_rate, LIKE_CNTK: seed not in (None, AUTO_SEED), **new_stream(seed)}
    return apply("Dropout", [x], attrs, name)


def random_sample(
    weights: Operand, num_samples: int, allow_duplicates: bool, seed: int = AUTO_SEED, name: str = ""
) -> Function:
    """Classes drawn in proportion to their weights, anew on each call, as for a sampled softmax.

    The result is a sparse matrix `(num_samples, classes)` of one-hot rows, without dynamic axes.

    Args:
        weights: A vector with a weight for each class. It need not sum to 1.
        num_samples: How many classes to draw.
        allow_duplicates: Whether a class may be drawn twice. If not, there must be more classes than samples.
        seed: The seed of the draws. By default the next automatic one.
        name: A name for the node.

    Examples:
        >>> C.random_sample(C.constant([1, 1, 5, 1]), 2, True).shape
        (2, 4)
    """
    attrs = {"numSamples": num_samples, "allowDuplicates": allow_duplicates, **new_stream(seed)}
    return apply("RandomSample", [weights], attrs, name)


def random_sample_inclusion_frequency(
    weights: Operand, num_samples: int, allow_duplicates: bool, seed: int = AUTO_SEED, name: str = ""
) -> Function:
    """For each class, how often a `random_sample` with these arguments includes it on average.

    Args:
        weights: A vector with a weight for each class. It need not sum to 1.
        num_samples: How many classes a sample has.
        allow_duplicates: Whether a class may be drawn twice. If not, the result is estimated from trials.
        seed: The seed of those trials. By default the next automatic one.
        name: A name for the node.

    Examples:
        >>> C.random_sample_inclusion_frequency(C.constant([1, 3]), 8, True).eval()
        array([2., 6.], dtype=float32)
    """
    attrs = {"numSamples": num_samples, "allowDuplicates": allow_duplicates, **new_stream(seed)}
    return apply("RandomSampleInclusionFrequency", [weights], attrs, name)
