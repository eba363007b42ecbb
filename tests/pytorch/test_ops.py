"""The rows of the tables of ops, the graphs that test the ONNX export, and random graphs, all in PyTorch."""

import inspect

import numpy as np
import pytest

import cntk as C
from recntk.models.graph_cases import random_trials
from recntk.pytorch.translation import Inexpressible
from tests.onnx_export import test_sequence_ops, test_spatial_ops, test_tensor_ops
from tests.ops import test_tables
from tests.pytorch.agreement import assert_agrees, assert_random_graph_agrees
from tests.spatial import test_convolution, test_images, test_pooling

REFUSED = {"assign": "Assign", "four_axes": "more than three axes", "transposed_four_axes": "more than three axes"}


def marked(module):
    """Each test of a module that has cases, with the mark that lists them."""
    return [(test, mark) for test in vars(module).values() for mark in getattr(test, "pytestmark", ())]


def graphs(module, marks=()):
    tables = (inspect.getclosurevars(test).nonlocals.get("graphs", {}) for test, _ in marked(module))
    return [pytest.param(name, make, id=name, marks=marks) for table in tables for name, make in table.items()]


ROWS = [
    pytest.param(name, row, id=name)
    for module in (test_tables, test_convolution, test_images, test_pooling)
    for _, mark in marked(module)
    if mark.args[0] == "row"
    for name, row in zip(mark.kwargs["ids"], mark.args[1], strict=True)
]
GRAPHS = (
    graphs(test_sequence_ops) + graphs(test_spatial_ops, pytest.mark.slow) + graphs(test_tensor_ops, pytest.mark.slow)
)


def test_the_tables_are_found():
    assert len(ROWS) > 200 and len(GRAPHS) > 40


def check(name, *arguments, **options):
    try:
        assert_agrees(*arguments, **options)
    except Inexpressible as ops:
        assert REFUSED.get(name, "CosDistanceWithNegativeSamples of sequences") in str(ops)


@pytest.mark.parametrize(("name", "row"), ROWS)
def test_row(name, row):
    dtype, random = np.float32 if np.float32 in row.dtypes else row.dtypes[0], np.random.RandomState(0)
    data = {operand.variable(dtype): operand.feed(operand.rows(random).astype(dtype)) for operand in row.operands}
    function = C.combine(row.build(*data).outputs)
    check(name, function, {x: data[x] for x in function.arguments}, gradients=row.gradients is None)


@pytest.mark.parametrize(("name", "make"), GRAPHS)
def test_graph(name, make):
    made = make()
    for function in (C.combine([part]) for part in (made if isinstance(made, list) else [made])):

        def tried(data, function=function):
            function.forward(data, function.outputs)
            return data

        (data,), _ = random_trials(dict.fromkeys(function.arguments, True), function.outputs, tried, [3])
        check(name, function, data, gradients=False)


@pytest.mark.parametrize("seed", range(12))
def test_random_graph(seed):
    assert_random_graph_agrees(seed)
