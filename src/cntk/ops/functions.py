"""Function and its companions, under the module path that CNTK gives them."""

from cntk._base.borrowed import borrowed
from cntk._function.function import (
    BlockFunction,
    CloneMethod,
    Function,
    ModelFormat,
    load_model,
    native_user_function,
    register_native_user_function,
)
from cntk._function.user import UserFunction

__all__ = [
    "BlockFunction", "CloneMethod", "Function", "ModelFormat", "UserFunction", "load_model", "native_user_function",
    "register_native_user_function",
]  # fmt: skip
__getattr__ = borrowed(
    globals(),
    "DeviceDescriptor Enum Record Value Variable _as_tuple _value_as_sequence_or_array cntk collections cpu "
    "get_python_function_arguments is_byte_buffer map_if_possible path sanitize_batch sanitize_dtype_cntk "
    "sanitize_var_map sanitize_variables_or_functions sys typemap unique warnings",
)
