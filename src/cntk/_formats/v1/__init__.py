"""CNTK's v1 format, which BrainScript and NDL wrote: a list of named nodes, their links, and groups of roots.

`stream` and `fields` know the bytes, `network` the file's sections. `reading` and `rules` make a graph of the
nodes, and `writing` nodes of a graph.
"""

from __future__ import annotations

import os

from cntk._formats.assembly import Model
from cntk._formats.models import write_model
from cntk._graph.nodes import Node


def save_legacy(root: Node, path: str | os.PathLike[str]) -> None:
    """Write the graph below `root` as a v1 model, atomically."""
    write_model(path, Model(root), "v1")
