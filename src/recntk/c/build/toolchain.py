"""The processors that models compile for, and their compilers: the host's `cc` or `gcc`, and else Zig's."""

from __future__ import annotations

import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cntk._base.extras import require
from recntk.formats.compiled import library_name


@dataclass(frozen=True)
class Target:
    """`triple` and `cpu` are in Zig's spelling; the host has neither.

    `panel` is how many output channels are packed together. `emulator` is a qemu-user command, and `check_triple`
    the static Linux target into which the model's object is linked to run under it.
    """

    name: str
    triple: str = ""
    cpu: str = ""
    panel: int = 16
    emulator: tuple[str, ...] = ()
    check_triple: str = ""
    check_cpu: str = ""

    @property
    def is_bare_metal(self) -> bool:
        """Whether it has no operating system, and so no shared libraries."""
        return "freestanding" in self.triple


def _arm64(name: str, cpu: str) -> Target:
    return Target(
        name, "aarch64-linux-gnu.2.28", cpu, 16, ("qemu-aarch64", "-cpu", "cortex-a53"), "aarch64-linux-musl", "generic"
    )


def _arm32(name: str, triple: str, cpu: str, panel: int, emulated: str) -> Target:
    # One C library, built for the oldest processor, serves every 32-bit check.
    return Target(name, triple, cpu, panel, ("qemu-arm", "-cpu", emulated), "arm-linux-musleabihf", "arm1176jzf_s")


_LINUX32 = "arm-linux-gnueabihf.2.28"
TARGETS = {
    target.name: target
    for target in (
        Target("host"),
        _arm64("aarch64", "generic"),
        _arm64("pi3_64", "cortex_a53"),
        _arm32("pi3", _LINUX32, "cortex_a53", 8, "max"),
        _arm32("orangepi0", _LINUX32, "cortex_a7", 8, "cortex-a7"),
        _arm32("pi0", _LINUX32, "arm1176jzf_s", 4, "arm1176"),
        _arm32("cortex-m4", "thumb-freestanding-eabihf", "cortex_m4+vfp4d16sp", 4, "max"),
        _arm32("cortex-m7", "thumb-freestanding-eabihf", "cortex_m7+fp_armv8d16sp", 4, "max"),
        Target("cortex-m0", "thumb-freestanding-eabi", "cortex_m0", 4),
        Target("riscv32", "riscv32-freestanding-none", "generic_rv32+m+c", 4),
    )
}
"""Every target, by name."""


def default_target(arduino: bool) -> str:
    """An Arduino library's weights are packed for microcontrollers, and its size is measured on one."""
    return "cortex-m4" if arduino else "host"


_FLAGS = ["-std=c11", "-O3", "-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math", "-g0"]


def _zig(target: Target) -> list[str]:
    purpose = f"Compiling for {target.name}" if target.triple else "There is no `cc`, so compiling"
    require("ziglang", "cross", purpose)
    return [sys.executable, "-P", "-m", "ziglang"]


def _host_compiler() -> list[str]:
    words = shlex.split(os.environ.get("CC", ""), posix=os.name != "nt")  # Backslashes stay there, and so do quotes.
    found = [name for name in ("cc", "gcc") if shutil.which(name)]
    return [word.strip('"') for word in words] or found[:1] or [*_zig(TARGETS["host"]), "cc"]


def _run(command: Sequence[str], folder: Path) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise RuntimeError(f"the C compiler failed:\n$ {shlex.join(command)}\n{(done.stdout + done.stderr).strip()}")


def find_emulator(target: Target) -> list[str]:
    """The qemu-user command for `target`. Empty for the host, and where qemu is not installed."""
    if not target.emulator:
        return []
    program, *options = target.emulator
    found = shutil.which(program) or shutil.which(f"{program}-static")
    return [found, *options] if found else []


class Toolchain:
    """Builds for one target. File names are relative to the folder that each method is given."""

    def __init__(self, target: Target) -> None:
        self.target, self.system = target, "linux" if target.triple else sys.platform
        if target.triple:
            self.compiler = [*_zig(target), "cc", "-target", target.triple, f"-mcpu={target.cpu}"]
        else:
            native = "-march=native" if platform.machine().lower() in ("x86_64", "amd64") else "-mcpu=native"
            self.compiler = [*_host_compiler(), native]

    def compile(self, folder: Path, source: str, result: Path, defines: Sequence[str]) -> None:
        """Compile `source` to an object file."""
        if self.target.is_bare_metal:
            placement = ["-ffreestanding", "-ffunction-sections", "-fdata-sections", "-fno-unwind-tables"]
            placement.append("-fomit-frame-pointer")
        elif self.system == "win32":
            placement = ["-fno-asynchronous-unwind-tables"]  # Older GCCs cannot write them for AVX-512.
        else:
            placement = ["-fPIC"]
        _run([*self.compiler, *_FLAGS, *placement, *defines, "-c", source, "-o", str(result)], folder)

    def library(self, folder: Path, name: str, compiled: Path) -> str:
        """Make the library, which is static for bare metal and shared elsewhere, and give its file name."""
        if self.target.is_bare_metal:
            _run([*_zig(self.target), "ar", "rcs", f"lib{name}.a", str(compiled)], folder)
            return f"lib{name}.a"
        file_name = library_name(name, self.system)
        stubs = [f"-Wl,--out-implib,{file_name}.a"] if self.system == "win32" else []  # C programs link with this.
        _run([*self.compiler, "-O2", "-s", "-shared", *stubs, str(compiled), "-lm", "-o", file_name], folder)
        return file_name

    def runner(self, folder: Path, compiled: Path, defines: Sequence[str]) -> list[str]:
        """Link the object with main.c, and give the command that runs it here."""
        compiler, target = self.compiler, self.target
        if target.triple:
            compiler = [*_zig(target), "cc", "-target", target.check_triple, f"-mcpu={target.check_cpu}", "-s"]
        result = str(compiled.with_suffix(".exe"))
        _run([*compiler, "-std=c11", "-O2", *defines, "main.c", str(compiled), "-lm", "-o", result], folder)
        return [*find_emulator(target), result]


def flash_size(compiled: Path) -> int:
    """The bytes of code and constants in an ELF object. Any other format counts with its whole file."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.constants import SH_FLAGS
    from elftools.elf.elffile import ELFFile

    with compiled.open("rb") as file:
        try:
            loaded = [part for part in ELFFile(file).iter_sections() if part["sh_flags"] & SH_FLAGS.SHF_ALLOC]
        except ELFError:
            return compiled.stat().st_size
    return sum(part["sh_size"] for part in loaded if part["sh_type"] != "SHT_NOBITS")
