"""Sound files as samples, and those as items for an input."""

from __future__ import annotations

import functools
import math
import os
import re
from pathlib import Path

import numpy as np

from cntk._base.extras import require
from cntk._base.text import quoted, text_lines
from recntk.data.ctf import first_lines
from recntk.data.examples import Example, is_visible, listed_path
from recntk.data.images import images_in
from recntk.spec import RATES, Port

SUFFIXES = (".wav", ".wave", ".flac", ".ogg", ".mp3")
_LISTED = re.compile(
    rf'(")?(?P<path>(?(1)[^"]|[^\t,;"|])*({"|".join(map(re.escape, SUFFIXES))}))"?([\s,;]+"?(?P<label>[^\t,;"]*)"?)?',
    re.IGNORECASE,
)
MOST_SAMPLES = 1 << 28
"""The limit on a file's samples in all its channels, and on those at the model's rate."""


def is_sound(path: Path) -> bool:
    """Whether a file is sound by its name, or else a WAV file by its content."""
    if path.suffix.lower() in SUFFIXES:
        return True
    with open(path, "rb") as file:
        return file.read(12)[8:] == b"WAVE"


def sounds_in(path: Path) -> list[Example]:
    """The clips in a folder that has more of those than images, or in a list of them. Otherwise there are none.

    A clip's class follows it on its line, or else is the name of the subfolder that it is in.
    """
    if path.is_dir():
        files = [file for file in images_in(path, SUFFIXES) if is_visible(file.relative_to(path))]
        classes = [(file.relative_to(path).parent.parts or [""])[0] for file in files]
        clips = [_clip(str(file), str(file), name) for file, name in zip(files, classes, strict=True)]
        return clips if len(clips) > len(images_in(path)) else []
    if not any(map(_LISTED.fullmatch, first_lines(path, 9))):
        return []
    clips = []
    for number, text in text_lines(path):
        if found := _LISTED.fullmatch(text):
            file = listed_path(found["path"].replace("\\", "/"), path)
            clips.append(_clip(f"{path}, line {number}", file, found["label"] or Path(file).parent.name))
        elif clips and text.strip(',;"\t '):
            raise ValueError(f"{path}, line {number}: expected a sound file and maybe its class, got {quoted(text)}.")
    return clips


def _clip(where: str, file: str, label: str) -> Example:
    return Example(where, label, functools.partial(read_sound, file), file=file)


def read_sound(path: str | os.PathLike[str], rate: int) -> np.ndarray:
    """The mean of a file's channels as float32, with full scale from -1 to 1. This needs the `sound` extra.

    Args:
        path: A WAV file in any usual encoding, or a FLAC, Ogg or MP3 file.
        rate: The samples a second, to which it is resampled.
    """
    soundfile = require("soundfile", "sound", "Reading sound")
    try:
        with open(path, "rb") as stream, soundfile.SoundFile(stream) as file:
            own = file.samplerate
            if own not in RATES or rate not in RATES:
                raise ValueError(f"{path} cannot go from {own} to {rate} Hz; rates are from {RATES[0]} to {RATES[-1]}.")
            if file.frames * max(file.channels, rate / own) > MOST_SAMPLES:
                raise ValueError(f"{path} has more than {MOST_SAMPLES} samples; cut it into parts.")
            samples = file.read(file.frames, "float32", always_2d=True).mean(1)
    except (OSError, soundfile.LibsndfileError) as error:
        cause = error.strerror if isinstance(error, OSError) else error.error_string
        raise ValueError(f"{path} cannot be read as sound: {str(cause).rstrip('.')}.") from None
    if not samples.size or not np.isfinite(samples).all():
        raise ValueError(f"{path} has {'samples that are not finite' if samples.size else 'no samples'}.")
    if own == rate:
        return samples
    from scipy.signal import resample_poly

    return resample_poly(samples, rate, own)


def sound_items(samples: np.ndarray, port: Port) -> list[np.ndarray]:
    """A sequence of frames, or else each frame as an item. An input with a free size takes all samples at once.

    The rest after the last whole frame is filled up with silence, or is dropped if it is less than half a frame.
    """
    if sum(size != 1 for size in port.shape) > 1:
        raise ValueError(
            f"The input {port.title!r} has the shape {port.shape}, and so takes no sound. If it takes features, "
            "give what makes them with --featurizer."
        )
    if -1 in port.shape:
        return [samples.reshape((1,) * port.is_sequence + port.shape)]
    missing = max(math.floor(len(samples) / port.size + 0.5), 1) * port.size - len(samples)
    frames = (np.pad(samples, (0, missing)) if missing >= 0 else samples[:missing]).reshape(-1, *port.shape)
    return [frames] if port.is_sequence else list(frames)
