"""What a Function tells of itself in a terminal or a notebook."""

from __future__ import annotations

from cntk._formats.nesting import all_nodes
from cntk._function.view import View


class Reports(View):
    """`print_node_timing`, and the table that notebooks show."""

    def print_node_timing(self) -> None:
        """Print what each op has cost since the last call, if `debugging.set_node_timing` is on."""
        from cntk._runtime.timing import take_report

        print(take_report(all_nodes(self._node)))
