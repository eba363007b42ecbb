"""Saving, loading and restoring a Function."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, BinaryIO

from cntk._base.deprecation import renamed
from cntk._base.source import Source
from cntk._formats.assembly import LoadOptions, Model
from cntk._formats.models import read_model, write_model
from cntk._formats.restore import plan_restore
from cntk._function.view import View
from cntk._onnx_export import save_onnx
from cntk._values.devices import DeviceDescriptor

if TYPE_CHECKING:
    from cntk._function.function import Function

__all__ = ["ModelFormat", "load_model"]


class ModelFormat(enum.Enum):
    """The formats in which a model can be saved."""

    CNTKv2 = 0
    ONNX = 1


_FORMAT_KEYS = {ModelFormat.CNTKv2: "v2", ModelFormat.ONNX: "onnx"}
_factories: dict[str, Callable[..., Any]] = {}


def _format_key(format: Any) -> str:
    if not isinstance(format, ModelFormat):
        raise TypeError(f"format must be ModelFormat.CNTKv2 or ModelFormat.ONNX, got {format!r}.")
    return _FORMAT_KEYS[format]


class Files(View):
    """`save`, `load` and `restore`."""

    _udf_callback_map = _factories

    def save(
        self,
        filename: str | os.PathLike[str] | BinaryIO,
        format: ModelFormat = ModelFormat.CNTKv2,
        use_external_files_to_store_parameters: bool = False,
    ) -> None:
        """Write the graph with its values to a path, atomically, or to an open binary file.

        External parameter files are a feature of ONNX; a CNTK file of any size holds all its values.
        """
        if _format_key(format) == "onnx":
            save_onnx(filename, self._node, use_external_files_to_store_parameters)
        else:
            write_model(filename, Model(self._node, self.name, self.uid if self.is_composite else None))

    def restore(self, filename: Source) -> None:
        """Take the parameters, constants and random state from a saved copy of this graph, all of them or none."""
        self._plan_restore(filename)()

    save_model = renamed("save_model", "Function.save", save)
    restore_model = renamed("restore_model", "Function.restore", restore)

    def _plan_restore(self, source: Source) -> Callable[[], None]:
        """Read and check all that `restore` needs, and return the step that makes the changes."""
        return plan_restore(self._node, source, LoadOptions(None, _factories))

    @staticmethod
    def load(
        model: Source, device: DeviceDescriptor | None = None, format: ModelFormat = ModelFormat.CNTKv2
    ) -> Function:
        """The model at a path, in bytes or in a binary file. Its content tells its format, whatever `format` says."""
        _format_key(format)
        loaded = read_model(model, LoadOptions(device, _factories))
        return View._composite(loaded.root, loaded.name, loaded.uid)

    @staticmethod
    def register_udf_deserialize_callback(op_name: str, callback: Callable[..., Any]) -> None:
        """Have `callback(inputs, name, state)` make the user functions of this op name when a model is loaded."""
        if op_name in _factories:
            raise ValueError(f"A callback for the user function {op_name!r} is registered already.")
        _factories[op_name] = callback


def load_model(
    model: Source, device: DeviceDescriptor | None = None, format: ModelFormat = ModelFormat.CNTKv2
) -> Function:
    """The same as `Function.load`."""
    return Files.load(model, device, format)
