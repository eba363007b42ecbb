"""`recntk convert`. `CONVERTERS` has a row for each way to convert."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from recntk.cli._shapes import input_shapes
from recntk.formats.paddle.files import is_paddle, locate
from recntk.models import files_of

CONVERTERS: list[tuple[Callable[[Path, Path], bool], str]] = [
    (lambda old, new: is_paddle(old), "recntk.cli.convert:paddle_to_onnx"),
    (lambda old, new: new.suffix.lower() == ".onnx", "recntk.cli.convert:graph_to_onnx"),
    (lambda old, new: True, "recntk.cli.convert:graph_to_v2"),
]
"""A test of the two paths and, as "module:name", the function that takes them and the options that it knows.

The first fit wins.
"""


def graph_to_v2(old: Path, new: Path) -> None:
    """Write any model that `cntk` reads as a CNTK v2 model."""
    from cntk._formats.models import read_model, write_model
    from recntk.outputs import MODEL, check_output

    check_output(new, files_of(old), MODEL)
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
    from cntk._onnx_export.options import DEFAULT_OPSET, Options
    from recntk.converting.graphs import export_file, write_checked
    from recntk.outputs import MODEL, check_output

    check_output(new, files_of(old), MODEL)
    options = Options(DEFAULT_OPSET if opset is None else opset, lengths, sparse_as_indices)
    exported = export_file(old, options, output or (), drop_criteria)
    verdict = write_checked(exported, new, external_data, tolerance)
    print(f"Wrote {new} (opset {options.opset}).", *exported.signature(), verdict, sep="\n")


def paddle_to_onnx(
    old: Path,
    new: Path,
    model_filename: str | None = None,
    params_filename: str | None = None,
    opset: int | None = None,
    input_shape: list[str] | None = None,
    expect: Path | None = None,
    paddle: str | None = None,
    external_data: bool = False,
    tolerance: float | None = None,
) -> None:
    """Write a Paddle inference model in ONNX, and check the result."""
    from cntk._base.extras import require

    for module in ("onnx", "onnxruntime"):
        require(module, "onnx", "Converting a model to ONNX")
    from recntk.converting.paddle import write_checked

    files, shapes = locate(old, model_filename, params_filename), input_shapes(input_shape or [])
    shapes = {"": shapes} if isinstance(shapes, list) else shapes
    checks: dict[str, Any] = {"expect": expect, "python": paddle, "tolerance": tolerance}
    print(*write_checked(files, new, opset=opset, shapes=shapes, external=external_data, **checks), sep="\n")


def _for_paddle(help: str, *flags: str, **more: Any) -> Any:
    return typer.Option(*flags, help=help, rich_help_panel="From Paddle", show_default=False, **more)


def _one_of(argument: Path | None, option: Path | None, names: str) -> Path:
    if (path := argument or option) is None or (argument and option):
        raise typer.BadParameter(f"{'Missing' if path is None else 'Given twice'}: give either {names}.")
    return path


def _for_onnx(help: str, *flags: str, **more: Any) -> Any:
    return typer.Option(*flags, help=help, rich_help_panel="To ONNX", show_default=False, **more)


def convert(
    old: Annotated[
        Path | None, typer.Argument(metavar="OLD", help="A model file, or the folder of a Paddle model.")
    ] = None,
    new: Annotated[
        Path | None, typer.Argument(metavar="NEW", help="The file to write: ONNX if it ends in .onnx, else CNTK v2.")
    ] = None,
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
    opset: Annotated[
        int | None,
        _for_onnx("The opset: 18 unless given, and at least 13, or 9 from Paddle.", "--opset", "--opset_version"),
    ] = None,
    external_data: Annotated[bool, _for_onnx("Put the weights in a file beside the model.", "--external-data")] = False,
    tolerance: Annotated[
        float | None, _for_onnx("The error that the check allows, as a share of an output's largest value.", min=0)
    ] = None,
    expect: Annotated[
        Path | None,
        _for_paddle("Compare with the arrays in:NAME and out:0, out:1... in this file.", metavar="FILE.npz"),
    ] = None,
    paddle: Annotated[
        str | None, _for_paddle("Compare with PaddlePaddle, run by a Python that has it.", metavar="PYTHON")
    ] = None,
    input_shape: Annotated[
        list[str] | None, _for_paddle("Fix the last sizes of an input. May be repeated.", metavar="[NAME=]A,B,C")
    ] = None,
    model_dir: Annotated[Path | None, _for_paddle("The same as OLD.", "--model_dir", "--fluid_model")] = None,
    model_filename: Annotated[str | None, _for_paddle("The graph's file in the folder.", "--model_filename")] = None,
    params_filename: Annotated[str | None, _for_paddle("The weights' file in the folder.", "--params_filename")] = None,
    save_file: Annotated[Path | None, _for_paddle("The same as NEW.", "--save_file", "--onnx_model")] = None,
    checker: Annotated[
        str | None, _for_paddle("Accepted for Paddle2ONNX's scripts. The checker always runs.", "--enable_onnx_checker")
    ] = None,
) -> None:
    """Write a model in ONNX and check the result, or write a BrainScript or NDL model (v1) as a CNTK v2 model.

    \b
    Examples:
      recntk convert resnet.model resnet.onnx
      recntk convert tagger.dnn tagger.onnx --output z --lengths --sparse-as-indices
      recntk convert resnet.dnn resnet.model
      recntk convert ch_PP-OCRv4_det_infer/ det.onnx --paddle paddle-env/bin/python
      recntk convert --model_dir cls/ --save_file cls.onnx --opset_version 11 --expect results.npz
    """
    given = {name: value for name, value in dict(locals()).items() if value is not None and value is not False}
    if model_dir is not None and new is None and save_file is None:
        old, new = None, old
    old, new = _one_of(old, model_dir, "OLD or --model_dir"), _one_of(new, save_file, "NEW or --save_file")
    if is_paddle(old) and save_file is None and new.suffix.lower() != ".onnx":
        raise ValueError(f"A Paddle model converts to ONNX only, so {new} must end in .onnx.")
    given = {name: given[name] for name in given if name not in ("model_dir", "save_file", "checker")}
    given |= {"old": old, "new": new}
    converter = pkgutil.resolve_name(next(name for fits, name in CONVERTERS if fits(old, new)))
    if unused := [name for name in given if name not in inspect.signature(converter).parameters]:
        flag = unused[0] if unused[0].endswith("_filename") else unused[0].replace("_", "-")
        raise ValueError(f"--{flag} does not apply to converting {old} to {new}.")
    converter(**given)


def register(app: typer.Typer) -> None:
    """Add the command."""
    app.command()(convert)
