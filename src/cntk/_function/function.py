"""The Function class."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cntk._function import pickling, plug_ins
from cntk._function.composing import Composing
from cntk._function.files import Files
from cntk._function.fitting import Fitting
from cntk._function.reports import Reports
from cntk._function.tracing import Signature, trace
from cntk._function.view import View


class Function(Composing, Files, Fitting, Reports):
    """A graph of ops. Ops and layers return one; as a decorator, the class makes one from a Python function."""

    native_user_function = staticmethod(plug_ins.native_user_function)
    register_native_user_function = staticmethod(plug_ins.register_native_user_function)

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Trace a Python function. Subclasses are made as usual."""
        if cls is not Function:
            return super().__new__(cls)
        return _from_python(*args, **kwargs)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """`__new__` has done it all."""

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.reduce(self)

    def __copy__(self) -> Function:
        """Another function for the same graph."""
        if not self._is_composite:
            return self
        twin = self._composite(self._node, self.name, self.uid)
        vars(twin).update(pickling.own_attributes(self))
        return twin

    @staticmethod
    def with_signature(*args: Any, **kwargs: Any) -> Callable[[Callable[..., Any]], Function]:
        """`@Function` and `@Signature` in one decorator."""
        return lambda f: trace(Signature(*args, **kwargs)(f))


View._function_class = Function


def _from_python(f: Any, make_block: bool = False, op_name: str | None = None, name: str | None = None) -> Function:
    if isinstance(f, Function):
        return f
    if not callable(f):
        raise TypeError(f"Function() takes a Python function, got {type(f).__name__}.")
    return trace(f, (op_name or f.__name__, name or "") if make_block else None)


def BlockFunction(op_name: str, name: str) -> Callable[[Callable[..., Any]], Function]:
    """Like `@Function`, but the graph is wrapped in a block with this op name and name."""
    return lambda f: trace(f, (op_name, name))
