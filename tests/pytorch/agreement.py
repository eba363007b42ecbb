"""Comparing a module's values and gradients with those of our own runtime."""

import numpy as np
import torch

import cntk as C
from cntk._runtime.paths import on_path
from recntk.check import check_result
from recntk.models.graph_cases import dense
from recntk.pytorch.interface import Interface
from recntk.pytorch.module import keywords_for, module_of
from recntk.pytorch.translation import translated
from yardsticks import random_graphs


def made(function):
    """The translation of a function, and its module."""
    translation = translated(Interface(function.arguments, function.outputs))
    return translation, module_of(translation.source, {name: x.array() for name, x in translation.weights.items()})


def _rows(variable, value):
    if variable.has_sequence_axis():
        return np.concatenate([dense(frames, (-1, *variable.shape)) for frames in value])
    return dense(value, (-1,) * len(variable.dynamic_axes) + variable.shape)


def _real(variable, tensor, like):
    """The same rows of a padded tensor."""
    if not variable.has_sequence_axis():
        return tensor
    return torch.cat([frames[: own.shape[0]] for frames, own in zip(tensor, like, strict=True)])


def assert_agrees(function, data, tolerance=1e-4, gradients=True):
    """Values in evaluation, and those of a training pass with the first output's gradients, on too long a padding."""
    (translation, module), outputs = made(function), function.outputs
    keywords, random = keywords_for(translation, data, spare=1), np.random.RandomState(0)
    reached = C.combine([outputs[0]]).inputs
    leaves = [x for x in (*function.parameters, *function.arguments) if gradients and x.needs_gradient and x in reached]
    for argument in set(leaves) & set(function.arguments):
        keywords[translation.names[argument]].requires_grad_()
    for training in [False, True][: 1 + bool(leaves)]:
        results = module.train(training)(**keywords)
        with on_path("interpreter"):
            state, values = function.forward(data, outputs, {outputs[0]} if training else None)
        results = results if isinstance(results, tuple) else [results]
        rows = [_real(output, result, values[output]) for output, result in zip(outputs, results, strict=True)]
        for output, got in zip(outputs, rows, strict=True):
            check_result(output.uid, got.detach().numpy(), _rows(output, values[output]), "in PyTorch", tolerance)
    if not leaves:
        return
    seed = random.uniform(0.5, 1, rows[0].shape).astype(outputs[0].dtype)
    if rows[0].requires_grad:
        rows[0].backward(torch.from_numpy(seed))
    if outputs[0].has_sequence_axis():
        seed = np.split(seed, np.cumsum([frames.shape[0] for frames in values[outputs[0]]])[:-1])
    found = function.backward(state, {outputs[0]: seed}, set(leaves))

    def check(name, tensor, want, argument=None):
        got = torch.zeros_like(tensor) if tensor.grad is None else tensor.grad
        got = (_real(argument, got, data[argument]) if argument else got).numpy()
        assert np.abs(got - want).max() <= tolerance * max(np.abs(want).max(), 1), f"the gradient of {name} differs"

    for argument in set(leaves) & set(function.arguments):
        check(argument.uid, keywords[translation.names[argument]], _rows(argument, found[argument]), argument)
    for name, parameter in module.named_parameters():
        weight = translation.weights[name]
        weight = weight._replace(pieces=[piece._replace(is_spare=False) for piece in weight.pieces])
        check(name, parameter, weight.array(lambda x: dense(found[x], x.shape) if x in found else np.zeros(x.shape)))


def assert_random_graph_agrees(seed):
    graph = random_graphs.build(seed)
    assert_agrees(graph.model, graph.feed(graph.model, batch=2 + seed % 3))
