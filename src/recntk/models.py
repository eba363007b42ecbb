"""Any model file as ONNX."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnx

__all__ = ["to_onnx"]


def _read_onnx(path: Path) -> onnx.ModelProto:
    import onnx

    from cntk._onnx.files import weights_folder
    from recntk.onnx_files import parse_onnx

    model = parse_onnx(path)[0]
    try:
        onnx.load_external_data_for_model(model, str(weights_folder(path)))
    except (ValueError, onnx.checker.ValidationError) as error:
        raise ValueError(f"Cannot read '{path}' as an ONNX model: {error}") from error
    return model


def files_of(model: str | os.PathLike[str]) -> Iterator[Path]:
    """The files that make up a model of any kind. The path itself comes first, before anything is read."""
    from cntk._formats.models import file_format
    from recntk.formats.paddle.files import graphs_in, is_paddle, locate
    from recntk.onnx_files import parse_onnx

    yield (path := Path(model))
    refuse_ell(path)
    if path.is_dir() and not graphs_in(path):
        from recntk.formats.compiled import MANIFEST, read_manifest

        yield from (path / str(name) for name in (MANIFEST, *read_manifest(path)["files"]))
    elif is_paddle(path):
        from recntk.formats.paddle.convert import paths_of

        yield from paths_of(locate(path))
    elif path.is_file() and file_format(path) == "onnx":
        yield from parse_onnx(path)[1]


def refuse_ell(path: str | os.PathLike[str]) -> None:
    """Raise for one of ELL's models, saying what to use instead."""
    if Path(path).suffix.lower() == ".ell":
        raise ValueError(
            f"{path} is an ELL file. Use the model that it was imported from, such as its CNTK or ONNX file."
        )


def _refuse_options(path: Path, kind: str, **given: object) -> None:
    if used := [name for name, value in given.items() if value]:
        raise ValueError(f"'{path}' is {kind}, and {' and '.join(used)} can only be chosen for a CNTK model.")


def to_onnx(
    path: str | os.PathLike[str],
    *,
    outputs: Sequence[str] = (),
    drop_criteria: bool = False,
    lengths: bool = False,
    sparse_as_indices: bool = False,
    opset: int | None = None,
) -> onnx.ModelProto:
    """The model in a CNTK v1, v2, checkpoint or ONNX file, or a Paddle model, with a free batch size.

    `outputs` names outputs or layers of a CNTK model. Without it, `drop_criteria` leaves out losses and metrics with
    their labels. The other options are those of `recntk convert`. The result is not run, so PyTorch is not loaded.
    """
    from cntk._base.extras import require

    require("onnx", "onnx", "Converting a model to ONNX")
    from cntk._formats.models import file_format
    from recntk.formats.paddle.files import is_paddle

    path, outputs = Path(path), [outputs] if isinstance(outputs, str) else outputs
    for_cntk = {"outputs": outputs, "lengths": lengths, "sparse_as_indices": sparse_as_indices}
    refuse_ell(path)
    if is_paddle(path):
        from recntk.formats.paddle.convert import convert_files
        from recntk.formats.paddle.files import locate

        _refuse_options(path, "a Paddle model", **for_cntk)
        return convert_files(locate(path), opset)
    if file_format(path) == "onnx":
        _refuse_options(path, "an ONNX model already", opset=opset, **for_cntk)
        return _read_onnx(path)

    from cntk._onnx_export.options import DEFAULT_OPSET, Options
    from recntk.converting.graphs import export_file

    options = Options(DEFAULT_OPSET if opset is None else opset, lengths, sparse_as_indices)
    return export_file(path, options, outputs, drop_criteria).whole()
