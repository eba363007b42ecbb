"""Inputs with the results that Paddle gives for them, from a file or from a run of Paddle in another process."""

from __future__ import annotations

import subprocess
import tempfile
import zipfile
import zlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx

from recntk.formats.paddle.files import ModelFiles

MAX_CASE_BYTES = 1 << 32
"""The most that the arrays in a file of expected results may take."""

Arrays = dict[str, np.ndarray]


def _dtype(value: onnx.ValueInfoProto) -> np.dtype:
    return onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)


def _read_arrays(path: Path) -> Arrays:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_CASE_BYTES:
                raise ValueError(f"its arrays take more than {MAX_CASE_BYTES >> 30} GiB")
        with np.load(path, allow_pickle=False) as arrays:
            return {name: np.asarray(array) for name, array in arrays.items()}
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"Cannot read {path} as an .npz file: {error}") from None


def read_case(path: Path, graph: onnx.GraphProto) -> tuple[Arrays, Arrays]:
    """The inputs and the results, by name, in a file with `in:NAME` and either `out:INDEX` or `out:NAME`."""
    arrays = _read_arrays(path)
    inputs = {f"in:{value.name}": value for value in graph.input}
    outputs = {f"out:{value.name}": value.name for value in graph.output}
    outputs |= {f"out:{index}": value.name for index, value in enumerate(graph.output)}
    expected = {outputs[key]: array for key, array in arrays.items() if key in outputs}
    if arrays.keys() - outputs.keys() != inputs.keys() or len(expected) != len(graph.output):
        wanted = ", ".join([*inputs, *(f"out:{index}" for index in range(len(graph.output)))])
        raise ValueError(f"{path} must hold the arrays {wanted}, but holds {', '.join(arrays) or 'none'}.")
    for key, array in arrays.items():
        if array.dtype.kind not in "biuf" or (
            key in inputs and not np.can_cast(array.dtype, _dtype(inputs[key]), "same_kind")
        ):
            raise ValueError(f"{key} in {path} has the type {array.dtype}, which does not suit the model.")
    return {value.name: arrays[key].astype(_dtype(value)) for key, value in inputs.items()}, expected


def run_paddle(
    python: str, files: ModelFiles, trials: Sequence[Mapping[str, np.ndarray]], sequences: Collection[str]
) -> list[tuple[Mapping[str, np.ndarray], list[np.ndarray]]]:
    """The trials that PaddlePaddle takes, each with what it computes. It is run by the Python at the path `python`."""
    script = Path(__file__).with_name("reference.py").read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder:
        for number, feeds in enumerate(trials):
            with zipfile.ZipFile(Path(folder, f"in{number}.npz"), "w") as archive:
                for name, array in feeds.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array)
        model = [str(path.absolute()) if path else "" for path in (files.graph, files.weights)]
        command = [python, "-c", script, *model, folder, *sequences]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        results = ((feeds, Path(folder, f"out{number}.npz")) for number, feeds in enumerate(trials))
        if not (cases := [(feeds, [*_read_arrays(path).values()]) for feeds, path in results if path.exists()]):
            last = " ".join(line.strip() for line in done.stderr.strip().splitlines()[-3:])
            raise RuntimeError(f"PaddlePaddle did not run {files.graph} under {python}: {last or done.returncode}")
        return cases
