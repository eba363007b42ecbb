"""`recntk convert`."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from recntk.cli.options import (
    Featurizer,
    Nodes,
    in_panel,
    input_shapes,
    with_image_options,
)

if TYPE_CHECKING:
    from recntk.convert import Conversion
    from recntk.pytorch.conversion import TorchConversion

_for_onnx = functools.partial(in_panel, "To ONNX", show_default=False)
_for_paddle = functools.partial(in_panel, "From Paddle", show_default=False)


def _one_of(argument: Path | None, option: Path | None, names: str) -> Path:
    if (path := argument or option) is None or (argument and option):
        raise typer.BadParameter(f"{'Missing' if path is None else 'Given twice'}: give either {names}.")
    return path


def _report(conversion: Conversion, path: Path) -> None:
    from cntk._base.text import printable
    from cntk._onnx.ports import input_ports, output_ports
    from recntk.spec import ModelSpec

    model = conversion.skeleton
    print(f"Wrote {path} (opset {model.opset_import[0].version}).")
    for role, ports in ("input", input_ports(model.graph)), ("output", output_ports(model.graph)):
        for port in ports:
            sizes = ", ".join(str(size or "?") for size in port.sizes or ())
            print(f"  {role:6} {printable(f'{port.name}: {port.dtype}[{sizes}]')}")
    if steps := ModelSpec(metadata={entry.key: entry.value for entry in model.metadata_props}).preprocessing:
        print(f"  images {steps}")
    for line in model.doc_string.splitlines():
        print(line)
    if judges := " and ".join(conversion.judges):
        print(f"It is valid, and agrees with {judges} in ONNX Runtime. Largest error: {conversion.error:.2g}.")
    else:
        print(
            f"It is valid and loads in ONNX Runtime. Values were not compared, because {conversion.why_not_compared}."
        )


def _report_source(conversion: TorchConversion, path: Path) -> None:
    print(f"Wrote {path} and {path.with_suffix('.safetensors')}. Its load() gives the model.")
    for note in conversion.translation.notes:
        print(f"  {note}")
    if conversion.why_not_compared:
        print(f"Values were not compared, because {conversion.why_not_compared}.")
    else:
        print(f"It agrees with {conversion.judge} on random data. Largest error: {conversion.error:.2g}.")


@with_image_options
def convert(
    old: Annotated[
        Path | None, typer.Argument(metavar="OLD", help="A model file, or the folder of a Paddle model.")
    ] = None,
    new: Annotated[
        Path | None, typer.Argument(metavar="NEW", help="The file to write: NAME.onnx, NAME.py, or else CNTK v2.")
    ] = None,
    node: Nodes = None,
    output: Annotated[list[str] | None, typer.Option(metavar="NAME", help="The same as --node.")] = None,
    drop_criteria: Annotated[
        bool, typer.Option("--drop-criteria", help="Leave out losses and metrics with their labels.")
    ] = False,
    for_serving: Annotated[
        bool,
        typer.Option(
            "--for-serving", help="Give an image model a plain batch of pixels, and fold its preprocessing in."
        ),
    ] = False,
    featurizer: Featurizer = None,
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
        float | None,
        typer.Option(min=0, help="The error that the check allows, as a share of an output's largest value."),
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
    *,
    images: dict[str, Any],
) -> None:
    """Write a model in ONNX or as PyTorch source and check the result, or as a CNTK v2 model.

    \b
    Examples:
      recntk convert resnet.model resnet.onnx
      recntk convert tagger.dnn tagger.onnx --node z --lengths --sparse-as-indices
      recntk convert tagger.dnn tagger.py
      recntk convert resnet.dnn resnet.model
      recntk convert resnet.dnn resnet.onnx --for-serving --mean CIFAR-10_mean.xml
      recntk convert ch_PP-OCRv4_det_infer/ det.onnx --paddle paddle-env/bin/python
      recntk convert --model_dir cls/ --save_file cls.onnx --opset_version 11 --expect results.npz
    """
    if model_dir is not None and new is None and save_file is None:
        old, new = None, old
    old, new = _one_of(old, model_dir, "OLD or --model_dir"), _one_of(new, save_file, "NEW or --save_file")
    if images and not for_serving:
        raise typer.BadParameter("it applies only with --for-serving", param_hint=f"--{next(iter(images))}")
    from recntk.convert import Conversion, convert_model
    from recntk.spec import preprocessing_fields

    conversion = convert_model(
        old,
        new,
        nodes=[*(output or ()), *(node or ())],
        any_name=save_file is not None,
        serving=preprocessing_fields(**images) if for_serving else None,
        featurizer=featurizer,
        drop_criteria=drop_criteria,
        lengths=lengths,
        sparse_as_indices=sparse_as_indices,
        opset=opset,
        external_data=external_data,
        tolerance=tolerance,
        expect=expect,
        paddle=paddle,
        input_shape=input_shapes(input_shape),
        model_filename=model_filename,
        params_filename=params_filename,
    )
    if isinstance(conversion, Conversion):
        _report(conversion, new)
    elif conversion is not None:
        _report_source(conversion, new)
