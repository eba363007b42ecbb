"""Ops that ONNX has retired, and early forms of others, each written in the ops of opset 10."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 10
_END = 2**63 - 1


@dataclass
class OldNode:
    """A node that is being rewritten. A rule changes its op, inputs and attributes, and may put nodes before it."""

    op: str
    inputs: list[str]
    attrs: dict[str, Any]
    opset: int
    is_from_cntk: bool
    types: MutableMapping[str, onnx.TypeProto]
    constants: MutableMapping[str, onnx.TensorProto]
    new_name: Callable[[], str]
    before: list[onnx.NodeProto] = field(default_factory=list)

    def sizes(self, index: int) -> list[int]:
        """An input's shape, with 0 for a free size. Raises LookupError if nothing tells it."""
        tensor = self.types[self.inputs[index]].tensor_type
        if not tensor.HasField("shape"):
            raise LookupError(self.inputs[index])
        return [dim.dim_value for dim in tensor.shape.dim]

    def rank(self, index: int = 0) -> int:
        """The number of an input's axes."""
        return len(self.sizes(index))

    def stored(self, index: int) -> list[int]:
        """The integers in a constant input."""
        return [int(number) for number in numpy_helper.to_array(self.constants[self.inputs[index]]).flat]

    def add(self, op: str, *inputs: str, **attrs: Any) -> str:
        """The result of a new node."""
        self.before.append(helper.make_node(op, inputs, [name := self.new_name()], **attrs))
        return name

    def constant(self, value: Any, dtype: Any = None) -> str:
        """A new constant, by default of the first input's type."""
        if dtype is None:
            code = self.types.get(self.inputs[0], onnx.TypeProto()).tensor_type.elem_type
            dtype = helper.tensor_dtype_to_np_dtype(code or onnx.TensorProto.FLOAT)
        return self.add("Constant", value=numpy_helper.from_array(np.asarray(value, dtype)))

    def setting(self, key: str, default: float) -> str:
        """An attribute as a constant."""
        return self.constant(self.attrs.get(key, default))

    def become(self, op: str, *inputs: str, **attrs: Any) -> None:
        """Be another node with the same outputs."""
        self.op, self.inputs, self.attrs = op, list(inputs), attrs


Rule = Callable[..., None]
"""Takes the `OldNode`, and then the names of its inputs."""
RULES: dict[str, list[tuple[float, Rule]]] = collections.defaultdict(list)
"""For each op its rules, oldest first, with the opset from which a rule is not needed."""
UNUSED = ("consumed_inputs", "is_test", "output_sequence", "broadcast")
"""Attributes of the first opsets that say nothing about the result."""


def _rule(*ops: str, until: float = math.inf) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for op in ops:
            RULES[op].append((until, rule))
        return rule

    return register


def _from_axis(node: OldNode, axis: int) -> None:
    """Have the second input broadcast from an axis of the first, and not from the end."""
    if axes := list(range(node.rank(1), node.rank(0) - axis % max(node.rank(0), 1))):
        node.inputs[1] = node.add("Unsqueeze", node.inputs[1], axes=axes)


@_rule("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Less", "Greater", until=7)
def _broadcast(node: OldNode, *_: str) -> None:
    if (axis := node.attrs.pop("axis", None)) is not None and node.attrs.get("broadcast"):
        _from_axis(node, axis)


@_rule("And", "Or", "Xor", "Not", "Less", "Greater", until=9)
def _logic_on_floats(node: OldNode, *inputs: str) -> None:
    """Before 2.7, CNTK takes these for its own ops, whose truth values are floats."""
    if node.is_from_cntk:
        code = node.types[inputs[0]].tensor_type.elem_type
        if node.op not in ("Less", "Greater"):
            inputs = tuple(node.add("Cast", x, to=onnx.TensorProto.BOOL) for x in inputs)
        node.become("Cast", node.add(node.op, *inputs), to=code)


@_rule("PRelu", until=7)
def _slope_per_channel(node: OldNode, x: str, slope: str) -> None:
    if node.rank(1) == 1:
        _from_axis(node, 1)


@_rule("Selu", until=6)
def _selu(node: OldNode, x: str) -> None:
    node.attrs = {"alpha": 1.6732, "gamma": 1.0507} | node.attrs


@_rule("Cast", until=9)
def _cast(node: OldNode, x: str) -> None:
    if isinstance(to := node.attrs["to"], str):
        node.attrs["to"] = onnx.TensorProto.DataType.Value(to.upper())


@_rule("Concat", until=4)
def _concat(node: OldNode, *_: str) -> None:
    node.attrs.setdefault("axis", 1)


@_rule("Reshape", until=9)
def _reshape(node: OldNode, x: str, shape: str = "") -> None:
    given = node.attrs.pop("shape", ())
    node.inputs = [x, shape or node.constant(given, np.int64)]


@_rule("Split", until=2)
def _split(node: OldNode, x: str, sizes: str = "") -> None:
    if sizes:
        node.become("Split", x, **node.attrs | {"split": node.stored(1)})


@_rule("Tile", until=6)
def _tile(node: OldNode, x: str, tiles: str, axis: str = "") -> None:
    if axis:
        repeats = np.ones(node.rank(), np.int64)
        repeats[node.stored(2)] = node.stored(1)
        node.inputs = [x, node.constant(repeats, np.int64)]


@_rule("Pad", until=2)
def _pad(node: OldNode, x: str) -> None:
    if "paddings" in node.attrs:
        node.attrs["pads"] = node.attrs.pop("paddings")


def _slice(node: OldNode, x: str, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int]) -> None:
    node.become("Slice", x, *(node.constant(each, np.int64) for each in (starts, ends, axes)))


@_rule("Slice", until=10)
def _slice_by_attributes(node: OldNode, x: str) -> None:
    starts, ends = node.attrs["starts"], node.attrs["ends"]
    if node.is_from_cntk:  # It writes its own 0 for the end of an axis.
        ends = [end or _END for end in ends]
    _slice(node, x, starts, ends, node.attrs.get("axes", range(len(starts))))


@_rule("DynamicSlice")
def _dynamic_slice(node: OldNode, *_: str) -> None:
    node.op = "Slice"


@_rule("Crop")
def _crop(node: OldNode, x: str) -> None:
    left, top, right, bottom = node.attrs["border"]
    height, width = node.attrs.get("scale", (0, 0))
    _slice(node, x, [top, left], [top + height, left + width] if height else [-bottom or _END, -right or _END], [2, 3])


@_rule("TopK", until=10)
def _top(node: OldNode, x: str) -> None:
    node.inputs.append(node.constant([node.attrs.pop("k")], np.int64))


@_rule(*(f"Reduce{kind}" for kind in ("Sum", "Mean", "Max", "Min", "Prod", "LogSumExp")), until=7)
def _reduce(node: OldNode, x: str) -> None:
    """CNTK 2.4 and 2.5 call a single axis `axis`."""
    if "axis" in node.attrs:
        node.attrs["axes"] = [node.attrs.pop("axis")]


@_rule("Upsample")
def _upsample(node: OldNode, x: str, scales: str = "") -> None:
    given = node.attrs.get("scales") or scales or [1, 1, node.attrs["height_scale"], node.attrs["width_scale"]]
    scales = scales or node.constant(given, np.float32)
    mode = node.attrs.get("mode", "nearest").lower().replace("bilinear", "linear")
    if node.opset <= OPSET:
        node.become("Resize", x, scales, mode=mode)
    else:
        placing = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        node.become("Resize", x, node.constant([], np.float32), scales, mode=mode, **placing)


@_rule("Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool", "GlobalLpPool", until=10)
def _window(node: OldNode, *_: str) -> None:
    """Early exporters write settings that do nothing, and sizes for other axes than the window's."""
    attrs, rank = node.attrs, len(node.attrs.get("kernel_shape", ()))
    if attrs.get("auto_pad", "").startswith("SAME"):
        attrs.pop("pads", None)
    elif "pads" in attrs or not attrs.get("auto_pad"):
        attrs.pop("auto_pad", None)
    if rank and len(attrs.get("pads", ())) == rank:
        attrs["pads"] *= 2
    if rank and "output_shape" in attrs:
        attrs["output_shape"] = attrs["output_shape"][-rank:]
    if set(attrs.get("dilations", ())) == {1}:
        del attrs["dilations"]
    if "p" in attrs and attrs["p"] == int(attrs["p"]):
        attrs["p"] = int(attrs["p"])


@_rule("com.microsoft.LegacyPadding")
def _legacy_padding(node: OldNode, x: str) -> None:
    """Pads for the pooling after it, so that this has a last window wherever Caffe's has one."""
    window, strides, pads = (node.attrs[key] for key in ("kernel_shape", "strides", "pads"))
    after = [min(pad + stride, size) - 1 for size, stride, pad in zip(window, strides, pads, strict=True)]
    node.become("Pad", x, pads=[0, 0, *pads, 0, 0, *after], value=node.attrs.get("value", 0.0))


@_rule("Gemm", until=9)
def _gemm(node: OldNode, *_: str) -> None:
    """Early files leave out the Flatten before this op."""
    for index, name in enumerate(node.inputs[:2]):
        if len(node.types.get(name, onnx.TypeProto()).tensor_type.shape.dim) != 2:
            node.inputs[index] = node.add("Flatten", name)


@_rule("FC")
def _fully_connected(node: OldNode, x: str, weights: str, bias: str) -> None:
    rows = node.add("Flatten", x, axis=node.attrs.get("axis", 1))
    if node.rank(1) != 2:
        weights = node.add("Flatten", weights, axis=node.attrs.get("axis_w", 1))
    node.become("Gemm", rows, weights, bias, transB=1)


@_rule("Embedding")
def _embedding(node: OldNode, indices: str, table: str) -> None:
    node.become("Gather", table, indices)


@_rule("SpatialBN")
@_rule("BatchNormalization", until=10)
def _batch_normalization(node: OldNode, x: str, *statistics: str) -> None:
    """Each element of a sample may have its own statistics, as if it were a channel. `spatial` does not tell."""
    node.op = "BatchNormalization"
    node.attrs.pop("spatial", None)
    try:
        is_per_element = node.sizes(1) != node.sizes(0)[1:2] and math.prod(node.sizes(1)) == math.prod(
            node.sizes(0)[1:]
        )
    except LookupError:
        return
    if is_per_element:
        flat = [node.add("Reshape", each, node.constant([-1], np.int64)) for each in statistics]
        settings = {key: value for key, value in node.attrs.items() if key not in UNUSED}
        normalized = node.add(node.op, node.add("Flatten", x), *flat, **settings)
        node.become("Reshape", normalized, node.constant([0, *node.sizes(0)[1:]], np.int64))


@_rule("InstanceNormalization", until=7)
def _instance_normalization(node: OldNode, *_: str) -> None:
    """WinMLTools gives it the attributes of a batch normalization."""
    node.attrs = {key: value for key, value in node.attrs.items() if key not in ("spatial", "momentum")}


@_rule("MeanVarianceNormalization", until=10)
def _mean_variance_normalization(node: OldNode, x: str) -> None:
    """CNTK drops its own epsilon when it writes this op, and puts the default back when it reads it."""
    if node.opset == 9 and not node.is_from_cntk:
        return None
    axes = node.attrs.get("axes") or range(1 if node.attrs.get("across_channels") else 2, node.rank())
    axes = [axis for axis in axes if axis or node.sizes(0)[0] != 1]
    mean = node.add("ReduceMean", x, axes=axes)
    if not node.attrs.get("normalize_variance", 1):
        return node.become("Sub", x, mean)
    centred = node.add("Sub", x, mean)
    deviation = node.add("Sqrt", node.add("ReduceMean", node.add("Mul", centred, centred), axes=axes))
    return node.become("Div", centred, node.add("Add", deviation, node.constant(1e-5 if node.is_from_cntk else 1e-9)))


@_rule("LRN", until=7)
def _response_normalization(node: OldNode, x: str) -> None:
    """CNTK 2.4 and 2.5 write the window's radius as its size."""
    if node.is_from_cntk:
        node.attrs["size"] = 2 * node.attrs["size"] + 1


@_rule("ImageScaler")
def _image_scaler(node: OldNode, x: str) -> None:
    bias = node.constant(np.reshape(node.attrs.get("bias", 0), (-1, 1, 1)))
    node.become("Add", node.add("Mul", x, node.setting("scale", 1)), bias)


@_rule("Scale")
def _scale(node: OldNode, x: str) -> None:
    node.become("Mul", x, node.setting("scale", 1))


@_rule("Affine")
def _affine(node: OldNode, x: str) -> None:
    node.become("Add", node.add("Mul", x, node.setting("alpha", 1)), node.setting("beta", 0))


@_rule("ScaledTanh", "ParametricSoftplus")
def _scaled_activation(node: OldNode, x: str) -> None:
    inner = node.add("Tanh" if node.op == "ScaledTanh" else "Softplus", node.add("Mul", x, node.setting("beta", 1)))
    node.become("Mul", inner, node.setting("alpha", 1))


def _filled(node: OldNode, shape: str, code: int) -> None:
    value = np.full(1, node.attrs.get("value", 0), helper.tensor_dtype_to_np_dtype(node.attrs.get("dtype", code)))
    node.become("ConstantOfShape", shape, value=numpy_helper.from_array(value))


@_rule("ConstantFill", "ConstantLike")
def _constant_fill(node: OldNode, x: str = "") -> None:
    if not x:
        return _filled(node, node.constant(node.attrs.get("shape", ()), np.int64), onnx.TensorProto.FLOAT)
    shape = node.add("Cast", x, to=onnx.TensorProto.INT64) if node.attrs.get("input_as_shape") else node.add("Shape", x)
    if extra := node.attrs.get("extra_shape"):
        shape = node.add("Concat", shape, node.constant(extra, np.int64), axis=0)
    is_like = node.op == "ConstantLike" and x in node.types
    return _filled(node, shape, node.types[x].tensor_type.elem_type if is_like else onnx.TensorProto.FLOAT)


@_rule("GivenTensorFill")
def _given_tensor(node: OldNode) -> None:
    values = np.reshape(np.array(node.attrs["values"], np.float32), node.attrs["shape"])
    node.become("Constant", value=numpy_helper.from_array(values))
