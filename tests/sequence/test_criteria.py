"""Structured losses and metrics where CNTK 2.7 gives no answer to record, or a wrong one."""

import itertools

import numpy as np
import pytest
import torch

import cntk as C
from tests.helpers import assert_close, noise


def ctc(tokens, marks, scores, delay=-1):
    classes = scores.shape[1]
    labels, x = C.sequence.input_variable(classes), C.sequence.input_variable(classes, needs_gradient=True)
    f = C.forward_backward(C.labels_to_graph(labels), x, classes - 1, delay)
    feeds = {labels: [(np.eye(classes)[tokens] * np.array(marks)[:, None]).astype(np.float32)], x: [scores]}
    return f.eval(feeds), f.grad(feeds, [x])[0]


def test_ctc_of_a_long_sequence_agrees_with_pytorch():
    tokens, scores = np.random.RandomState(0).randint(5, size=60), 5 * noise(300, 6)
    value, gradient = ctc(tokens.repeat(5), [2, 1, 1, 1, 1] * 60, scores)
    with torch.enable_grad():
        x = torch.from_numpy(scores).double().requires_grad_()
        want = torch.nn.functional.ctc_loss(x.log_softmax(1), torch.from_numpy(tokens), (300,), (60,), 5, "sum")
        want.backward()
    assert_close([value, gradient], [want.detach().numpy(), x.grad.numpy()])


def test_labels_without_an_alignment_give_a_huge_loss_and_no_gradient():
    value, gradient = ctc([0, 0], [2, 2], noise(2, 3))
    assert value == np.float32(1e11)
    assert not gradient.any()


@pytest.mark.parametrize("delay", [-1, 1])
def test_labels_without_a_token_ask_for_blanks(delay):
    scores = noise(4, 3)
    assert_close(ctc([0] * 4, [1] * 4, scores, delay)[0], (np.log(np.exp(scores).sum(1)) - scores[:, 2]).sum())


def test_edit_distance_takes_sparse_references_of_other_lengths():
    heard = C.sequence.input_variable(4)
    said = C.sequence.input_variable(4, is_sparse=True, sequence_axis=C.Axis("said"))
    feeds = {heard: [np.eye(4, dtype=np.float32)[[0, 1, 2, 3, 3, 1]]], said: C.Value.one_hot([[1, 2, 0, 1]], 4)}
    assert C.edit_distance_error(heard, said).eval(feeds) == 3 / 4 * 6
    assert C.edit_distance_error(heard, said, tokensToIgnore=[0, 1, 2, 3]).eval(feeds) == 0


def test_lambda_rank_pairs_the_right_scores_when_gains_tie():
    scores, gains = np.array([0.1, 0.7, 0.3, -1, 2], np.float32), np.array([7, 3, 3, 1, 0], np.float32)
    discounts, ideal = 1 / np.log(2 + np.argsort(np.argsort(-scores))), gains @ (1 / np.log(2 + np.arange(5)))
    want = np.zeros(5)
    for i, j in itertools.combinations(range(5), 2):
        pull = (gains[i] - gains[j]) * abs(discounts[i] - discounts[j]) / ideal / (1 + np.exp(scores[i] - scores[j]))
        want[[i, j]] += -pull, pull
    x, gain, group = C.input_variable((), needs_gradient=True), C.input_variable(()), C.input_variable(())
    assert_close(C.lambda_rank(x, gain, group).grad({x: scores, gain: gains, group: 0 * gains}), want)


def test_nce_infers_its_weights_and_touches_few_rows():
    x, labels = C.input_variable(3), C.input_variable(500, is_sparse=True)
    weights, biases = C.parameter((500, C.InferredDimension), C.glorot_uniform()), C.parameter((500, 1))
    loss = C.nce_loss(weights, biases, x, labels, np.ones(500), num_samples=4, seed=3)
    feeds = {x: noise(2, 3), labels: C.Value.one_hot([7, 9], 500)}
    assert loss.parameters == (weights, biases)
    twin = loss.clone("share", {x: x, labels: labels})
    sparse, dense = loss.grad(feeds, loss.parameters, as_numpy=False), twin.grad(feeds, loss.parameters)
    for parameter in loss.parameters:
        assert_close(sparse[parameter].data.asarray().toarray(), dense[parameter])
    touched = np.flatnonzero(dense[weights].any(1))
    assert {7, 9} <= set(touched) and len(touched) <= 6


def test_mistakes_are_named():
    x, labels = C.sequence.input_variable(3), C.sequence.input_variable(4)
    with pytest.raises(ValueError, match="labels have 4 classes and the features 3"):
        C.forward_backward(C.labels_to_graph(labels), x, 0)
    with pytest.raises(ValueError, match="blank, 4, is not one"):
        C.forward_backward(C.labels_to_graph(labels), labels, 4)
    with pytest.raises(ValueError, match="scores must be one number"):
        C.lambda_rank(x, x, x)
    with pytest.raises(ValueError, match=r"weights must have the shape \(4, 3\)"):
        C.nce_loss(C.parameter((3, 4)), C.parameter((4, 1)), x, labels, np.ones(4))
    with pytest.raises(NotImplementedError, match="forward_backward"):
        C.lattice_sequence_with_softmax(labels, x, x, x, "symbols", "phones", "states", "transitions")
