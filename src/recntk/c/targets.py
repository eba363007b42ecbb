"""The processors that models compile for."""

from __future__ import annotations

from dataclasses import dataclass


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
    )
}
"""Every target, by name."""
