"""How each type of v1 node becomes part of a graph. The rules for images are in `spatial`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cntk._base.axes import ALL, ALL_STATIC, NEW_LEADING, UNKNOWN_AXES, Axis
from cntk._base.shapes import INFERRED, UNKNOWN_SHAPE, Shape, is_concrete
from cntk._base.source import MAX_RANK
from cntk._formats.assembly import LoadOptions
from cntk._formats.v1.fields import PLAIN, Fields
from cntk._formats.v1.network import SPECIAL_AXES, Record, dynamic_axes, identity
from cntk._graph.blocks import Block
from cntk._graph.nodes import Node, make_node
from cntk._graph.primitive import common_axes
from cntk._graph.primitives import PRIMITIVES
from cntk._graph.specs import Spec
from cntk._graph.variables import Constant, Kind, Parameter, Stored, Variable
from cntk._values.arrays import NDArrayView

MAX_REPEATS = 1 << 16


@dataclass
class Conversion:
    """One record on its way into the graph, with the variables for its inputs."""

    record: Record
    operands: list[Variable]
    options: LoadOptions
    pliable: list[Variable]
    """The operands whose shape may be changed in place."""
    nodes: list[Node] = field(default_factory=list)

    @property
    def fields(self) -> Fields:
        """What the file stores for the node."""
        return self.record.fields

    @property
    def identity(self) -> tuple[str, str | None]:
        """The name, and the uid if the file has one."""
        return identity(self.record.name)

    def step(self, op: str, operands: Sequence[Variable], attrs: Fields | None = None, *identity: Any) -> Variable:
        """The output of a new node, which has no name unless one is given."""
        self.nodes.append(make_node(PRIMITIVES[op], operands, attrs, *identity))
        return self.nodes[-1].outputs[0]

    def aligned(self, operands: Sequence[Variable]) -> list[Variable]:
        """The operands on one dynamic axis. BrainScript let axes meet, and compared their lengths on each minibatch."""
        dynamic = [operand for operand in operands if operand.dynamic_axes not in ((), UNKNOWN_AXES)]
        strays = {operand for operand in dynamic if operand.dynamic_axes != dynamic[0].dynamic_axes}
        return [self.step("ReconcileDynamicAxis", [x, dynamic[0]]) if x in strays else x for x in operands]

    def result(self, op: str, operands: Sequence[Variable] | None = None, **attrs: Any) -> Variable:
        """The output of the node that bears the record's name."""
        operands = self.operands if operands is None else operands
        if PRIMITIVES[op].axes is common_axes or op == "Times" or op in _CRITERIA:
            operands = self.aligned(operands)
        return self.step(op, operands, attrs, *self.identity)

    def constant(self, value: Any, name: str = "") -> Constant:
        """A constant of the node's element type."""
        return Constant._holding(NDArrayView.wrap(np.array(value, self.record.dtype), self.options.device), name)

    def stored(self, kind: type[Stored], shape: Shape) -> Variable:
        """The record's matrix as a parameter or constant."""
        value = self.fields["value"]
        if value.size != math.prod(shape) or not value.size:
            raise ValueError(f"{value.size} values do not fill the shape {shape}")
        return kind._holding(NDArrayView.wrap(value.reshape(shape), self.options.device), *self.identity)

    def reshaped(self, operand: Variable, shape: Shape) -> Variable:
        """The same elements in another shape."""
        if shape != operand.shape and isinstance(operand, Stored) and operand in self.pliable:
            operand._view = operand.get_value().as_shape(shape)
            operand._spec = operand._spec._replace(shape=shape)
        return operand if shape == operand.shape else self.step("Reshape", [operand], {"newShape": shape})


Rule = Callable[[Conversion], Variable]
RULES: dict[str, Rule] = {}
_CRITERIA = ("CrossEntropyWithSoftmax", "ClassificationError", "SquaredError", "Logistic")


def rule(*ops: str) -> Callable[[Rule], Rule]:
    """Make a function the rule for these node types."""

    def register(convert: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, convert))
        return convert

    return register


def _axis(number: int) -> Axis:
    if number not in SPECIAL_AXES and not 0 < number <= MAX_RANK:
        raise ValueError(f"there is no axis {number}")
    return SPECIAL_AXES.get(number) or Axis(number - 1)


@rule(*PLAIN)
def _plain(c: Conversion) -> Variable:
    op, first = PLAIN[c.record.op]
    return c.result(op, [c.operands[index] for index in first] + c.operands[len(first) :])


@rule("InputValue", "SparseInputValue")
def _input(c: Conversion) -> Variable:
    shape = c.fields["shape"]
    if 0 in shape:
        raise ValueError(f"an input cannot have the shape {shape}")
    axes, is_sparse = dynamic_axes(c.fields["axis"]), c.record.op == "SparseInputValue"
    spec = Spec(shape, c.record.dtype, axes, bool(c.fields["rate"]), is_sparse)
    return Variable._make(Kind.Input, spec, *c.identity)


@rule("LearnableParameter")
def _parameter(c: Conversion) -> Variable:
    return c.stored(Parameter if c.fields["rate"] else Constant, c.fields["shape"])


@rule("Mean", "InvStdDev")
def _precomputed(c: Conversion) -> Variable:
    if not c.fields["computed"]:
        raise ValueError("the model was saved before this statistic had been computed")
    return c.stored(Constant, c.operands[0].shape)


@rule("PerDimMeanVarNormalization")
def _normalize(c: Conversion) -> Variable:
    data, *statistics = c.operands
    statistics = [Constant._holding(x.get_value()) if isinstance(x, Constant) else x for x in statistics]
    x, mean, scale = formals = [
        Variable._make(Kind.Placeholder, Spec(), name) for name in ("operand", "mean", "invStdDev")
    ]
    body = make_node(PRIMITIVES["ElementTimes"], [*make_node(PRIMITIVES["Minus"], [x, mean]).outputs, scale])
    bindings = list(zip(formals, [data, *statistics], strict=True))
    c.nodes.append(Block(body, bindings, "PerDimMeanVarianceNormalize", None, *c.identity))
    return c.nodes[-1].outputs[0]


@rule("PerDimMeanVarDeNormalization")
def _denormalize(c: Conversion) -> Variable:
    data, mean, scale = c.operands
    return c.result("Plus", [c.step("ElementTimes", [data, c.step("Reciprocal", [scale])]), mean])


@rule("Times")
def _times(c: Conversion) -> Variable:
    (weight, x), rank = c.operands, c.fields["output_rank"]
    if not weight.shape or not x.shape:
        return c.result("ElementTimes")
    if not rank:
        column = c.step("Reshape", [weight], {"newShape": (*weight.shape, 1)})
        sums = c.step("Times", c.aligned([column, x]), {"outputRank": 1})
        return c.result("Reshape", [sums], newShape=sums.shape[:-1] or (1,))
    if len(weight.shape) == 2 and rank == 1:
        # Early models multiply a matrix with a whole image.
        tails = (x.shape[-count:] for count in range(1, len(x.shape) + 1))
        inner = next((tail for tail in tails if math.prod(tail) == weight.shape[0]), weight.shape[:1])
        weight = c.reshaped(weight, (*inner, weight.shape[1]))
    return c.result("Times", [weight, x], outputRank=rank, inferInputRankToMap=c.fields["map_rank"])


@rule("TransposeTimes")
def _transpose_times(c: Conversion) -> Variable:
    return c.result("TransposeTimes", outputRank=c.fields["output_rank"])


@rule("DiagTimes")
def _diagonal_times(c: Conversion) -> Variable:
    return c.result("ElementTimes")


@rule("LookupTable")
def _lookup(c: Conversion) -> Variable:
    """An embedding of one word, or of several whose one-hot vectors lie end to end."""
    table, words = c.operands
    if math.prod(words.shape) == table.shape[0]:
        return c.result("Times", [table, c.reshaped(words, table.shape[:1])], outputRank=1)
    rows = c.step("Times", [table, c.reshaped(words, (INFERRED, table.shape[0]))], {"outputRank": 1})
    return c.result("Reshape", [rows], newShape=(INFERRED,))


@rule("PastValue", "FutureValue")
def _delay(c: Conversion) -> Variable:
    initial = c.operands[1:] or [c.constant(c.fields["initial"])]
    return c.result(c.record.op, [c.operands[0], *initial], offset=c.fields["steps"])


@rule("TransposeDimensions")
def _transpose(c: Conversion) -> Variable:
    if "order" in c.fields:
        return c.result("TransposeAxes", axisVec=[_axis(index + 1) for index in c.fields["order"]])
    return c.result("TransposeAxes", axis1=_axis(c.fields["first"]), axis2=_axis(c.fields["second"]))


def _is_total(variable: Variable) -> bool:
    owner = variable._node
    return owner is not None and (
        not variable.shape or not {ALL, ALL_STATIC}.isdisjoint(owner.attrs.get("axisVec", ()))
    )


@rule("Reshape")
def _reshape(c: Conversion) -> Variable:
    shape, begin, end = c.operands[0].shape, c.fields["begin"], c.fields["end"]
    new = [size or INFERRED for size in c.fields["shape"]]
    if _is_total(c.operands[0]):
        # To BrainScript a computed number has the shape (1,), so an axis of 1 remains unless it is replaced.
        return c.result("Reshape", newShape=[1] * (end == 1) + new + [1] * (begin > 1))
    rank = MAX_RANK if shape == UNKNOWN_SHAPE else len(shape)
    return c.result(
        "Reshape",
        newShape=new,
        beginAxis=Axis(min(max(begin - 1, 0), rank)),
        endAxis=Axis(min(end - 1, rank)) if end > 0 else NEW_LEADING,
    )


@rule("Slice")
def _slice(c: Conversion) -> Variable:
    fields, cuts = c.fields, range(c.fields["count"])
    attrs: Fields = {
        "axis": [_axis(fields[f"axis{index}"]) for index in cuts],
        "beginIndex": [fields[f"begin{index}"] for index in cuts],
        "endIndex": [fields[f"begin{index}"] + fields[f"length{index}"] for index in cuts],
        "sliceStrides": [fields[f"stride{index}"] for index in cuts],
    }
    if len(cuts) == 1:
        return c.result("Slice", **{key: values[0] for key, values in attrs.items()})
    return c.result("Slice", **{f"{key}Vec": values for key, values in attrs.items()})


@rule("RowStack")
def _stack(c: Conversion) -> Variable:
    return c.result("Splice", axis=_axis(c.fields["axis"]))


@rule("RowRepeat")
def _repeat(c: Conversion) -> Variable:
    if c.fields["repeats"] > MAX_REPEATS:
        raise ValueError(f"{c.fields['repeats']} repeats are more than the limit of {MAX_REPEATS}")
    return c.result("Splice", c.operands * c.fields["repeats"], axis=Axis(-1))


@rule("ReduceElements")
def _reduce(c: Conversion) -> Variable:
    axes = [_axis(c.fields[f"axis{index}"]) for index in range(c.fields["count"])]
    name = c.fields["operation"]
    # CNTK 2.7 always keeps the axes. Where all of them are reduced that does no harm, and scripts expect it.
    keep = c.fields["keep"] or not any(axis.is_static_axis for axis in axes)
    if ALL in axes:
        # It cannot run that, though, over a minibatch of samples with several elements.
        keep = math.prod(c.operands[0].shape) == 1
    return c.result(
        "ReduceElements", axisVec=axes, reductionOpName="Sum" if name == "Plus" else name, reductionKeepDimensions=keep
    )


@rule("SumColumnElements")
def _sum_columns(c: Conversion) -> Variable:
    (x,) = c.operands
    whole_samples = x.dynamic_axes and is_concrete(x.shape) and math.prod(x.shape[:-1]) > 1
    return c.result("ReduceElements", axis=_axis(0 if whole_samples else 1), reductionOpName="Sum")


@rule("Where")
def _where(c: Conversion) -> Variable:
    return c.result("Where", newDynamicAxes=dynamic_axes(c.fields["axis"])[::-1])


@rule("ToSequence")
def _to_sequence(c: Conversion) -> Variable:
    name = c.fields["axis"]
    return c.result("ToSequenceOp", sequenceAxis=name, newDynamicAxes=dynamic_axes(name)[::-1])


@rule("UnpackSequence")
def _unpack(c: Conversion) -> Variable:
    padding, no_mask = c.fields["padding"], c.fields["no_mask"]
    return c.result("UnpackSequenceOp", sequenceUnpackPaddingValue=padding, sequenceUnpackSuppressMaskOutput=no_mask)


@rule("OutputMultiplexer")
def _second_output(c: Conversion) -> Variable:
    """The file does not say which output is meant, but the one node here that has several has two."""
    owner = c.operands[0]._node
    if owner is None or len(owner.outputs) != 2:
        raise ValueError("its input has no second output")
    return owner.outputs[1]


def _stream(c: Conversion) -> Fields:
    return {"rngSeed": c.fields["seed"], "rngOffset": c.fields["offset"]}


@rule("Dropout")
def _dropout(c: Conversion) -> Variable:
    """The rate was a setting of the training, and is not in the file."""
    return c.result("Dropout", dropoutRate=0, **_stream(c))


@rule("RandomSample", "RandomSampleInclusionFrequency")
def _sample(c: Conversion) -> Variable:
    return c.result(c.record.op, numSamples=c.fields["samples"], allowDuplicates=c.fields["duplicates"], **_stream(c))


@rule("OptimizedRNNStack")
def _rnn_stack(c: Conversion) -> Variable:
    if c.fields["axis"] != -1:
        raise ValueError("a recurrence along a static axis exists only in BrainScript")
    return c.result(
        "OptimizedRNNStack",
        c.operands[::-1],
        hiddenSize=c.fields["hidden"],
        numLayers=c.fields["layers"],
        bidirectional=c.fields["bidirectional"],
        recurrentOp=c.fields["cell"],
    )


@rule("EditDistanceError")
def _edit_distance(c: Conversion) -> Variable:
    penalties = {f"{key.title()}Penalty": c.fields[key] for key in ("substitution", "deletion", "insertion")}
    return c.result(c.record.op, SquashInputs=c.fields["squash"], TokensToIgnore=c.fields["ignored"], **penalties)


@rule("ForwardBackward")
def _ctc(c: Conversion) -> Variable:
    return c.result("ForwardBackward", BlankTokenId=c.fields["blank"], DelayConstraint=c.fields["delay"])


@rule("LatticeSequenceWithSoftmax")
def _lattice(c: Conversion) -> Variable:
    return c.result("LatticeSequenceWithSoftmax")
