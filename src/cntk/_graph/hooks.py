"""The calls that CNTK's API forces upwards, against the order of our layers. `cntk/__init__.py` fills them in."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, BinaryIO

if TYPE_CHECKING:
    from cntk._base.options import Record
    from cntk._base.seeds import Twister
    from cntk._formats.assembly import LoadOptions, Model
    from cntk._function.function import Function
    from cntk._graph.nodes import Node


class Hooks:
    """The ops behind Python's operators, a node's Function, `train` and `test`, ONNX's reader, and fast draws."""

    plus: Callable[[Any, Any], Function]
    minus: Callable[[Any, Any], Function]
    element_times: Callable[[Any, Any], Function]
    element_divide: Callable[[Any, Any], Function]
    times: Callable[[Any, Any], Function]
    abs: Callable[[Any], Function]
    negate: Callable[[Any], Function]
    index: Callable[[Any, Any], Any]
    function_of: Callable[[Node], Function]
    train: Callable[..., Record]
    test: Callable[..., Record]
    read_onnx: Callable[[BinaryIO, LoadOptions], Model]
    twister: Callable[[int], Twister]


hooks = Hooks()
