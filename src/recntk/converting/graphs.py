"""Converting a CNTK model file: choosing its outputs, exporting them, and writing the checked result."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from cntk._formats.models import read_model
from cntk._graph.nodes import COMBINE, Node, make_node
from cntk._graph.search import search_order
from cntk._graph.transforms import inputs_for_placeholders, replace_placeholders
from cntk._graph.variables import Variable
from cntk._onnx.files import write_onnx
from cntk._onnx_export.model import Exported, UnsupportedOps, export
from cntk._onnx_export.options import Options
from recntk.converting.checking import Case, CheckFailed, check_model
from recntk.predicting.choosing import predictions


def _named(root: Node, name: str) -> list[Variable]:
    """The output with this name or uid, or else the first output of the layer that has it."""
    if own := list(dict.fromkeys(output for output in root.outputs if name in (output.name, output.uid))):
        return own
    for depth in (0, -1):
        nodes = [item for item in search_order(root, depth) if isinstance(item, Node) and item.primitive is not COMBINE]
        found = [node.outputs[0] for node in nodes if name in (node.name, node.uid)]
        found += [output for node in nodes for output in node.outputs if output.uid == name]
        if found:
            return list(dict.fromkeys(found))
    return []


def _chosen(root: Node, names: Sequence[str]) -> list[Variable]:
    chosen = []
    for name in names:
        found = _named(root, name)
        if len(found) != 1:
            outputs = ", ".join(repr(output.name or output.uid) for output in root.outputs)
            raise ValueError(
                f"It has {len(found) or 'no'} outputs or layers called {name!r}. Its outputs are {outputs}, and "
                "`recntk inspect` lists the names and uids of its layers."
            )
        chosen += found
    return chosen


def export_file(
    path: str | os.PathLike[str], options: Options, outputs: Sequence[str] = (), drop_criteria: bool = False
) -> Exported:
    """A model file in ONNX: the `outputs` with these names, or else its predictions or all of its outputs."""
    root = read_model(path).root
    try:
        if inputs := inputs_for_placeholders(root):
            replace_placeholders(root, inputs)
        chosen = _chosen(root, outputs) or (predictions(root) if drop_criteria else [])
        return export(make_node(COMBINE, chosen) if chosen else root, options, root)
    except (ValueError, RuntimeError) as error:
        hint = " If only a loss or metric needs them, choose the rest with --output or --drop-criteria."
        is_choice = isinstance(error, UnsupportedOps) and not outputs and not drop_criteria
        raise ValueError(f"Cannot convert '{os.fspath(path)}'. {error}{hint * is_choice}") from error


def _cases(exported: Exported) -> tuple[list[Case], str]:
    from recntk.converting.samples import made_up_cases

    cases, reason = made_up_cases(exported)
    if exported.is_random:
        return [Case(case.feeds, {}) for case in cases], "the model draws random numbers"
    return cases, "" if cases else f"the source model does not run on made-up data: {reason}"


def check_exported(exported: Exported) -> None:
    """Raise `CheckFailed` unless the model agrees with its source in ONNX Runtime."""
    check_model(exported.whole(), _cases(exported)[0])


def write_checked(exported: Exported, path: Path, external: bool = False, tolerance: float | None = None) -> str:
    """Write a model if it passes the check, and return a sentence on what the check found."""
    cases, reason = _cases(exported)
    errors: list[float] = []
    try:
        write_onnx(
            path,
            exported.skeleton,
            exported.arrays,
            external,
            lambda draft: errors.append(check_model(draft, cases, tolerance)),
        )
    except CheckFailed as error:
        raise CheckFailed(f"{path} was not written, because {error}.") from error
    if reason:
        return f"It is valid and loads in ONNX Runtime. Values were not compared, because {reason.rstrip('.')}."
    return f"It is valid, and agrees with the source in ONNX Runtime. Largest error: {errors[0]:.2g}."
