"""From a graph to the records of a v1 file. Blocks are opened, since that format has none."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, BinaryIO

from cntk._base.axes import Axes, Axis, normalized_axis
from cntk._base.shapes import is_concrete
from cntk._formats.assembly import Model, Uids
from cntk._formats.v1.fields import PLAIN, Fields
from cntk._formats.v1.network import (
    AXIS_NAMES,
    CHANNELS_FIRST,
    NAME_MARK,
    SPECIAL_AXES,
    UID_MARK,
    Network,
    Record,
    write_network,
)
from cntk._graph.geometry import filters, pooling_slides
from cntk._graph.nodes import Node
from cntk._graph.primitives.shaping import slice_ranges
from cntk._graph.search import inlined
from cntk._graph.variables import Stored, Variable, source_of
from cntk._graph.walk import infer_types
from cntk._values.sparse import Sparse

_PLAIN_OPS = {primitive: (op, first) for op, (primitive, first) in PLAIN.items()}


def write_v1(file: BinaryIO, model: Model) -> None:
    """Write a model to an open binary file."""
    infer_types(root := model.root)
    uids, dtype = Uids(), root.outputs[0].dtype
    names: dict[Variable, str] = {}
    waiting: list[Variable] = []

    def name_of(variable: Variable) -> str:
        variable = inlined(variable)
        if variable not in names:
            owner = variable._node
            item = owner if owner is not None and variable is owner.outputs[0] else variable
            names[variable] = f"{UID_MARK}{uids[item]}{NAME_MARK}{item.name}"
            waiting.append(variable)
        return names[variable]

    outputs = [name_of(output) for output in root.outputs]
    records = {}
    for variable in waiting:
        op, fields, operands = _leaf(variable) if variable._node is None else _computed(variable, variable._node)
        records[names[variable]] = Record(op, names[variable], dtype, fields, [name_of(x) for x in operands])
        if variable.is_input and fields["axis"]:
            records[fields["axis"]] = Record("DynamicAxis", fields["axis"], dtype)
    write_network(file, Network(dict(sorted(records.items())), {"OutputNodes": list(dict.fromkeys(outputs))}))


def _axis_name(axes: Axes) -> str:
    return next((name for name, known in AXIS_NAMES.items() if known == axes), axes[-1].name)


def _number(axis: Axis, operand: Variable) -> int:
    if axis.is_static_axis:
        return normalized_axis(axis, len(operand.shape)).static_axis_index() + 1
    return next((number for number, special in SPECIAL_AXES.items() if special == axis), -2)


def _leaf(variable: Variable) -> tuple[str, Fields, list[Variable]]:
    fields = {"shape": variable.shape, "rate": float(variable.needs_gradient)}
    if isinstance(variable, Stored):
        value = variable.get_value().host()
        return "LearnableParameter", {**fields, "value": value.toarray() if isinstance(value, Sparse) else value}, []
    if variable.is_placeholder or not variable.dynamic_axes or not is_concrete(variable.shape):
        raise ValueError(
            f"A v1 model's inputs need a batch axis and a fixed shape, so {variable} cannot be saved in one."
        )
    fields.update(rows=0, columns=0, axes=1, axis=_axis_name(variable.dynamic_axes))
    return "SparseInputValue" if variable.is_sparse else "InputValue", fields, []


def _computed(variable: Variable, node: Node) -> tuple[str, Fields, list[Variable]]:
    name = node.primitive.name
    if variable is not node.outputs[0]:
        return "OutputMultiplexer", {}, node.outputs[:1]
    if name in _PLAIN_OPS:
        op, first = _PLAIN_OPS[name]
        return op, {}, [node.inputs[first.index(index)] for index in range(len(first))] + node.inputs[len(first) :]
    if name not in _WITH_FIELDS:
        raise _no_place(node, node.op_name)
    op, fields = _WITH_FIELDS[name]
    return op, fields(node, node.attrs), node.inputs[::-1] if name == "OptimizedRNNStack" else node.inputs


def _no_place(node: Node, what: str) -> ValueError:
    return ValueError(
        f"The v1 format cannot hold {what}, which {node.name or node.uid} is; save the model with `save`."
    )


def _transpose(node: Node, attrs: Fields) -> Fields:
    (x,) = node.inputs
    if "axisVec" in attrs:
        order = [_number(axis, x) - 1 for axis in attrs["axisVec"]]
        moved = [index for index, origin in enumerate(order) if index != origin]
        if len(moved) != 2:
            return {"first": 0, "second": 0, "order": order + list(range(len(order), len(x.shape)))}
        return {"first": moved[0] + 1, "second": moved[1] + 1}
    return {"first": _number(attrs["axis1"], x), "second": _number(attrs["axis2"], x)}


def _reshape(node: Node, attrs: Fields) -> Fields:
    (x,), shape = node.inputs, node.outputs[0].shape
    if is_concrete(shape):
        return {"begin": 0, "end": 0, "shape": shape}
    if "newShape" not in attrs:
        raise _no_place(node, "a squeeze of a free shape")
    sizes = [max(size, 0) for size in attrs["newShape"]]
    return {"begin": _number(attrs["beginAxis"], x), "end": _number(attrs["endAxis"], x), "shape": sizes}


def _slice(node: Node, attrs: Fields) -> Fields:
    rank = len(node.inputs[0].shape)
    cuts = slice_ranges(attrs, rank)
    fields = {"count": len(cuts)}
    for index, (place, begin, end, stride) in enumerate(cuts):
        cut = {"begin": begin, "length": end - begin, "axis": rank - place, "stride": stride}
        fields.update({f"{key}{index}": value for key, value in cut.items()})
    return fields


def _reduce(node: Node, attrs: Fields) -> Fields:
    axes = attrs.get("axisVec") or [attrs["axis"]]
    numbers = {f"axis{index}": _number(axis, node.inputs[0]) for index, axis in enumerate(axes)}
    return {
        "count": len(axes),
        "operation": attrs["reductionOpName"],
        "keep": attrs["reductionKeepDimensions"],
        **numbers,
    }


def _window(node: Node, attrs: Fields) -> Fields:
    if attrs.get("groups", 1) != 1 or attrs.get("sequential"):
        raise _no_place(node, "a grouped or sequential convolution")
    shape, maps = node.inputs[-1].shape, (1,)
    if node.primitive.name == "Convolution":
        _, maps, slides = filters(attrs, node.inputs[0].shape, shape)  # type: ignore[assignment]
    else:
        slides = pooling_slides(attrs, shape)
    window, strides, dilation, padded, lower, upper, ceil = zip(*slides, strict=True)
    return {
        **{"window": window, "maps": maps, "strides": strides, "dilation": dilation, "lower": lower, "upper": upper},
        **{"sharing": attrs.get("sharing", [True]), "auto_pad": padded[::-1], "ceil": ceil[0], "planar": False},
        "pool": attrs.get("poolingType", -1) + 1,
        "layout": CHANNELS_FIRST,
        "memory": attrs.get("maxTempMemSizeInSamples", 0),
        "transpose": attrs.get("transpose", False),
        "output": node.outputs[0].shape if attrs.get("transpose") else (0,),
        "include_pad": attrs.get("includePad", False),
    }


def _crop(node: Node, attrs: Fields) -> Fields:
    if "offset" not in attrs:
        raise _no_place(node, "a crop without offsets")
    return dict(zip("xy", attrs["offset"], strict=True))


def _batch_normalization(node: Node, attrs: Fields) -> Fields:
    counts = [x.value.item() for x in map(source_of, node.inputs[5:]) if isinstance(x, Stored)]
    fields = _renamed(spatial="spatial", time_constant="normalizationTimeConstant", blend="blendTimeConstant")(
        node, attrs
    )
    return {
        **fields,
        "layout": CHANNELS_FIRST,
        "count": int(sum(counts)),
        "epsilon": attrs["epsilon"],
        "own_engine": True,
    }


Describe = Callable[[Node, Fields], Fields]


def _renamed(fixed: Fields | None = None, /, **keys: str) -> Describe:
    """Fields that are attributes under other names, and some that never change."""
    return lambda node, attrs: {**(fixed or {}), **{field: attrs[key] for field, key in keys.items()}}


def _delay(node: Node, attrs: Fields) -> Fields:
    return {"steps": attrs["offset"], "shape": [max(size, 0) for size in node.outputs[0].shape], "initial": 0}


def _new_axis(node: Node, attrs: Fields) -> Fields:
    return {"axis": _axis_name(node.outputs[0].dynamic_axes)}


_STREAM: dict[str, Any] = {"seed": "rngSeed", "offset": "rngOffset"}
_SAMPLE = _renamed(duplicates="allowDuplicates", samples="numSamples", **_STREAM)
_PENALTIES: dict[str, Any] = {key: f"{key.title()}Penalty" for key in ("substitution", "deletion", "insertion")}
_WITH_FIELDS: dict[str, tuple[str, Describe]] = {
    "BatchNormalization": ("BatchNormalization", _batch_normalization),
    "Convolution": ("Convolution", _window),
    "Crop": ("Crop", _crop),
    "Dropout": ("Dropout", _renamed(**_STREAM)),
    "EditDistanceError": ("EditDistanceError", _renamed(squash="SquashInputs", ignored="TokensToIgnore", **_PENALTIES)),
    "ForwardBackward": ("ForwardBackward", _renamed(delay="DelayConstraint", blank="BlankTokenId")),
    "FutureValue": ("FutureValue", _delay),
    "OptimizedRNNStack": (
        "OptimizedRNNStack",
        _renamed(
            {"axis": -1}, bidirectional="bidirectional", layers="numLayers", hidden="hiddenSize", cell="recurrentOp"
        ),
    ),
    "PastValue": ("PastValue", _delay),
    "Pooling": ("Pooling", _window),
    "RandomSample": ("RandomSample", _SAMPLE),
    "RandomSampleInclusionFrequency": ("RandomSampleInclusionFrequency", _SAMPLE),
    "ReduceElements": ("ReduceElements", _reduce),
    "Reshape": ("Reshape", _reshape),
    "ROIPooling": ("ROIPooling", _renamed({"pool": 1}, output="roiOutputShape", scale="spatialScale")),
    "Slice": ("Slice", _slice),
    "Splice": ("RowStack", lambda node, attrs: {"axis": _number(attrs["axis"], node.outputs[0])}),
    "Squeeze": ("Reshape", _reshape),
    "Times": ("Times", _renamed(output_rank="outputRank", map_rank="inferInputRankToMap")),
    "ToSequenceOp": ("ToSequence", _new_axis),
    "TransposeAxes": ("TransposeDimensions", _transpose),
    "TransposeTimes": ("TransposeTimes", _renamed({"map_rank": -1}, output_rank="outputRank")),
    "UnpackSequenceOp": (
        "UnpackSequence",
        _renamed(padding="sequenceUnpackPaddingValue", no_mask="sequenceUnpackSuppressMaskOutput"),
    ),
    "Unpooling": ("MaxUnpooling", _window),
    "Where": ("Where", _new_axis),
}
"""For each primitive that has attributes, its node type and how its fields are found."""
