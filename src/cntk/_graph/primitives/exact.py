"""The ops that exact blocks stand for. Files hold the blocks, so these have no code of their own."""

from __future__ import annotations

from cntk._graph.blocks import ARITIES, PREFIX
from cntk._graph.primitive import declare
from cntk._graph.primitives.elementwise import broadcast

_NO_CODE = -1

for _name, _arity in ARITIES.items():
    if _name == "WeightedSum":
        declare(PREFIX + _name, _NO_CODE, _arity, lambda context: (*context.shapes[0][:-1], context.shapes[1][-1]))
    else:
        declare(PREFIX + _name, _NO_CODE, _arity, broadcast)
