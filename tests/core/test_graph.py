import numpy as np
import pytest

import cntk as C
from tests.helpers import assert_close, noise


def affine(size, name=""):
    weight, bias = C.Parameter((-1, size), init=0.5, name="W"), C.Parameter(size, init=1, name="b")
    return C.BlockFunction("Affine", name)(lambda x: C.times(x, weight, 1, 0) + bias)


def test_a_composite_and_its_root_share_outputs_but_not_inputs():
    x, w = C.input_variable(3, name="x"), C.parameter((3, 2), name="w")
    product = C.times(x, w)
    z = C.relu(product, name="z")
    assert z.inputs == (x, w)
    assert z.root_function.inputs == (product.output,)
    assert z.root_function.outputs == z.outputs
    assert (z.op_name, z.root_function.op_name) == ("CompositeFunctionOpName", "ReLU")
    assert repr(z) == "Composite(ReLU): Input('x', [#], [3]) -> Output('z', [#], [2])"
    assert z == z.output


def test_parameters_are_listed_in_the_stored_order():
    w1, b1, w2, b2 = (C.parameter(shape) for shape in [(3, 4), 4, (4, 2), 2])
    z = C.times(C.times(C.input_variable(3), w1) + b1, w2) + b2
    assert z.parameters == (w2, w1, b1, b2)


def test_applying_a_layer_infers_its_weights_and_even_their_rank():
    layer = affine(3)
    assert layer.W.shape == (-1, 3)
    assert layer(C.input_variable((4, 5))).shape == (3,)
    assert layer.W.shape == (4, 5, 3)


@pytest.mark.parametrize(("op", "error"), [(C.plus, RuntimeError), (C.times, ValueError)])
def test_a_shape_error_comes_at_once_and_names_both_shapes(op, error):
    with pytest.raises(error, match=r"\(17,\).*\(19, 5\)"):
        op(C.input_variable(17), C.parameter((19, 5)))


def test_an_error_inside_a_layer_names_the_layer():
    layer = affine(2, name="head")
    layer(C.input_variable(3))
    with pytest.raises(ValueError, match="In Affine 'head'"):
        layer(C.input_variable(4))


def test_clone_methods():
    x = C.input_variable(2)
    z = affine(2)(x)
    shared, copied, frozen = (z.clone(method) for method in ("share", "clone", "freeze"))
    assert shared.parameters == z.parameters
    assert all(f.arguments != (x,) for f in (shared, copied, frozen))
    assert frozen.parameters == ()
    z.W.value = np.zeros((2, 2), np.float32)
    assert [f.eval([[1, 1]]).tolist() for f in (shared, copied, frozen)] == [[[1, 1]], [[2, 2]], [[2, 2]]]


def test_a_substitute_built_on_the_graph_itself_is_rebuilt_on_the_copy():
    x = C.input_variable(2)
    hidden = C.tanh(x)
    cut = C.exp(hidden)
    z = (cut + hidden).clone("clone", {cut: hidden * 2})
    assert len(z.arguments) == 1
    assert_close(z.eval(noise(1, 2)), 3 * np.tanh(noise(1, 2)))


def test_a_function_can_be_applied_to_itself():
    double = C.placeholder() * 2
    assert double(double)(C.input_variable(1)).eval([[3]]).tolist() == [[12]]


def test_replacing_a_placeholder_edits_the_graph_in_place():
    hole, x = C.placeholder(), C.input_variable(3)
    z = hole + 1
    assert z.shape == (-2,)
    assert z.replace_placeholders({hole: x}) is z
    assert (z.shape, z.arguments) == ((3,), (x,))
    with pytest.raises(ValueError, match="not a placeholder"):
        z.replace_placeholders({hole: x})


def test_types_are_inferred_through_a_cycle():
    x, state, weight = C.sequence.input_variable(3), C.placeholder(), C.parameter((-1, 3))
    before = C.sequence.past_value(state)
    z = x + C.times(before, weight)
    z.replace_placeholders({state: z})
    assert (before.shape, before.dynamic_axes, weight.shape) == ((3,), x.dynamic_axes, (3, 3))


def test_an_inferred_size_is_fixed_by_the_first_data_and_a_free_one_is_not():
    fixed, free = C.input_variable(C.InferredDimension), C.input_variable((C.FreeDimension, 2))
    (fixed + 1).eval(noise(2, 5))
    assert fixed.shape == (5,)
    flat = C.reshape(free, -1)
    assert [flat.eval(noise(2, rows, 2)).shape for rows in (3, 4)] == [(2, 6), (2, 8)]


def test_a_traced_function_keeps_the_order_of_its_parameters():
    @C.Function
    def backwards(first, second):
        return second - first

    assert [argument.name for argument in backwards.signature] == ["first", "second"]
    backwards.update_signature(1, 1)
    assert backwards(np.float32([[1]]), np.float32([[5]])).tolist() == [[4]]


def test_names_are_searched_into_blocks_only_as_deep_as_asked():
    z = C.relu(affine(2, name="layer")(C.input_variable(3)))
    assert z.find_by_name("layer").op_name == "Affine"
    assert z.layer.W is z.find_by_name("W", depth=-1)
    assert z.find_by_name("nothing") is None


def test_constants_give_way_to_the_type_of_the_other_operand():
    x = C.input_variable(1, dtype=np.float64)
    assert (x + C.constant(1)).eval(np.ones((1, 1))).dtype == np.float64
    with pytest.raises(ValueError, match="float64 and float32"):
        x + C.parameter(1)
    with pytest.raises(ValueError, match="lose precision"):
        (C.input_variable(1) + C.constant(np.ones(1))).eval([[1]])


def test_a_graph_ten_thousand_nodes_deep_builds_clones_and_runs():
    x = z = C.input_variable(1, needs_gradient=True)
    for _ in range(10000):
        z = z + 1
    assert z.clone("share").eval(np.float32([[5]])).tolist() == [[10005]]
    assert z.grad({x: np.float32([[5]])}).tolist() == [[1]]


def test_leaves_that_are_outputs_are_listed_first():
    x, y, z = (C.input_variable(1) for _ in range(3))
    assert C.combine([x + y, z, y]).arguments == (z, y, x)


def test_annotations_that_are_text_give_types_too():
    def total(x: "C.layers.Tensor[3]", y: "np.float32", remark: "any text"):  # noqa: F722
        return x + y + remark

    assert [argument.is_input and argument.shape for argument in C.Function(total).arguments] == [(3,), (), False]
    total.__annotations__["x"] = "C.layers.Tensor[a_local_size]"
    with pytest.raises(TypeError, match=r"a_local_size.*@Signature"):
        C.Function(total)
