"""What a model computes, in a form that can be compared between implementations."""

import collections

import numpy as np
import scipy.sparse

import cntk as C


def pieces(value):
    """A result as a list of dense arrays, one for each sample or sequence."""
    return [np.asarray(piece.toarray() if scipy.sparse.issparse(piece) else piece) for piece in value]


def gradient_pieces(var, value):
    if not var.is_parameter:
        return pieces(value.as_sequences(var) if len(var.dynamic_axes) > 1 else value.asarray())
    if not value.is_sparse:
        return [value.asarray()]
    # 2.7 cannot make an array of a gradient that has only some rows, but its learners can apply one.
    total = C.parameter(var.shape, 0)
    C.sgd([total], C.learning_parameter_schedule_per_sample(1)).update({total: value.data}, 1)
    return [-total.value]


def observe(graph, model=None, gradients=True, **sizes):
    """What `model` is and computes, by label: text, or a list of arrays.

    Gradients come from training passes, which move the statistics of batch normalization. Save a model first.
    """
    model = graph.model if model is None else model
    outputs, feed = list(model.outputs), graph.feed(model, **sizes)
    seen = collections.OrderedDict()
    seen["outputs"] = str([(var.shape, len(var.dynamic_axes)) for var in outputs])
    seen["arguments"] = " ".join(var.name for var in model.arguments)
    seen["parameters"] = str([(var.name, var.shape) for var in model.parameters])
    values = model.forward(feed, outputs)[1]
    for number, output in enumerate(outputs):
        seen["output %d" % number] = pieces(values[output])
    for number, output in enumerate(outputs if gradients else []):
        reached = C.combine([output]).inputs
        leaves = [var for var in model.parameters + model.arguments if var.needs_gradient and var in reached]
        if not leaves:
            continue
        whole = C.combine(outputs)  # 2.7 lets a Function have only one root of gradients in its life.
        state, values = whole.forward(feed, outputs, {output})
        seen["training output %d" % number] = pieces(values[output])
        random = np.random.RandomState(number)
        root = [random.uniform(-1, 1, piece.shape).astype(np.float32) for piece in pieces(values[output])]
        root = root if len(output.dynamic_axes) > 1 else np.array(root)
        found = whole.backward(state, {output: root}, set(leaves), as_numpy=False)
        for place, var in enumerate(leaves):
            label = "gradient of output %d by leaf %d (%s)" % (number, place, var.name)
            seen[label] = gradient_pieces(var, found[var])
    return seen


def differences(got, want, tolerance=1e-4):
    """A line for each label on which two observations differ. Errors are relative to an array's largest value, or 1."""
    lines = []
    for label in list(got) + [label for label in want if label not in got]:
        mine, theirs = got.get(label), want.get(label)
        if mine is None or theirs is None:
            lines.append("%s: %s" % (label, "missing" if mine is None else "unexpected %.300s" % mine))
        elif isinstance(mine, str):
            lines += ["%s: %s, expected %s" % (label, mine, theirs)] if mine != theirs else []
        elif [a.shape for a in mine] != [a.shape for a in theirs]:
            lines.append("%s: shapes %s, expected %s" % (label, [a.shape for a in mine], [a.shape for a in theirs]))
        else:
            error = np.max([np.abs(a - b).max() / max(1, np.abs(b).max()) for a, b in zip(mine, theirs)])
            lines += [] if error <= tolerance else ["%s: off by %.2g" % (label, error)]
    return lines
