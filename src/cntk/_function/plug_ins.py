"""C++ plug-ins, which are left out."""

from typing import Any, NoReturn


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
