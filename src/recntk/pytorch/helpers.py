"""What PyTorch lacks. A generated file gets a copy of each function that it uses, so these know nothing of ReCNTK."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def real_steps(size: torch.Size, lengths: Tensor) -> Tensor:
    """A mask of shape (batch, time), which is false on the padding."""
    return torch.arange(size[1], device=lengths.device) < lengths[:, None]


def frames(x: Tensor, size: torch.Size, lengths: Tensor | None) -> Tensor:
    """The frames of all sequences as one batch, without the padding."""
    x = x.reshape(-1, *x.shape[len(size) :]) if lengths is None else x[real_steps(size, lengths)]
    torch._check(x.size(0) > 0)  # For torch.export.
    return x


def sequences(x: Tensor, size: torch.Size, lengths: Tensor | None) -> Tensor:
    """A batch of frames as padded sequences."""
    if lengths is None:
        return x.reshape(*size, *x.shape[1:])
    return x.new_zeros(*size, *x.shape[1:]).index_put_((real_steps(size, lengths),), x)


def lengths_of(x: Tensor, lengths: Tensor | None) -> Tensor:
    """The length of each sequence."""
    return torch.full(x.shape[:1], x.size(1), device=x.device) if lengths is None else lengths.to(x.device).long()


def masked(x: Tensor, lengths: Tensor | None, fill: Tensor | float = 0) -> Tensor:
    """Sequences with this padding."""
    if lengths is None:
        return x
    return torch.where(real_steps(x.shape, lengths.to(x.device)).view(*x.shape[:2], *[1] * (x.dim() - 2)), x, fill)


def unpack(x: Tensor, lengths: Tensor | None, fill: float = 0) -> Tensor:
    """Sequences with this padding, and with no more of it than the longest needs."""
    if lengths is None:
        return x
    longest: Any = lengths.max().item()
    torch._check(longest > 0)  # For torch.export.
    return masked(x, lengths, fill).narrow(1, 0, longest)


def fit(x: Tensor, size: torch.Size) -> Tensor:
    """Sequences with as many steps as `size` has. A single frame is repeated."""
    if x.size(1) == 1:
        return x.expand(*size, *x.shape[2:])
    return F.pad(x, [0, 0] * (x.dim() - 2) + [0, size[1] - x.size(1)])


def take(x: Tensor, indices: Tensor) -> Tensor:
    """From each item of a batch, the rows that its own indices name."""
    return x[torch.arange(x.size(0), device=x.device).view(-1, *[1] * (indices.dim() - 1)), indices]


def last(x: Tensor, lengths: Tensor | None) -> Tensor:
    """The last frame of each sequence."""
    return x[:, -1] if lengths is None else x[torch.arange(x.size(0)), lengths - 1]


def tail(x: Tensor, lengths: Tensor | None, count: int) -> Tensor:
    """The last frames of each sequence. A lone frame is repeated."""
    return take(x, (lengths_of(x, lengths)[:, None] + torch.arange(-count, 0, device=x.device)).clamp(min=0))


def reverse(x: Tensor, lengths: Tensor | None) -> Tensor:
    """Each sequence backwards, with the padding still at the end."""
    if lengths is None:
        return x.flip(1)
    return take(x, (lengths[:, None] - 1 - torch.arange(x.size(1), device=lengths.device)) % x.size(1))


def past_value(x: Tensor, initial: Tensor | float, steps: int = 1) -> Tensor:
    """At each step an earlier frame, or the initial state."""
    is_early = torch.arange(x.size(1), device=x.device) < steps
    return torch.where(is_early.view(-1, *[1] * (x.dim() - 2)), initial, x.roll(steps, 1))


def future_value(x: Tensor, lengths: Tensor | None, initial: Tensor | float, steps: int = 1) -> Tensor:
    """At each step a later frame, or the initial state."""
    return masked(x.roll(-steps, 1), lengths_of(x, lengths) - steps, initial)


def step_range(x: Tensor, lengths: Tensor | None, begin: int, end: int) -> tuple[Tensor, Tensor]:
    """The steps [begin:end] of each sequence, where an end of 0 is its own, and how many those are."""
    lengths, steps = lengths_of(x, lengths), torch.arange(x.size(1), device=x.device)[begin : end or None]
    first = (lengths + begin).clamp(min=0) if begin < 0 else torch.full_like(lengths, begin)
    counts = (lengths + end if end <= 0 else lengths.clamp(max=end)) - first
    return (first[:, None] + steps - steps[0]).clamp(max=x.size(1) - 1), counts


def steps_where(condition: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
    """The steps of each sequence, each as often as the condition says, and how many those are. Fractions add up."""
    owed = masked(condition.detach(), lengths).double().cumsum(1)
    taken = torch.maximum(owed * (1 - torch.finfo(condition.dtype).eps), owed - 0.5).ceil().cummax(1).values.long()
    wanted = torch.arange(int(taken.max()), device=taken.device).repeat(len(taken), 1)
    return torch.searchsorted(taken, wanted, right=True).clamp(max=taken.size(1) - 1), taken[:, -1]


def scatter(x: Tensor, steps: Tensor, size: torch.Size) -> Tensor:
    """Sequences of zeros, to which these frames are added at these steps."""
    rows = torch.arange(x.size(0), device=x.device)[:, None]
    return x.new_zeros(*size, *x.shape[2:]).index_put_((rows, steps), x[:, : steps.size(1)], accumulate=True)


def unroll(cell: nn.Module, inputs: list[Tensor], states: list[Tensor], *fixed: Tensor) -> list[Tensor]:
    """Run a cell over time. It gives the next states and then any further outputs, and each becomes a sequence."""
    steps = []
    for frame in zip(*(x.unbind(1) for x in inputs), strict=True):
        steps.append(cell(*frame, *states, *fixed))
        states = steps[-1][: len(states)]
    return [torch.stack(values, 1) for values in zip(*steps, strict=True)]


def packed(rnn: Callable[..., Any], x: Tensor, lengths: Tensor | None, state: Any = None) -> Any:
    """Run a recurrent layer so that it never sees the padding."""
    if lengths is None:
        return rnn(x, state)
    data = nn.utils.rnn.pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False)
    output, state = rnn(data, state)
    return nn.utils.rnn.pad_packed_sequence(output, batch_first=True, total_length=x.size(1))[0], state


def stabilized(rnn: Any, gain: Tensor) -> Callable[..., Any]:
    """A recurrent layer whose state is multiplied by a gain before the gates read it."""
    return lambda *inputs: torch.func.functional_call(rnn, {"weight_hh_l0": gain * rnn.weight_hh_l0}, inputs)


def embed(table: nn.Embedding, x: Tensor, axes: int) -> Tensor:
    """Embed one-hot vectors, or integer indices with this many axes."""
    return table(x) if x.dim() == axes and not x.is_floating_point() else x.to(table.weight.dtype) @ table.weight


def lookup(table: nn.Embedding, x: Tensor) -> Tensor:
    """Embed indices. One that is outside the table gives zeros."""
    is_inside = (x >= 0) & (x < table.num_embeddings)
    return table(torch.where(is_inside, x, 0).long()) * is_inside.unsqueeze(-1)


def one_hot(x: Tensor, classes: int) -> Tensor:
    """One-hot vectors. An index that is outside the classes gives zeros."""
    return (x.floor().unsqueeze(-1) == torch.arange(classes, device=x.device)).to(torch.result_type(x, 1.0))


def hardmax(x: Tensor) -> Tensor:
    """1 at the first maximum of the last axis, and 0 elsewhere."""
    return torch.zeros_like(x).scatter(-1, x.argmax(-1, keepdim=True), 1)


def safe_sqrt(x: Tensor) -> Tensor:
    """The square root, which is 0 below 0."""
    return x.masked_fill(x <= 0, 1).sqrt().masked_fill(x <= 0, 0)


def safe_reciprocal(x: Tensor) -> Tensor:
    """1 / x, which is 0 at 0."""
    return x.masked_fill(x == 0, 1).reciprocal().masked_fill(x == 0, 0)


def safe_pow(base: Tensor, exponent: Tensor) -> Tensor:
    """The power, which is 0 where it would divide by 0. Only a positive base passes a gradient to the exponent."""
    is_pole = (base == 0) & (exponent < 0)
    return torch.where(is_pole, 1, base).pow(torch.where(base > 0, exponent, exponent.detach())).masked_fill(is_pole, 0)


def straight_through(x: Tensor) -> Tensor:
    """1 above 0 and else -1, with the gradient of a clamp to that range."""
    return torch.where(x > 0, 1, -1) + (x.clamp(-1, 1) - x.clamp(-1, 1).detach())


def splice(parts: list[Tensor], dim: int) -> Tensor:
    """Concatenate along a negative `dim`, and broadcast along the others."""
    sizes = list(torch.broadcast_shapes(*(x.narrow(dim, 0, 1).shape for x in parts)))
    sizes[dim] = -1
    return torch.cat([x.expand(sizes) for x in parts], dim)


def mirror(x: Tensor, dim: int, before: int, after: int, gap: int) -> Tensor:
    """Pad an axis with its mirror image, which leaves out `gap` elements at each edge."""
    return torch.cat([x.narrow(dim, gap, before).flip(dim), x, x.flip(dim).narrow(dim, gap, after)], dim)


def auto_pad(x: Tensor, window: tuple[int, ...], stride: tuple[int, ...], value: float = 0) -> Tensor:
    """Pad images as CNTK does: the centres of the windows lie evenly between the edges."""
    edges: list[int] = []
    for size, span, step in zip(x.shape[2:], window, stride, strict=True):
        spare = (size - 1) % step
        before = (span - 1) // 2 - spare // 2
        edges = [before, span - 1 - spare - before, *edges]
    return F.pad(x, edges, value=value)


def bin_maxima(x: Tensor, first: int, final: int, count: int) -> Tensor:
    """The maxima of `count` bins from one row of an image to another, as its last axis. An empty bin gives zeros."""
    marks = torch.tensor(max(final - first + 1, 1), dtype=torch.float32) / count * torch.arange(count + 1)
    starts, ends = ((edges + first).clamp(min=0).long().tolist() for edges in (marks[:-1].floor(), marks[1:].ceil()))
    bins = [x[:, start:end] for start, end in zip(starts, ends, strict=True)]
    return torch.stack([rows.max(1).values if rows.size(1) else rows.sum(1) for rows in bins], -1)


def roi_pool(images: Tensor, regions: Tensor, size: tuple[int, int], scale: float) -> Tensor:
    """Pool each image's regions (left, top, right, bottom) to one size."""
    scaled = regions.reshape(len(images), -1, 4).double() * scale
    pooled = [
        bin_maxima(bin_maxima(image, top, bottom, size[0]), left, right, size[1])
        for image, boxes in zip(images, (scaled + scaled.sign() / 2).long().tolist(), strict=True)
        for left, top, right, bottom in boxes
    ]
    return torch.stack(pooled).unflatten(0, (len(images), -1))


def misses(scores: Tensor, labels: Tensor, top: Tensor | float = 1) -> Tensor:
    """How many samples have their label outside the best `top` scores."""
    places = scores.argsort(dim=1, descending=True, stable=True).argsort(1)
    is_outside = places.gather(1, labels.argmax(1, keepdim=True))[:, 0] >= top
    return (is_outside | scores.isnan().any(1)).sum().to(scores.dtype)


def rolled_cosines(x: Tensor, y: Tensor, offsets: list[int]) -> Tensor:
    """The cosines of each row of `x` with the rows of `y` that lie these offsets further on."""
    return torch.stack([F.cosine_similarity(x, y.roll(-offset, 0), eps=1e-30) for offset in offsets], 1)
