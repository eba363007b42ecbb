"""From the dictionary of a v2 model to a graph.

Functions name their operands by uid, and output i of a function has the uid `<function>_Output_<i>`. The types of
outputs are not stored, except where a placeholder with an output's uid cuts a cycle.
"""

from __future__ import annotations

import math
import sys
from typing import Any, BinaryIO

import numpy as np

from cntk._base.axes import UNKNOWN_AXES, Axis, as_dynamic_axes
from cntk._base.dictionary import NDShape, SizeT
from cntk._base.seeds import take_seed
from cntk._base.shapes import DTYPE_OF_CODE, FREE, is_concrete
from cntk._formats.assembly import BackEdges, Foreign, LoadOptions, Model, Recipe, assemble
from cntk._formats.v2 import schema
from cntk._formats.v2.dictionary import parse_dictionary
from cntk._graph.blocks import BLOCK, Block
from cntk._graph.nodes import COMBINE, Node, make_node
from cntk._graph.primitives import PRIMITIVES
from cntk._graph.specs import Spec
from cntk._graph.variables import Constant, Kind, Parameter, Variable
from cntk._graph.walk import infer_types
from cntk._values.arrays import NDArrayView

Record = dict[str, Any]
_RANDOM_OPS = ("Dropout", "RandomSample", "RandomSampleInclusionFrequency", "RandomDistribution")
_MOST_FOREIGN_OUTPUTS = 128


class _Missing(ValueError):
    """The code of an op is not at hand."""


def read_v2(file: BinaryIO, options: LoadOptions) -> Model:
    """The model in a v2 file."""
    content = parse_dictionary(file)
    if "Learners" in content:
        raise ValueError("it holds a trainer's state; the model is the file of the same name without .ckp")
    if _field(content, "type", str) != "CompositeFunction":
        raise ValueError(f"it holds a dictionary of type {content['type']!r}, not a model")
    version = _field(content, "version", int)
    if version > schema.GRAPH_VERSION:
        raise ValueError(f"its graph has version {version}, and CNTK's last was {schema.GRAPH_VERSION}")
    root = GraphBuilder(content, options).graph(_field(content, "root", str))
    return Model(root, _field(content, "name", str, ""), _field(content, "uid", str), "CNTK v2", int(version))


def _field(record: Record, key: str, kind: type, default: Any = None) -> Any:
    value = record.get(key, default)
    if not isinstance(value, kind):
        raise ValueError(f"it is cut short or damaged: {record.get('uid', 'the model')} has no proper {key!r}")
    return value


def _list(record: Record, key: str, kind: type) -> list[Any]:
    items = _field(record, key, list)
    if not all(isinstance(item, kind) for item in items):
        raise ValueError(f"it is damaged: the list {key!r} of {record.get('uid')} has an item of the wrong type")
    return items


def _leaf(record: Record, options: LoadOptions) -> Variable:
    uid, name = _field(record, "uid", str), _field(record, "name", str, "")
    kind, shape = Kind(_field(record, "kind", int)), tuple(_field(record, "shape", NDShape))
    code, needs_gradient = _field(record, "data_type", int), _field(record, "needs_gradient", bool)
    if kind is Kind.Output or code not in DTYPE_OF_CODE or min(shape, default=0) < FREE:
        raise ValueError(f"it is damaged: {uid} is listed as {kind.name} of shape {shape} and data type {code}")
    if kind in (Kind.Input, Kind.Placeholder):
        axes = as_dynamic_axes(_list(record, "dynamic_axis", Axis)[::-1])
        spec = Spec(shape, DTYPE_OF_CODE[code], axes, needs_gradient, _field(record, "is_sparse", bool))
        return Variable._make(kind, spec, name, uid)
    value = _field(record, "value", np.ndarray)
    if is_concrete(shape):
        if math.prod(shape) != value.size:
            raise ValueError(f"it is damaged: {uid} has shape {shape} and a value of shape {value.shape}")
        value = value.reshape(shape)
    stored = Parameter if kind is Kind.Parameter else Constant
    return stored._holding(NDArrayView.wrap(value, options.device), name, uid)


class GraphBuilder:
    """Builds the functions that a root needs, each after its operands."""

    def __init__(self, content: Record, options: LoadOptions) -> None:
        self._content, self._options = content, options
        self._primitives = {primitive.code: primitive for primitive in PRIMITIVES.values()}
        self._records = {_field(record, "uid", str): record for record in _list(content, "primitive_functions", dict)}
        leaves = [_leaf(record, options) for record in _list(content, "inputs", dict)]
        self._leaves = {leaf.uid: leaf for leaf in leaves}
        if len(self._leaves) < len(leaves):
            raise ValueError("it is damaged: two of its variables have the same uid")
        self._known_axes = {leaf.dynamic_axes for leaf in leaves if leaf.is_input}
        self._back_edges = BackEdges()
        self._cut: list[Variable] = []
        self._depth = 0

    def graph(self, uid: str) -> Node:
        """The function `uid` with all below it, and their types."""
        root: Node = assemble(uid, self._function, {})
        infer_types(root)
        untold = [output for output in self._cut if output.dynamic_axes == UNKNOWN_AXES and output.uid in self._leaves]
        for output in untold:
            output._spec = output._spec.over(self._leaves[output.uid]._spec)
        if untold:
            infer_types(root)
        return root

    def _operand(self, uid: str) -> Recipe:
        leaf = self._leaves.get(uid)
        owner, _, index = uid.rpartition(schema.OUTPUT_MARK)
        if leaf is not None and not (leaf.is_placeholder and owner in self._records):
            return leaf
        if owner not in self._records:
            raise ValueError(f"it is damaged: the variable {uid!r} is used and never defined")
        node = yield owner
        if node is None:
            spec = Spec() if leaf is None else leaf._spec
            # Ops that make a sequence axis may name it otherwise than they did before the graph was saved.
            axes = spec.axes if spec.axes in self._known_axes else UNKNOWN_AXES
            return self._back_edges.stand_in(uid, Spec(spec.shape, spec.dtype, axes))
        if not index.isdecimal() or int(index) >= len(node.outputs):
            raise ValueError(f"it is damaged: {owner} has no output {index}")
        return node.outputs[int(index)]

    def _operands(self, record: Record, key: str) -> Recipe:
        operands = []
        for uid in _list(record, key, str):
            operands.append((yield from self._operand(uid)))
        return operands

    def _function(self, uid: str) -> Recipe:
        if uid not in self._records:
            raise ValueError(f"it is damaged: the function {uid!r} is used and never defined")
        record = self._records[uid]
        name = _field(record, "name", str, "")
        if record.get("type") == schema.USER_FUNCTION:
            operands = yield from self._operands(record, "inputs")
            try:
                node = _user_function(record, operands, name, self._options)
            except _Missing as error:
                node = self._foreign(record, operands, name, error)
        elif _field(record, "op", int) == BLOCK.code:
            node = yield from self._block(record, name)
        else:
            node = self._primitive(record, (yield from self._operands(record, "inputs")), name)
        self._back_edges.watch([node])
        for index, output in enumerate(() if node.primitive is COMBINE else node.outputs):
            self._known_axes.add(output.dynamic_axes)
            if self._back_edges.close(f"{uid}{schema.OUTPUT_MARK}{index}", output):
                self._cut.append(output)
        return node

    def _primitive(self, record: Record, operands: list[Variable], name: str) -> Node:
        uid, primitive = record["uid"], self._primitives.get(record["op"])
        if primitive is None:
            error = _Missing(f"{uid} has the op code {record['op']}, which CNTK 2.7 does not have")
            return self._foreign(record, operands, name, error)
        attrs = _field(record, "attributes", dict)
        if primitive.name == "BatchNormalization" and len(operands) == 5:
            count = NDArrayView.wrap(np.zeros((), np.float32), self._options.device)
            operands.append(Constant._holding(count))
        if primitive.name in _RANDOM_OPS and self._content["version"] < 3:
            state = _field(_field(self._content, "state", dict, {}), uid, dict, {})
            attrs["rngSeed"] = SizeT(take_seed(state.get("rng_seed")))
            attrs["rngOffset"] = SizeT(state.get("rng_offset", 0))
        return make_node(primitive, operands, attrs, name, uid)

    def _foreign(self, record: Record, operands: list[Variable], name: str, error: _Missing) -> Node:
        if not self._options.keeps_foreign:
            raise ValueError(str(error)) from None
        mark, saved = record["uid"] + schema.OUTPUT_MARK, _field(record, "user_defined_state", dict, {})
        lists = (each.get(key) for each in self._records.values() for key in ("inputs", schema.BLOCK_ACTUALS))
        read = {uid for uids in lists if isinstance(uids, list) for uid in uids if isinstance(uid, str)}
        count = max((at + 1 for at in range(_MOST_FOREIGN_OUTPUTS) if f"{mark}{at}" in read), default=1)
        op_name = saved.get("class") or saved.get("op") or saved.get("op_name") or f"Op {record.get('op')}"
        return Foreign.of(str(op_name), operands, count, name, record["uid"])

    def _block(self, record: Record, name: str) -> Recipe:
        uid, keys = record["uid"], _list(record, schema.BLOCK_FORMALS, str)
        actuals = yield from self._operands(record, schema.BLOCK_ACTUALS)
        if len(keys) != len(actuals):
            raise ValueError(f"it is damaged: {uid} has {len(keys)} placeholders and {len(actuals)} operands")
        bindings = []
        for key, actual in zip(keys, actuals, strict=True):
            formal = self._leaves.get(key)
            if formal is None or not formal.is_placeholder or formal._actual is not None or _stands_for(actual, formal):
                raise ValueError(f"it is damaged: {key!r} is not a placeholder of {uid} alone")
            formal._actual, formal._spec = actual, actual._spec.over(formal._spec._replace(axes=UNKNOWN_AXES))
            bindings.append((formal, actual))
        self._depth += 1
        if self._depth > schema.MAX_BLOCK_DEPTH:
            raise ValueError(f"its blocks lie more than {schema.MAX_BLOCK_DEPTH} deep")
        body = yield _field(_field(record, schema.BLOCK_BODY, dict), "root", str)
        self._depth -= 1
        if body is None:
            raise ValueError(f"it is damaged: the block {uid} contains itself")
        return Block(
            body, bindings, _field(record, schema.BLOCK_OP_NAME, str), _field(record, "attributes", dict), name, uid
        )


def _stands_for(variable: Variable | None, placeholder: Variable) -> bool:
    while variable is not None and variable is not placeholder:
        variable = variable._actual
    return variable is placeholder


def _user_function(record: Record, operands: list[Variable], name: str, options: LoadOptions) -> Node:
    """Have a registered callback, or the class itself if it is imported already, make the user function again."""
    saved = _field(record, "user_defined_state", dict)
    if record.get("native"):
        raise _Missing(f"{record['uid']} is a user function in the C++ library {saved.get('module')!r}")
    op_name, module, title = (_field(saved, key, str) for key in ("op_name", "module", "class"))
    factory = options.factories.get(op_name)
    if factory is None:
        # Not getattr: modules may answer that by importing something.
        found = getattr(sys.modules.get(module), "__dict__", {}).get(title)
        bases = {(base.__module__.partition(".")[0], base.__name__) for base in getattr(found, "__mro__", ())}
        if not isinstance(found, type) or ("cntk", "UserFunction") not in bases:
            raise _Missing(
                f"it needs the user function {module}.{title}: import that class first, "
                f"or call Function.register_udf_deserialize_callback({op_name!r}, ...)"
            )
        factory = found.deserialize  # type: ignore[attr-defined]
    node: Node = factory(operands, name, _plain(saved.get("state")))._node
    node.infer()
    node.uid = record["uid"]
    for index, output in enumerate(node.outputs):
        output._uid = f"{node.uid}{schema.OUTPUT_MARK}{index}"
    return node


def _plain(value: Any) -> Any:
    """A user's own data without the marks of CNTK's types."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return int(value) if isinstance(value, SizeT) else value
