"""Function and its companions, under the module path that CNTK gives them."""

from cntk._function.composing import CloneMethod as CloneMethod
from cntk._function.files import *  # noqa: F403
from cntk._function.function import BlockFunction as BlockFunction
from cntk._function.function import Function as Function
