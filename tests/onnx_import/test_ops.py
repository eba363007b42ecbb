"""Each rule against ONNX Runtime: with fixed sizes, with a batch axis, and with free static axes."""

import numpy as np
import pytest

from tests.helpers import noise
from tests.onnx_import.graphs import compare, loaded, parsed

WEIGHTS = {"kernel": noise(6, 2, 3, 2), "back": noise(4, 3, 3, 2), "six": noise(6), "four": noise(4) + 2}
WEIGHTS |= {"matrix": noise(5, 6), "stack": noise(4, 5, 2), "five": noise(5), "half": np.float32(0.5)}
WEIGHTS |= {"zero": [0], "one": [1], "two": [2], "three": [3], "back_one": [-1], "least": [-(2**62)], "axis": 2}
WEIGHTS |= {"places": [[-1, 0], [2, 2]], "pads": [0, 0, 1, 2, 0, 0, 2, 1], "twice": np.float32([1, 1, 2, 2])}

ANY_SIZE = [
    "y = Conv <group = 2, pads = [0, 1, 2, 0], strides = [2, 1]> (x, kernel, six)",
    'y = Conv <group = 2, auto_pad = "SAME_LOWER"> (x, kernel)',
    "y = Conv <group = 2, dilations = [2, 1], pads = [2, 0, 2, 1]> (x, kernel)",
    "y = ConvTranspose <group = 2, strides = [2, 2], pads = [1, 0, 0, 1], output_padding = [1, 0]> (x, back, six)",
    "y = MaxPool <kernel_shape = [3, 2], strides = [2, 2], pads = [1, 0, 1, 0]> (x)",
    "y = MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (x)",
    "y = MaxPool <kernel_shape = [2, 1], strides = [2, 3], pads = [1, 0, 1, 0], ceil_mode = 1> (x)",
    "y = AveragePool <kernel_shape = [2, 1], strides = [2, 3], pads = [1, 0, 1, 0], ceil_mode = 1> (x)",
    "y = AveragePool <kernel_shape = [3, 3], pads = [1, 0, 2, 1]> (x)",
    "y = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 1> (x)",
    "y = LpPool <kernel_shape = [2, 2], p = 3> (x)",
    "p = GlobalAveragePool (x) y = Flatten (p)",
    "y = BatchNormalization (x, four, four, four, four)",
    "y = InstanceNormalization (x, four, four)",
    "y = LRN <size = 3, alpha = 0.5> (x)",
    "y = LRN <size = 7, alpha = 0.5> (x)",
    "y = Resize (x, , twice)",
    'y = Resize <mode = "linear"> (x, , twice)',
    'y = Pad <mode = "edge"> (x, pads)',
    'y = Pad <mode = "reflect"> (x, pads)',
    "y = Pad (x, pads, half)",
    "y = Gather <axis = 2> (x, places)",
    "y = Gather <axis = 3> (x, axis)",
    "y = Slice (x, back_one, least, three, back_one)",
    "y = Slice (x, one, back_one, two)",
    "e = Constant <value_ints = [1000000000]> () y = Slice (x, one, e, two)",
    "y = CumSum <reverse = 1, exclusive = 1> (x, axis)",
    "a, b = Split <axis = 1, num_outputs = 2> (x) y = Concat <axis = 3> (b, a)",
    "t = Transpose <perm = [2, 1, 0, 3]> (x) s = Softmax <axis = 0> (t) y = Transpose <perm = [2, 0, 1, 3]> (s)",
    "s = Shape <end = 2> (x) r = Concat <axis = 0> (s, back_one) y = Reshape (x, r)",
    "s = Shape (x) c = ConstantOfShape <value = float[1] {2}> (s) y = Concat <axis = 1> (c, x)",
    "s = Shape <start = 2, end = 3> (x) f = Cast <to = 1> (s) r = Sqrt (f) y = Div (x, r)",
    "y = ReduceLogSumExp <keepdims = 0> (x, two)",
    "y = ReduceL2 (x, one)",
    "i = ArgMin <axis = 1, select_last_index = 1> (x) y = GatherElements <axis = 1> (x, i)",
    "y, i = TopK <axis = 1, largest = 0> (x, two)",
    "t = Transpose <perm = [0, 1, 3, 2]> (x) y = MatMul (x, t)",
    "y = Trilu <upper = 0> (x)",
    "y = Hardmax <axis = 1> (x)",
    "y = Clip (x, , half)",
    "c = Greater (x, half) n = Not (c) y = Where (n, x, half)",
    "m = Div (x, half) y = Round (m)",
    *(f"y = {op} (x)" for op in ("Erf", "HardSwish", "Mish", "Selu", "Celu", "Softsign", "Sign", "Ceil")),
]
FIXED_SIZE = [
    'y = Conv <group = 2, auto_pad = "SAME_UPPER", strides = [2, 2]> (x, kernel)',
    "y = ConvTranspose <strides = [2, 2], output_shape = [12, 10]> (x, back)",
    "y = MaxPool <kernel_shape = [2, 2], dilations = [2, 1], pads = [1, 0, 1, 0]> (x)",
    'y = Resize <mode = "cubic", coordinate_transformation_mode = "align_corners"> (x, , twice)',
    "m = Neg (two) y = Slice (x, back_one, least, two, m)",
    "r = Constant <value_ints = [-1, 2, 6, 5]> () f = Reshape (x, r) c = Conv (f, kernel) s = Shape <end = 1> (x)"
    " b = Concat <axis = 0> (s, back_one) y = Reshape (c, b)",
    "y = MatMul (x, matrix)",
    "y = MatMul (x, stack)",
    'y = Einsum <equation = "nchw,cwk->nkh"> (x, stack)',
    "y = LayerNormalization (x, five, five)",
    "y = PRelu (x, five)",
    'y = DepthToSpace <blocksize = 2, mode = "CRD"> (x)',
    "y = DepthToSpace <blocksize = 2> (x)",
    "r = Constant <value_ints = [1, 2, 1, 3]> () y = Tile (x, r)",
    "r = Constant <value_ints = [-1, 5]> () f = Reshape (x, r) m = Gemm (f, matrix, six) s = Shape <end = 3> (x)"
    " b = Concat <axis = 0> (s, back_one) y = Reshape (m, b)",
]


@pytest.mark.parametrize(
    ("shape", "body"),
    [(shape, body) for shape in ("2, 4, 6, 5", "n, 4, 6, 5") for body in ANY_SIZE + FIXED_SIZE]
    + [("n, 4, h, w", body) for body in ANY_SIZE],
)
def test_op(shape, body):
    used = {name: value for name, value in WEIGHTS.items() if name in body}
    z = compare(parsed(f"(float[{shape}] x) => (y) {{ {body} }}", **used))
    assert z.output.has_batch_axis() == shape.startswith("n")


@pytest.mark.parametrize("op", ["Div", "Mod", "Mod <fmod = 1>"])
def test_integers_divide_exactly(op):
    a, b = (grid.astype(np.int32) for grid in np.meshgrid(np.arange(-250, 250), [-41, -7, -3, 1, 3, 49]))
    compare(parsed(f"(int32[n, 500] a, int32[n, 500] b) => (y) {{ y = {op} (a, b) }}"), 0, a=a, b=b)


def test_random_numbers_are_drawn_for_each_sample():
    z = loaded(parsed("(float[n, 500] x) => (y) { y = RandomUniformLike <low = 2.0, high = 4.0> (x) }"))
    drawn = z.eval(noise(2, 500))
    assert 2 <= drawn.min() < 2.1 and 3.9 < drawn.max() <= 4 and (drawn[0] != drawn[1]).any()


def test_indices_from_data_may_be_negative():
    model = parsed("(int64[n, 2] i) => (y) { y = Gather (table, i) }", table=noise(4, 3))
    assert [p.name for p in compare(model, i=np.array([[-1, 0], [3, -4]])).parameters] == ["table"]


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax <axis = 1> (x)",
        "y = Slice <starts = [1], ends = [-1], axes = [2]> (x)",
        "y = Pad <pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 3.0> (x)",
        "y = Clip <min = -0.2> (x)",
        "u = Unsqueeze <axes = [1, 5]> (x) y = Squeeze <axes = [1]> (u)",
        "s = Constant <value = float[4] {1, 1, 2, 3}> () y = Upsample (x, s)",
    ],
)
def test_the_forms_of_opset_9(body):
    compare(parsed(f"(float[n, 2, 4, 3] x) => (y) {{ {body} }}", opset=9))


@pytest.mark.parametrize(("name", "dtype"), [("double", np.float64), ("float16", np.float16)])
def test_other_precisions(name, dtype):
    body = "i = ArgMax <axis = 1> (x) g = Gather (w, i) c = Less (g, x2) y = Where (c, g, x2)"
    model = parsed(f"({name}[n, 3] x, {name}[2] x2) => (y) {{ {body} }}", w=noise(3, 2, dtype=dtype))
    assert compare(model, x=noise(4, 3, dtype=dtype), x2=noise(2, dtype=dtype)).dtype is dtype
