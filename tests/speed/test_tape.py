"""Tapes on their own: the verifier, the text form, and running one without PyTorch."""

import subprocess
import sys
from dataclasses import replace

import pytest

import cntk as C
from cntk._lower.lowering import lower
from cntk._native.convolution import Convolver, Sizes
from cntk._native.job import Backend
from cntk._native.programs import program_region
from cntk._native.statements import Buffer, Map, Origin, View
from cntk._native.tape import Tape, tape_text, verify


def tapes():
    """Forward and backward for `tanh(x @ w)[1:]`, and the two of a convolution."""
    x, w = C.input_variable(2, needs_gradient=True), C.parameter((2, 3))
    plan = program_region(lower(C.tanh(x @ w)[1:].outputs), [x, w], [False], True)._plan
    convolvers = [Convolver(Sizes(1, 16, 4, 4, 17, 0, 0), to_weights, Backend()) for to_weights in (False, True)]
    codes = plan.code, plan.backward((0,))[0], *(each._code for each in convolvers)
    return dict(zip(("forward", "backward", "images", "weights"), (code.tape for code in codes), strict=True))


def test_text_form():
    assert tape_text(tapes()["forward"]).splitlines() == [
        "$4[0; (3,); (1,)] = $0[0; (2,); (1,)] @ $1(2, 3)",
        "$5[0; (3,); (1,)] = Tanh($4[0; (3,); (1,)])",
        "$2[0; (2,); (1,)] = Copy($5[1; (2,); (1,)])",
    ]


def source(**changes):
    return lambda step: replace(step, sources=(replace(step.sources[0], **changes), *step.sources[1:]))


def target(**changes):
    return lambda step: replace(step, target=replace(step.target, **changes))


@pytest.mark.parametrize(
    ("name", "place", "damage", "message"),
    [
        ("forward", 2, source(offset=2), r"leaves its buffer, in: \$2\[.* = Copy"),
        ("forward", 2, source(strides=(-2,)), "leaves its buffer"),
        ("forward", 1, target(strides=(2,)), "leaves its buffer"),
        ("forward", 1, source(previous=True), "no step before the first"),
        ("forward", 0, lambda step: None, "read before it is written"),
        ("forward", 1, lambda step: replace(step, merge="add"), "read before it is written"),
        ("forward", 1, lambda step: target(shape=(2,))(source(shape=(2,))(step)), "read before it is written"),
        ("forward", 0, lambda step: Map("Copy", step.left, step.sources), "an input is written"),
        ("forward", 0, lambda step: replace(step, right=replace(step.right, columns=4)), "shapes do not agree"),
        ("forward", 0, lambda step: replace(step, right=replace(step.right, transposed=True)), "shapes do not agree"),
        ("forward", 1, source(shape=(2,)), "shapes do not agree"),
        ("forward", 2, lambda step: None, r"\$2 is not filled"),
        ("backward", 0, lambda step: None, "read before it is written"),
        ("backward", 2, lambda step: replace(step, target=step.sources[1]), "an input is written"),
        ("images", 0, target(offset=32), "leaves its buffer"),
        ("images", 5, lambda step: None, "read before it is written"),
        ("images", -1, source(shape=(36, 16)), "shapes do not agree"),
        ("weights", -1, source(shape=(16,)), "shapes do not agree"),
    ],
)
def test_a_damaged_tape_fails(name, place, damage, message):
    tape = tapes()[name]
    verify(tape)
    statements = list(tape.statements)
    statements[place] = damage(statements[place])
    tape.statements = [step for step in statements if step]
    with pytest.raises(AssertionError, match=message):
        verify(tape)


def test_going_backward_needs_values_that_outlast_their_step():
    tape = tapes()["backward"]
    tape.earlier.statements[1].target.buffer.origin = Origin.LANE
    with pytest.raises(AssertionError, match="read before it is written"):
        verify(tape)


def test_the_suite_verifies_each_tape_and_each_program_as_it_is_made():
    view = View.whole(Buffer(2), (2,))
    with pytest.raises(AssertionError, match="read before it is written"):
        Tape([Map("Copy", view, (view,))], [])
    program = lower(C.exp(-C.input_variable(2)).outputs)
    with pytest.raises(AssertionError, match="Exp reads an undefined slot"):
        replace(program, steps=program.steps[::-1])
    with pytest.raises(AssertionError, match="Negate defines a slot again"):
        replace(program, steps=program.steps * 2)


WITHOUT_TORCH = """
import sys
import numpy as np
import cntk as C
from cntk._lower.lowering import lower
from cntk._native.job import Backend
from cntk._native.programs import program_region

random = np.random.RandomState(0)
for rows, width in (3, 4), (20, 256):  # The second has its weights copied, and takes the backend's product.
    data, weights, seed = (random.randn(*shape).astype("f") / 4 for shape in [(rows, 5), (5, width), (rows, width)])
    x, w = C.input_variable(5, needs_gradient=True), C.parameter(init=weights)
    region = program_region(lower(C.tanh(x @ w).outputs), [x, w], [False], True)
    run = region.forward(Backend(), (rows,), [data, weights], [])
    y = np.tanh(data @ weights)
    slope = seed * (1 - y * y)
    for got, want in zip([*run.outputs, *run.backward({0: seed})[0]], [y, slope @ weights.T, data.T @ slope]):
        np.testing.assert_allclose(got, want, atol=1e-5)
assert not {"torch", "cntk._runtime"} & set(sys.modules)
"""


def test_a_tape_runs_both_ways_without_pytorch():
    subprocess.run([sys.executable, "-c", WITHOUT_TORCH], check=True)
