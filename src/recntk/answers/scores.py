"""What an output holds, as far as its shape and the op that makes it tell."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recntk.models import Model
from recntk.models.graph import GraphModel
from recntk.spec import SCORES_NAME, Port, Preprocessing

_MOVING = (
    *("Identity", "NoOp", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "TransposeAxes", "Cast"),
    *("Slice", "Dropout", "StopGradient", "QuantizeLinear", "DequantizeLinear"),
)
_ENDINGS = {
    "softmax": ("Softmax", "LogSoftmax", "QLinearSoftmax", "Hardmax"),
    "sigmoid": ("Sigmoid", "StableSigmoid", "HardSigmoid", "QLinearSigmoid"),
    "tanh": ("Tanh",),
    "activation": ("ReLU", "Relu", "LeakyRelu", "PRelu", "ELU", "Elu", "SELU", "Selu", "Softplus"),
    "normalization": ("BatchNormalization", "LayerNormalization", "LpNormalization"),
}


def ops_of(model: Model[Any]) -> list[str]:
    """The ops of a model, also those inside its blocks, in the order in which they run. A compiled one tells none."""
    return model.ops() if isinstance(model, GraphModel) else [layer.op for layer in model.layers() or ()]


@dataclass
class Output:
    """The one output of a model, with the names of its classes."""

    model: Model[Any]
    labels: Sequence[str] | None = None

    @property
    def port(self) -> Port:
        """Its name and shape."""
        return self.model.spec.outputs[0]

    @functools.cached_property
    def ending(self) -> str | None:
        """A key of `_ENDINGS` for the op that gives the values, "other", or None if the model does not tell."""
        ops = (op.rpartition(".")[2] for op in reversed(ops_of(self.model)))
        last = next((op for op in ops if op not in _MOVING), None)
        return last and next((name for name, own in _ENDINGS.items() if last in own), "other")

    @functools.cached_property
    def weights(self) -> int:
        """How many parameters lie before it."""
        return sum(layer.parameters for layer in self.model.layers() or ())

    @property
    def sides(self) -> list[int]:
        """The sizes of a sample that are not 1."""
        return [size for size in self.port.shape if size != 1]

    def label(self, number: int) -> str:
        """A class's name, or else its number."""
        if self.labels is not None and not 0 <= number < len(self.labels):
            raise ValueError(f"There are {len(self.labels)} labels, but the model gives the class {number}.")
        return str(number) if self.labels is None else self.labels[number]

    def probabilities(self, values: np.ndarray) -> np.ndarray:
        """Those of the classes along the last axis: the model's own if it gives any, and else a softmax."""
        import scipy.special

        values = values.astype(np.float64)
        if values.shape[-1] == 1 and len(self.labels or ()) == 2:
            yes = values if self.ending != "other" else scipy.special.expit(values)
            return np.concatenate([1 - yes, yes], -1)
        if self.labels is not None and len(self.labels) != values.shape[-1]:
            raise ValueError(f"There are {len(self.labels)} labels, but the model gives {values.shape[-1]} scores.")
        # A retargeted model may judge each class against the rest.
        are_own = self.ending in ("softmax", "sigmoid", None) or (self.port.name == SCORES_NAME and self.labels)
        is_whole = np.allclose(values.sum(-1), 1, atol=1e-3)
        if values.shape[-1] == 1 or (0 <= values.min() <= values.max() <= 1.001 and (are_own or is_whole)):
            return values
        return scipy.special.expit(values) if self.are_attributes else scipy.special.softmax(values, -1)

    @property
    def are_attributes(self) -> bool:
        """Whether several classes can be true at once."""
        return self.model.spec.kind == "attributes"

    def best(self, values: np.ndarray) -> list[dict[str, Any]]:
        """For each row the likeliest class. A row of one whole number is a class, without a score."""
        if values.shape[-1] == 1 and values.dtype.kind in "iu" and "int" in (self.port.dtype or ""):
            return [{"label": self.label(number)} for number in values.ravel().tolist()]
        if values.dtype.itemsize == 1:  # The scale of quantized scores is not known.
            return [{"label": self.label(number)} for number in values.argmax(-1).tolist()]
        if np.isnan(values).any():
            raise ValueError(f"{self.model.title} gives NaN, and so no class; --numbers prints what it gives.")
        return [{"label": self.label(row.argmax()), "score": float(row.max())} for row in self.probabilities(values)]

    def above(self, values: np.ndarray, threshold: float) -> list[dict[str, Any]]:
        """The classes that reach a probability, the likeliest first."""
        shares = self.probabilities(values.ravel())
        best = (at for at in np.argsort(-shares, kind="stable") if shares[at] >= threshold)
        return [{"label": self.label(at), "score": float(shares[at])} for at in best]

    def spelt(self, values: np.ndarray) -> dict[str, Any]:
        """The text in rows of CTC's scores, which have the blank first, with its letters' mean score."""
        shares = self.probabilities(values.reshape(-1, values.shape[-1]))
        runs = (next(run) for number, run in itertools.groupby(shares, np.argmax) if number)
        letters = [(self.label(row.argmax()), row.max()) for row in runs]
        score = float(np.mean([share for _, share in letters] or [0]))
        return {"label": "".join(letter for letter, _ in letters), "score": score}

    def planes(self, values: np.ndarray) -> np.ndarray:
        """A result as planes of rows and columns. A vector is taken for a square image."""
        values = values[0] if self.port.is_sequence and len(values) == 1 else values
        shape = values.shape
        while len(shape) > 3 and shape[0] == 1:
            shape = shape[1:]
        if len(shape) == 3 and shape[0] == shape[1] > shape[2] > 1:
            return values.reshape(shape).transpose(2, 0, 1)
        sides = dataclasses.replace(self.port, shape=shape).image_shape
        if math.prod(sides) != values.size or min(sides[1:]) < 2:
            raise ValueError(f"The output {self.port.title!r} of shape {values.shape} is no image.")
        is_last = len(shape) == 3 and sides != shape
        return values.reshape(shape).transpose(2, 0, 1) if is_last else values.reshape(sides)

    def is_mask(self, planes: np.ndarray) -> bool:
        """Whether planes are about classes rather than colours."""
        are_numbers = planes.dtype.kind in "bi" and len(planes) == 1
        is_whole = len(planes) > 1 and np.allclose(planes.sum(0), 1, atol=1e-3)
        return are_numbers or is_whole or self.ending == "softmax" or bool(self.labels) or len(planes) not in (1, 3)

    def mask(self, planes: np.ndarray) -> np.ndarray:
        """The class of each pixel. One plane of scores tells class 1 from class 0."""
        count = max(2, len(planes))
        if self.labels is not None and len(self.labels) != count and (len(planes) > 1 or planes.dtype.kind == "f"):
            raise ValueError(f"There are {len(self.labels)} labels, but the model gives a mask of {count} classes.")
        if len(planes) > 1 or planes.dtype.kind in "bi":
            return planes.argmax(0) if len(planes) > 1 else planes[0].astype(np.int64)
        return (planes[0] > (0 if planes.min() < 0 else 0.5)).astype(np.int64)

    def pixels(self, planes: np.ndarray, steps: Preprocessing | None) -> np.ndarray:
        """Colours as bytes with blue first. They have the range of the last op, or else the input's, or their own."""
        values, low, high = np.nan_to_num(planes.astype(np.float64)), planes.min(), planes.max()
        if self.ending in ("sigmoid", "tanh"):
            values = values * 255 if self.ending == "sigmoid" else (values + 1) * 127.5
        elif steps and steps.shape[0] == len(planes) and (high > 2) == (steps.normalised(np.full(1, 255)).max() > 2):
            values = (values * np.reshape(steps.std, (-1, 1, 1)) + np.reshape(steps.mean, (-1, 1, 1))) / steps.scale
        elif high <= 2:
            values = (values + 1) * 127.5 if low < -0.5 else values * 255
        is_blue_first = steps.channels.startswith("BGR") if steps else self.model.spec.is_from_cntk
        return values[:: 1 if is_blue_first else -1].transpose(1, 2, 0).round().clip(0, 255).astype(np.uint8)
