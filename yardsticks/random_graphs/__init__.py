"""Seeded random graphs, built with CNTK's public API alone. A seed gives the same graph and data here and in 2.7.

    graph = build(7)
    graph.model.eval(graph.feed(graph.model))             # or feed(model, batch=5, longest=9) for other sizes
    differences(observe(graph), observe(graph, loaded))   # shapes, parameters, values and gradients

A graph grows by moves, each of which applies an op or a layer to terms made earlier. Every term has a rough bound on
its size and is squashed when that grows, and ops with a jump get operands that do not tie by accident. So results are
near 1, rounding stays near 1e-6, and a tight tolerance holds for every seed.

The moves avoid only what 2.7 gets wrong:
- batch normalization of sequences, where it counts the padding as zeros;
- the gradient of `pow`, which it adds to memory that it has not cleared;
- a second reader of a transposed convolution's operand, whose gradient it overwrites;
- `times` of a vector and a matrix of one column that both have dynamic axes;
- the gradient of a parameter that is spliced to sequences, to which it adds the padding's;
- a clone whose substitute reads one of the weights that are copied, where it puts a new input in place of the user's;

and what it refuses:
- in a loop, an op on the state and then a sequence, if the initial state has a batch axis;
- an op that needs the rank of a loop's state, if the initial state has a lower one;
- an LSTM that projects from a cell of one element, and a strided slice of one element;
- layer normalization of anything but a vector;
- copying the constants of a graph that has placeholders, and the weights of a cell that has a stabilizer.
"""

import numpy as np
import scipy.sparse

import cntk as C

from . import structure_moves, tensor_moves  # noqa: F401
from .builder import BATCH, STATIC, Builder, is_sequence
from .observing import differences, observe

__all__ = ["Graph", "build", "differences", "observe"]


class Graph:
    """A random `model`, the `moves` that made it, and data for it."""

    def __init__(self, seed, model, builder):
        self.seed, self.model, self.moves, self._builder = seed, model, builder.moves, builder

    def data(self, batch=None, longest=None, ragged=True):
        """Data by input name: an array or sparse matrix for a batch, and a list of them for sequences."""
        random = np.random.RandomState(self.seed)
        batch, longest = batch or random.randint(1, 6), longest or random.randint(1, 8)
        ragged = ragged and random.uniform() < 0.8
        lengths = {axis: random.randint(1 if ragged else longest, longest + 1, batch) for axis in ("time", "other")}

        lengths = {axis: np.maximum(counts, self._builder.shortest) for axis, counts in lengths.items()}

        def rows(feature, count):
            if feature.sparse:
                return scipy.sparse.csr_matrix(
                    np.eye(feature.shape[0], dtype=np.float32)[random.randint(feature.shape[0], size=count)]
                )
            return random.uniform(-1, 1, (count,) + feature.shape).astype(np.float32)

        return {
            feature.name: rows(feature, batch)
            if feature.axis == BATCH
            else [rows(feature, length) for length in lengths[feature.axis]]
            for feature in self._builder.features
        }

    def feed(self, model, **sizes):
        """`data` for the arguments of `model`, which may be a copy of this graph's."""
        data = self.data(**sizes)
        return {var: data[var.name] for var in model.arguments}


def build(seed):
    """The graph of this seed. It has one to three outputs, each with a batch axis."""
    b = Builder(seed)
    b.pool.append(b.input(b.shape(), b.pick(BATCH, "time", "time")))
    b.grow(b.between(2, 9))
    terms = [term for term in b.pool if term.var.is_output and term.axis != STATIC] or b.pool[:1]
    last = terms[-1]
    for term in terms[:-1]:
        if (term.axis == last.axis or (term.axis == BATCH and is_sequence(last))) and b.chance(0.3):
            last = b.term(last.var + b.project(term, last.var.shape or (1,)).var, last.axis, last.bound + term.bound)
    chosen = [last.var if last.var.is_output else C.tanh(last.var).output]
    for _ in range(b.pick(0, 0, 1, 2)):
        var = b.pick(*terms).var
        chosen += [var] if var.is_output and var not in chosen else []
    return Graph(seed, C.combine(chosen), b)
