"""Compiling a routine for this processor with LLVM, and keeping the machine code on disk for later processes.

On Linux and Windows for x86-64, a process that finds all its routines there never loads LLVM. Elsewhere LLVM's
loader places them.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.util
import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs

from cntk._base.atomic import atomic_write
from cntk._base.host import no_fork
from cntk._native import elf
from cntk._native.ir import Writer
from cntk._native.statements import Unsupported

_addresses: dict[str, int] = {}
_DIGEST_BYTES = 32
_PROCESSOR_FACTS = ("vendor_id", "cpu family", "model", "flags")


class Target(NamedTuple):
    """What LLVM finds on this machine, and its own version."""

    triple: str
    processor: str
    features: str
    version: str


def _digest(identity: object) -> str:
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:32]


def _cached(name: str, make: Callable[[], bytes]) -> bytes:
    """A cache that is deleted, damaged or unwritable only costs the time to make its content."""
    path = Path(os.environ.get("RECNTK_CACHE") or platformdirs.user_cache_path("recntk"), "routines", f"{name}.bin")
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(name.encode() + stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return stored[_DIGEST_BYTES:]
    content = make()
    with contextlib.suppress(OSError), atomic_write(path) as file:
        file.write(hashlib.sha256(name.encode() + content).digest() + content)
    return content


def _llvm() -> Any:
    return importlib.import_module("llvmlite.binding")


def _ask_for_target() -> bytes:
    llvm, features = _llvm(), ""
    with contextlib.suppress(RuntimeError):
        features = llvm.get_host_cpu_features().flatten()
    return f"{llvm.get_process_triple()}\n{llvm.get_host_cpu_name()}\n{features}\n{llvm.llvm_version_info}".encode()


def _processor_facts() -> list[str]:
    """The processor's make and model, or nothing if the system does not tell."""
    if sys.platform == "win32":
        return os.environ.get("PROCESSOR_IDENTIFIER", "").split()
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as file:
        first = file.read(8192).partition("\n\n")[0].splitlines()
        facts = [line for line in first if line.partition(":")[0].strip() in _PROCESSOR_FACTS]
        if len(facts) == len(_PROCESSOR_FACTS):
            return facts
    return []


def _machine_identity() -> object:
    """What changes whenever LLVM's answer may, or None if that is not known. Machines may share a cache."""
    spec, facts = importlib.util.find_spec("llvmlite"), _processor_facts()
    if not (facts and spec and spec.origin):
        return None
    # NumPy asks the processor itself, which an emulator answers for.
    return facts, np.show_config("dicts").get("SIMD Extensions"), spec.origin, os.stat(spec.origin).st_mtime_ns


@functools.cache
def _target() -> Target:
    with no_fork:
        identity = _machine_identity()
        answer = _cached(f"target_{_digest(identity)}", _ask_for_target) if identity else _ask_for_target()
    return Target(*answer.decode().split("\n"))


def vector_width() -> int:
    """How many floats a vector register holds."""
    features = _target().features.split(",")
    return 16 if "+avx512f" in features else 8 if "+avx" in features else 4


def vector_registers() -> int:
    """How many vector registers there are."""
    return 16 if vector_width() < 16 and _target().triple.startswith("x86") else 32


def _places_itself() -> bool:
    return sys.platform in ("linux", "win32") and _target().triple.startswith("x86_64")


def _machine() -> Any:
    llvm, (triple, processor, features, _) = _llvm(), _target()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    model = {"reloc": "pic", "codemodel": "small"} if _places_itself() else {}
    if model and sys.platform == "win32":
        triple += "-elf"  # Windows' way of calling and of growing the stack, in the one format that both loaders read.
    return llvm.Target.from_triple(triple).create_target_machine(processor, features, opt=2, jit=True, **model)


@functools.cache
def _engine() -> Any:
    # The engine takes over the machine that it is given.
    return _llvm().create_mcjit_compiler(_llvm().parse_assembly(""), _machine())


def _compile(text: str) -> bytes:
    llvm, machine = _llvm(), _machine()
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return machine.emit_object(module)


def _place(name: str, code: bytes) -> int:
    if _places_itself() and (linked := elf.link(code)):
        return elf.place(linked[0]) + linked[1]
    _llvm().check_jit_execution()
    engine = _engine()
    if not engine.get_function_address(name):
        engine.add_object_file(_llvm().ObjectFileRef.from_data(code))
        engine.finalize_object()
    return engine.get_function_address(name)


def load(writer: Writer, parameters: str) -> int:
    """The address of the function that `writer` holds. Where it cannot be made to run, training goes on without."""
    name = "routine_" + _digest((writer.text("routine", parameters), _target()))
    with no_fork:
        try:
            if name not in _addresses:
                _addresses[name] = _place(name, _cached(name, lambda: _compile(writer.text(name, parameters))))
        except (RuntimeError, OSError) as error:
            warnings.warn(f"Native code cannot be used, so small models run slower: {error}", stacklevel=1)
            raise Unsupported(f"this system cannot run generated code: {error}") from error
        return _addresses[name]
