"""Opening the model to retarget, and settling how pictures are prepared for it."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import cntk
from cntk._formats.models import file_format
from cntk._graph.nodes import CUSTOM_ATTRIBUTES
from cntk._graph.variables import Variable
from recntk.formats.paddle.files import is_paddle
from recntk.models import refuse_ell, to_onnx
from recntk.pictures import PREPROCESSING_KEY, Preprocessing
from recntk.predicting.backend import Port
from recntk.predicting.choosing import predictions
from recntk.predicting.graph import reads_across_steps
from recntk.predicting.images import as_item, picture_shape, preprocessing_for
from recntk.retarget import resnet
from recntk.retarget.cutting import Backbone

Model = cntk.Function | str | os.PathLike[str]
_Settled = tuple[Preprocessing, tuple[int, ...]]
"""The preprocessing, and the shape in which the model takes its result."""
DEFAULT_SIDE = 224
"""The height and width for a model that takes any."""
_IMAGENET = {"channels": "RGB", "scale": 1 / 255, "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


@dataclass(frozen=True)
class Source:
    """A model that is ready to be cut."""

    backbone: Backbone
    preprocessing: Preprocessing

    def prepare(self, picture: np.ndarray) -> np.ndarray:
        """A loaded picture as a sample for the model's input."""
        variable = self.backbone.picture
        return as_item(self.preprocessing.apply(picture), Port(variable.name, variable.shape)).astype(variable.dtype)


def _settle(port: Port, metadata: Mapping[str, Any], given: Mapping[str, Any], is_foreign: bool) -> _Settled:
    """Models of other frameworks mostly follow ImageNet's custom."""
    planes, height, width = picture_shape(port)
    defaults: dict[str, Any] = {}
    if PREPROCESSING_KEY not in metadata:
        if is_foreign and planes != 1 and given.get("channels") != "GRAY":
            defaults = {"channels": "RGB"} if "scale" in given else dict(_IMAGENET)
        elif is_foreign:
            defaults = {"scale": 1 / 255}
        defaults |= {key: DEFAULT_SIDE for key, size in (("height", height), ("width", width)) if size < 0}
    found = preprocessing_for(port, metadata, {**defaults, **given})
    return found, as_item(np.empty(found.shape, bool), port).shape


def _from_onnx(path: Path, given: Mapping[str, Any], node: str | None) -> tuple[cntk.Function, _Settled]:
    """The picture's size is fixed first, since a CNTK graph cannot compute with shapes."""
    model = to_onnx(path)
    from recntk.retarget.foreign import Foreign

    try:
        foreign = Foreign(model, node)
        preprocessing, shape = _settle(foreign.port, foreign.metadata, given, not foreign.is_from_cntk)
        return foreign.imported(shape), (preprocessing, shape)
    except (ValueError, RuntimeError) as error:
        raise refusal(path, error) from error


def _open(model: Model, given: Mapping[str, Any], node: str | None) -> tuple[cntk.Function, _Settled | None]:
    if isinstance(model, cntk.Function):
        return model, None
    if model == "resnet18" and not os.path.isfile(model):
        port = Port("picture", (3, -1, -1))
        preprocessing, shape = _settle(port, {}, given, True)
        return resnet.resnet18(resnet.fetch_weights(), *shape[1:]), (preprocessing, shape)
    refuse_ell(model)
    if is_paddle(model) or file_format(model) == "onnx":
        return _from_onnx(Path(model), given, node)
    return cntk.load_model(model), None


def _prediction(function: cntk.Function) -> tuple[Variable, Variable]:
    """The class scores, and the one input that they need."""
    choices = predictions(function._node) or list(function.outputs)
    chosen = next((output for output in choices if math.prod(output.shape) != 1), choices[0])
    if len(choices) > 1:
        warnings.warn(f"The model has several outputs; taking {chosen.name or chosen.uid!r}.", stacklevel=2)
    alone = cntk.combine([chosen])
    if len(arguments := alone.arguments) != 1:
        raise ValueError(f"it needs the inputs {[one.name or one.uid for one in arguments]}, and not a picture alone")
    if reads_across_steps(alone._node, [*arguments, chosen]):
        raise ValueError("it reads sequences, and not single pictures")
    return chosen, arguments[0]


def open_source(model: Model, given: Mapping[str, Any], node: str | None = None) -> Source:
    """A model without its labels, criteria and sequence axis. `given` has fields of `Preprocessing`."""
    function, settled = _open(model, given, node)
    try:
        prediction, argument = _prediction(function)
        port = Port(argument.name or argument.uid, argument.shape)
        metadata = function._node.attrs.get(CUSTOM_ATTRIBUTES, {})
        preprocessing, shape = settled or _settle(port, metadata, given, False)
        dtype = argument.dtype if argument.is_input else np.float32
        picture = cntk.input_variable(shape, dtype, name=argument.name or "picture")
        return Source(Backbone(prediction, argument, picture, node), preprocessing)
    except (ValueError, RuntimeError) as error:
        raise refusal(model, error) from error


def refusal(model: Model, cause: Exception) -> ValueError:
    """An error that names the model."""
    title = "the model" if isinstance(model, cntk.Function) else os.fspath(model)
    return ValueError(f"Cannot retarget {title}: {str(cause).rstrip('.')}.")
