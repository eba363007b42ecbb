"""Primitives that draw random numbers. Each keeps its stream's seed and position in its attributes."""

from __future__ import annotations

from typing import Any

from cntk._base.dictionary import NDShape, SizeT, vector
from cntk._base.launch import read_launch
from cntk._base.seeds import take_seed
from cntk._base.shapes import DTYPE_OF_CODE, FLOATS, DType, Shape, is_concrete
from cntk._graph.primitive import InferenceContext, declare, no_axes, primitive, same_shape

_STREAM = {"rngSeed": SizeT, "rngOffset": SizeT}
_FRESH = {"rngSeed": 0, "rngOffset": 0}
LIKE_CNTK = "recntk.likeCntk"
"""Whether a dropout draws the masks of CNTK 2.7. It does where this is absent, as in the files of 2.7."""


def new_stream(seed: int | None) -> dict[str, Any]:
    """The attributes of a stream that has not been drawn from. Each worker of a job gets its own automatic seed."""
    launch = read_launch()
    return {"rngSeed": take_seed(seed, workers=launch.count, rank=launch.rank), "rngOffset": 0}


declare("Dropout", 15, 1, same_shape, attributes={"dropoutRate": float, LIKE_CNTK: bool, **_STREAM}, defaults=_FRESH)


def _drawn_dtype(context: InferenceContext) -> DType | None:
    dtype = context.specs[0].dtype if context.specs else DTYPE_OF_CODE.get(context.attrs["newDataType"])
    if not context.specs and dtype not in FLOATS:
        raise ValueError("random numbers must have a floating-point type")
    return dtype


@primitive(
    "RandomDistribution",
    76,
    range(2),
    attributes={
        "randomDistributionType": str,
        "randomDistributionArgs": vector(float),
        "newShape": NDShape,
        "newDataType": int,
        **_STREAM,
    },
    defaults=_FRESH,
    dtype=_drawn_dtype,
)
def _distribution(context: InferenceContext) -> Shape:
    """An operand lends only its type."""
    kind, arguments = context.attrs["randomDistributionType"], context.attrs["randomDistributionArgs"]
    if len(arguments) != {"uniform": 2, "normal": 2, "gumbel": 2, "bernoulli": 1}.get(kind):
        raise ValueError(f"there is no distribution {kind!r} with the arguments {arguments}")
    if context.shapes:
        return context.shapes[0]
    if not is_concrete(context.attrs["newShape"]):
        raise ValueError(f"every size of the shape must be known, got {tuple(context.attrs['newShape'])}")
    return context.attrs["newShape"]


_SAMPLING: dict[str, Any] = {
    "attributes": {"numSamples": SizeT, "allowDuplicates": bool, **_STREAM},
    "defaults": _FRESH,
    "axes": no_axes,
    "stepwise": False,
}


def _classes(context: InferenceContext) -> int:
    (shape,), count = context.shapes, context.attrs["numSamples"]
    if not shape or max(shape[:-1], default=1) > 1:
        raise ValueError(f"the weights must be a vector, got shape {shape}")
    if not count:
        raise ValueError("the number of samples must be positive")
    if not context.attrs["allowDuplicates"] and 0 < shape[-1] <= count:
        raise ValueError(f"without duplicates there must be more classes than samples, got {shape[-1]} and {count}")
    return shape[-1]


@primitive("RandomSample", 45, 1, **_SAMPLING)
def _sample(context: InferenceContext) -> Shape:
    return context.attrs["numSamples"], _classes(context)


@primitive("RandomSampleInclusionFrequency", 46, 1, **_SAMPLING)
def _inclusion_frequency(context: InferenceContext) -> Shape:
    return *context.shapes[0][:-1], _classes(context)
