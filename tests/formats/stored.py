"""The fixture files."""

import io
import zipfile
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent / "fixtures"

with zipfile.ZipFile(FOLDER / "cntk27.zip") as archive:
    FILES = {name: archive.read(name) for name in archive.namelist()}


def outputs_in_the_release(name):
    return np.load(io.BytesIO(FILES[f"{name}.npy"]))
