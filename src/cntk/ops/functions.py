"""Function and its companions, under the module path that CNTK gives them."""

from cntk._function.composing import CloneMethod
from cntk._function.files import ModelFormat, load_model
from cntk._function.function import BlockFunction, Function
from cntk._function.plug_ins import native_user_function, register_native_user_function
from cntk._function.user import UserFunction

__all__ = [
    "BlockFunction", "CloneMethod", "Function", "ModelFormat", "UserFunction", "load_model", "native_user_function",
    "register_native_user_function",
]  # fmt: skip
