"""Making the module of a translation, calling it on CNTK's data, and holding it to its source."""

from __future__ import annotations

import copyreg
import functools
import hashlib
import linecache
import sys
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

import cntk
from cntk._graph.variables import Variable
from cntk._lower.lowering import lower
from cntk._runtime.paths import on_path
from recntk.check import CheckFailed, Pair, check_results
from recntk.models.graph_cases import Data, dense, random_trials
from recntk.pytorch.translation import Translation


def _blank(source: str, name: str) -> nn.Module:
    return object.__new__(getattr(namespace_of(source), name))


@functools.cache
def namespace_of(source: str) -> types.ModuleType:
    """Run generated source. Tracebacks show its lines, and a pickle of one of its modules carries it along."""
    namespace = types.ModuleType(f"recntk_model_{hashlib.sha256(source.encode()).hexdigest()[:12]}")
    namespace.__file__ = file = f"{namespace.__name__}.py"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    sys.modules[namespace.__name__] = namespace
    exec(compile(source, file, "exec"), vars(namespace))
    for cls in vars(namespace).values():
        if isinstance(cls, type) and cls.__module__ == namespace.__name__:
            copyreg.pickle(cls, lambda module: (_blank, (source, type(module).__name__), module.__getstate__()))
    return namespace


def module_of(source: str, arrays: Mapping[str, np.ndarray]) -> nn.Module:
    """The model of generated source, in evaluation mode. It shares the arrays, and leaves PyTorch's seed alone."""
    with torch.random.fork_rng(devices=[]):
        module: nn.Module = namespace_of(source).Model()
    module.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()}, assign=True)
    return module.eval()


def keywords_for(translation: Translation, data: Data, spare: int = 0) -> dict[str, Any]:
    """CNTK's data as the arguments of `forward`. Sequences are padded with their first frame, by `spare` steps more."""
    keywords: dict[str, Any] = {}
    lengths = dict.fromkeys(argument.dynamic_axes for argument in translation.names if argument.has_sequence_axis())
    for argument, name in translation.names.items():
        if argument not in data:
            continue
        if argument.has_sequence_axis():
            sequences = [dense(frames, (-1, *argument.shape)) for frames in data[argument]]
            lengths[argument.dynamic_axes] = torch.tensor([len(frames) for frames in sequences])
            steps = max(map(len, sequences)) + spare
            array = np.stack([np.concatenate([x, x[:1].repeat(steps - len(x), 0)]) for x in sequences])
        else:
            array = dense(data[argument], (-1,) * len(argument.dynamic_axes) + argument.shape)
        keywords[name] = torch.from_numpy(np.array(array, argument.dtype))
    if lengths:
        keywords["lengths"] = tuple(lengths.values()) if len(lengths) > 1 else next(iter(lengths.values()))
    return keywords


def results_of(module: nn.Module, keywords: Mapping[str, Any]) -> list[np.ndarray]:
    """Call a module for its values."""
    with torch.no_grad():
        results = module(**keywords)
    return [x.numpy(force=True) for x in (results if isinstance(results, tuple) else [results])]


def _pair(output: Variable, got: np.ndarray, want: Any) -> Pair:
    """Sequences are compared without their padding."""
    name = output.name or output.uid
    if not output.has_sequence_axis():
        return Pair(name, got, dense(want, (-1,) * len(output.dynamic_axes) + output.shape))
    sequences = [dense(frames, (-1, *output.shape)) for frames in want]
    real = [frames[: len(own)] for frames, own in zip(got, sequences, strict=True)]
    return Pair(name, np.concatenate(real), np.concatenate(sequences))


def _check_call(
    translation: Translation, module: nn.Module, outputs: Sequence[Variable], tolerance: float | None
) -> tuple[float, str]:
    function, largest = cntk.combine(list(dict.fromkeys(outputs))), 0.0

    def expected(data: Data) -> tuple[Data, Any]:
        with on_path("interpreter"):
            return data, function.forward(dict(data), function.outputs)[1]

    trials, reason = random_trials(dict.fromkeys(function.arguments, True), outputs, expected)
    is_random = any(step.op == "RandomDistribution" for step in lower(outputs).instructions())
    for data, wanted in trials:
        try:
            with torch.random.fork_rng(devices=[]):
                results = results_of(module, keywords_for(translation, data, spare=1))
            pairs = [_pair(output, got, wanted[output]) for output, got in zip(outputs, results, strict=True)]
        except (RuntimeError, ValueError, TypeError, IndexError) as error:
            raise CheckFailed(f"it does not run in PyTorch: {error}") from error
        largest = max(largest, check_results([] if is_random else pairs, "in PyTorch", tolerance))
    if is_random:
        return largest, "the model draws random numbers"
    return largest, "" if trials else f"the source model does not run on random data: {reason.rstrip('.')}"


def check(translation: Translation, module: nn.Module, tolerance: float | None = None) -> tuple[float, str]:
    """The largest error on random data, and why values were not compared if so. Raises `CheckFailed` if they differ."""
    interface = translation.interface
    found = [_check_call(translation, module, x, tolerance) for x in (interface.predictions, interface.outputs) if x]
    return max(error for error, _ in found), found[0][1]
