"""`RECNTK_EXPLAIN` prints each program with what runs as native code, and the reason for all that does not."""

import numpy as np
import pytest
import scipy.sparse

import cntk as C
from cntk._runtime.paths import on_path
from cntk.layers import Convolution2D, Recurrence
from tests.helpers import noise


@pytest.fixture
def explained(monkeypatch, capsys):
    monkeypatch.setenv("RECNTK_EXPLAIN", "1")

    def run(action, path="native"):
        with on_path(path):
            action()
        return capsys.readouterr().err

    return run


def evaluation(build, x, data):
    return lambda: build(x).eval({x: data})


def one_hot(width):
    return C.input_variable(width, is_sparse=True), scipy.sparse.eye(2, width, dtype=np.float32).tocsr()


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (lambda: (lambda x: C.top_k(x, 1), C.input_variable(2), noise(1, 2)), "TopK has no native rule"),
        (lambda: (C.exp, C.input_variable(2, np.float64), np.ones((1, 2))), "Exp is not in float32"),
        (lambda: (C.reduce_prod, C.input_variable(2), noise(1, 2)), "the reduction Prod has no native rule"),
        (lambda: (lambda x: x @ C.parameter((2, 2**21)), C.input_variable(2), noise(1, 2)), "it reads 4194304 weights"),
        (lambda: (C.alias, C.input_variable(2), noise(1, 2)), "it computes nothing"),
        (
            lambda: (lambda x: x + C.constant(0, 2**19), C.input_variable(1), noise(33, 1)),
            "a minibatch takes more than",
        ),
        (lambda: (lambda x: C.argmax(x, C.Axis.all_axes()), C.input_variable(2), noise(1, 2)), "the reduction Argmax"),
        (lambda: (lambda x: C.reshape(x, (1, 4)) @ C.parameter((4, 2)), *one_hot(4)), "a weight multiplies sparse"),
        (lambda: (lambda x: C.reshape(x, (1, 4)), *one_hot(4)), "a result is sparse"),
        (lambda: (lambda x: C.swapaxes(x, 0, 2), C.input_variable((33,) * 3), noise(1, 33, 33, 33)), "an op strides"),
    ],
)
def test_a_whole_program(explained, case, reason):
    assert f"\n# not native: {reason}" in explained(evaluation(*case()))


def delayed_twice(x):
    before = C.placeholder(x.shape, x.dynamic_axes)
    z = x + before
    return z.replace_placeholder(C.sequence.past_value(z, time_step=2).output)


@pytest.mark.parametrize(
    ("build", "verdict"),
    [
        (Recurrence(C.plus), "native"),
        (Recurrence(lambda h, x: C.top_k(h + x, 4)[0]), "not native: TopK has no native rule"),
        (delayed_twice, "not native: a delay is longer than one step"),
        (Recurrence(lambda h, x: C.reduce_prod(h + x, 1) + x), "not native: the reduction Prod"),
    ],
)
def test_a_loop(explained, build, verdict):
    text = explained(
        evaluation(lambda x: C.reduce_prod(build(x)), C.sequence.input_variable((2, 3, 4)), [noise(3, 2, 3, 4)])
    )
    assert f"  # {verdict}" in next(line for line in text.splitlines() if "PastValue" in line)
    assert "\n# not native: " in text


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"strides": 2}, "it is not a plain 3 x 3 convolution of stride 1"),
        ({"num_filters": 4}, "it has under 16 channels or filters"),
        ({}, "there are"),
    ],
)
def test_a_convolution(explained, no_small_images, options, reason):
    z, images = Convolution2D(3, **{"num_filters": 16, **options})(C.input_variable((16, 6, 6))), noise(1, 16, 6, 6)
    trainer = C.Trainer(z, C.reduce_sum(z), C.sgd(z.parameters, 0.1))
    text = explained(lambda: trainer.train_minibatch(images))
    assert f"  # not native: {reason}" in next(line for line in text.splitlines() if "= Convolution(" in line)
    assert "# not native: Winograd's method is only for a trainer's step" in explained(lambda: z.eval(images))


def test_a_program_is_printed_again_only_when_there_is_news(explained):
    f = C.exp(C.input_variable(2))
    texts = [explained(lambda: f.eval(noise(1, 2)), "auto").splitlines()[1:] for _ in range(2)]
    program = ["%1 = Exp(%0) [2]", "return %1"]
    assert texts == [[*program, "# native", ""], []]
    assert "# not native: the path is 'tuned'" in explained(lambda: f.eval(noise(1, 2)), "tuned")


def test_nothing_is_printed_without_the_switch(capsys):
    with on_path("native"):
        C.reduce_prod(C.input_variable(2)).eval(noise(1, 2))
    assert not capsys.readouterr().err
