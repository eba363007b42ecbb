"""What a Function tells of itself in a terminal or a notebook."""

from __future__ import annotations

import html
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from cntk._base.axes import Axis
from cntk._base.dictionary import Float32, NDShape, SizeT
from cntk._base.shapes import shape_text
from cntk._formats.summary import layers_of
from cntk._graph.nodes import Node
from cntk._graph.primitives.sampling import LIKE_CNTK

if TYPE_CHECKING:
    from cntk._function.function import Function

_PLAIN_TYPES: dict[type, Callable[[Any], Any]] = {NDShape: tuple, SizeT: int, Float32: float}
_MOST_ROWS = 200
"""How many layers a notebook shows; those in the middle are left out."""


def shown_attributes(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """A node's attributes in plain Python types."""
    return {
        key: _shown(value[::-1] if key in ("sharing", "autoPadding") else value)
        for key, value in attrs.items()
        if key != LIKE_CNTK
    }


def _shown(value: Any) -> Any:
    if isinstance(value, Axis):
        place = ("static", value.static_axis_index()) if value.is_static_axis else ("dynamic", value.name)
        return ("ordered" if value.is_ordered else "unordered", *place)
    if isinstance(value, list):
        return [_shown(item) for item in value]
    return _PLAIN_TYPES[type(value)](value) if type(value) in _PLAIN_TYPES else value


def signature_text(function: Function) -> str:
    """The name, and the types of the arguments and results."""
    leaves_are_operands = all(a is b for a, b in zip(function.inputs, function._node.python_inputs(), strict=False))
    op_name = function._node.op_name if leaves_are_operands else "Composite"
    arguments = ", ".join(f"{v.name}: {v._type}" if v.name else str(v._type) for v in function.signature)
    results = ", ".join(str(output._type) for output in function.outputs)
    text = f"{op_name}({arguments}) -> {results if len(function.outputs) == 1 else f'Tuple[{results}]'}"
    return f"{function.name}: {text}" if function.name else text


def layer_table(root: Node, caption: str) -> str:
    """Each layer with its output shape and its number of parameters, in HTML."""
    layers = layers_of(root)
    rows = [_row("td", each.op, each.name, shape_text(each.shape), f"{each.parameters:,}") for each in layers]
    if len(rows) > _MOST_ROWS:
        rows[_MOST_ROWS // 2 : -_MOST_ROWS // 2] = [_row("td", f"{len(rows) - _MOST_ROWS:,} more", "", "", "")]
    return (
        f"<table><caption>{html.escape(caption)}</caption>"
        f"<thead>{_row('th', 'Layer', 'Name', 'Output shape', 'Parameters')}</thead><tbody>{''.join(rows)}</tbody>"
        f"<tfoot>{_row('th', 'Total', '', '', f'{sum(each.parameters for each in layers):,}')}</tfoot></table>"
    )


def _row(cell: str, *texts: str) -> str:
    return "<tr>" + "".join(f"<{cell}>{html.escape(text)}</{cell}>" for text in texts) + "</tr>"
