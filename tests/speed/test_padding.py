"""Memory follows the number of frames, however much the lengths differ."""

import tracemalloc

import numpy as np
import pytest
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import cntk as C
from cntk._runtime.paths import on_path
from cntk.layers import GRU, LSTM, Recurrence, SequentialConvolution
from tests.helpers import noise, on_both_paths
from tests.speed.test_fusion import fused_ops

MODELS = {
    "lstm": lambda x: Recurrence(LSTM(4), go_backwards=True)(x),
    "gru": lambda x: Recurrence(GRU(4))(x),
    "rnnstack": lambda x: C.optimized_rnnstack(x, C.parameter((-1, 3), C.normal(0.3)), 4, 2, bidirectional=True),
    "max": C.sequence.reduce_max,
    "min": lambda x: C.reduce_min(x, x.dynamic_axes[1]),
    "softmax": C.sequence.softmax,
    "convolution": lambda x: SequentialConvolution(3, 4, pad=True)(x),
    "fractions": lambda x: C.sequence.gather(x, C.sequence.broadcast_as(0.75, x)),
}


class Largest(TorchDispatchMode):
    elements = 0

    @classmethod
    def _should_skip_dynamo(cls):
        """Or PyTorch would load its compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        floats = [each for each in tree_leaves(result) if each is not None and getattr(each, "ndim", 0) > 1]
        self.elements = max([self.elements, *(each.numel() for each in floats)])
        return result


def gradients_of(name, lengths):
    x = C.sequence.input_variable(3, needs_gradient=True)
    z = C.square(MODELS[name](x))
    data = np.split(noise(sum(lengths), 3), np.cumsum(lengths)[:-1])
    return lambda: z.grad({x: data}, [x, *z.parameters], [z.output])


@pytest.mark.parametrize("name", MODELS)
def test_very_different_lengths_give_the_interpreters_answer(name):
    on_both_paths(gradients_of(name, [2] * 9 + [40, 7, 6, 1]))


@pytest.mark.parametrize(("name", "path"), [*((name, "tuned") for name in MODELS if name != "gru"), ("gru", "native")])
def test_nothing_has_the_size_of_the_longest_sequence_times_the_batch(name, path, three_threads):
    longest, count = 2000, 2000
    with on_path(path), Largest() as largest:
        gradients_of(name, [2, 1])()
        compute = gradients_of(name, [longest] + [1] * count)
        tracemalloc.start()
        compute()
        arrays = tracemalloc.get_traced_memory()[1] // 4
        tracemalloc.stop()
    assert max(largest.elements, arrays) < longest * count * 0.75


@pytest.mark.parametrize("longest", [9, 10, 11])
@pytest.mark.parametrize(
    ("frame", "window", "options"),
    [
        ((3,), 4, {"pad": True, "strides": 3}),
        ((3,), 1, {"pad": True, "strides": 2}),
        ((3,), 3, {"dilation": 2}),
        ((), 2, {"pad": True, "strides": 2, "reduction_rank": 0}),
        ((2, 5), (3, 2), {"pad": True, "strides": (2, 1)}),
    ],
)
def test_sequences_laid_end_to_end_are_convolved_as_padded_ones(frame, window, options, longest):
    x = C.sequence.input_variable(frame, needs_gradient=True)
    z = C.square(SequentialConvolution(window, 2, **options)(x))
    assert "UnpackSequenceOp" not in fused_ops(z)
    data = [noise(length, *frame) for length in (5, longest, 6, 7)]
    on_both_paths(lambda: z.grad({x: data}, [x, *z.parameters], [z.output]))
    data[2][0] = data[1][-1] = np.nan
    on_both_paths(lambda: z.eval({x: data}))
