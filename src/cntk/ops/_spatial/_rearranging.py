"""Cropping images, and moving their values between channels and space."""

from __future__ import annotations

from cntk._base.dictionary import SizeT
from cntk._base.shapes import INFERRED, UNKNOWN_SHAPE
from cntk._function.function import Function
from cntk._graph.variables import Variable
from cntk.ops._build import Operand, apply, as_operand, block
from cntk.ops._shaping import reshape, transpose

__all__ = ["crop_automatic", "crop_automatic_with_ancestors", "crop_manual", "depth_to_space", "space_to_depth"]


def crop_manual(node_input: Operand, node_referent: Operand, offset_x: int, offset_y: int, name: str = "") -> Function:
    """Cut the last two axes to the size of the referent's, from column `offset_x` and row `offset_y`."""
    return apply("Crop", [node_input, node_referent], {"offset": [offset_x, offset_y]}, name)


def crop_automatic(node_input: Operand, node_referent: Operand, name: str = "") -> Function:
    """Cut out the part that lies over the referent, going by the convolutions and poolings from a common ancestor."""
    return apply("Crop", [node_input, node_referent], name=name)


def crop_automatic_with_ancestors(
    node_input: Operand, node_referent: Operand, ancestor_input: Operand, ancestor_referent: Operand, name: str = ""
) -> Function:
    """Like `crop_automatic`, for operands with separate ancestors that lie over one another."""
    return apply("Crop", [node_input, node_referent, ancestor_input, ancestor_referent], name=name)


def _checked(op: str, x: Variable, block_size: int, powers: tuple[int, int, int]) -> int:
    """The block size, of which each axis of the image must be a multiple to the given power."""
    if not float(block_size).is_integer() or block_size < 1:
        raise ValueError(f"{op}: the block size must be a positive integer, got {block_size}.")
    fits = len(x.shape) == 3 and all(n < 0 or not n % block_size**p for n, p in zip(x.shape, powers, strict=True))
    if x.shape != UNKNOWN_SHAPE and not fits:
        raise RuntimeError(f"{op}: the shape {x.shape} is no image that divides into blocks of size {block_size}.")
    return int(block_size)


def depth_to_space(operand: Operand, block_size: int, name: str = "") -> Function:
    """From `(b * b * c, h, w)` to `(c, h * b, w * b)`: the channels of a pixel become a block of pixels."""
    x = as_operand(operand)
    size = _checked("depth_to_space", x, block_size, (2, 0, 0))

    def body(formal: Operand) -> Function:
        blocks = transpose(reshape(formal, (size, size, INFERRED), -3, -2), (2, 3, 0, 4, 1))
        return reshape(reshape(blocks, INFERRED, -4, -2), INFERRED, -2)

    return block("DepthToSpace", body, [x], {"blockSize": SizeT(size)}, name)


def space_to_depth(operand: Operand, block_size: int, name: str = "") -> Function:
    """From `(c, h * b, w * b)` to `(b * b * c, h, w)`, the reverse of `depth_to_space`."""
    x = as_operand(operand)
    size = _checked("space_to_depth", x, block_size, (0, 1, 1))

    def body(formal: Operand) -> Function:
        blocks = reshape(reshape(formal, (INFERRED, size), -1), (INFERRED, size), -3, -2)
        return reshape(transpose(blocks, (2, 4, 0, 1, 3)), INFERRED, 0, -2)

    return block("SpaceToDepth", body, [x], {"blockSize": SizeT(size)}, name)
