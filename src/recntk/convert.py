"""Writing a model of any kind in ONNX or as PyTorch source, which are checked, or as a CNTK v2 file."""

from __future__ import annotations

import mimetypes
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cntk._base.extras import require
from recntk.check import CheckFailed, check_onnx, trial_feeds
from recntk.data.outputs import MODEL, check_output
from recntk.formats.paddle.files import ModelFiles, locate
from recntk.models import PADDLE, open_model, open_with
from recntk.models.graph import GraphModel
from recntk.models.model import Case, Model
from recntk.models.serving import for_serving

if TYPE_CHECKING:
    import onnx

    from recntk.pytorch.conversion import TorchConversion

_EXPORT_OPTIONS = ("opset", "lengths", "sparse_as_indices")
_FOREIGN_SUFFIXES = (
    ".caffemodel .ell .engine .gguf .h5 .keras .mlmodel .mlpackage .mnn .nb .ncnn .npy .npz .ort .pb .pdiparams "
    ".pdmodel .pdparams .pkl .plan .pt .pt2 .pte .pth .ptl .safetensors .tflite .torchscript .trt .yaml .yml"
)


@dataclass
class Conversion:
    """A model in ONNX with its weights apart, and the results that it must give."""

    skeleton: onnx.ModelProto
    arrays: Mapping[str, np.ndarray]
    cases: list[Case] = field(default_factory=list)
    judges: list[str] = field(default_factory=list)
    """Where the results are from. There is none if values cannot be compared."""
    why_not_compared: str = ""
    error: float = 0.0
    """The largest that `write` found."""

    @classmethod
    def of(cls, model: GraphModel, **options: Any) -> Conversion:
        """A CNTK graph with its own results on random data. The options are those of its `export`."""
        exported = model.export(**options)
        from recntk.models.graph_cases import random_cases

        cases, reason = random_cases(exported)
        if exported.is_random:
            cases, reason = [Case(case.feeds, {}) for case in cases], "the model draws random numbers"
        else:
            reason = "" if cases else f"the source model does not run on random data: {reason.rstrip('.')}"
        return cls(exported.skeleton, exported.arrays, cases, [] if reason else ["the source"], reason)

    def write(self, path: Path, external_data: bool = False, tolerance: float | None = None) -> None:
        """Write the model if it passes the check."""
        from cntk._onnx.files import write_onnx

        def check(draft: Path) -> None:
            self.error = check_onnx(draft, self.cases, tolerance)

        try:
            write_onnx(path, self.skeleton, self.arrays, external_data, check)
        except CheckFailed as error:
            raise CheckFailed(f"{path} was not written, because {error}.") from error


def save_model(model: Model[Any], path: Path) -> None:
    """Write a model as it is. A CNTK graph becomes a v2 file unless the name ends in .onnx; all else is ONNX."""
    if not isinstance(model, GraphModel):
        Conversion(*model.onnx_parts()).write(path)
    elif path.suffix.lower() == ".onnx":
        Conversion.of(model).write(path)
    else:
        model.save(path)


def checked_onnx(model: Model[Any]) -> onnx.ModelProto:
    """A model in ONNX. For a CNTK graph, this raises `CheckFailed` unless the two agree."""
    if not isinstance(model, GraphModel):
        return model.as_onnx()
    conversion = Conversion.of(model)
    from cntk._onnx.assembly import with_initializers

    check_onnx(whole := with_initializers(conversion.skeleton, conversion.arrays), conversion.cases)
    return whole


def _add_recorded(conversion: Conversion, expect: Path) -> None:
    from recntk.formats.paddle.cases import read_case

    conversion.cases.append(Case(*read_case(expect, conversion.skeleton.graph)))
    conversion.judges.append(str(expect))


def _add_paddle(conversion: Conversion, python: str, files: ModelFiles) -> None:
    """Paddle gets the recorded inputs, if there are any."""
    from recntk.formats.paddle.cases import run_paddle
    from recntk.formats.paddle.convert import read_program

    trials = [case.feeds for case in conversion.cases] or trial_feeds(conversion.skeleton.graph)
    sequences = [name for name, declared in read_program(files).inputs.items() if declared.is_sequence]
    conversion.cases += [Case(*case) for case in run_paddle(python, files, trials, sequences)]
    conversion.judges.append(PADDLE)


def _check_suffix(path: Path, is_onnx: bool) -> None:
    """CNTK's models have all kinds of names, so only the suffixes of other formats are refused."""
    suffix = path.suffix.lower()
    others = {*_FOREIGN_SUFFIXES.split(), *mimetypes.MimeTypes().types_map[True], *MODEL.suffixes * is_onnx}
    if suffix in others - {".bin", ".onnx", ".py"}:
        raise ValueError(f"convert writes ONNX as .onnx, PyTorch as .py and CNTK v2 as .model, and no {suffix} file.")


def _export_options(graph: GraphModel, options: Mapping[str, Any]) -> dict[str, Any]:
    inputs = graph.ports()[0]
    if "sparse_as_indices" in options and not any(port.is_sparse for port in inputs):
        warnings.warn(f"--sparse-as-indices changes nothing: {graph.title} has no sparse input.", stacklevel=2)
    if "lengths" in options and not any(port.is_sequence for port in inputs):
        warnings.warn(f"--lengths adds no input: {graph.title} takes no sequences.", stacklevel=2)
    return {name: options[name] for name in _EXPORT_OPTIONS if name in options}


def _write_torch(model: Model[Any], path: Path, tolerance: float | None) -> TorchConversion:
    from recntk.pytorch.conversion import TorchConversion

    conversion = TorchConversion(model, tolerance)
    conversion.write(path)
    return conversion


def convert_model(
    old: Path,
    new: Path,
    *,
    nodes: Sequence[str] = (),
    any_name: bool = False,
    serving: Mapping[str, Any] | None = None,
    featurizer: Path | None = None,
    **options: Any,
) -> Conversion | TorchConversion | None:
    """Write the model `old` as `new`, and give what was written if it was checked. The options are `recntk convert`'s.

    It is PyTorch if `new` ends in .py, and ONNX if in .onnx or, with `any_name`, for a model of another framework.
    `serving` asks for --for-serving, and has fields of `Preprocessing`.
    """
    model, rest = open_with(old, options)
    model = open_model(model, featurizer)
    is_torch = new.suffix.lower() == ".py"
    check_output(new, [rest.get("expect"), rest.get("paddle"), *model.files], None if is_torch else MODEL)
    # A reader that translates to ONNX has done the work. Anything else goes through a CNTK graph.
    is_translated = not isinstance(model, GraphModel) and model.format != "ONNX"
    is_onnx = new.suffix.lower() == ".onnx" or (any_name and is_translated and not is_torch)
    _check_suffix(new, is_onnx)
    is_translated &= serving is None
    judges = ("expect", *["paddle"] * (model.format == PADDLE and not nodes))
    checks = ("external_data", "tolerance", *(judges if is_translated else ("drop_criteria", *_EXPORT_OPTIONS)))
    known = checks if is_onnx else ("drop_criteria", *["tolerance"] * is_torch)
    if unused := [name for name in rest if name not in known]:
        flag = unused[0] if unused[0].endswith("_filename") else unused[0].replace("_", "-")
        raise ValueError(f"--{flag} does not apply to converting {'a part of ' * bool(nodes)}{old} to {new}.")
    if nodes:
        model = model.select(nodes)
    if is_onnx:
        require("onnxruntime", "onnx", "Converting a model to ONNX")
    if is_torch and serving is None and not isinstance(model, GraphModel):
        return _write_torch(model, new, rest.get("tolerance"))
    if is_onnx and is_translated:
        reason = "neither --expect nor --paddle was given" if "paddle" in judges else "--expect was not given"
        conversion = Conversion(*model.onnx_parts(), why_not_compared=reason)
        if "expect" in rest:
            _add_recorded(conversion, rest["expect"])
        if "paddle" in rest:
            files = locate(old, options.get("model_filename"), options.get("params_filename"))
            _add_paddle(conversion, rest["paddle"], files)
    else:
        graph = model if isinstance(model, GraphModel) else GraphModel.of(model.as_function(), model.title)
        graph = graph.select() if ("drop_criteria" in rest or serving is not None) and not nodes else graph
        graph = graph if serving is None else for_serving(graph, serving)
        if is_torch:
            return _write_torch(graph, new, rest.get("tolerance"))
        if not is_onnx:
            graph.save(new)
            return None
        conversion = Conversion.of(graph, **_export_options(graph, rest))
    conversion.write(new, rest.get("external_data", False), rest.get("tolerance"))
    return conversion
