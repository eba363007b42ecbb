"""Translating instructions with known sizes into array statements."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from cntk._base.axes import position
from cntk._base.shapes import Shape
from cntk._graph.primitives.reductions import reduced_positions
from cntk._graph.primitives.shaping import permutation, slice_ranges
from cntk._lower.program import Instruction
from cntk._lower.semantics import product_sizes
from cntk._native.formulas import FORMULAS
from cntk._native.statements import Buffer, Map, Matrix, Origin, Product, Unsupported, View


class Translator:
    """Collects the statements of one step. Slicing, reshaping and transposing only make views."""

    def __init__(self) -> None:
        self.statements: list[Map | Product] = []
        self.constants: dict[Buffer, np.ndarray] = {}

    def translate(self, instruction: Instruction, operands: Sequence[View]) -> View:
        """Add the statements for an instruction, and return its output."""
        if not math.prod(instruction.output.shape):
            raise Unsupported(f"{instruction.op} gives an empty tensor")
        return RULES[instruction.op](self, instruction, *operands)

    def write(self, formula: str, target: View, sources: Sequence[View], merge: str = "set") -> View:
        """Add one element-wise statement."""
        derivatives = FORMULAS[formula][1:]
        if any(rule and source.buffer.needs_gradient for rule, source in zip(derivatives, sources, strict=False)):
            target.buffer.needs_gradient = True
        self.statements.append(Map(formula, target, tuple(sources), merge))
        return target

    def compute(self, formula: str, shape: Shape, *sources: View, merge: str = "set") -> View:
        """A new value; with a `merge` other than "set", the sources are reduced to its shape."""
        target = View.whole(Buffer(math.prod(shape)), shape)
        if merge != "set":
            self.write(f"Before {merge}", target, ())
        return self.write(formula, target, sources, merge)

    def constant(self, values: np.ndarray) -> View:
        """A value that is the same for all lanes."""
        buffer = Buffer(values.size, Origin.SHARED, is_input=True)
        self.constants[buffer] = np.array(values, np.float32)
        return View.whole(buffer, values.shape)

    def reshaped(self, x: View, shape: Shape) -> View:
        """The same elements under another shape."""
        x = x if x.is_contiguous else self.compute("Copy", x.shape, x)
        return View.whole(x.buffer, shape, x.offset, x.previous)


def _elementwise(t: Translator, instruction: Instruction, *operands: View) -> View:
    return t.compute(instruction.op, instruction.output.shape, *operands)


def _reshape(t: Translator, instruction: Instruction, x: View) -> View:
    return t.reshaped(x, instruction.output.shape)


def _transpose(t: Translator, instruction: Instruction, x: View) -> View:
    order = permutation(instruction.attrs, len(x.shape))
    x = x.with_rank(len(order))
    return replace(x, shape=tuple(x.shape[axis] for axis in order), strides=tuple(x.strides[axis] for axis in order))


def _slice(t: Translator, instruction: Instruction, x: View) -> View:
    for axis, begin, end, stride in slice_ranges(instruction.attrs, len(x.shape)):
        x = x.cut(axis, range(x.shape[axis])[begin : end or None][::stride])
    return x


def _splice(t: Translator, instruction: Instruction, *parts: View) -> View:
    shape, done = instruction.output.shape, 0
    axis, joined = position(instruction.attrs["axis"], len(shape)), View.whole(Buffer(math.prod(shape)), shape)
    for part in parts:
        size = part.with_rank(len(shape)).shape[axis]
        t.write("Copy", joined.cut(axis, range(done, done + size)), [part])
        done += size
    return joined


def _times(t: Translator, instruction: Instruction, weight: View, x: View) -> View:
    (mapped, inner, outputs), shape = product_sizes(instruction), instruction.output.shape
    transposed = instruction.op == "TransposeTimes"
    if outputs == 1 or not (weight.buffer.is_input and weight.buffer.origin is Origin.SHARED and weight.is_whole):
        if transposed:
            factors = t.reshaped(x, (mapped, 1, inner)), t.reshaped(weight, (outputs, inner))
            formula = "TimesSparse" if weight.buffer.is_sparse and outputs == 1 else "ElementTimes"
            return t.reshaped(t.compute(formula, (mapped, outputs, 1), *factors, merge="add"), shape)
        factors = t.reshaped(x, (mapped, inner, 1)), t.reshaped(weight, (inner, outputs))
        return t.reshaped(t.compute("ElementTimes", (mapped, 1, outputs), *factors, merge="add"), shape)
    # The weight's gradient is one product over all steps, for which `x` must be kept with a row for each frame.
    if not x.is_whole or (x.buffer.origin is not Origin.FRAME and x.buffer.is_input):
        x = t.compute("Copy", x.shape, x)
    sizes = (outputs, inner) if transposed else (inner, outputs)
    target = Buffer(mapped * outputs, needs_gradient=x.buffer.needs_gradient or weight.buffer.needs_gradient)
    t.statements.append(Product(View.whole(target, shape), x, Matrix(weight.buffer, *sizes, transposed)))
    return View.whole(target, shape)


def _log_sum(t: Translator, x: View, kept: Shape) -> View:
    top = t.compute("StopGradient", kept, x, merge="maximum")
    top = t.compute("Clip", kept, top, *(t.constant(np.array(bound)) for bound in (-3e38, 3e38)))
    return t.compute("LogOfSum", kept, t.compute("ExpBelow", kept, x, top, merge="add"), top)


def _first_extreme(t: Translator, x: View, kept: Shape, merge: str) -> tuple[View, View]:
    """Where the first extreme lies, and the number of every place."""
    along = [1 if size == rest else size for size, rest in zip(x.shape, kept, strict=True)]
    places = t.constant(np.arange(math.prod(along)).reshape(along))
    extreme = t.compute("StopGradient", kept, x, merge=merge)
    return t.compute("PlaceIfEqual", kept, x, extreme, places, merge="minimum"), places


def _reduce(t: Translator, instruction: Instruction, x: View) -> View:
    name, reduced = instruction.attrs["reductionOpName"], reduced_positions(instruction.attrs, len(x.shape))
    kept = tuple(1 if axis in reduced else size for axis, size in enumerate(x.shape))
    merge = "maximum" if name.lower().endswith("max") else "minimum"
    if name == "Sum":
        result = t.compute("Copy", kept, x, merge="add")
    elif name == "Mean":
        share = t.constant(np.array(math.prod(kept) / math.prod(x.shape)))
        result = t.compute("ElementTimes", kept, t.compute("Copy", kept, x, merge="add"), share)
    elif name in ("Max", "Min"):
        result = t.compute("Extreme", kept, x, merge=merge)
    elif name in ("Argmax", "Argmin"):
        result = _first_extreme(t, x, kept, merge)[0]
    elif name == "LogSum":
        result = _log_sum(t, x, kept)
    else:
        raise Unsupported(f"the reduction {name} has no native rule")
    return t.reshaped(result, instruction.output.shape)


def _normalized(instruction: Instruction, x: View) -> Shape:
    """The shape of the sums of a softmax: one for a sample, or without dynamic axes one for each line."""
    return (1,) * len(x.shape) if instruction.output.is_dynamic or not x.shape else (*x.shape[:-1], 1)


def _softmax(t: Translator, instruction: Instruction, x: View) -> View:
    kept = _normalized(instruction, x)
    powers = t.compute("ExpBelow", x.shape, x, t.compute("StopGradient", kept, x, merge="maximum"))
    return t.compute("Divide", x.shape, powers, t.compute("Copy", kept, powers, merge="add"))


def _log_softmax(t: Translator, instruction: Instruction, x: View) -> View:
    kept = _normalized(instruction, x)
    top = t.compute("StopGradient", kept, x, merge="maximum")
    log_of_sum = t.compute("Log", kept, t.compute("ExpBelow", kept, x, top, merge="add"))
    return t.compute("Minus", x.shape, t.compute("Minus", x.shape, x, top), log_of_sum)


def _hardmax(t: Translator, instruction: Instruction, x: View) -> View:
    return t.compute("Equal", x.shape, *_first_extreme(t, x, _normalized(instruction, x), "maximum"))


RULES: dict[str, Callable[..., View]] = {
    **dict.fromkeys(FORMULAS, _elementwise),
    "Reshape": _reshape,
    "Squeeze": _reshape,
    "TransposeAxes": _transpose,
    "Slice": _slice,
    "Splice": _splice,
    "Times": _times,
    "TransposeTimes": _times,
    "ReduceElements": _reduce,
    "Softmax": _softmax,
    "LogSoftmax": _log_softmax,
    "Hardmax": _hardmax,
    "ReconcileDynamicAxis": lambda t, instruction, x, like: x,
}
"""By op. No rule crosses lanes, so an instruction must have the dynamic axes of all its operands that have any."""
