"""Running a Function on data, forward and backward."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cntk._base.host import in_plain_modes
from cntk._graph.operators import TensorOpsMixin
from cntk._graph.variables import Variable, as_variable
from cntk._lower.execution import Pass, to_host
from cntk._values.arrays import to_user
from cntk._values.batches import Batch
from cntk._values.devices import DeviceDescriptor, use_default_device
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse
from cntk._values.value import Value, read_batch, split_sequences

if TYPE_CHECKING:
    from cntk._function.function import Function
    from cntk._runtime.program_cache import Feeds


def match_feeds(variables: Sequence[Variable], given: Any) -> Feeds:
    """Pair data with variables. It is keyed by variable or name, or bare if there is only one variable.

    The whole, or each entry, may be a tuple of the data and its sequence start flags.
    """
    given, common_starts = given if isinstance(given, tuple) else (given, None)
    if given is None or (isinstance(given, list) and not given):
        return {}
    if not isinstance(given, dict):
        if len(variables) != 1:
            raise ValueError(f"The data must be a dictionary, as there are {len(variables)} inputs: {list(variables)}.")
        given = {variables[0]: given}
    feeds = {}
    for key, data in given.items():
        starts = common_starts
        if isinstance(data, tuple):
            if starts is not None or len(data) != 2:
                raise ValueError(f"The entry for {key} must be data, or data and start flags unless all share those.")
            data, starts = data
        if starts is not None and not isinstance(starts, list | tuple | np.ndarray):
            raise ValueError(f"Sequence start flags must be a list of booleans, got {starts!r} for {key}.")
        feeds[key if type(key) is Variable else _variable_for(key, variables)] = (data, starts)
    return feeds


def _variable_for(key: Any, variables: Sequence[Variable]) -> Variable:
    if not isinstance(key, str):
        return as_variable(key)
    named = [variable for variable in variables if variable.name == key]
    if len(named) != 1:
        raise ValueError(f"{len(named)} of these variables are called {key!r}, not exactly one: {list(variables)}.")
    return named[0]


def user_result(batch: Batch, as_numpy: bool, device: DeviceDescriptor) -> Any:
    """Host data as users get it: an array, a list with one per sequence, or a Value."""
    if not as_numpy:
        return Value.packed(batch.data, batch.layout, device)
    return to_user(batch.data) if batch.layout is None else split_sequences(batch.data, batch.layout)


def _listed(items: Any) -> list[Any]:
    return [items] if isinstance(items, TensorOpsMixin) else list(items)


def single(results: dict[Any, Any]) -> Any:
    """An only result without its dictionary."""
    return next(iter(results.values())) if len(results) == 1 else results


@dataclass(eq=False)
class BackPropState:
    """What `forward` kept for `backward`."""

    _run: Pass
    _outputs: tuple[Variable, ...]
    _kept: set[Variable]
    _feeds: Feeds
    _device: DeviceDescriptor

    def device(self) -> DeviceDescriptor:
        """The device that the forward pass ran on."""
        return self._device


def _feeds_of(function: Function, arguments: Any) -> Feeds:
    by_variable = type(arguments) is dict and set(map(type, arguments)) == {Variable}
    return match_feeds(() if by_variable else function._whole().arguments, arguments)


@in_plain_modes
def forward(
    function: Function, arguments: Any, outputs: Any, keep_for_backward: Any, device: Any, as_numpy: bool
) -> tuple[BackPropState | None, dict[Any, Any]]:
    """See `Function.forward`."""
    device, feeds = device or use_default_device(), _feeds_of(function, arguments)
    keys = function._node.outputs if outputs is None else _listed(outputs)
    kept = tuple(map(as_variable, _listed(keep_for_backward))) if keep_for_backward else ()
    wanted = tuple(keys if outputs is None else map(as_variable, keys)) + kept
    if not wanted:
        raise ValueError("At least one output must be asked for.")
    wrt = tuple([leaf for leaf in function._whole()._leaves(False) if leaf.needs_gradient]) if kept else None
    run, values = function._session.run(wanted, feeds, device, wrt, lasting=bool(kept)), {}
    for index, key in enumerate(keys):
        values[key] = user_result(run.batch(index), as_numpy, device)
    if kept:
        return BackPropState(run, wanted, set(kept), feeds, device), values
    run.finish()
    return None, values


def backward(
    function: Function, state: BackPropState | None, root_gradients: Any, variables: Iterable[Any], as_numpy: bool
) -> dict[Any, Any]:
    """See `Function.backward`."""
    if state is None:
        raise ValueError("There is no state to go backward from; call forward with keep_for_backward.")
    run, seeds = state._run, {}
    for output, feed in match_feeds(function.outputs, root_gradients).items():
        if output not in state._kept:
            raise ValueError(f"{output} was not in keep_for_backward, so no gradient can flow from it.")
        index, data = state._outputs.index(output), read_batch(output, *feed).data
        if data.shape != tuple(run.values[index].shape):
            raise ValueError(f"The gradient for {output} has {data.shape}, but its value {run.values[index].shape}.")
        seeds[index] = data.toarray() if isinstance(data, Sparse) else data
    return _gradients(state, seeds, _listed(variables), as_numpy)


def grad(function: Function, at: Any, wrt: Any, outputs: Any, device: Any, as_numpy: bool, grad_root: Any) -> Any:
    """See `Function.grad`."""
    wrt = [each for each in function._whole().arguments if each.needs_gradient] if wrt is None else _listed(wrt)
    if not wrt:
        raise ValueError("There is nothing to take the gradient for: give `wrt`, or inputs with needs_gradient.")
    root = function.output if grad_root is None else as_variable(grad_root)
    state, values = forward(function, at, outputs or (), [root], device, as_numpy)
    assert state is not None
    gradients = single(_gradients(state, {state._outputs.index(root): None}, wrt, as_numpy))
    return (gradients, single(values)) if values else gradients


@in_plain_modes
def _gradients(state: BackPropState, seeds: Mapping[int, Any], keys: list[Any], as_numpy: bool) -> dict[Any, Any]:
    variables = [as_variable(key) for key in keys]
    for variable in variables:
        if variable.is_output or not variable.needs_gradient:
            raise ValueError(f"{variable} has no gradient: only parameters and inputs with needs_gradient have one.")
    results = {}
    for key, variable, gradient in zip(keys, variables, state._run.gradients(seeds, variables, keep=True), strict=True):
        layout: Layout | None = None
        shape = variable.shape
        if variable.is_input and variable in state._feeds:
            given, layout = read_batch(variable, *state._feeds[variable])
            shape = tuple(given.shape)
        elif variable.is_input:
            raise ValueError(f"{variable} had no data in the forward pass, so it has no gradient.")
        data = np.zeros(shape, variable.dtype) if gradient is None else to_host(gradient, not as_numpy)
        results[key] = user_result(Batch(data, layout), as_numpy, state.device())
    state._run.finish()
    return results
