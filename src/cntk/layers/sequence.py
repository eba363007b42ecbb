"""Layers that work along the sequence axis."""

from __future__ import annotations

import inspect
from typing import Any

from cntk import ops
from cntk._base.borrowed import borrowed
from cntk._base.options import default_override_or, option
from cntk._function.function import BlockFunction, Function
from cntk.layers._common import as_state, named
from cntk.layers.blocks import ForwardDeclaration

__all__ = ["Delay", "Fold", "PastValueWindow", "Recurrence", "RecurrenceFrom", "UnfoldFrom"]
__getattr__ = borrowed(
    globals(),
    "BlockFunction Constant ForwardDeclaration Function GRU InferredDimension LSTM Parameter RNNStep RNNUnit Record "
    "Stabilizer UntestedBranchError _get_initial_state_or_default _inject_name alias combine default_override_or "
    "division get_default_override glorot_uniform identity placeholder reconcile_dynamic_axes sequence sigmoid slice "
    "softplus splice tanh times",
)

_STATE_NAMES = "hcabdefgij"
"""What the arguments for the initial states of `RecurrenceFrom` are called."""

# Libraries with layers of their own import these, so spelt.
_sanitize_function = _santize_step_function = Function


def Delay(T: int = 1, initial_state: Any = default_override_or(0), name: str = "") -> Function:
    """A layer that shifts a sequence: step `t` of the output is step `t - T` of the input.

    Args:
        T: How many steps to shift by. A negative number looks ahead.
        initial_state: What stands in beyond the ends. By default 0. Follows `default_options`.
        name: A name by which to find the layer in a model.

    Examples:
        >>> C.layers.Delay(1)(C.sequence.input_variable(1)).eval([np.float32([[1], [2], [3]])])
        [array([[0.],
               [1.],
               [2.]], dtype=float32)]
    """
    state = as_state(option(Delay, "initial_state", initial_state))
    return BlockFunction("Delay", name)(lambda x: ops.sequence.delay(x, state, T))


def PastValueWindow(
    window_size: int, axis: Any, go_backwards: Any = default_override_or(False), name: str = ""
) -> Function:
    """A layer that stacks the last steps of each sequence along a static axis, the latest first.

    It has two outputs without a sequence axis: `value`, which is padded with zeros, and `valid`, which is 1 where the
    sequence had a step.

    Args:
        window_size: How many steps to take.
        axis: The axis to stack them along. For vectors, -2 makes a new first one.
        go_backwards: Whether to take the first steps instead, the earliest first. By default not. Follows
            `default_options`.
        name: A name by which to find the layer in a model.

    Examples:
        >>> window = C.layers.PastValueWindow(3, axis=-2)(C.sequence.input_variable(1))
        >>> value, valid = window([np.float32([[7], [8]])])
        >>> value.ravel(), valid.ravel()
        (array([8., 7., 0.], dtype=float32), array([1., 1., 0.], dtype=float32))
    """
    backwards = option(PastValueWindow, "go_backwards", go_backwards)
    end = ops.sequence.first if backwards else ops.sequence.last

    def stacked(steps: Any, label: str) -> Function:
        shifted = (Delay(-distance if backwards else distance)(steps) for distance in range(window_size))
        return ops.splice(*map(end, shifted), axis=axis, name=label)

    return BlockFunction("PastValueWindow", name)(
        lambda x: (stacked(x, "value"), stacked(ops.sequence.broadcast_as(1, x), "valid"))
    )


def _as_step(step_function: Any) -> Function:
    """The step as a Function that has one output for each argument but the last."""
    step = Function(step_function)
    if len(step.signature) != len(step.outputs) + 1:
        raise TypeError(
            "A step function takes its states and then one input, and returns the new states. "
            f"This one takes {len(step.signature)} arguments and returns {len(step.outputs)} values: {step}"
        )
    if len(step.outputs) > len(_STATE_NAMES):
        raise ValueError(f"A recurrence has at most {len(_STATE_NAMES)} states, got {len(step.outputs)}; splice some.")
    return step


def RecurrenceFrom(
    step_function: Any, go_backwards: Any = default_override_or(False), return_full_state: bool = False, name: str = ""
) -> Function:
    """A `Recurrence` whose initial states are arguments: a layer of `(*states, x)`, as a decoder needs it.

    Args:
        step_function: A cell such as `LSTM(100)`, or any function that takes the states and then one step of the input,
            and returns the new states.
        go_backwards: Whether to run from the last step to the first. The output keeps the input's order. By default
            not. Follows `default_options`.
        return_full_state: Whether there is an output for each state, such as an LSTM's `h` and `c`, and not only the
            first.
        name: A name by which to find the layer in a model.

    Examples:
        >>> start, x = C.input_variable(1), C.sequence.input_variable(1)
        >>> totals = C.layers.RecurrenceFrom(C.plus)(start, x)
        >>> totals.eval({start: np.float32([[100]]), x: [np.float32([[1], [2]])]})
        [array([[101.],
               [103.]], dtype=float32)]
    """
    step = _as_step(step_function)
    time_step = -1 if option(RecurrenceFrom, "go_backwards", go_backwards) else 1

    def loop(*arguments: Any) -> Any:
        *initial, x = arguments
        states = [ForwardDeclaration(state.name) for state in step.signature[:-1]]
        earlier = [ops.sequence.delay(state, first, time_step) for state, first in zip(states, initial, strict=True)]
        stepped = step(*earlier, x)
        for state, value in zip(states, stepped.outputs, strict=True):
            state.resolve_to(value)
        return stepped if return_full_state else stepped.outputs[0]

    names = [*_STATE_NAMES[: len(step.outputs)], "x"]
    parameters = [inspect.Parameter(each, inspect.Parameter.POSITIONAL_ONLY) for each in names]
    loop.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return named(Function(loop), name)


def Recurrence(
    step_function: Any,
    go_backwards: Any = default_override_or(False),
    initial_state: Any = default_override_or(0),
    return_full_state: bool = False,
    name: str = "",
) -> Function:
    """A layer that runs a step function along a sequence, and gives its state after every step.

    For only the final state, use `Fold`. For initial states that come from data, use `RecurrenceFrom`.

    Args:
        step_function: A cell such as `LSTM(100)`, or any function that takes the states and then one step of the input,
            and returns the new states.
        go_backwards: Whether to run from the last step to the first. The output keeps the input's order. By default
            not. Follows `default_options`.
        initial_state: The states before the first step: a number, array or parameter for all, or a tuple with one for
            each. By default 0. Follows `default_options`.
        return_full_state: Whether there is an output for each state, such as an LSTM's `h` and `c`, and not only the
            first.
        name: A name by which to find the layer in a model.

    Examples:
        >>> x = C.sequence.input_variable(1)
        >>> C.layers.Recurrence(C.plus)(x).eval([np.float32([[1], [2], [3]])])
        [array([[1.],
               [3.],
               [6.]], dtype=float32)]
        >>> C.layers.Recurrence(C.layers.LSTM(8))(x).shape
        (8,)
    """
    step, given = _as_step(step_function), as_state(option(Recurrence, "initial_state", initial_state))
    states = given if isinstance(given, tuple) else (given,)
    if len(states) not in (1, len(step.outputs)):
        raise TypeError(f"The step function has {len(step.outputs)} states, but initial_state has {len(states)}.")
    states *= len(step.outputs) // len(states)
    loop = RecurrenceFrom(step, option(Recurrence, "go_backwards", go_backwards), return_full_state)
    return named(Function(lambda x: loop(*states, x)), name)


def Fold(
    folder_function: Any,
    go_backwards: Any = default_override_or(False),
    initial_state: Any = default_override_or(0),
    return_full_state: bool = False,
    name: str = "",
) -> Function:
    """A layer that runs a step function along a sequence, and gives only its final state, which is no sequence.

    Args:
        folder_function: A cell such as `LSTM(100)`, or any function that takes the states and then one step of the
            input, and returns the new states.
        go_backwards: Whether to run from the last step to the first. By default not. Follows `default_options`.
        initial_state: The states before the first step: a number, array or parameter for all, or a tuple with one for
            each. By default 0. Follows `default_options`.
        return_full_state: Whether there is an output for each state, such as an LSTM's `h` and `c`, and not only the
            first.
        name: A name by which to find the layer in a model.

    Examples:
        >>> x = C.sequence.input_variable(1)
        >>> C.layers.Fold(C.plus)(x).eval([np.float32([[1], [2], [3]]), np.float32([[10]])])
        array([[ 6.],
               [10.]], dtype=float32)
    """
    backwards = option(Fold, "go_backwards", go_backwards)
    states = Recurrence(folder_function, backwards, option(Fold, "initial_state", initial_state), return_full_state)
    end = ops.sequence.first if backwards else ops.sequence.last
    return named(states >> (end,) * len(states.outputs), name)


def UnfoldFrom(
    generator_function: Any, until_predicate: Any = None, length_increase: float = 1, name: str = ""
) -> Function:
    """A layer of `(initial_state, dynamic_axes_like)` that makes a sequence by applying a function to its own result.

    The sequence `dynamic_axes_like` only says how many steps there are at most.

    Args:
        generator_function: A function from a state to the next state, or to a pair of an output and the next state.
        until_predicate: A function of an output that is 1 for the last one wanted, and else 0. By default all steps are
            kept.
        length_increase: How many steps to run for each step of `dynamic_axes_like`. It may be a fraction.
        name: A name by which to find the layer in a model.

    Examples:
        >>> steps = C.sequence.input_variable(1)
        >>> doubling = C.layers.UnfoldFrom(lambda state: state * 2)(C.constant([1]), steps)
        >>> doubling.eval([np.zeros((3, 1), np.float32)])
        [array([[2.],
               [4.],
               [8.]], dtype=float32)]
    """
    generate = Function(generator_function)
    is_last = None if until_predicate is None else Function(until_predicate)
    if len(generate.signature) != 1 or len(generate.outputs) > 2:
        raise TypeError(f"A generator takes a state and returns a state, or an output and a state; got {generate}")

    def unfold(initial_state: Any, dynamic_axes_like: Any) -> Any:
        steps = dynamic_axes_like
        if length_increase != 1:
            steps = ops.sequence.where(ops.sequence.broadcast_as(length_increase, steps))
        state = ForwardDeclaration("unfold_state_fwd")
        results = generate(ops.sequence.delay(state, initial_state, name="unfold_prev_state")).outputs
        state.resolve_to(ops.reconcile_dynamic_axes(results[-1], steps))
        output = ops.combine(results[0], name="unfold_output")
        if is_last is None:
            return output
        goes_on = Recurrence(lambda h, x: (1 - ops.sequence.past_value(x)) * h, False, 1, name="valid_frames")
        return ops.sequence.gather(output, goes_on(is_last(output)), name="valid_output")

    return named(Function(unfold), name)
