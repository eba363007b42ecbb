"""Finding the first layer at which two forms of a model part.

Forms name, fuse and split their layers as they like, so layers are matched by their values. A layer is sound if the
other form computes the same somewhere, or if it leads to such a layer.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from recntk.check import TOLERANCES, largest_error, magnitude
from recntk.models import Model


class _Trace:
    """The values of a model's layers for one sample."""

    def __init__(self, model: Model[Any], row: Sequence[Any]) -> None:
        self._model, layers = model, model.layers() or []
        self._results = {layer.uid: found[0] for layer in layers if (found := model.find(layer.uid))}
        ports = model.cut([*self._results.values()]).spec.outputs
        # Sizes and indices would match by chance.
        kept = [uid for uid, port in zip(self._results, ports, strict=True) if "float" in (port.dtype or "float")]
        part = model.cut([self._results[uid] for uid in kept])
        given = dict(zip((port.uid for port in model.spec.inputs), row, strict=True))
        whole = dict(zip((port.uid for port in model.spec.inputs), model.spec.inputs, strict=True))
        batch = [
            [given[x.uid][0] if whole[x.uid].is_sequence > x.is_sequence else given[x.uid]] for x in part.spec.inputs
        ]
        self.values = {uid: np.ravel(item) for uid, (item,) in zip(kept, part.run(batch), strict=True)}
        self._layers = [layer for layer in layers if layer.uid in self.values]

    def first_apart(self, other: _Trace, share: float) -> str | None:
        """The first layer that is not sound, with its op."""
        by_size = defaultdict(list)
        for values in other.values.values():
            by_size[values.size].append(values)

        def has_twin(values: np.ndarray) -> bool:
            allowed = share * magnitude(values)
            alike = (x for x in by_size[values.size] if largest_error(x[:64], values[:64]) <= allowed)
            return any(largest_error(twin, values) <= allowed for twin in alike)

        twinned = {uid for uid, values in self.values.items() if has_twin(values)}
        # Saturated values are alike whatever came before.
        telling = [self._results[uid] for uid in twinned if len(np.unique(self.values[uid][:4096].round(3))) > 2]
        sound = twinned | {layer.uid for layer in (self._model.cut(telling).layers() if telling else None) or ()}
        for layer in self._layers:
            if layer.uid not in sound and self._model.cut([self._results[layer.uid]]).ports()[0]:
                return f"{layer.name or layer.uid!r} ({layer.op}) in {self._model.title}"
        return None


def parting(models: Sequence[Model[Any]], rows: Sequence[Sequence[Any]], tolerance: float | None) -> str:
    """A sentence on where two models part, for a sample on which they differ."""
    if blind := [model.title for model in models if model.layers() is None]:
        return f"{blind[0]} does not show its layers; make it with --node to compare an earlier one."
    try:
        a, b = map(_Trace, models, rows)
    except (ValueError, RuntimeError) as error:
        return f"Their layers could not be compared: {error}"
    share = TOLERANCES["float32"] if tolerance is None else tolerance
    places = [place for place in (a.first_apart(b, share), b.first_apart(a, share)) if place]
    return f"They first part at the layer {', and at '.join(places)}." if places else "No single layer stands out."
