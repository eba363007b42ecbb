"""Matrix products and normalization."""

from __future__ import annotations

from cntk._onnx.arrays import axis_of, full, move_axis, reduce, reshape, sizes_of, unsqueeze
from cntk._onnx.builder import Value, apply
from recntk.formats.paddle.ops.shaping import as_matrix
from recntk.formats.paddle.ops.table import Node, rule


@rule("matmul matmul_v2 bmm", takes="X Y")
@rule("mv", takes="X Vec")
def _matmul(n: Node) -> Value:
    x, y = n.x, n["Y Vec"]
    if n.get("transpose_X trans_x transpose_x", False) and x.rank > 1:
        x = move_axis(x, -1, -2)
    if n.get("transpose_Y trans_y transpose_y", False) and y.rank > 1:
        y = move_axis(y, -1, -2)
    return n.fitted(apply("MatMul", x, y) * n.get("alpha", 1.0))


@rule("mul", pir="", takes="X Y")
def _mul(n: Node) -> Value:
    x, y, x_axis, y_axis = n.x, n["Y"], n.get("x_num_col_dims", 1), n.get("y_num_col_dims", 1)
    rows = x if x_axis == x.rank - 1 else reshape(x, [sizes_of(x, 0, x_axis), -1])
    product = apply("MatMul", rows, as_matrix(y, y_axis))
    return reshape(product, [sizes_of(product, 0, x_axis), sizes_of(y, y_axis)])


@rule("", pir="linear_v2", takes="X W Bias")
def _linear(n: Node) -> Value:
    weight = move_axis(n["W"], -1, -2) if n.get("transpose_weight", False) else n["W"]
    return apply("MatMul", n.x, weight) + n["Bias"]


@rule("addmm", takes="Input X Y")
def _addmm(n: Node) -> Value:
    return apply("MatMul", n["X"], n["Y"]) * n.get("Alpha alpha", 1.0) + n["Input"] * n.get("Beta beta", 1.0)


@rule("dot", takes="X Y")
def _dot(n: Node) -> Value:
    return n.fitted(reduce("Sum", n.x * n["Y"], [-1]))


@rule("einsum", takes="Operands")
def _einsum(n: Node) -> Value:
    return apply("Einsum", *n.all("Operands"), equation=n.get("equation"))


def _or_filled(n: Node, slot: str, sizes: Value, value: float) -> Value:
    operand = n.optional(slot)
    return full(n.graph, sizes, value, n.x.dtype) if operand is None else reshape(operand, sizes)


@rule("batch_norm sync_batch_norm", takes="X Mean Variance Scale Bias", gives="Y")
def _batch_norm(n: Node) -> Value:
    last = n.channels_last and n.x.rank > 2
    x, channels = move_axis(n.x, -1, 1) if last else n.x, sizes_of(n["Mean"])
    scale, bias = _or_filled(n, "Scale", channels, 1), _or_filled(n, "Bias", channels, 0)
    y = apply("BatchNormalization", x, scale, bias, n["Mean"], n["Variance"], epsilon=n.get("epsilon", 1e-5))
    return move_axis(y, 1, -1) if last else y


@rule("layer_norm", takes="X Scale Bias", gives="Y")
def _layer_norm(n: Node) -> Value:
    x, epsilon = n.x, n.get("epsilon", 1e-5)
    axis = axis_of(x, n.get("begin_norm_axis", 1))
    scale, bias = _or_filled(n, "Scale", sizes_of(x, axis), 1), _or_filled(n, "Bias", sizes_of(x, axis), 0)
    if n.graph.opset >= 17:
        return apply("LayerNormalization", x, scale, bias, axis=axis, epsilon=epsilon)
    centred = x - reduce("Mean", x, range(axis, x.rank), True)
    variance = reduce("Mean", centred * centred, range(axis, x.rank), True)
    return centred / apply("Sqrt", variance + epsilon) * scale + bias


@rule("instance_norm", takes="X Scale Bias", gives="Y")
def _instance_norm(n: Node) -> Value:
    scale, bias = (_or_filled(n, slot, sizes_of(n.x, 1, 2), value) for slot, value in (("Scale", 1), ("Bias", 0)))
    return apply("InstanceNormalization", n.x, scale, bias, epsilon=n.get("epsilon", 1e-5))


def _per_channel(x: Value, scale: Value | None, bias: Value | None) -> Value:
    if scale is not None:
        x = x * unsqueeze(scale, range(1, x.rank - 1))
    return x if bias is None else x + unsqueeze(bias, range(1, x.rank - 1))


@rule("group_norm", takes="X Scale Bias", gives="Y")
def _group_norm(n: Node) -> Value:
    x, groups = move_axis(n.x, -1, 1) if n.channels_last else n.x, n.get("groups")
    ones, zeros = (full(n.graph, [groups], value, x.dtype) for value in (1, 0))
    y = apply("InstanceNormalization", reshape(x, [0, groups, -1]), ones, zeros, epsilon=n.get("epsilon", 1e-5))
    y = _per_channel(reshape(y, sizes_of(x)), n.optional("Scale"), n.optional("Bias"))
    return move_axis(y, 1, -1) if n.channels_last else y


@rule("affine_channel", takes="X Scale Bias")
def _affine_channel(n: Node) -> Value:
    return n.x * n["Scale"] + n["Bias"] if n.channels_last else _per_channel(n.x, n["Scale"], n["Bias"])


@rule("lrn")
def _lrn(n: Node) -> Value:
    x, size = move_axis(n.x, -1, 1) if n.channels_last else n.x, n.get("n", 5)
    y = apply("LRN", x, size=size, alpha=n.get("alpha", 1e-4) * size, beta=n.get("beta", 0.75), bias=n.get("k", 2.0))
    return move_axis(y, 1, -1) if n.channels_last else y


@rule("bilinear_tensor_product", pir="bilinear", takes="X Y Weight Bias")
def _bilinear(n: Node) -> Value:
    y = move_axis(reduce("Sum", apply("MatMul", n.x, n["Weight"]) * n["Y"], [2]), 0, 1)
    return y + (n.optional("Bias") or 0)
