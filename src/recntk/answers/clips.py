"""What a model gives for a clip of sound, and which class that is."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from recntk.answers.scores import Output
from recntk.data.sounds import sound_items
from recntk.models import Model

_BACKGROUND = re.compile(r"[\W_]*(background([\W_]noise)?|noise|silence|unknown|null)[\W_]*", re.IGNORECASE)
_BATCH = 64


def results_of(model: Model[Any], samples: np.ndarray) -> list[np.ndarray]:
    """The first output for a clip; for a model that takes no sequences, for each of the clip's frames."""
    if len(ports := model.spec.inputs) != 1:
        raise ValueError(f"Sound can only go to a model with one input, and {model.title} has {len(ports)}.")
    items = sound_items(samples, ports[0])
    return [x for at in range(0, len(items), _BATCH) for x in model.run([items[at : at + _BATCH]])[0]]


def clip_scores(output: Output, results: np.ndarray) -> np.ndarray:
    """Each class's score: a word is in a clip if it is in any frame, and the background if it is in all."""
    if np.isnan(results).any():
        raise ValueError(f"{output.model.title} gives NaN, and so no class; --numbers prints what it gives.")
    probabilities, labels = output.probabilities(results.reshape(-1, output.port.size)), output.labels
    is_background = [bool(_BACKGROUND.fullmatch(label)) for label in labels or [""]]
    return np.where(is_background, probabilities.min(0), probabilities.max(0))
