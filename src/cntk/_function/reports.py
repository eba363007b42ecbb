"""What a Function tells of itself in a terminal or a notebook."""

from __future__ import annotations

import html

from cntk._base.shapes import shape_text
from cntk._formats.summary import layers_of
from cntk._function.view import View
from cntk._graph.search import all_nodes

_MOST_ROWS = 200
"""How many layers a notebook shows; those in the middle are left out."""


def _row(cell: str, *texts: str) -> str:
    return "<tr>" + "".join(f"<{cell}>{html.escape(text)}</{cell}>" for text in texts) + "</tr>"


class Reports(View):
    """`print_node_timing`, and the table that notebooks show."""

    def print_node_timing(self) -> None:
        """Print what each op has cost since the last call, if `debugging.set_node_timing` is on."""
        from cntk._runtime.timing import take_report

        print(take_report(all_nodes(self._node)))

    def _repr_html_(self) -> str:
        """The signature, and each layer with its output shape and its number of parameters."""
        layers = layers_of(self._node)
        rows = [_row("td", each.op, each.name, shape_text(each.shape), f"{each.parameters:,}") for each in layers]
        if len(rows) > _MOST_ROWS:
            rows[_MOST_ROWS // 2 : -_MOST_ROWS // 2] = [_row("td", f"{len(rows) - _MOST_ROWS:,} more", "", "", "")]
        return (
            f"<table><caption>{html.escape(str(self))}</caption>"
            f"<thead>{_row('th', 'Layer', 'Name', 'Output shape', 'Parameters')}</thead><tbody>{''.join(rows)}</tbody>"
            f"<tfoot>{_row('th', 'Total', '', '', f'{sum(each.parameters for each in layers):,}')}</tfoot></table>"
        )
