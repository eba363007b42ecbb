"""Moves along sequences, and those that hold a random graph of their own: loops, blocks and clones."""

import numpy as np

import cntk as C

from .builder import BATCH, STATIC, is_sequence, move

# Sequences


def initial_state(b, x, shape):
    """Nothing, a number, a weight, a value for each sequence, or a sequence on another axis."""
    kind = b.pick("none", "number", "weight", "weight", BATCH, BATCH, "other")
    if kind == BATCH or (kind == "other" and x.axis == "time"):
        state = b.like(shape, kind)
        return state.var if state else None
    return {"number": 0.3, "weight": b.weight(b.pick(shape, shape, shape[-1:]))}.get(kind)


def delay(b, var, state, backwards):
    long = state is None or isinstance(state, float) or len(state.dynamic_axes) < 2
    steps = b.pick(1, 1, 1, 2, 3) if long else 1
    return (C.sequence.future_value if backwards else C.sequence.past_value)(var, state, steps)


@move(4)
def along_time(b, x):
    if not is_sequence(x) or not x.var.shape:
        return None
    options = [
        (C.sequence.first, BATCH, x.bound),
        (C.sequence.last, BATCH, x.bound),
        (C.sequence.reduce_sum, BATCH, 3 * x.bound),
        (lambda v: C.sequence.reduce_max(v + C.layers.Recurrence(C.plus)(v * 0 + 0.13)), BATCH, x.bound + 1),
        (C.sequence.softmax, x.axis, 1),
        (lambda v: v * C.sequence.is_first(v) - C.sequence.is_last(v), x.axis, x.bound + 1),
        (lambda v: v - C.sequence.broadcast_as(C.sequence.last(v), v), x.axis, 2 * x.bound),
        (lambda v: C.reduce_sum(C.sequence.unpack(v, 0, True), 0), BATCH, 3 * x.bound),
    ]
    options += 3 * [(lambda v: delay(b, v, initial_state(b, x, v.shape), b.chance(0.5)), x.axis, x.bound + 1)]
    function, axis, bound = b.pick(*options)
    return b.term(function(x.var), axis, bound)


@move(2)
def select_frames(b, x):
    if x.axis not in b.axes or not x.var.shape:
        return None
    label = "part%d" % len(b.kept)
    if b.chance(0.4):
        begin, end, axis = b.pick((1, 2, BATCH), (-2, -1, BATCH), (1, 0, label), (0, -1, label), (-2, 0, label))
        b.shortest = 2
        return b.term(C.sequence.slice(x.var, begin, end), axis, x.bound)
    score = b.untied(b.project(x, (1,))).var
    wanted = b.term(C.element_max(C.greater(score, 0), C.sequence.is_last(score)), x.axis, 1).var
    part = b.term(C.sequence.gather(x.var, wanted), label, x.bound)
    if b.chance(0.5):
        return part
    with b.inside([part]):
        part = b.grow(1, part)
    return b.term(C.sequence.scatter(part.var, wanted), x.axis, part.bound) if part.axis == label else part


@move(4)
def recurrence(b, x):
    if not is_sequence(x):
        return None
    x = x if len(x.var.shape) == 1 else b.project(x, (b.width(),))
    width, layers = b.width(), C.layers
    options = {"init": b.initializer(), "init_bias": 0.1, "enable_self_stabilization": b.chance(0.15)}
    cell = b.pick(
        lambda: layers.LSTM(width, **options),
        lambda: layers.LSTM(width, **options),
        lambda: layers.LSTM(width, b.pick(None, b.width() + 1), C.tanh, b.chance(0.5), **options),
        lambda: layers.GRU(width, **options),
        lambda: layers.RNNStep(width, activation=b.pick(C.tanh, C.relu, C.sigmoid), **options),
    )()
    backwards, shapes = b.chance(0.4), [(width,)] + [var.shape for var in cell.outputs[1:]]
    if len(shapes) == 1 and b.chance(0.3):
        start = b.like((width,), b.pick(BATCH, STATIC))
        if start:
            return b.term(layers.RecurrenceFrom(cell, backwards)(start.var, x.var), x.axis, 3)
    start = b.pick(0, 0, 0.2)
    if b.chance(0.25):
        return b.term(layers.Fold(cell, backwards, start)(x.var), BATCH, 3)
    states = layers.Recurrence(cell, backwards, start, return_full_state=b.chance(0.3))(x.var)
    b.pool += [b.term(states, x.axis, 3)._replace(var=var) for var in states.outputs[1:]]
    return b.term(states, x.axis, 3)


@move(4)
def loop(b, x):
    """A hand-made cycle through one or two states, whose step is itself a random graph."""
    if not is_sequence(x) or b.depth > 1:
        return None
    backwards = b.chance(0.4)
    shapes = [b.pick(x.var.shape or (1,), b.shape()) for _ in range(b.pick(1, 1, 2))]
    holes = [C.placeholder(shape, x.var.dynamic_axes) for shape in shapes]
    starts = [initial_state(b, x, shape) for shape in shapes]
    earlier = [b.term(delay(b, hole, start, backwards), x.axis, 1) for hole, start in zip(holes, starts)]
    for place, (start, shape) in enumerate(zip(starts, shapes)):
        if getattr(start, "shape", ()) != shape:
            earlier[place] = b.term(earlier[place].var * np.ones(shape, np.float32), x.axis, 1)
    alone = any(getattr(start, "dynamic_axes", ()) for start in starts)
    outside = [term for term in b.pool if term.axis == STATIC or (term.axis == x.axis and not alone)]
    states = []
    with b.inside(outside + earlier, in_loop=True, closed=b.closed or alone):
        for shape, own, source in zip(shapes, earlier, earlier[::-1]):
            inner = b.project(b.grow(b.between(0, 3), source), shape)
            total = b.project(x, shape).var + inner.var * (1 / max(inner.bound, 1.0))
            total = total + own.var * b.weight(shape[-1:], 0.5) if b.chance(0.5) else total
            states.append(b.term(b.pick(C.tanh, C.sigmoid)(total), x.axis, 1))
    closed = C.combine([state.var for state in states])
    b.kept.append(closed.replace_placeholders({hole: state.var for hole, state in zip(holes, states)}))
    b.pool += states[1:] + [b.pick(earlier[0], states[0])]
    return states[0]


# Blocks and clones


def body(b, operands, make=C.placeholder):
    """Placeholders or inputs like the operands, and the last term of a small graph over them."""
    holes = [term._replace(var=make(term.var.shape, dynamic_axes=term.var.dynamic_axes)) for term in operands]
    with b.inside(list(holes), closed=True, weights=list(b.weights)):
        start = holes[0] if len(holes) == 1 else b.term(holes[0].var * holes[1].var, holes[0].axis, 6)
        return [hole.var for hole in holes], b.grow(b.between(1, 3), start)


@move(2, stepwise=True)
def block(b, x):
    if b.depth > 1 or x.axis == STATIC:
        return None
    other = b.like(x.var.shape, x.axis) if b.chance(0.4) else None
    operands = [x] if other is None or other.var == x.var else [x, other]
    holes, result = body(b, operands)
    pairs = [(hole, term.var) for hole, term in zip(holes, operands)]
    return b.term(C.as_block(C.combine([result.var]), pairs, "Random", "block"), result.axis, result.bound)


@move(2)
def clone(b, x):
    if b.depth or x.axis == STATIC:
        return None
    method = b.pick("share", "clone", "freeze")
    if b.chance(0.5) and x.var.is_output and x.axis in (BATCH, "time", "other"):
        whole = C.combine([x.var])
        if method != "share" and any(var.name == "alpha" for var in whole.parameters):
            method = "share"
        copy = b.term(whole.clone(method, {var: var for var in whole.arguments}), x.axis, x.bound)
        return b.term(C.sin(copy.var) + x.var, x.axis, x.bound + 1)
    (hole,), result = body(b, [x], C.placeholder if method == "share" else C.input_variable)
    template = C.combine([result.var])
    if method != "share" and set(template.inputs) & set(C.combine([x.var]).inputs):
        method = "share"
    first = b.term(template.clone(method, {hole: x.var}), result.axis, result.bound)
    b.pool.append(first)
    second = template.clone("share", {hole: b.term(C.cos(x.var), x.axis, 1).var})
    return b.term(second, result.axis if result.axis in (BATCH, x.axis) else result.axis + "b", result.bound)
