"""Sound for training: reading it, and turning it into the features that a compiled model will compute."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from cntk._base.extras import require
from recntk.answers.clips import results_of
from recntk.data.sounds import read_sound
from recntk.models import open_model
from recntk.spec import RATES, SOUND_KEY

if TYPE_CHECKING:
    import onnx

__all__ = ["features", "make_featurizer", "read_sound"]


def make_featurizer(
    rate: int = 16000,
    frame: int = 320,
    window: int = 512,
    filters: int = 40,
    cepstra: int | None = None,
    pre_emphasis: float = 0.0,
) -> onnx.ModelProto:
    """A model from frames of samples to features: a Hamming window, an FFT's magnitudes, mel filters and `log(x + 1)`.

    Args:
        rate: The samples a second.
        frame: The new samples in each frame, and so in each call of a compiled model.
        window: How many of the latest samples each frame's features are made of. The FFT pads them to a power of two.
        filters: The number of mel filters.
        cepstra: Give so many terms of the DCT of those logarithms, which are MFCCs.
        pre_emphasis: First subtract this share of each sample from the next, such as 0.97.

    Examples:
        >>> features(make_featurizer(cepstra=13), [np.zeros(16000)])[0].shape
        (50, 13)
    """
    onnx = require("onnx", "onnx", "Making a featurizer")
    from cntk._onnx.assembly import assemble, with_initializers
    from cntk._onnx.builder import GraphBuilder, apply
    from recntk.formats import signal

    if rate not in RATES or not 0 < frame <= window or not 0 < (filters if cepstra is None else cepstra) <= filters:
        raise ValueError(
            f"It needs a rate from {RATES[0]} to {RATES[-1]}, 0 < frame <= window and 0 < cepstra <= filters; "
            f"got {rate=}, {frame=}, {window=}, {filters=} and {cepstra=}."
        )
    graph, size = GraphBuilder(signal.OPSET), 1 << (window - 1).bit_length()
    x = sound = graph.value("sound", np.float32, ("time", frame))
    x = signal.filtered(x, np.array([1, -pre_emphasis])) if pre_emphasis else x
    x = signal.spectrum(signal.tapered(signal.latest(x, window), 0.54), size)
    x = apply("Log", signal.times(x, signal.filter_bank(filters, rate, size, size // 2 + 1)) + 1)
    x = x if cepstra is None else signal.cosines(x, cepstra)
    model = with_initializers(*assemble(graph, "featurizer", [sound], [("features", x)])[:2])
    signal.mark_time(model)
    onnx.helper.set_model_props(model, {SOUND_KEY: json.dumps({"rate": rate})})
    return model


def features(
    featurizer: str | os.PathLike[str] | onnx.ModelProto, clips: Iterable[str | os.PathLike[str] | np.ndarray]
) -> list[np.ndarray]:
    """For each clip an array with a row for each frame, as a sequence input takes it.

    Args:
        featurizer: What `make_featurizer` gave, or the path of a featurizer, such as one of ELL's.
        clips: Sound files, or arrays of samples at the featurizer's rate.
    """
    model, found = open_model(featurizer), []
    for clip in clips:
        samples = (
            read_sound(clip, model.spec.rate_or(None)) if isinstance(clip, str | os.PathLike) else np.asarray(clip)
        )
        if samples.ndim != 1:
            raise ValueError(f"A clip is a vector of samples, not an array of shape {samples.shape}.")
        found.append(np.reshape(results_of(model, samples), (-1, *model.spec.outputs[0].shape)))
    return found
