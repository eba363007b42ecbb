"""What `recntk inspect` says about a model, as plain data."""

from __future__ import annotations

import dataclasses
from typing import Any

from recntk.models import Model
from recntk.spec import Port


def _facts(port: Port) -> dict[str, Any]:
    facts = {key: getattr(port, key) for key in ("name", "uid", "shape", "dtype", "dynamic_axes")}
    return facts | {"sparse": port.is_sparse}


def describe(model: Model[Any]) -> dict[str, Any]:
    """The facts about a model, ready for JSON. A total that is not known is None."""
    layers, (inputs, outputs) = model.layers(), model.ports()
    costs = [layer.multiply_adds for layer in layers or ()]
    return {
        "format": model.format,
        "version": model.version,
        "inputs": list(map(_facts, inputs)),
        "outputs": list(map(_facts, outputs)),
        "layers": [dataclasses.asdict(layer) for layer in layers or ()],
        "parameters": None if layers is None else sum(layer.parameters for layer in layers),
        "multiply_adds": None if layers is None or None in costs else sum(filter(None, costs)),
        "metadata": dict(model.metadata),
    }
