"""Comparing an exported graph with our own runtime."""

from collections import Counter

import numpy as np
import pytest

import cntk as C
from cntk._onnx_export.model import export
from cntk._onnx_export.options import Options
from recntk.check import check_onnx
from recntk.models.graph_cases import case_for, random_cases
from tests.helpers import noise

FREE = C.FreeDimension
WAYS = [(Options(), (1, 3)), (Options(16, lengths=True, sparse_as_indices=True), (4,)), (Options(classic=True), (1,))]


def batch(*shape, **details):
    return C.input_variable(shape, **details) - 0.5


def static(*shape):
    return batch(*shape, dynamic_axes=[])


def sequence(*shape, axis=None):
    return C.sequence.input_variable(shape, sequence_axis=C.Axis(axis or "time")) - 0.5


def weight(*shape):
    return C.parameter(init=noise(*shape))


def node_of(graph):
    return C.combine(graph if isinstance(graph, list) else [graph])._node


def ops_of(graph, **options):
    """How many nodes of each op the export has."""
    return Counter(node.op_type for node in export(node_of(graph), Options(**options)).skeleton.graph.node)


def assert_agrees(graph, tolerance=2e-5, ways=WAYS):
    """Check a function, or a list of them, with free sizes, with ragged sequences, and as `save` writes it."""
    for options, batches in ways:
        exported = export(node_of(graph), options)
        cases, reason = random_cases(exported, batches)
        assert not reason
        check_onnx(exported.whole(), cases, tolerance)


def assert_agrees_on(graph, data, tolerance=2e-5, **options):
    exported = export(node_of(graph), Options(**options))
    data = {
        x: [np.asarray(s, x.dtype) for s in v] if x.has_sequence_axis() else np.asarray(v, x.dtype)
        for x, v in data.items()
    }
    check_onnx(exported.whole(), [case_for(exported, data)], tolerance)


def table(**graphs):
    """A test that each of these functions makes a graph whose export agrees with it."""

    @pytest.mark.parametrize("name", graphs)
    def test(name):
        assert_agrees(graphs[name]())

    return test


def on(operands, *functions):
    """A maker of the graph that applies each function to the same fresh operands."""

    def make():
        made = operands()
        return [function(*(made if isinstance(made, tuple) else [made])) for function in functions]

    return make
