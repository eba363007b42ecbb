"""Function and its companions, under the module path that CNTK gives them."""

from __future__ import annotations

from typing import Any, NoReturn

from cntk._function.composing import CloneMethod
from cntk._function.files import ModelFormat, load_model
from cntk._function.function import BlockFunction, Function
from cntk._function.user import UserFunction

__all__ = [
    "BlockFunction", "CloneMethod", "Function", "ModelFormat", "UserFunction", "load_model", "native_user_function",
    "register_native_user_function",
]  # fmt: skip


def _refuse_plug_in(op_id: str) -> NoReturn:
    raise NotImplementedError(
        f"The op {op_id!r} is a C++ plug-in, which ReCNTK cannot load. Write it in Python as a subclass of "
        "cntk.ops.functions.UserFunction, or compose it from other ops."
    )


def register_native_user_function(op_id: str, module_name: str, factory_method_name: str) -> NoReturn:
    """Raise NotImplementedError: C++ plug-ins are left out."""
    _refuse_plug_in(op_id)


def native_user_function(
    op_id: str, operands: Any, attributes: Any = None, user_function_instance_name: str = ""
) -> NoReturn:
    """Raise NotImplementedError: C++ plug-ins are left out."""
    _refuse_plug_in(op_id)
