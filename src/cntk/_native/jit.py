"""Compiling a routine for this processor with LLVM, and keeping the machine code on disk for later processes."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import threading
import warnings
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import platformdirs

from cntk._base.atomic import atomic_write
from cntk._native.ir import Writer
from cntk._native.statements import Unsupported

_lock = threading.Lock()
_DIGEST_BYTES = 32

if hasattr(os, "register_at_fork"):
    # A child must not inherit a compiler that another thread is in the middle of using.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@functools.cache
def _processor() -> tuple[str, str]:
    try:
        return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        return llvm.get_host_cpu_name(), ""


def vector_width() -> int:
    """How many floats a vector register holds."""
    features = _processor()[1].split(",")
    return 16 if "+avx512f" in features else 8 if "+avx" in features else 4


def vector_registers() -> int:
    """How many vector registers there are."""
    return 16 if vector_width() < 16 and llvm.get_process_triple().startswith("x86") else 32


def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(*_processor(), opt=2, jit=True)


@functools.cache
def _engine() -> Any:
    # The engine takes over the machine that it is given.
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())


def _compile(text: str) -> bytes:
    machine, module = _machine(), llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return machine.emit_object(module)


def _machine_code(name: str, text: str) -> bytes:
    """A cache that is deleted, damaged or unwritable only costs the time to compile."""
    path = Path(os.environ.get("RECNTK_CACHE") or platformdirs.user_cache_path("recntk"), "routines", f"{name}.bin")
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return stored[_DIGEST_BYTES:]
    code = _compile(text)
    with contextlib.suppress(OSError), atomic_write(path) as file:
        file.write(hashlib.sha256(code).digest() + code)
    return code


def load(writer: Writer, parameters: str) -> int:
    """The address of the function that `writer` holds. Where LLVM cannot make it run, training goes on without."""
    identity = (writer.text("routine", parameters), llvmlite.__version__, llvm.get_process_triple(), _processor())
    name = "routine_" + hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
    with _lock:
        try:
            llvm.check_jit_execution()
            engine = _engine()
            if not engine.get_function_address(name):
                engine.add_object_file(llvm.ObjectFileRef.from_data(_machine_code(name, writer.text(name, parameters))))
                engine.finalize_object()
        except (RuntimeError, OSError) as error:
            warnings.warn(f"Native code cannot be used, so small models run slower: {error}", stacklevel=1)
            raise Unsupported(f"this system cannot run generated code: {error}") from error
        return engine.get_function_address(name)
