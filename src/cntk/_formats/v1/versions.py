"""Bringing the records of any version to the last, so that no other module has to know the earlier ones."""

from __future__ import annotations

import math
import zlib
from typing import Any

import numpy as np

from cntk._formats.v1.fields import Fields
from cntk._formats.v1.network import CHANNELS_FIRST, LAST_VERSION, Network, Record

WINDOW: Fields = {
    **{"maps": (1,), "sharing": [True], "lower": (0,), "upper": (0,), "dilation": (1,), "output": (0,), "pool": 0},
    **{"layout": CHANNELS_FIRST, "memory": 0, "transpose": False, "ceil": False, "include_pad": False, "planar": False},
}
"""The fields of a plain convolution or pooling, but for its window, strides and automatic padding."""
_IMPLIED: dict[str, Fields] = {
    **dict.fromkeys(("Convolution", "Pooling", "MaxUnpooling"), WINDOW),
    **{op: {"axis": "", "rate": 0.0} for op in ("InputValue", "SparseInputValue")},
    **{op: {"initial": 0.1} for op in ("PastValue", "FutureValue")},
    **{op: {"output_rank": 1, "map_rank": -1} for op in ("Times", "TransposeTimes")},
    "BatchNormalization": {"time_constant": 0.0, "blend": 0.0, "layout": CHANNELS_FIRST, "epsilon": 0.0},
    "OptimizedRNNStack": {"axis": -1},
    "ReduceElements": {"count": 1, "keep": True},
    "ROIPooling": {"pool": 1, "scale": 1 / 16},
    "RowStack": {"axis": 1},
    "Slice": {"count": 1, "axis0": 1},
    "TransposeDimensions": {"first": 1, "second": 2},
    "Where": {"axis": "WhereNodeAxis"},
}
"""What a field was before files had it."""
_CELLS = {"LSTM": "lstm", "GRU": "gru", "RNN_RELU": "rnnReLU", "RNN_TANH": "rnnTanh"}


def upgrade(network: Network) -> None:
    """Change a network in place into one of the last version."""
    records, version = network.records, network.version
    for record in list(records.values()):
        record.fields = _IMPLIED.get(record.op, {}) | record.fields
        record.fields |= _changed(record, version)
        if record.op == "OptimizedRNNStack" and version < 14:
            record.inputs.reverse()
    normalizations = [record for record in records.values() if record.op == "BatchNormalization"]
    for record in normalizations:
        if len(record.inputs) == 5:
            count = np.array([record.fields["count"]], record.dtype)
            record.inputs.append(name := f"{record.name}.run_sample_count")
            records[name] = Record("LearnableParameter", name, record.dtype, {"rate": 0, "shape": (1,), "value": count})
    if version < 13:
        epsilons = {name: record.fields["epsilon"] for record in normalizations[::-1] for name in record.inputs[4:5]}
        for name, epsilon in epsilons.items():
            _to_variance(records[name], epsilon)
    network.version = LAST_VERSION


def _changed(record: Record, version: int) -> Fields:
    old: dict[str, Any] = record.fields
    match record.op:
        case "InputValue" | "SparseInputValue":
            shape = (old["rows"],) if old["rows"] not in (0, math.prod(old["shape"])) else old["shape"]
            return {"shape": shape, "rows": 0, "columns": 0, "axes": 1}
        case "LearnableParameter" if "shape" not in old:
            return {"shape": (old["columns"], old["rows"])}
        case "LearnableParameter" if old.get("columns", 1) > 1:
            return {"shape": (old["columns"], *old["shape"])}
        case "PastValue" | "FutureValue" if "shape" not in old:
            return {"shape": (old["rows"],)}
        case "Convolution" if version < 5:
            return planar(old) | {"maps": (old["map_count"], 1, 1)}
        case "BatchNormalization":
            return {"count": old.get("count", 0) if version >= 19 else 0, "own_engine": old.get("own_engine", True)}
        case "OptimizedRNNStack":
            return {"cell": _CELLS.get(old["cell"], old["cell"])}
        case "Slice":
            return {f"stride{index}": old.get(f"stride{index}", 1) for index in range(old["count"])}
        case "Dropout" | "RandomSample" | "RandomSampleInclusionFrequency" if "seed" not in old:
            # A seed made from the name keeps the nodes' streams apart.
            return {"seed": zlib.crc32(record.name.encode()), "offset": 0}
    return {}


def planar(fields: Fields) -> Fields:
    """The window of a node that has a width and a height and no other axes, as the later nodes hold it."""
    window, strides = (1, fields["height"], fields["width"]), (1, fields["down"], fields["across"])
    return {"window": window, "strides": strides, "auto_pad": [fields.get("pad", False)], "planar": True}


def _to_variance(statistic: Record, epsilon: float) -> None:
    """Before cuDNN 5 the inverse standard deviation was kept. CNTK's conversion adds epsilon, and so does this."""
    if statistic.op != "LearnableParameter":
        raise ValueError(f"its running deviation {statistic.name!r} is not a parameter")
    with np.errstate(all="ignore"):
        statistic.fields["value"] = 1 / np.maximum(np.square(statistic.fields["value"]), 1e-30) + np.float32(epsilon)
