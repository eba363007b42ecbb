"""The part of the library that is written in Python, and the types that `new` makes."""

from __future__ import annotations

import functools
import math
import re
import sys
import warnings
from collections.abc import Callable, Mapping
from importlib import resources
from typing import Any

from cntk._base.shapes import DType
from recntk.brainscript.networks import files, surgery
from recntk.brainscript.networks import images as images  # Adds its operations.
from recntk.brainscript.networks.inference import infer
from recntk.brainscript.networks.nodes import GROUPS, Blueprint, Node, tag_of
from recntk.brainscript.networks.operations import OPERATIONS, hint
from recntk.brainscript.networks.script.evaluator import LIBRARY, Evaluator, named
from recntk.brainscript.networks.script.parser import Expression, parse, parse_members
from recntk.brainscript.networks.script.values import Array, Call, Function, Lazy, Record, Task, wrapped
from recntk.brainscript.networks.signatures import Nodes, Signature, described, flat
from recntk.brainscript.source import ConfigError, Text
from recntk.brainscript.syntax import local_path

_FILES = ("nodes.bs", "layers.bs", "bs.bs")
_NODE_TYPES = {"LearnableParameter": "ParameterTensor", "InputValue": "Input", "Reshape": "NewReshape"}
_SETTINGS = {
    **{"dims": "shape", "kernelDims": "kernelShape", "mapDims": "mapCount", "stride": "strideShape"},
    **{"sharing": "dimSharing", "autoPadding": "dimPadding", "lowerPad": "dimPadLower", "upperPad": "dimPadUpper"},
    **{"dilation": "dimDilation", "outputShape": "dimOutputShape", "poolKind": "pool", "ceilOutDim": "ceilOut"},
    **{"includePad": "poolIncludePad", "shape": "roiOutputShape", "spatialScale": "featureScale"},
}
"""What `new ComputationNode` calls the arguments of operations."""


def _fail(what: str) -> None:
    raise ValueError(what)


def _print(value: Any, *, format: str = "") -> Any:
    print(_format(value, format), file=sys.stderr)
    return value


def _warn(message: str, node: Node) -> Node:
    warnings.warn(message, stacklevel=1)
    return node


def _format(value: Any, format: str) -> str:
    if not re.fullmatch(r"\d{0,2}(\.\d\d?)?[efg]?", format):
        raise ValueError(f"a format is a width and a precision, such as '8.3f', not {format[:40]!r}")
    if isinstance(value, float):
        return f"{value:{format or ('.0' if value.is_integer() else '')}{'' if format[-1:].isalpha() else 'f'}}"
    return value if isinstance(value, str) else described(value)


def _replace(s: str, old: str, new: str) -> str:
    return s.replace(old, new)


def _substring(s: str, begin: int, num: int) -> str:
    return s[begin:][: num if num >= 0 else None]


def _character(c: int) -> str:
    return chr(c)


def _quotient(x: int, y: int) -> int:
    return math.trunc(x / y)


_ON_VALUES: dict[str, Callable[..., Any]] = {
    **{"Fail": _fail, "Print": _print, "Format": _format, "Replace": _replace, "Substr": _substring},
    **{"Chr": _character, "IntDiv": _quotient, "_Warn": _warn},
}
_ON_UNEVALUATED_ARRAYS: dict[str, Callable[..., Any]] = {
    "Length": lambda x: len(x.elements) if isinstance(x, Array) else len(x) if isinstance(x, str) else 1,
    "IsArray": lambda a: isinstance(a, Array),
    "IsDouble": lambda a: isinstance(a, float),
    "IsBool": lambda a: isinstance(a, bool),
    "IsSameObject": lambda a, b: a is b,
    "_IsNone": lambda x: isinstance(x, Array) and not x.elements,
    "_AsArray": lambda x: Array(x.elements) if isinstance(x, Array) else [x],
}


def _builtin(evaluator: Evaluator, name: str, signature: Signature, lists: bool = True) -> Function:
    """A Python function as one of BrainScript. It takes a `tag` too, for the node that it may make."""

    def argument(lazy: Lazy, kind: str) -> Task:
        if kind == "Late":
            return lambda: evaluator.run(evaluator.listed(lazy))
        return (yield from (evaluator.listed if lists else evaluator.force)(lazy))

    def body(call: Call) -> Task:
        given, options = [], {}
        for lazy, kind in zip(call.given, signature.positional.values(), strict=True):
            given.append((yield from argument(lazy, kind)))
        for key, lazy in call.named.items():
            options[key] = yield from argument(lazy, signature.options.get(key, ""))
        try:
            tags = [tag_of(str(tag)) for tag in flat(options.pop("tag", [])) if tag]
            result = named(wrapped(signature(given, options)), call.path, call.origin)
        except (ValueError, OSError, ArithmeticError) as error:
            if isinstance(error, ConfigError):
                raise
            raise ConfigError(f"{name}: {str(error).rstrip('.')}.", call.origin) from None
        if isinstance(result, Node):
            result.tags += tags
        return result

    return Function(list(signature.positional), body, [*signature.options, "tag"])


def _network_functions(evaluator: Evaluator, dtype: DType) -> dict[str, Function]:
    def Load(pathName: str) -> Blueprint:
        infer(blueprint := files.read(local_path(pathName))[0], dtype)
        return blueprint

    def CloneFunction(inputNodes: Nodes, outputNodes: Any, *, parameters: str = "learnable") -> Function:
        members = outputNodes.members if isinstance(outputNodes, Record) else {"": Lazy(value=outputNodes)}
        outputs = {name: _node(evaluator.run(evaluator.force(members[name]))) for name in sorted(members)}
        clone = surgery.cloner(inputNodes, list(outputs.values()), parameters)

        def body(call: Call) -> Task:
            given = []
            for lazy in call.given:
                given.append(_node((yield from evaluator.force(lazy))))
            results = dict(zip(outputs, clone(given, call.path), strict=True))
            return results.get("") or wrapped(results)

        return Function([f"input_{index}" for index in range(len(inputNodes))], body)

    def Edit(inputModel: Any, editFunctions: Any, additionalRoots: Nodes) -> Blueprint:
        if not isinstance(inputModel, Blueprint):
            raise ValueError(f"inputModel must be a network, not {described(inputModel)}")

        def edited(node: Node) -> Node:
            assert evaluator.place is not None
            tasks = (evaluator.apply(edit, node, node.name, evaluator.place) for edit in flat(editFunctions))
            return _node(next((result for result in map(evaluator.run, tasks) if result is not node), node))

        return surgery.edited(inputModel, edited, additionalRoots)

    functions: list[Callable[..., Any]] = [Load, CloneFunction, Edit]
    return {f"_{f.__name__}": _builtin(evaluator, f.__name__, Signature(f)) for f in functions}


def _node(value: Any) -> Node:
    if not isinstance(value, Node):
        raise ValueError(f"A node is needed, not {described(value)}.")
    return value


def _new(evaluator: Evaluator, kind: str, settings: Record, call: Call) -> Task:
    if kind == "ComputationNetwork":
        return (yield _new_network(evaluator, settings))
    if kind == "ComputationNode":
        return (yield _new_node(evaluator, settings, call))
    if kind not in ("TensorShape", "BoolVector"):
        raise ValueError(f"new makes a ComputationNetwork, ComputationNode, TensorShape or BoolVector, and no {kind}.")
    return (yield evaluator.force(_setting(settings, "dims" if kind == "TensorShape" else "items")))


def _setting(settings: Record, name: str) -> Lazy:
    if (found := settings.find(name)) is None:
        raise ValueError(f"The member {name} is missing.")
    return found


def _new_network(evaluator: Evaluator, record: Record) -> Task:
    """Every member that is a node belongs to the network, under the member's name."""
    roots, groups = [], {f"{tag}Nodes": tag for tag in GROUPS}
    for name in sorted(groups.keys() & record.members):
        for value in flat((yield evaluator.listed(record.members[name]))):
            roots.append(_node(value))
            value.tags.append(groups[name])
    for name in sorted(record.members.keys() - groups):
        if isinstance(value := (yield evaluator.force(record.members[name])), Node):
            value.name = name
            roots.append(value)
    return Blueprint(roots)


def _new_node(evaluator: Evaluator, settings: Record, call: Call) -> Task:
    """The operation's arguments are the `inputs` and the members, or parameters of the function around them."""
    op = str((yield evaluator.force(_setting(settings, "operation"))))
    if (signature := OPERATIONS.get(_NODE_TYPES.get(op, op))) is None:
        raise ValueError(f"There is no operation {op!r}.{hint(op, OPERATIONS)}")

    def nearby(name: str) -> Lazy | None:
        return settings.members.get(_SETTINGS.get(name, name)) or settings.find(name)

    inputs = yield evaluator.force(settings.find("inputs") or Lazy(value=Array([])))
    waiting = iter(inputs.elements if isinstance(inputs, Array) else [Lazy(value=inputs)])
    given = [
        next(waiting, None) if kind in ("Node", "Late") else nearby(name) for name, kind in signature.positional.items()
    ]
    function = _builtin(evaluator, op, signature)
    if None in given or (next(waiting, None) and "inputs" not in signature.positional):
        raise ValueError(f"The operation {op} takes {', '.join(function.parameters)}.")
    options = {name: lazy for name in function.options if (lazy := nearby(name))}
    return (yield function.body(Call(list(filter(None, given)), options, call.path, call.origin)))


@functools.cache
def _library() -> dict[str, Expression]:
    texts = (resources.files(__package__).joinpath(name).read_text("utf-8") for name in _FILES)
    return parse_members(Text.of("\n".join(texts), LIBRARY))


def evaluate(text: Text, folders: list[str], dtype: DType, settings: Mapping[str, Any] = {}) -> Any:
    """The value of an expression, which sees the library and the settings. An array is a flat list."""
    evaluator = Evaluator(_new)
    operations = {name: _builtin(evaluator, name, signature) for name, signature in OPERATIONS.items()}
    builtins = {name: _builtin(evaluator, name, Signature(f)) for name, f in _ON_VALUES.items()}
    builtins |= {name: _builtin(evaluator, name, Signature(f), False) for name, f in _ON_UNEVALUATED_ARRAYS.items()}
    known = {**operations, **builtins, **_network_functions(evaluator, dtype), "_Node": operations, **settings}
    library = evaluator.record(_library(), wrapped(known), "")
    return evaluator.run(evaluator.listed(evaluator.lazy(parse(text, folders), library, "network")))
