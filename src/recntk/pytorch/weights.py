"""Where each tensor of a `state_dict` lies in the CNTK model. One description serves both directions."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from cntk._base.shapes import Shape
from cntk._graph.variables import Stored


class Piece(NamedTuple):
    """The part `place` of a tensor is what `view` shows of a parameter or constant. It must not copy."""

    stored: Stored
    view: Callable[[np.ndarray], np.ndarray]
    place: Any = ...
    is_spare: bool = False
    """A second bias, where CNTK has one: it starts at zero, and is added to the first on the way back."""

    @property
    def key(self) -> Hashable:
        """What pieces have in common if they take the same elements to the same places."""
        view = self.view(whole := np.empty(self.stored.shape, np.uint8))
        return self.stored, view.ctypes.data - whole.ctypes.data, view.shape, view.strides, str(self.place)


class Weight(NamedTuple):
    """A tensor of the module. It has zeros where no piece lies."""

    shape: Shape
    dtype: Any
    pieces: Sequence[Piece] = ()

    @classmethod
    def of(cls, stored: Stored, shape: Shape, transposed: bool = False) -> Weight:
        """All of a parameter or constant, reshaped and then perhaps transposed."""
        piece = Piece(stored, lambda value: value.reshape(shape).T if transposed else value.reshape(shape))
        return cls(shape[::-1] if transposed else shape, stored.dtype, [piece])

    def array(self, read: Callable[[Stored], np.ndarray] = lambda stored: stored.value) -> np.ndarray:
        """The tensor's value, or how it would arrange other arrays such as gradients."""
        result = np.zeros(self.shape, self.dtype)
        for piece in self.pieces:
            if not piece.is_spare:
                result[piece.place] = piece.view(read(piece.stored))
        return result


def misfit(weights: Mapping[str, Weight], arrays: Mapping[str, np.ndarray]) -> str:
    """How some arrays differ from these weights in names or shapes, if they do."""
    for name in [*weights, *arrays]:
        want, got = (
            f"the shape {tuple(side[name].shape)}" if name in side else "no such tensor" for side in (weights, arrays)
        )
        if want != got:
            return f"for {name!r} they have {got}, and it has {want}"
    return ""


def write_back(weights: Mapping[str, Weight], arrays: Mapping[str, np.ndarray]) -> None:
    """Put a module's tensors into the parameters and constants that they came from."""
    pieces = [(piece, arrays[name][piece.place]) for name, weight in weights.items() for piece in weight.pieces]
    values = {stored: np.array(stored.value, order="C") for stored in {piece.stored for piece, _ in pieces}}
    for piece, part in sorted(pieces, key=lambda pair: pair[0].is_spare):
        view = piece.view(values[piece.stored])
        view[...] = view + part if piece.is_spare else part
    for stored, value in values.items():
        stored.value = value


def read_weights(path: Path) -> dict[str, np.ndarray]:
    """The tensors of a safetensors file."""
    try:
        return safetensors.numpy.load(path.read_bytes())
    except (safetensors.SafetensorError, KeyError) as error:
        raise ValueError(f"Cannot read {path} as safetensors of types that NumPy has: {error}.") from None
