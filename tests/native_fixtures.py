"""Fixtures for running native code in fenced memory, with other vector widths, and on more threads."""

import numpy as np
import pytest
import torch

from cntk._native import convolution, images, jit, job, plan, routines, tiles, window_routines
from cntk._runtime import winograd


class Fenced:
    """Stands in for NumPy where native code gets its memory. That is full of NaN, and has a margin on each side."""

    MARGIN, MARK = 32, 0x7FC01234

    def __init__(self):
        self.blocks = []

    def __getattr__(self, name):
        return getattr(np, name)

    def empty(self, shape, dtype):
        self.blocks.append(np.full(int(np.prod(shape)) + 2 * self.MARGIN, self.MARK, np.int32))
        return self.blocks[-1].view(dtype)[self.MARGIN : -self.MARGIN].reshape(shape)

    def is_intact(self):
        return all((np.r_[one[: self.MARGIN], one[-self.MARGIN :]] == self.MARK).all() for one in self.blocks)


@pytest.fixture
def memory(monkeypatch):
    fenced = Fenced()
    monkeypatch.setattr(job, "np", fenced)
    monkeypatch.setattr(job, "_ALIGNED_FROM", np.inf)
    yield fenced
    assert fenced.is_intact()


@pytest.fixture
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def no_small_images(monkeypatch):
    """However small the images, their ops are left to the kernels."""
    for op in images.RULES:
        monkeypatch.delitem(plan.RULES, op)


def forget_routines():
    for module in routines, tiles, convolution, window_routines, winograd:
        for cached in vars(module).values():
            getattr(cached, "cache_clear", lambda: None)()


@pytest.fixture(params=[4, 8, 16])
def vector_width(request, monkeypatch):
    """LLVM splits vectors that are too wide for the processor, so any can run the code for all of these."""
    forget_routines()
    request.addfinalizer(forget_routines)
    monkeypatch.setattr(jit, "vector_width", lambda: request.param)
    monkeypatch.setattr(jit, "vector_registers", lambda: 32 if request.param == 16 else 16)
    if request.param == 4 and "+sse2" in jit._target().features.split(","):
        oldest = jit._target()._replace(processor="x86-64", features="")
        monkeypatch.setattr(jit, "_target", lambda: oldest)


@pytest.fixture
def no_executable_memory(request, monkeypatch):
    def refuse(name, code):
        raise OSError("no executable memory")

    forget_routines()
    request.addfinalizer(forget_routines)
    monkeypatch.setattr(jit, "_addresses", {})
    monkeypatch.setattr(jit, "_place", refuse)
