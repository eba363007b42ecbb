"""Opening a model of any kind. `FORMATS` has a row for each kind, and no command knows of them."""

from __future__ import annotations

import functools
import inspect
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import cntk
from cntk._base.extras import require
from cntk._formats.models import file_format
from recntk.formats.compiled import MANIFEST
from recntk.formats.paddle import files as paddle_files
from recntk.formats.tflite import network as tflite
from recntk.models.compiled import CompiledFolder
from recntk.models.graph import GraphModel
from recntk.models.model import Model
from recntk.spec import PREPROCESSING_KEY, SOUND_KEY, settings

if TYPE_CHECKING:
    import onnx

    from recntk.models.onnx import OnnxModel

__all__ = ["Model", "open_model", "to_onnx"]

PADDLE = "PaddlePaddle"


def _with_settings(model: GraphModel | OnnxModel) -> Model:
    """The model now carries what the files beside it say, and so passes that on to whatever is made of it."""
    if isinstance(model, GraphModel):
        found = settings.beside_cntk(model.files[0], model.metadata, lambda: model.ports()[0])
    else:
        found = settings.beside_foreign(model.files[0], model.metadata, lambda: model.ports()[1])
    model.files = [*model.files, *found.files]
    model.carry({key: value for key, value in found.metadata.items() if key not in model.metadata})
    return model


def _read_paddle(
    path: Path,
    opset: int | None = None,
    input_shape: Mapping[str, Sequence[int]] | Sequence[int] | None = None,
    model_filename: str | None = None,
    params_filename: str | None = None,
) -> Model:
    require("onnx", "onnx", "Reading a Paddle model")
    from recntk.formats.paddle.convert import convert_parts, paths_of
    from recntk.models.onnx import OnnxModel
    from recntk.models.partial import PartialModel

    if path.is_dir() and not model_filename and not paddle_files.graphs_in(path):
        raise ValueError(
            f"{path} is not a compiled model, and holds no Paddle model: "
            f"expected {MANIFEST}, __model__, NAME.pdmodel or NAME.json."
        )
    files = paddle_files.locate(path, model_filename, params_filename)
    skeleton, arrays, failure = convert_parts(
        files, opset, {"": input_shape} if isinstance(input_shape, Sequence) else input_shape
    )
    kind, origin = functools.partial(PartialModel, failure) if failure else OnnxModel, (PADDLE, files.format)
    return _with_settings(kind(skeleton, str(path), list(paths_of(files)), arrays=arrays, origin=origin))


def _read_ell(path: Path) -> Model:
    require("onnx", "onnx", "Reading an ELL model")
    from recntk.formats.ell.convert import convert_file
    from recntk.models.onnx import OnnxModel

    found = convert_file(path)
    model = OnnxModel(found.skeleton, str(path), [path], arrays=found.arrays, origin=("ELL", found.version))
    carried = {PREPROCESSING_KEY: found.preprocessing, SOUND_KEY: found.sound}
    model.carry({key: json.dumps(value) for key, value in carried.items() if value})
    return _with_settings(model)


def _read_onnx(path: Path) -> Model:
    require("onnx", "onnx", "Reading an ONNX model")
    from recntk.models.onnx import OnnxModel

    return _with_settings(OnnxModel.read(path))


def _read_tflite(path: Path) -> Model:
    require("onnx", "onnx", "Reading a TensorFlow Lite model")
    from recntk.formats.tflite.convert import read_tflite
    from recntk.models.onnx import OnnxModel

    return _with_settings(OnnxModel(read_tflite(path), str(path), [path], origin=("TensorFlow Lite", tflite.VERSION)))


class Format(NamedTuple):
    """A kind of model: a test of a path, and a reader, which takes the path and may have options."""

    fits: Callable[[Path], bool]
    read: Callable[..., Model]

    @property
    def options(self) -> list[str]:
        """The keywords that the reader takes."""
        return list(inspect.signature(self.read).parameters)[1:]


FORMATS = [
    Format(lambda path: path.suffix.lower() == ".ell", _read_ell),
    Format(lambda path: (path / MANIFEST).is_file(), CompiledFolder),
    Format(tflite.is_tflite, _read_tflite),
    Format(paddle_files.is_paddle, _read_paddle),
    Format(lambda path: file_format(path) == "onnx", _read_onnx),
    Format(lambda path: True, lambda path: _with_settings(GraphModel.read(path))),
]
"""The first that fits is taken."""


def format_of(path: Path) -> Format:
    """The row of `FORMATS` for a path."""
    return next(row for row in FORMATS if row.fits(path))


def open_model(
    source: str | os.PathLike[str] | cntk.Function | onnx.ModelProto | Model[Any],
    featurizer: str | os.PathLike[str] | onnx.ModelProto | None = None,
) -> Model[Any]:
    """A model of any kind, ready to be described, cut, run or converted. This does not load PyTorch.

    Args:
        source: A CNTK v1 or v2 file, a checkpoint, an ONNX or ELL file, a Paddle model, a folder that
            `recntk compile` wrote, or a model in memory.
        featurizer: A model that turns frames of sound into the features that `source` takes. The result is both in
            one, which `evaluate` and `compile_model` take in the place of a path.

    Examples:
        >>> hidden = C.layers.Dense(3, name="hidden")(C.input_variable(2))
        >>> C.layers.Dense(5)(hidden).save("net.model")
        >>> open_model("net.model").select(["hidden"]).spec.outputs[0].shape
        (3,)
    """
    if featurizer is not None:
        require("onnx", "onnx", "A featurizer")
        from recntk.models.featurized import featurized

        return featurized(open_model(source), open_model(featurizer))
    if isinstance(source, Model):
        return source
    if isinstance(source, str | os.PathLike):
        return format_of(Path(source)).read(Path(source))
    if isinstance(source, cntk.Function):
        return GraphModel.of(source)
    from recntk.models.onnx import OnnxModel

    return OnnxModel(source, "the model")


def open_with(path: Path, options: Mapping[str, Any]) -> tuple[Model[Any], dict[str, Any]]:
    """Open a model with those of the options that its reader takes. Also gives the others, unless they are unset."""
    row = format_of(path)
    given = {name: value for name, value in options.items() if value is not None and value is not False}
    own = {name: given.pop(name) for name in row.options if name in given}
    return row.read(path, **own), given


def to_onnx(
    path: str | os.PathLike[str],
    *,
    outputs: Sequence[str] = (),
    drop_criteria: bool = False,
    lengths: bool = False,
    sparse_as_indices: bool = False,
    opset: int | None = None,
) -> onnx.ModelProto:
    """A model file in ONNX, with a free batch size. The result is not run, so PyTorch is not loaded.

    Args:
        path: A CNTK v1 or v2 file, a checkpoint or a Paddle model. An ONNX file stays as it is, unless it is old.
        outputs: The names or uids of the outputs or layers to keep. By default, all outputs.
        drop_criteria: Without `outputs`, leave out a CNTK model's losses and metrics with their labels.
        lengths: Give a CNTK model an input for the lengths of its padded sequences.
        sparse_as_indices: Take a CNTK model's one-hot sparse inputs as indices.
        opset: The version of ONNX's ops: 18 by default, and at least 13, or 9 for a Paddle model.

    Examples:
        >>> C.layers.Dense(5, name="z")(C.input_variable(2, name="x")).save("net.model")
        >>> [value.name for value in to_onnx("net.model").graph.output]
        ['z']
    """
    model, options = open_with(Path(path), {"opset": opset, "lengths": lengths, "sparse_as_indices": sparse_as_indices})
    if outputs or drop_criteria:
        model = model.select(outputs)
    if isinstance(model, GraphModel):
        return model.export(**options).whole()
    if options:
        kind = "an ONNX model already" if model.format == "ONNX" else f"a {model.format} model"
        raise ValueError(f"'{path}' is {kind}, and {' and '.join(options)} can only be chosen for a CNTK model.")
    return model.as_onnx()
