"""Tapes on their own: the verifier, the text form, and running one without PyTorch."""

import subprocess
import sys
from dataclasses import replace

import pytest

import cntk as C
from cntk._lower.lowering import lower
from cntk._lower.sequences import simplified
from cntk._native.convolution import Convolver, Sizes
from cntk._native.job import Backend
from cntk._native.plan import Input, Plan
from cntk._native.statements import Buffer, Map, Origin, View
from cntk._native.tape import Stage, Tape, tape_text, verify


def both_ways(z):
    program = simplified(lower(z.outputs))
    slots = [*program.arguments.values(), *program.stored.values()]
    inputs = [Input(slot, slot.shape, slot.spec.needs_gradient, False) for slot in slots]
    plan = Plan(program.steps, inputs, program.results, {}, True, 2)
    return plan.forward.tape, plan.backward(((0, False),))[0].tape


def tapes():
    """Forward and backward for `tanh(x @ w)[1:]` and for a sum of last frames, and the two of a convolution."""
    x, w = C.sequence.input_variable(2, needs_gradient=True), C.parameter((2, 3))
    total = C.reduce_sum(C.sequence.last(C.exp(x)), C.Axis.default_batch_axis())
    convolvers = [Convolver(Sizes(1, 16, 4, 4, 17, 0, 0), to_weights, Backend()) for to_weights in (False, True)]
    found = *both_ways(C.tanh(x @ w)[1:]), *both_ways(total), *(each._code.tape for each in convolvers)
    return dict(zip(("forward", "backward", "rows", "rows back", "images", "weights"), found, strict=True))


def test_text_form():
    assert tape_text(tapes()["forward"]).splitlines() == [
        "$5[0; (1, 3); (3, 1)] = Product($0[0; (1, 2); (2, 1)], $1[0; (2, 3); (3, 1)])",
        "$6[0; (3,); (1,)] = Tanh($5[0; (3,); (1,)])",
        "$2[0; (2,); (1,)] = Copy($6[1; (2,); (1,)])",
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
        ("forward", 0, lambda step: Map("Copy", step.left, (step.left,)), "an input is written"),
        ("forward", 0, lambda step: replace(step, right=replace(step.right, shape=(2, 2))), "shapes do not agree"),
        ("forward", 0, lambda step: replace(step, right=step.right.transposed), "shapes do not agree"),
        ("forward", 1, source(shape=(2,)), "shapes do not agree"),
        ("forward", 2, lambda step: None, r"\$2 is not filled"),
        ("backward", 0, lambda step: None, "read before it is written"),
        ("backward", 2, lambda step: replace(step, target=step.sources[1]), "an input is written"),
        ("backward", -1, target(shape=(2, 2)), "shapes do not agree"),
        ("rows", 1, source(shape=(2, 1), strides=(1, 1)), "shapes do not agree"),
        ("rows", 1, lambda step: replace(step, lines=step.lines._replace(places=Buffer(1))), "lines are no inputs"),
        ("rows", 3, target(offset=16), "threads collide"),
        ("rows", 2, target(shape=(16,)), "read before it is written"),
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
    vars(tape.earlier.statements[1].target.buffer).update(origin=Origin.LANE, is_stepwise=True)
    with pytest.raises(AssertionError, match="read before it is written"):
        verify(tape)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("rows", lambda stages: [stage._replace(span=Origin.LANE) for stage in stages], "rows do not agree"),
        ("rows", lambda stages: [Stage(Origin.LANE, range(1, 3))], "threads collide"),
        (
            "rows back",
            lambda stages: [
                Stage(stage.span, range(stage.places[0], stages[-1].places.stop)) for stage in stages[-2:-1]
            ],
            "threads collide",
        ),
        ("backward", lambda stages: [stages[-1]._replace(span=Origin.SHARED)], "parts do not fit"),
    ],
)
def test_stages_with_the_wrong_lanes_fail(name, change, message):
    tape = tapes()[name]
    tape.stages = change(tape.stages)
    with pytest.raises(AssertionError, match=message):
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
from cntk.layers import LSTM, BatchNormalization, Dense, Dropout, Embedding, Recurrence, Sequential

x = C.sequence.input_variable(5, is_sparse=True)
z = Sequential([Embedding(4), BatchNormalization(), Recurrence(LSTM(3)), Dropout(0.2), C.sequence.last, Dense(1)])(x)
trainer = C.Trainer(z, (z * z, None), C.sgd(z.parameters, 0.1))
trainer.train_minibatch(C.Value.one_hot([[0, 4], [1]], 5))
assert np.isfinite(z.eval(C.Value.one_hot([[3, 1]], 5))).all() and "torch" not in sys.modules
"""


def test_a_model_of_many_stages_trains_without_pytorch():
    subprocess.run([sys.executable, "-c", WITHOUT_TORCH], check=True)
