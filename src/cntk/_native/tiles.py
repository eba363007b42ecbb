"""The transforms of Winograd's convolution, which gets a tile of 4 x 4 results of a 3 x 3 window from 36 products.

Along each axis, the window and the tile are read as polynomials and taken to their values at six points. A tile's
*planes* are the 36 values in both axes, each with all channels. Lanes are tiles, numbered image by image, row by row.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from cntk._graph.geometry import Geometry
from cntk._native import jit
from cntk._native.ir import Vec, Writer
from cntk._native.routines import OPERAND_WORDS, PARAMETERS, open_entry
from cntk._native.statements import Origin

TILE, SPAN = 4, 6
PLANES = SPAN * SPAN
WIDEST_VECTOR = 16
_A, _B = 0.625, 1.5
"""The points are 0, plus and minus each of these, and infinity. They round less than 1 and 2, which are usual."""

Line = Callable[[Sequence[Vec]], Sequence[Vec]]


def why_unsuited(form: Geometry) -> str | None:
    """The reason why a convolution cannot go by this method, if there is one."""
    if form.transposed or (*form.window, *form.strides, *form.dilation, form.groups) != (3, 3, 1, 1, 1, 1, 1):
        return "it is not a plain 3 x 3 convolution of stride 1"
    if form.left != form.right or not set(form.left) <= {0, 1, 2}:
        return "its padding is uneven or above 2"
    return f"it has under {WIDEST_VECTOR} channels or filters" if min(form.weight[:2]) < WIDEST_VECTOR else None


def weight_transform() -> np.ndarray:
    """The matrix that takes a window's nine weights to their planes."""
    points = np.array([0, _A, -_A, _B, -_B])
    distances = (points[:, None] - points + np.eye(len(points))).prod(1)
    line = np.vstack([np.vander(points, 3, increasing=True) / distances[:, None], [0, 0, 1]])
    return np.kron(line, line)


def _from_inputs(d: Sequence[Vec]) -> list[Vec]:
    ends = [d[at] * (_A * _B) ** 2 + (d[at + 4] - d[at + 2] * (_A**2 + _B**2)) for at in (0, 1)]
    halves = [(d[4] - d[2] * other**2, d[3] - d[1] * other**2, own) for own, other in ((_A, _B), (_B, _A))]
    return [ends[0], *(even + odd * point for even, odd, own in halves for point in (own, -own)), ends[1]]


def _from_gradients(d: Sequence[Vec]) -> list[Vec]:
    halves = [(d[0] + d[2] * own**2, d[1] + d[3] * own**2, own) for own in (_A, _B)]
    return [d[0], *(even + odd * point for even, odd, own in halves for point in (own, -own)), d[3]]


def _to_results(m: Sequence[Vec]) -> list[Vec]:
    even_a, odd_a, even_b, odd_b = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return [
        m[0] + even_a + even_b,
        odd_a * _A + odd_b * _B,
        even_a * _A**2 + even_b * _B**2,
        odd_a * _A**3 + (odd_b * _B**3 + m[5]),
    ]


TRANSFORMS: dict[str, tuple[Line, int, Callable[[Vec, Vec], Vec] | None]] = {
    "from_inputs": (_from_inputs, SPAN, None),  # The 6 x 6 cells under a tile to planes.
    "from_gradients": (_from_gradients, TILE, None),  # The gradient of a tile to that of its planes.
    "to_results": (_to_results, TILE, Vec.__add__),  # Planes to a tile, plus a bias.
}


@functools.cache
def transform(name: str) -> int:
    """Sizes: channels, at least a vector of them, and the image's height and width. Operands: image, planes, a vector.

    Then come the padding above and to the left, and an image's tiles down and across. Without `finish`, a square of
    `side` cells goes to the planes, and the vector has the zeros for padding. With it, the planes go to such a square,
    through `finish(value, vector)`. Cells outside the image then go to a 37th plane, which nothing reads.
    """
    w, (line, side, finish) = Writer(jit.vector_width()), TRANSFORMS[name]
    (channels, height, width), (image, planes, vector) = open_entry(w, 3)
    top, left, down, across = (w.word("%entry", 4 + 3 * OPERAND_WORDS + at) for at in range(4))
    last = w.integer("sub", channels, w.width)
    with w.loop(0, "%lanes") as lane:
        tile = w.integer("add", w.word("%origins", int(Origin.FRAME)), lane)
        band, own = w.integer("udiv", tile, across), w.moved(planes.start, lane, planes.lane_stride)
        y = w.integer("sub", w.integer("mul", w.integer("urem", band, down), TILE), top)
        x = w.integer("sub", w.integer("mul", w.integer("urem", tile, across), TILE), left)
        rows_before = w.integer("mul", w.integer("udiv", band, down), height)
        outside, cells = w.moved(own, PLANES, channels) if finish else vector.start, []
        for row, column in itertools.product(*([w.integer("add", at, i) for i in range(side)] for at in (y, x))):
            inside = w.let(f"and i1 {w.integer('icmp ult', row, height)}, {w.integer('icmp ult', column, width)}")
            cell = w.integer("add", w.integer("mul", w.integer("add", rows_before, row), width), column)
            cells.append(w.let(f"select i1 {inside}, ptr {w.moved(image.start, cell, channels)}, ptr {outside}"))
        places = [w.moved(own, plane, channels) for plane in range(PLANES)]
        (sources, count), targets = ((places, SPAN), cells) if finish else ((cells, side), places)
        with w.loop(0, channels, w.width) as first:
            # A last vector that would be incomplete overlaps the one before.
            at = w.least(first, last)
            columns = [line([w.load(w.moved(p, at), None) for p in sources[j::count]]) for j in range(count)]
            extra = w.load(w.moved(vector.start, at), None)
            for target, value in zip(
                targets, (v for row in zip(*columns, strict=True) for v in line(row)), strict=True
            ):
                w.store(finish(value, extra) if finish else value, w.moved(target, at), None)
    return jit.load(w, PARAMETERS)
