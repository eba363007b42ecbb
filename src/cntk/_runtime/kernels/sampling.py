"""Kernels that draw random numbers. These depend only on a node's seed and offset, so training resumes exactly."""

from __future__ import annotations

import functools

import numpy as np
import torch
from torch import Tensor

from cntk._base.seeds import Twister
from cntk._lower.program import Instruction
from cntk._native.draws import Masks, distributed, stream_of
from cntk._runtime.kernel import Context, Run, kernel
from cntk._values.devices import DeviceDescriptor
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse
from cntk._values.transfers import upload

_TRIALS = 10
"""How many samplings estimate the number of draws that one without duplicates needs."""
_MOST_DRAWS = 2**26


@kernel("RandomDistribution", any_size=True, sparse=True)
def _distribution(instruction: Instruction, context: Context) -> Run:
    def run(like: Tensor | Sparse | None = None) -> Tensor:
        return context.tensor(distributed(instruction, instruction.output.shape if like is None else tuple(like.shape)))

    return run


def _checked(instruction: Instruction, weights: Tensor) -> np.ndarray:
    """The weights as doubles. Of a minibatch of them, the first count."""
    values = weights.numpy(force=True).reshape(-1, instruction.output.shape[-1])[0].astype(np.float64)
    if not (np.isfinite(values).all() and values.min() >= 0):
        raise ValueError(
            f"{instruction.op}: weights must be finite and not negative, got {values.min()} to {values.max()}."
        )
    needed = 1 if instruction.attrs["allowDuplicates"] else instruction.attrs["numSamples"]
    if (positive := np.count_nonzero(values)) < needed:
        raise ValueError(f"{instruction.op}: at least {needed} weights must be positive, but {positive} are.")
    return values


def _sample(stream: Twister, totals: np.ndarray, count: int, duplicates: bool) -> np.ndarray:
    """Classes drawn by their running totals of weight. Without duplicates, draws go on until enough are new."""
    classes, seen, tries = [np.empty(0, np.int64)], np.zeros(0 if duplicates else len(totals), bool), 0
    while count:
        drawn = totals.searchsorted(
            stream.peek(count if duplicates else max(2 * count, min(tries, 2**20))) * 2.0**-64 * totals[-1]
        )
        if duplicates:
            stream.draw(count)
            return drawn
        found, first = np.unique(drawn, return_index=True)
        new = np.sort(first[~seen[found]])[:count]
        classes.append(drawn[new])
        seen[classes[-1]], count = True, count - len(new)
        tries += len(stream.draw(len(drawn) if count else int(new[-1]) + 1))
        if count and tries > _MOST_DRAWS:
            raise ValueError(f"The weights are too uneven: {tries} draws left {count} samples still to be found.")
    return np.concatenate(classes)


@kernel("RandomSample", makes_sparse=True)
def _random_sample(instruction: Instruction, context: Context) -> Run:
    attrs, output = instruction.attrs, instruction.output

    def run(weights: Tensor) -> Sparse:
        totals = _checked(instruction, weights).cumsum()
        with stream_of(instruction) as stream:
            classes = _sample(stream, totals, attrs["numSamples"], attrs["allowDuplicates"])
        return Sparse.one_hot(output.shape, classes, output.spec.dtype)

    return run


@kernel("RandomSampleInclusionFrequency")
def _inclusion_frequency(instruction: Instruction, context: Context) -> Run:
    """The estimate leaves the stream where it is, so the same weights always give the same frequencies."""
    attrs, output = instruction.attrs, instruction.output

    @functools.lru_cache(1)
    def draws_needed(seed: int, totals: bytes) -> float:
        stream = Twister(seed)
        for _ in range(_TRIALS):
            _sample(stream, np.frombuffer(totals), attrs["numSamples"], duplicates=False)
        return stream.position / _TRIALS

    def run(weights: Tensor) -> Tensor:
        values = _checked(instruction, weights)
        totals = values.cumsum()
        shares = values / totals[-1]
        if attrs["allowDuplicates"]:
            frequencies = shares * attrs["numSamples"]
        else:
            frequencies = 1 - (1 - shares) ** draws_needed(attrs["rngSeed"], totals.tobytes())
        return context.tensor(frequencies.astype(output.spec.dtype).reshape(output.shape))

    return run


_keys: dict[DeviceDescriptor, Tensor] = {}
"""On each GPU, fixed random words: as many as the largest mask has needed."""


def _hashed_mask(seed: int, offset: int, count: int, rate: float, device: DeviceDescriptor) -> Tensor:
    """Each element's fixed word, times an odd number plus another, both drawn for this mask, is its random number.

    So it is uniform, and new in each mask. PyTorch's generator would give other masks on each model of GPU.
    """
    if (keys := _keys.get(device)) is None or len(keys) < count:
        words = np.random.PCG64(0).random_raw(count // 2 + count // 8 + 1).view(np.int32)
        keys = _keys[device] = upload(words, device.torch_name)
    factor, term = np.random.SeedSequence(seed % 2**64 << 64 | offset).generate_state(2).view(np.int32).tolist()
    return keys[:count].mul(factor | 1).add_(term) >= int(rate * 2**32) - 2**31


@kernel("Dropout", layouts=True, any_size=True)
def _dropout(instruction: Instruction, context: Context) -> Run:
    if not context.training:
        return lambda x, layout: x
    masks, attrs = Masks(instruction), instruction.attrs
    loop, steps = None, iter(list[np.ndarray]())

    def keep(x: Tensor, rate: float, layout: Layout | None) -> np.ndarray:
        nonlocal loop, steps
        shape, dtype = tuple(x.shape), np.float64 if x.dtype == torch.float64 else np.float32
        if layout is not None or not instruction.output.spec.is_sequence:
            return masks.keep(rate, shape, layout, dtype)
        # This is a step of a loop. The first one draws for all.
        if loop is not context.running_loop:
            loop = context.running_loop
            steps = iter(masks.keep_by_step(rate, shape[1:], loop[0], loop[1], dtype))
        return next(steps)

    def keep_on_gpu(count: int) -> Tensor:
        return _hashed_mask(attrs["rngSeed"], masks.advance(count), count, masks.rate(), context.device)

    def run(x: Tensor, layout: Layout | None) -> Tensor:
        if not x.numel() or not (rate := masks.rate()):
            return x
        if x.is_cpu:
            kept = torch.from_numpy(keep(x, rate, layout).view(np.uint8))
        else:
            kept = context.draw(functools.partial(keep_on_gpu, x.numel()))
            kept = kept.view(x.shape[0], *x.shape[2:], -1).permute(0, 3, 1, 2) if x.dim() == 4 else kept.view(x.shape)
        return x * kept.to(x.dtype).mul_(1 / (1 - rate))

    return run
