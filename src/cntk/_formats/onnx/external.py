"""The weight files beside the ONNX models that we save. Each is named for its model and its checksum."""

from __future__ import annotations

import contextlib
import glob
import mmap
import re
from collections.abc import Iterator
from pathlib import Path

import onnx

from cntk._base.atomic import taking_turns
from cntk._formats.checksum import DIGITS, verify
from cntk._formats.models import FORMATS


def data_name(model: Path, digits: str) -> str:
    """The name of the weight file that has this checksum."""
    return f"{model.name}.{digits}.data"


def weights_folder(model: Path) -> Path:
    """Where a model's external data lies. If the model was saved through a link, that is where the link leads."""
    real = model.resolve()
    return real.parent if model.is_symlink() and _weight_files(real) else model.parent


def verify_weights(model: onnx.ModelProto, folder: Path) -> None:
    """Raise if one of the weight files that we wrote for a model in `folder` does not fit its checksum."""
    entries = (entry for tensor in model.graph.initializer for entry in tensor.external_data)
    for name in {entry.value for entry in entries if entry.key == "location"}:
        if re.fullmatch(rf"[^/\\]+\.[0-9a-f]{{{DIGITS}}}\.data", name) and (folder / name).is_file():
            with open(folder / name, "rb") as file:
                verify(file, f"its weight file {name!r}")


def _weight_files(model: Path) -> set[str]:
    return {path.name for path in model.parent.glob(f"{glob.escape(model.name)}.{'[0-9a-f]' * DIGITS}.data")}


def _named_in(model: Path, names: set[str]) -> set[str]:
    """Those of the names that stand in a file, if it is an ONNX model of any name."""
    if not names or not model.is_file():
        return set()
    try:
        with open(model, "rb") as file:
            if not re.match(FORMATS["onnx"].start, file.read(8)):
                return set()
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                return {name for name in names if content.find(name.encode()) >= 0}
    except OSError:
        return names if model.suffix.lower() == ".onnx" else set()


@contextlib.contextmanager
def changing_weights(model: Path, new: str | None) -> Iterator[None]:
    """While the block replaces `model` by one with the weight file `new`, keep both old and new weights.

    Then delete those of them that no model in the folder needs. A list of them lets the next save do so after a kill.
    """
    listed = model.with_name(f".{model.name[:60]}.weights")
    if new is None and not _weight_files(model) and not listed.exists():
        yield
        return
    with taking_turns(model):
        present = _weight_files(model)
        doubtful = _named_in(model, present) | ({new} - present if new else set())
        if listed.exists():
            doubtful |= present.intersection(listed.read_text("utf-8", "replace").splitlines())
        if doubtful:
            with listed.open("a", encoding="utf-8") as file:
                file.writelines(f"{name}\n" for name in doubtful)
        try:
            yield
        finally:
            for other in (model, *model.parent.iterdir()) if doubtful else ():
                doubtful -= _named_in(other, doubtful)
            with contextlib.suppress(OSError):  # Windows keeps a file that is in use; the list stays for later.
                for name in doubtful:
                    model.with_name(name).unlink(missing_ok=True)
                listed.unlink()
