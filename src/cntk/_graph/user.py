"""The node of an op that a user has written in Python."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from cntk._base.dictionary import SizeT
from cntk._graph.nodes import Node
from cntk._graph.ownership import Cycle, Link
from cntk._graph.primitive import MANY, Primitive, same_shape
from cntk._graph.specs import Spec
from cntk._graph.variables import Variable

# Files have a record type for user functions and no op code, so this is not in the table of primitives.
USER = Primitive("UserDefinedFunction", -1, MANY, same_shape, mixed_dtypes=True)
_USER_WITH_NEW_AXIS = dataclasses.replace(USER, new_layout=True, stepwise=False)


class UserNode(Node):
    """A node whose types, copies and values come from `user`, an instance of a subclass of UserFunction.

    It is made while that instance's `__init__` is still running, so it infers its outputs when they are first needed.
    """

    __slots__ = ("user",)

    def __init__(self, user: Any, inputs: Iterable[Variable], attrs: Mapping[str, Any] | None, name: str) -> None:
        self.user = user
        self._is_inferring = False
        self._declared: Sequence[Variable] = ()
        super().__init__(USER, inputs, attrs, name)

    def join(self, cycle: Cycle, operands: Sequence[Variable | Link]) -> None:
        """Become part of a loop, and stay this object: the loop could not make it anew, as it lacks the user's."""
        super().join(cycle, operands)
        self._itself = self

    def _start(self) -> None:
        """Leave inference to the first reader of `outputs`."""

    @property
    def outputs(self) -> list[Variable]:
        """The variables that the op computes."""
        if not self._outputs and not self._is_inferring:
            self.infer()
        return super().outputs

    @property
    def op_name(self) -> str:
        """What the user's class calls itself."""
        return self.user.op_name

    def record(self) -> dict[str, Any]:
        """What a model file holds of the op."""
        kind, state = type(self.user), self.user.serialize()
        names = {"class": kind.__name__, "module": kind.__module__, "op_name": self.op_name}
        return {**names, "state": state, "version": SizeT(1)}

    @contextlib.contextmanager
    def calling(self, method: str) -> Iterator[None]:
        """Around the user's own code. As in CNTK, what it raises arrives as RuntimeError; here with its cause."""
        try:
            yield
        except Exception as error:
            title = f"{type(self.user).__name__}.{method}" + (f" (in {self.name!r})" if self.name else "")
            raise RuntimeError(f"{title} failed with {type(error).__name__}: {error}") from error

    def _update_outputs(self) -> None:
        self._is_inferring = True
        try:
            super()._update_outputs()
        finally:
            self._is_inferring = False

    def _output_specs(self) -> list[Spec]:
        with self.calling("infer_outputs"):
            declared = self.user.infer_outputs()
            if not isinstance(declared, list | tuple) or {type(each) for each in declared} != {Variable}:
                raise TypeError(f"it must return a list of cntk.output_variable(...), got {declared!r}.")
            if self._outputs and len(declared) != len(self._outputs):
                raise ValueError(f"it gave {len(self._outputs)} outputs before, and now {len(declared)}.")
        self._declared, first = declared, declared[0]._spec
        is_new_axis = first.is_sequence and all(operand.dynamic_axes != first.axes for operand in self.inputs)
        self.primitive = _USER_WITH_NEW_AXIS if is_new_axis else USER
        reached = any(operand.needs_gradient for operand in self.inputs)
        return [each._spec._replace(needs_gradient=reached and each.needs_gradient) for each in declared]

    def _output_names(self, count: int) -> list[str]:
        return [each.name for each in self._declared]

    def copy(self, inputs: Sequence[Variable]) -> Node:
        """The node of what the user's `clone` makes on these operands."""
        with self.calling("clone"):
            twin = self.user.clone(list(inputs))
            if not isinstance(getattr(twin, "_node", None), Node):
                raise TypeError(f"it must return a user function, got {twin!r}.")
        twin._node.attrs = {**self._copied_attrs(), **twin._node.attrs}
        return twin._node
