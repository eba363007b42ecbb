"""Applies the table to each library as it is imported, here and in the workers that multiprocessing starts."""

from __future__ import annotations

import functools
import sys
from collections import defaultdict
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from recntk.launcher.callers import caller, is_old, note
from recntk.launcher.rows import Call, Moved, Removed, apply, resolve
from recntk.launcher.table import ROWS

_SPAWNERS = ("multiprocessing.spawn", "joblib.externals.loky.backend.spawn")
"""The modules that start workers in a fresh interpreter."""

_MOVED = {row.module: row for row in ROWS if isinstance(row, Moved)}
_BY_MODULE: dict[str, list[tuple[Removed | Call, str]]] = defaultdict(list, {name: [] for name in _SPAWNERS})
for _row in ROWS:
    if not isinstance(_row, Moved):
        for _owner in _row.owners.split():
            _module, _, _class = _owner.partition(":")
            _BY_MODULE[_module].append((_row, _class))


class _Installer:
    """Installs the table in the process that unpickles it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return install, ()


def _prepare(module: ModuleType, name: str) -> None:
    for row, class_name in _BY_MODULE[name]:
        if owner := vars(module).get(class_name) if class_name else module:
            for attribute in row.names.split():
                apply(row, owner, attribute)
    if name in _SPAWNERS:
        present = module.get_preparation_data
        vars(module)["get_preparation_data"] = lambda *args, **more: {**present(*args, **more), "recntk": _Installer()}


class _Watcher:
    """First among the finders. It lets the others find a module that has rows, and steps in once that has run."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _BY_MODULE:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if (spec := finder.find_spec(name, path, target)) is not None:
                spec.loader = spec.loader and _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    """A module's own loader, followed by the rows."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        _prepare(module, module.__spec__.name)


class _StandIns:
    """Last among the finders. It makes the modules that are gone."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in _MOVED and is_old(caller()) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        row = _MOVED[module.__name__]
        source = resolve(row.source)

        def look_up(name: str) -> Any:
            found = getattr(source, name)
            note(row.module, row.today)
            return found

        vars(module)["__getattr__"] = look_up
        note(row.module, row.today)


@functools.cache
def install() -> None:
    """Apply the table to the libraries that are loaded, and to the others when they are."""
    sys.meta_path.insert(0, _Watcher())
    sys.meta_path.append(_StandIns())
    for name in [name for name in _BY_MODULE if name in sys.modules]:
        _prepare(sys.modules[name], name)
