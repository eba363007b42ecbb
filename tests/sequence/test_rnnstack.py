"""The fused stack against its conversion to layers, which cases.py ties to CNTK 2.7, and against PyTorch's GRU."""

import numpy as np
import pytest
import torch

import cntk as C
from tests.helpers import assert_close, noise, on_both_paths


def stack(kind, layers=2, bidirectional=True, dtype=np.float32, name=""):
    x = C.sequence.input_variable(3, dtype, needs_gradient=True)
    weights = C.parameter((C.InferredDimension, 2), C.uniform(0.8, seed=1), dtype)
    return C.optimized_rnnstack(x, weights, 2, layers, bidirectional, kind, name)


def value_and_gradient(f, data):
    (x,) = f.arguments
    return [list(f.eval({x: data})), list(C.sin(f).grad({x: data}, [x]))]


@pytest.mark.parametrize("kind", ["lstm", "gru", "rnnTanh", "rnnReLU"])
@pytest.mark.parametrize(("layers", "bidirectional"), [(1, False), (2, True)])
def test_fused_and_converted_stacks_agree(kind, layers, bidirectional):
    f = stack(kind, layers, bidirectional)
    converted = C.misc.convert_optimized_rnnstack(f)
    assert not C.logging.depth_first_search(converted, lambda item: getattr(item, "op_name", "") == "OptimizedRNNStack")
    for lengths in [(3, 3), (3, 5, 4), (1, 9, 1, 2)]:
        data = [noise(length, 3) + index / 4 for index, length in enumerate(lengths)]
        assert_close(on_both_paths(lambda data=data: value_and_gradient(f, data)), value_and_gradient(converted, data))


def test_weights_and_their_gradient_lie_in_cudnn_order():
    f, data, twin = stack("gru"), noise(4, 3), torch.nn.GRU(3, 2, 2, bidirectional=True)
    pieces = sorted(twin.parameters(), key=lambda piece: -piece.ndim)
    (weights,) = f.parameters
    torch.nn.utils.vector_to_parameters(torch.from_numpy(weights.value.ravel()), pieces)
    with torch.enable_grad():
        want = twin(torch.from_numpy(data))[0]
        gradient = torch.cat([piece.ravel() for piece in torch.autograd.grad(want.sum(), pieces)])
    assert_close(f.eval([data])[0], want.detach().numpy())
    assert_close(f.grad([data], [weights]).ravel(), gradient.numpy())


def test_padding_reaches_no_gradient():
    f, data = stack("lstm"), [noise(3, 3), noise(5, 3)]
    together = on_both_paths(lambda: f.grad(data, f.parameters))
    assert_close(together, sum(f.grad([each], f.parameters) for each in data))


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_precisions(dtype):
    data, f = [noise(3, 3, dtype=dtype), noise(2, 3, dtype=dtype)], stack("lstm", dtype=dtype)
    want = value_and_gradient(stack("lstm"), [each.astype(np.float32) for each in data])
    assert f.eval(data)[0].dtype == dtype
    assert_close(value_and_gradient(f, data), want, 5e-3)
    assert_close(value_and_gradient(C.misc.convert_optimized_rnnstack(f), data), want, 1e-2)


def test_weights_get_their_shape_once_the_input_is_known():
    weights = C.parameter((C.InferredDimension, 7), C.glorot_uniform())
    f = C.optimized_rnnstack(C.placeholder(), weights, 3, 2, True)(C.sequence.input_variable(2))
    assert (weights.shape, f.shape) == ((144, 3), (6,))


def test_converting_keeps_sharing_names_and_blocks():
    x, weights = C.sequence.input_variable(2), C.parameter((C.InferredDimension, 2), C.uniform(1))
    inner = C.placeholder()
    boxed = C.as_block(C.optimized_rnnstack(inner, weights, 2, 1), [(inner, x)], "Box")
    f = C.optimized_rnnstack(boxed, weights, 2, 1, name="top") * 2
    converted = C.misc.convert_optimized_rnnstack(f)
    assert sorted(parameter.name for parameter in converted.parameters) == ["H", "W", "b"]
    assert converted.find_by_name("top").shape == (2,)
    assert_close(converted.eval([noise(4, 2)]), f.eval([noise(4, 2)]))


def test_frozen_weights_stay_frozen():
    f = stack("lstm").clone("freeze")
    converted = C.misc.convert_optimized_rnnstack(f)
    assert not converted.parameters
    assert_close(converted.eval([noise(4, 3)]), f.eval([noise(4, 3)]))


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="lstm, gru"):
        stack("LSTM")
    with pytest.raises(ValueError, match="must hold 56 numbers"):
        C.optimized_rnnstack(C.sequence.input_variable(3), C.parameter(init=noise(5, 2)), 2, 1)
    f = stack("gru")
    with pytest.raises(RuntimeError, match="no state between minibatches"):
        f.eval(({f.arguments[0]: [noise(2, 3)]}, [False]))
