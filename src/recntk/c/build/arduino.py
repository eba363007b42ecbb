"""Turns a compiled folder into a library that the Arduino IDE and PlatformIO take."""

from __future__ import annotations

from pathlib import Path

from recntk.c.codegen.templating import filled

MOST_WEIGHT_BYTES = 16 * 2**20
"""The flash of the largest boards. The weights are written as C, which takes several times their size."""


def check_library(name: str, weight_bytes: int) -> None:
    """Raise if no board could build the model."""
    if name.lower() == "arduino":
        raise ValueError("its header would hide Arduino.h; choose another --name")
    if weight_bytes > MOST_WEIGHT_BYTES:
        raise ValueError(f"its weights take {weight_bytes / 2**20:.1f} MiB, and the limit for Arduino is 16 MiB")


def arrange_library(folder: Path, name: str, sketch: str) -> None:
    """Move the sources to `src`, all of which a board's tools compile, and put a sketch in place of main.c."""
    for needless in "main.c", "CMakeLists.txt":
        (folder / needless).unlink()
    (folder / "src").mkdir()
    for source in list(folder.glob("*.[ch]")):
        source.rename(folder / "src" / source.name)
    (folder / "library.properties").write_text(filled("library.properties", name), encoding="ascii")
    (example := folder / "examples" / "Predict").mkdir(parents=True)
    (example / "Predict.ino").write_text(sketch, encoding="ascii")
