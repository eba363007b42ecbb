"""Models as PyTorch modules, and their weights back. A module is what `recntk convert` writes, run in memory.

`program` makes a lowered program plainer, and `rules`, `recurrent` and `loops` write its statements into a `scope`.
`blocks` and `classes` find what repeats, `source` prints it all, and `module` runs and checks the text.
"""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

import cntk
from recntk.models import Model, open_model
from recntk.pytorch.conversion import TorchConversion, graph_of, translations_of
from recntk.pytorch.weights import misfit, read_weights, write_back

__all__ = ["from_torch", "to_torch"]

Source = str | os.PathLike[str] | cntk.Function | Model[Any]
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+")
"""What DistributedDataParallel and `torch.compile` put before the names of weights."""


def _opened(model: Source, outputs: str | Sequence[str]) -> tuple[Model[Any], Model[Any]]:
    whole = open_model(model)
    return whole, whole.select(outputs) if outputs else whole


def to_torch(model: Source, outputs: str | Sequence[str] = (), tolerance: float | None = None) -> nn.Module:
    """A model as a PyTorch module in evaluation mode, with a copy of its weights. It is checked against the model.

    It takes a tensor for each of the model's arguments, batch first, and gives a tensor or a tuple of them. Sequences
    are padded, with their lengths in the keyword `lengths`. Without its labels, a model that was saved with its
    losses and metrics gives only its prediction.

    Args:
        model: A function, or the path of any model that `open_model` takes.
        outputs: The names or uids of the layers to give. By default, the model's outputs.
        tolerance: The error that the check allows, as a share of an output's largest value. By default 0.001.

    Examples:
        >>> import torch
        >>> module = to_torch(C.layers.Dense(5, name="scores")(C.input_variable(2)))
        >>> module.scores
        Linear(in_features=2, out_features=5, bias=True)
        >>> module(torch.ones(3, 2)).shape
        torch.Size([3, 5])
    """
    conversion = TorchConversion(_opened(model, outputs)[1], tolerance)
    if reason := conversion.why_not_compared:
        warnings.warn(f"The module's values were not checked, because {reason}.", stacklevel=2)
    return conversion.module


def from_torch(
    weights: nn.Module | Mapping[str, torch.Tensor] | str | os.PathLike[str],
    model: Source,
    outputs: str | Sequence[str] = (),
) -> cntk.Function:
    """Put the weights of a module into the model that it came from, and give that model. No file is changed.

    Args:
        weights: What `to_torch` or a generated `load()` gave, its `state_dict`, or a safetensors file of that.
        model: The function, which is changed in place, or the path of the model.
        outputs: The same as for `to_torch`, or as `--node` was.

    Examples:
        >>> model = C.layers.Dense(2, name="scores")(C.input_variable(3))
        >>> module = to_torch(model)
        >>> _ = module.scores.bias.data.fill_(7)
        >>> from_torch(module, model).b.value
        array([7., 7.], dtype=float32)
    """
    if isinstance(weights, str | os.PathLike):
        arrays = read_weights(Path(weights))
    else:
        state = weights.state_dict() if isinstance(weights, nn.Module) else weights
        arrays = {name: (x.float() if x.dtype is torch.bfloat16 else x).numpy(force=True) for name, x in state.items()}
    arrays = {_WRAPPERS.sub("", name): array for name, array in arrays.items()}
    whole, part = _opened(model, outputs)
    graph, faults = graph_of(part), []
    for translation in translations_of(part, graph):
        faults.append(misfit(translation.weights, arrays))
        if not faults[-1]:
            write_back(translation.weights, arrays)
            return model if isinstance(model, cntk.Function) else (whole if graph is part else graph).as_function()
    raise ValueError(f"These weights are not from {whole.title}: {faults[0]}.")
