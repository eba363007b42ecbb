import numpy as np
import pytest

import cntk as C
from cntk._lower.lowering import lower
from cntk._lower.program import Loop
from cntk._lower.text import program_text
from tests.helpers import assert_close, noise, on_both_paths

SEQUENCES = [noise(2, 3), noise(5, 3), noise(1, 3)]


def recur(step, initial=0, time_step=1):
    state = C.placeholder()
    z = step(C.sequence.delay(state, initial, time_step))
    return z.replace_placeholders({state: z})


def by_hand(frames, step, initial, time_step):
    states = [initial] * abs(time_step)
    for frame in frames[:: np.sign(time_step)]:
        states.append(step(states[-abs(time_step)], frame))
    return np.array(states[abs(time_step) :])[:: np.sign(time_step)]


@pytest.mark.parametrize("time_step", [1, 2, -1, -3])
def test_a_loop_over_sequences_of_unequal_length(time_step):
    x, initial, weight = C.sequence.input_variable(3), C.input_variable(3), noise(3, 3)
    z = recur(lambda before: C.tanh(x + C.times(before, weight)), initial, time_step)
    want = [
        by_hand(frames, lambda h, frame: np.tanh(frame + h @ weight), first, time_step)
        for frames, first in zip(SEQUENCES, weight, strict=True)
    ]
    assert_close(on_both_paths(lambda: z.eval({x: SEQUENCES, initial: weight})), want)


def test_the_gradient_of_a_running_sum_counts_the_steps_that_remain():
    x = C.sequence.input_variable(3, needs_gradient=True)
    gradient = on_both_paths(lambda: recur(lambda before: x + before).grad({x: SEQUENCES}))
    assert [part[:, 0].tolist() for part in gradient] == [[2, 1], [5, 4, 3, 2, 1], [1]]


def test_work_that_needs_no_earlier_step_is_outside_the_loop():
    x = C.sequence.input_variable(3)
    program = lower(recur(lambda before: C.exp(x) + before).outputs)
    (loop,) = (step for step in program.steps if isinstance(step, Loop))
    assert [instruction.op for instruction in loop.body] == ["Plus"]
    assert program_text(program).splitlines()[-5:-3] == ["%2 = Exp(%0) [3]", "loop:"]


@pytest.mark.parametrize("time_step", [1, 3])
@pytest.mark.parametrize("looped", [True, False])
def test_state_is_carried_where_a_sequence_goes_on(looped, time_step):
    x, whole = C.sequence.input_variable(3), noise(6, 3)
    z = recur(lambda before: x + before, 7, time_step) if looped else C.sequence.past_value(x, 7, time_step)
    want = z.eval([whole, whole[4:]])
    parts = [
        z.eval(([whole[:2], whole[:1]], [True, True])),
        z.eval(([whole[2:4], whole[1:2]], [False, False])),
        z.eval(([whole[4:], whole[4:]], [False, True])),
    ]
    assert_close(np.concatenate([part[0] for part in parts]), want[0])
    assert_close(parts[2][1], want[1])


def test_a_sequence_cannot_go_on_from_nothing():
    z = C.sequence.past_value(C.sequence.input_variable(3))
    with pytest.raises(RuntimeError, match="Sequence 0"):
        z.eval(([noise(2, 3)], [False]))


def test_a_batch_is_broadcast_into_a_loop():
    x, scale = C.sequence.input_variable(3), C.input_variable(3)
    z = recur(lambda before: x + before * C.reconcile_dynamic_axes(scale, before))
    scales = noise(3, 3)
    want = [by_hand(f, lambda h, frame, s=s: frame + h * s, 0, 1) for f, s in zip(SEQUENCES, scales, strict=True)]
    assert_close(on_both_paths(lambda: z.eval({x: SEQUENCES, scale: scales})), want)


def test_a_loop_over_a_free_size():
    x = C.sequence.input_variable(C.FreeDimension)
    z = recur(lambda before: x + C.reduce_sum(before, axis=0), 1)
    assert z.eval([np.ones((2, 4), np.float32)])[0].tolist() == [[5] * 4, [21] * 4]


def test_a_loop_cannot_step_both_ways():
    x, state = C.sequence.input_variable(3), C.placeholder()
    z = x + C.sequence.past_value(state) + C.sequence.future_value(state)
    with pytest.raises(ValueError, match="both past_value and future_value"):
        z.replace_placeholders({state: z}).eval(SEQUENCES)


def test_a_cycle_needs_a_delay():
    x, state = C.sequence.input_variable(3), C.placeholder()
    z = x + state
    with pytest.raises(RuntimeError, match="depends on itself"):
        z.replace_placeholders({state: z}).eval(SEQUENCES)


def test_inputs_on_one_axis_must_have_equal_lengths():
    x, y = C.sequence.input_variable(3), C.sequence.input_variable(3)
    with pytest.raises(ValueError, match=r"\[2, 5, 1\] and \[1, 5, 2\]"):
        (x + y).eval({x: SEQUENCES, y: SEQUENCES[::-1]})
