"""Matrix products."""

from __future__ import annotations

import collections
import functools
import string

from cntk._onnx.fourier import fourier_matrix
from cntk._onnx.graphs import axis_of
from cntk._onnx_import.math_ops import arithmetic, double, matmul, positions, reduce
from cntk._onnx_import.rules.table import OnnxNode, rule
from cntk._onnx_import.shape_ops import expand, move, reshape, squeeze, transpose
from cntk._onnx_import.sizes import product
from cntk._onnx_import.tensors import Tensor, as_integer, each, joint_dims, known, where


def _weight(x: Tensor, other: Tensor) -> Tensor:
    return x if other.is_known and not x.is_stored else x.learned()


@rule("MatMul")
def _matmul(node: OnnxNode, a: Tensor, b: Tensor) -> Tensor:
    return arithmetic(node.op, matmul, _weight(a, b), _weight(b, a))


@rule("Gemm")
def _gemm(node: OnnxNode, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    if not a.is_float:
        return as_integer(_gemm(node, double(a), double(b), c and double(c)), a.dtype, node.op)
    a, b = (move(x, -1, -2) if node.attrs.get(key) else x for x, key in ((a, "transA"), (b, "transB")))
    alpha, beta = node.attrs.get("alpha", 1), node.attrs.get("beta", 1)
    result = matmul(_weight(a, b), _weight(b, a))
    result = result if alpha == 1 else result * alpha
    if c is None or not beta:
        return result
    bias = (squeeze(c, 0) if c.rank == 2 and c.dims[0] == 1 else c).learned()
    return result + (bias if beta == 1 else bias * beta)


@rule("DFT")
def _fourier(node: OnnxNode, x: Tensor, *_: Tensor) -> Tensor:
    axis = axis_of(node.ints(2, "axis", [1 if node.opset < 20 else -2])[0], x.rank)
    size, parts = x.dims[axis], x.dims[-1]
    if not isinstance(size, int) or not isinstance(parts, int):
        raise ValueError("the length of its signal must be fixed")
    length = node.ints(1, default=[size])[0]
    matrix = fourier_matrix(size, parts, length, node.attrs.get("onesided", 0), node.attrs.get("inverse", 0))
    rows = move(x, axis, -2)
    result = matmul(reshape(rows, [*rows.dims[:-2], size * parts]), known(matrix.T, x.dtype))
    return move(reshape(result, [*rows.dims[:-2], len(matrix) // 2, 2]), -2, axis)


Term = tuple[Tensor, str]
"""A tensor with a letter for each axis."""


def _summed(term: Term, kept: str) -> Term:
    """The term without the axes whose letters are not kept, and with only the diagonal of a repeated letter."""
    x, letters = term
    for axis, letter in enumerate(letters):
        if (first := letters.index(letter)) < axis:
            x = where(each("Equal", *(positions(x.dims[each], each, x.rank) for each in (first, axis))), x, 0)
    gone = [axis for axis, letter in enumerate(letters) if letter not in kept or letters.index(letter) < axis]
    return squeeze(reduce("Sum", x, gone), *gone), "".join(c for axis, c in enumerate(letters) if axis not in gone)


def _ordered(term: Term, letters: str) -> Tensor:
    return transpose(term[0], [term[1].index(letter) for letter in letters])


def _contracted(left: Term, right: Term, kept: str) -> Term:
    left, right = _summed(left, kept + right[1]), _summed(right, kept + left[1])
    stack, inner = ("".join(c for c in left[1] if c in right[1] and (c in kept) == keep) for keep in (True, False))
    rows, columns = ("".join(c for c in own[1] if c not in other[1]) for own, other in ((left, right), (right, left)))
    a, b, split = _ordered(left, stack + rows + inner), _ordered(right, stack + inner + columns), len(stack)
    heights, widths = a.dims[split : split + len(rows)], b.dims[split + len(inner) :]
    depths = joint_dims(a.dims[split + len(rows) :], b.dims[split : split + len(inner)])
    a = reshape(expand(a, depths), [*a.dims[:split], product(heights), product(depths)])
    b = reshape(expand(b, depths + widths), [*b.dims[:split], product(depths), product(widths)])
    result = matmul(a, b)
    return reshape(result, result.dims[:split] + heights + widths), stack + rows + columns


def _by_equation(equation: str, *operands: Tensor) -> Tensor:
    given, arrow, wanted = equation.partition("->")
    pairs = list(zip(operands, given.split(","), strict=True))
    hidden = [x.rank - len(letters) + 3 if "..." in letters else 0 for x, letters in pairs]
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)[: max(hidden)]
    terms = [
        (x.learned() if x.is_stored else x, letters.replace("...", spare[len(spare) - count :]))
        for (x, letters), count in zip(pairs, hidden, strict=True)
    ]
    once = sorted(letter for letter, count in collections.Counter(given).items() if count == 1 and letter.isalpha())
    wanted = wanted.replace("...", spare) if arrow else spare + "".join(once)

    def join(left: Term, index: int) -> Term:
        return _contracted(left, terms[index], wanted + "".join(letters for _, letters in terms[index + 1 :]))

    return _ordered(_summed(functools.reduce(join, range(1, len(terms)), terms[0]), wanted), wanted)


@rule("Einsum")
def _einsum(node: OnnxNode, *operands: Tensor) -> Tensor:
    return arithmetic(node.op, functools.partial(_by_equation, node.attrs["equation"].replace(" ", "")), *operands)
