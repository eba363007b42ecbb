"""Where a Crop starts, which an automatic one finds by following both its operands back to a common ancestor."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from cntk._graph.blocks import Block
from cntk._graph.geometry import WindowAxis, filters, pooling_slides
from cntk._graph.nodes import Node
from cntk._graph.variables import Stored, Variable, source_of


class _Line(NamedTuple):
    """Along one axis, cell `i` of one image lies over cell `scale * i + shift` of another."""

    scale: Fraction = Fraction(1)
    shift: Fraction = Fraction(0)

    def then(self, other: _Line) -> _Line:
        return _Line(other.scale * self.scale, other.scale * self.shift + other.shift)

    def inverse(self) -> _Line:
        return _Line(1 / self.scale, -self.shift / self.scale)


_Placement = tuple[_Line, ...]
"""A line for the rows and one for the columns."""
_Known = dict[Node, tuple[int, int]]
"""The offsets of the crops met so far, each of which takes a walk to find."""
_IN_PLACE = (_Line(), _Line())
_MOVING = ("Slice", "TransposeAxes", "Pad", "Times", "TransposeTimes", "ROIPooling")


def _inside(variable: Variable) -> Variable:
    """The leaf or primitive output that a variable comes down to, through the borders of blocks."""
    while isinstance(block := (variable := source_of(variable))._node, Block):
        variable = block.body.outputs[block.outputs.index(variable)]
    return variable


def _centres(slide: WindowAxis, size: int) -> _Line:
    if size < 0 and slide.auto_pad and slide.stride > 2:
        raise RuntimeError("a padded stride above 2 on a free axis has no fixed place; use crop_manual")
    left = slide.padding(size if size > 0 else slide.span)[0]
    return _Line(Fraction(slide.stride), Fraction((slide.span - 1) // 2 - left))


def _parents(node: Node, known: _Known) -> Iterator[tuple[Variable, _Placement]]:
    """The images that a node's result is made of, and how the result lies over each."""
    op, attrs, shapes = node.op_name, node.attrs, [operand.shape for operand in node.inputs]
    result = node.outputs[0].shape
    if op in ("Convolution", "Pooling", "Unpooling"):
        backwards = op == "Unpooling" or attrs.get("transpose", False)
        source = result if backwards else shapes[-1]
        slides = filters(attrs, *shapes).slides if op == "Convolution" else pooling_slides(attrs, source)
        lines = tuple(map(_centres, slides[-2:], source[-2:]))
        yield node.inputs[op == "Convolution"], tuple(map(_Line.inverse, lines)) if backwards else lines
    elif op == "Crop":
        yield node.inputs[0], tuple(_Line(shift=Fraction(offset)) for offset in _offsets(node, known))
    elif op not in _MOVING:
        yield from ((operand, _IN_PLACE) for operand in node.inputs if operand.shape[-2:] == result[-2:])


def _ancestors(start: Variable, known: _Known) -> Iterator[tuple[Variable, _Placement]]:
    pending, met = [(start, _IN_PLACE)], set()
    while pending:
        variable, placement = pending.pop()
        variable = _inside(variable)
        if variable in met or len(variable.shape) < 2:
            continue
        met.add(variable)
        if not isinstance(variable, Stored) or variable is _inside(start):
            yield variable, placement
        for parent, step in _parents(variable._node, known) if variable._node else ():
            pending.append((parent, tuple(map(_Line.then, placement, step))))  # type: ignore[arg-type]


def crop_offsets(node: Node) -> tuple[int, int]:
    """The first row and the first column that a Crop keeps."""
    return _offsets(node, {})


def _offsets(node: Node, known: _Known) -> tuple[int, int]:
    if node in known:
        return known[node]
    if "offset" in node.attrs:
        column, row = node.attrs["offset"]
        return row, column
    image, referent, *equivalent = map(_inside, node.inputs)
    over = dict(_ancestors(image, known))
    if equivalent and equivalent[0] in over:
        over.setdefault(equivalent[-1], over[equivalent[0]])
    for ancestor, placement in _ancestors(referent, known):
        if ancestor in over:
            rows, columns = (line.then(own.inverse()) for line, own in zip(placement, over[ancestor], strict=True))
            if rows.scale != 1 or columns.scale != 1:
                raise RuntimeError(f"Crop: {image} and {referent} are not at the same scale.")
            if min(rows.shift, columns.shift) < 0:
                raise RuntimeError(f"Crop: {referent} begins outside {image}.")
            return known.setdefault(node, (int(rows.shift), int(columns.shift)))
    raise RuntimeError(f"Crop: {image} and {referent} have no common ancestor; name one for each, or give offsets.")
