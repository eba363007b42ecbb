"""`recntk convert`. `CONVERTERS` has a row for each way to convert."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

CONVERTERS: list[tuple[Callable[[Path, Path], bool], str]] = [
    (lambda old, new: new.suffix.lower() == ".onnx", "recntk.cli.convert:graph_to_onnx"),
    (lambda old, new: True, "recntk.cli.convert:graph_to_v2"),
]
"""A test of the two paths and, as "module:name", the function that takes them and the options that it knows.

The first fit wins.
"""


def graph_to_v2(old: Path, new: Path) -> None:
    """Write any model that `cntk` reads as a CNTK v2 model."""
    from cntk._formats.models import read_model, write_model

    write_model(new, read_model(old))


def graph_to_onnx(
    old: Path,
    new: Path,
    output: list[str] | None = None,
    drop_criteria: bool = False,
    lengths: bool = False,
    sparse_as_indices: bool = False,
    opset: int | None = None,
    external_data: bool = False,
    tolerance: float | None = None,
) -> None:
    """Write any model that `cntk` reads in ONNX, and check the result."""
    from cntk._base.extras import require

    for module in ("onnx", "onnxruntime"):
        require(module, "onnx", "Converting a model to ONNX")
    from cntk._formats.onnx.export.options import DEFAULT_OPSET, Options
    from recntk.converting.graphs import export_file, write_checked

    options = Options(DEFAULT_OPSET if opset is None else opset, lengths, sparse_as_indices)
    exported = export_file(old, options, output or (), drop_criteria)
    verdict = write_checked(exported, new, external_data, tolerance)
    print(f"Wrote {new} (opset {options.opset}).", *exported.signature(), verdict, sep="\n")


def _for_onnx(help: str, *flags: str, **more: Any) -> Any:
    return typer.Option(*flags, help=help, rich_help_panel="To ONNX", show_default=False, **more)


def convert(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="A model file. Its content tells its format.")],
    new: Annotated[
        Path, typer.Argument(metavar="NEW", help="The file to write: ONNX if it ends in .onnx, else CNTK v2.")
    ],
    output: Annotated[
        list[str] | None, _for_onnx("Keep only this output or layer, by name or uid. May be repeated.", metavar="NAME")
    ] = None,
    drop_criteria: Annotated[
        bool, _for_onnx("Leave out losses and metrics with their labels.", "--drop-criteria")
    ] = False,
    lengths: Annotated[bool, _for_onnx("Add an input for the lengths of padded sequences.", "--lengths")] = False,
    sparse_as_indices: Annotated[
        bool, _for_onnx("Take one-hot sparse inputs as indices.", "--sparse-as-indices")
    ] = False,
    opset: Annotated[int | None, _for_onnx("The opset: 18 unless given, and 13 at least.")] = None,
    external_data: Annotated[bool, _for_onnx("Put the weights in a file beside the model.", "--external-data")] = False,
    tolerance: Annotated[
        float | None, _for_onnx("The error that the check allows, as a share of an output's largest value.", min=0)
    ] = None,
) -> None:
    """Write a model in ONNX and check the result, or write a BrainScript or NDL model (v1) as a CNTK v2 model.

    \b
    Examples:
      recntk convert resnet.model resnet.onnx
      recntk convert tagger.dnn tagger.onnx --output z --lengths --sparse-as-indices
      recntk convert resnet.dnn resnet.model
    """
    given = {name: value for name, value in dict(locals()).items() if value is not None and value is not False}
    if new.exists() and old.exists() and new.samefile(old):
        raise ValueError(f"{new} is the model to convert; give the new file another name.")
    converter = pkgutil.resolve_name(next(name for fits, name in CONVERTERS if fits(old, new)))
    if unused := [name for name in given if name not in inspect.signature(converter).parameters]:
        raise ValueError(f"--{unused[0].replace('_', '-')} does not apply to converting {old} to {new}.")
    converter(**given)


def register(app: typer.Typer) -> None:
    """Add the command."""
    app.command()(convert)
