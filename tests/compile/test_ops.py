"""Each op's compiled result against ONNX Runtime's. `x` is (1, 6, 7, 9), and `z` the same laid out channels-last."""

import numpy as np
import pytest
import scipy.special
from onnx import TensorProto, helper

from recntk.c import compile_model, load
from tests.compile.graphs import Graph, ints, run_onnx

SHAPE = (1, 6, 7, 9)
UNARY = (
    "Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor HardSigmoid HardSwish Hardmax LeakyRelu LogSoftmax Mish Neg "
    "Relu Round Selu Sigmoid Sign Sin Sinh Softmax Softplus Softsign Tanh ThresholdedRelu GlobalAveragePool "
    "GlobalMaxPool Flatten Transpose Dropout Shape Size"
)
BINARY = "Add Sub Mul Max Min Sum Mean Less LessOrEqual Greater GreaterOrEqual PRelu"
REDUCTIONS = "Sum Prod Max Min Mean L1 L2 SumSquare LogSumExp"
CASES = {}

for op in UNARY.split():
    CASES[op] = lambda g, x, z, op=op: getattr(g, op)(z)
for op in "Acosh", "Log", "Reciprocal", "Sqrt":
    CASES[op] = lambda g, x, z, op=op: getattr(g, op)(g.Add(g.Abs(z), 1.5))
for op in "Acos", "Asin", "Atanh", "Tan":
    CASES[op] = lambda g, x, z, op=op: getattr(g, op)(g.Clip(z, -0.9, 0.9))
for op in BINARY.split():
    CASES[op] = lambda g, x, z, op=op: getattr(g, op)(z, g.Neg(x))
for op in REDUCTIONS.split():
    CASES[f"Reduce{op}"] = lambda g, x, z, op=op: getattr(g, f"Reduce{op}")(z, ints(1, -1), keepdims=0)
for op in "And", "Or", "Xor":
    CASES[op] = lambda g, x, z, op=op: getattr(g, op)(g.Less(x, 0.5), g.Not(g.Greater(z, 0.0)))
for mode in "constant", "reflect", "edge", "wrap":
    CASES[f"Pad {mode}"] = lambda g, x, z, mode=mode: g.Pad(z, ints(0, 1, 2, 0, 0, 2, 1, 3), 1.5, mode=mode)
for mode in "nearest", "linear", "cubic":
    CASES[f"Resize {mode}"] = lambda g, x, z, mode=mode: g.Resize(z, None, np.float32([1, 1, 2, 0.7]), mode=mode)


def conv(g, x, *shape, **attributes):
    return g.Conv(x, g.random(*shape), g.random(shape[0]), **attributes)


def volume(g, x):
    return g.Reshape(x, ints(1, 2, 3, 7, 9))


def shared_result(g, x, z):
    y = conv(g, x, 6, 6, 1, 1)
    return g.Add(g.Relu(y), g.Transpose(g.Transpose(y, perm=[0, 1, 3, 2]), perm=[0, 1, 3, 2]))


def transposed_square(g, x, z):
    y = g.Exp(g.Slice(x, ints(0), ints(7), ints(3)))
    return g.Neg(g.ReduceSum(g.Sub(y, g.Transpose(y, perm=[0, 1, 3, 2])), ints(1)))


def branch(g, x, z):
    bodies = {}
    for name, op in ("then_branch", "Relu"), ("else_branch", "Neg"):
        body = Graph(prefix=name)
        body.output(f"{name}_result", getattr(body, op)(z))
        bodies[name] = body.graph()
    return g.If(g.Equal(g.Size(x), np.int64(1)), **bodies)


CASES |= {
    "padding that differs by side": lambda g, x, z: conv(g, x, 5, 6, 3, 2, pads=[2, 0, 1, 3], strides=[2, 3]),
    "same lower": lambda g, x, z: conv(g, z, 5, 6, 2, 4, auto_pad="SAME_LOWER", strides=[1, 2]),
    "same upper": lambda g, x, z: conv(g, z, 5, 6, 2, 4, auto_pad="SAME_UPPER"),
    "dilated groups": lambda g, x, z: conv(g, z, 4, 3, 2, 3, group=2, dilations=[3, 2]),
    "dilated depthwise": lambda g, x, z: conv(g, x, 6, 1, 3, 3, group=6, dilations=[2, 3], pads=[5, 3, 2, 1]),
    "depthwise along long rows": lambda g, x, z: conv(
        g, g.Concat(x, x, x, axis=3), 6, 1, 3, 3, group=6, strides=[1, 2], dilations=[1, 2], pads=[1, 3, 1, 4]
    ),
    "depth multiplier": lambda g, x, z: conv(g, z, 18, 1, 3, 3, group=6),
    "one axis": lambda g, x, z: conv(g, g.Reshape(x, ints(3, 2, 63)), 5, 2, 4, pads=[2, 1], strides=[2]),
    "three axes": lambda g, x, z: conv(g, volume(g, x), 5, 2, 2, 3, 3, pads=[1, 0, 1, 1, 1, 0]),
    "two volumes": lambda g, x, z: conv(g, g.Reshape(z, ints(2, 1, 3, 7, 9)), 2, 1, 2, 2, 2),
    "transposed": lambda g, x, z: g.ConvTranspose(z, g.random(6, 4, 3, 3), g.random(4), strides=[2, 2], pads=[1] * 4),
    "transposed groups": lambda g, x, z: g.ConvTranspose(
        x, g.random(6, 2, 2, 3), group=2, strides=[3, 2], dilations=[1, 2], output_padding=[2, 1], pads=[0, 1, 0, 2]
    ),
    "transposed to a shape": lambda g, x, z: g.ConvTranspose(
        x, g.random(6, 2, 3, 3), strides=[2, 2], output_shape=[14, 18]
    ),
    "transposed same": lambda g, x, z: g.ConvTranspose(
        x, g.random(6, 1, 3, 4), group=6, strides=[2, 3], auto_pad="SAME_UPPER"
    ),
    "ceiling": lambda g, x, z: g.MaxPool(z, kernel_shape=[2, 3], strides=[2, 4], ceil_mode=1),
    "dilated pool": lambda g, x, z: g.MaxPool(x, kernel_shape=[2, 3], dilations=[2, 2], pads=[1, 1, 0, 2]),
    "counted padding": lambda g, x, z: g.AveragePool(
        z, kernel_shape=[3, 3], strides=[2, 3], pads=[1, 1, 0, 1], count_include_pad=1, ceil_mode=1
    ),
    "pooled volume": lambda g, x, z: g.AveragePool(volume(g, z), kernel_shape=[2, 3, 2], pads=[1, 1, 0, 0, 1, 1]),
    "scale after a clamp": lambda g, x, z: g.norm(g.Relu(conv(g, x, 5, 6, 1, 1)), 5),
    "scale after a residual": lambda g, x, z: g.norm(g.Add(conv(g, x, 6, 6, 1, 1), z), 6),
    "residual in another layout": lambda g, x, z: g.Add(conv(g, x, 6, 6, 1, 1), x),
    "two residuals": lambda g, x, z: g.Sum(conv(g, x, 6, 6, 1, 1), z, conv(g, z, 6, 6, 1, 1)),
    "bias for each pixel": lambda g, x, z: g.Relu(g.Add(conv(g, x, 5, 6, 1, 1), g.random(7, 1))),
    "bias along the width": lambda g, x, z: g.Tanh(g.Mul(conv(g, x, 9, 6, 1, 1), g.random(9))),
    "subtracted from a constant": lambda g, x, z: g.Relu(g.Sub(g.random(5, 1, 1), conv(g, x, 5, 6, 1, 1))),
    "crossed clamps": lambda g, x, z: g.Max(g.Min(conv(g, x, 5, 6, 1, 1), -1.0), 0.5),
    "shared result": shared_result,
    "transposed square": transposed_square,
    "squeeze and excite": lambda g, x, z: g.Mul(z, g.HardSigmoid(conv(g, g.GlobalAveragePool(z), 6, 6, 1, 1))),
    "LRN": lambda g, x, z: g.LRN(z, size=3, alpha=0.5, beta=0.6, bias=2.0),
    "layer norm": lambda g, x, z: g.LayerNormalization(z, g.random(7, 9), g.random(7, 9), axis=2),
    "instance norm": lambda g, x, z: g.InstanceNormalization(z, g.random(6), g.random(6)),
    "Gemm": lambda g, x, z: g.Gemm(
        g.Flatten(z, axis=2), g.random(4, 6), g.random(4), transA=1, transB=1, alpha=2.0, beta=0.5
    ),
    "matrix on the left": lambda g, x, z: g.MatMul(g.random(4, 7), z),
    "stack of matrices": lambda g, x, z: g.MatMul(z, g.random(6, 9, 2)),
    "attention": lambda g, x, z: g.MatMul(x, g.Transpose(z, perm=[0, 1, 3, 2])),
    "vector": lambda g, x, z: g.MatMul(z, g.random(9)),
    "computed shape": lambda g, x, z: g.Reshape(z, g.Concat(g.Gather(g.Shape(z), ints(3)), ints(0, -1), axis=0)),
    "filled": lambda g, x, z: g.Add(z, g.ConstantOfShape(g.Shape(x), value=helper.make_tensor("v", 1, [1], [2.0]))),
    "backwards": lambda g, x, z: g.Slice(z, ints(-1, 1), ints(-99, 2**62), ints(3, 1), ints(-2, 2)),
    "split and join": lambda g, x, z: g.Concat(
        *g.Split(z, ints(2, 4), axis=1, results=2)[::-1], x, g.random(*SHAPE), axis=1
    ),
    "empty part": lambda g, x, z: g.Concat(g.Slice(z, ints(3), ints(3), ints(2)), x, axis=2),
    "crop and pad": lambda g, x, z: g.Pad(x, ints(1, -1, 2, 0, 0, 0, -3, 1)),
    "all cropped": lambda g, x, z: g.Pad(z, ints(0, 0, -7, 0, 0, 0, 2, 0), 4.0),
    "Gather": lambda g, x, z: g.Gather(z, ints(4, -1, 0, 0).reshape(2, 2), axis=2),
    "one index": lambda g, x, z: g.Gather(z, np.int64(-2), axis=1),
    "embedding": lambda g, x, z: g.Gather(g.random(6, 5), g.ArgMax(z, axis=1)),
    "last of the smallest": lambda g, x, z: g.ArgMin(g.Relu(z), axis=2, keepdims=0, select_last_index=1),
    "OneHot": lambda g, x, z: g.OneHot(g.ArgMax(z, axis=1), np.int64(6), np.float32([-1, 2]), axis=1),
    "Tile": lambda g, x, z: g.Tile(z, ints(1, 2, 1, 3)),
    "Expand": lambda g, x, z: g.Expand(g.Unsqueeze(g.Squeeze(z, ints(0)), ints(-2)), ints(2, 1, 1, 3, 1)),
    "blocks": lambda g, x, z: g.SpaceToDepth(
        g.DepthToSpace(g.Tile(z, ints(1, 2, 1, 1)), blocksize=2, mode="CRD"), blocksize=2
    ),
    "corners": lambda g, x, z: g.Resize(
        z, None, None, ints(1, 6, 4, 20), mode="linear", coordinate_transformation_mode="align_corners"
    ),
    "integers": lambda g, x, z: g.Mod(g.Div(g.Cast(g.Mul(x, 9.0), to=TensorProto.INT64), np.int64(2)), np.int64(3)),
    "CastLike": lambda g, x, z: g.Add(g.CastLike(ints(3), z), g.CastLike(g.CastLike(g.Mul(x, 9.0), ints(0)), z)),
    "Where": lambda g, x, z: g.Where(g.Cast(g.Relu(x), to=TensorProto.BOOL), z, g.random(9)),
    "Pow": lambda g, x, z: g.Pow(g.Add(g.Pow(z, 2.0), 0.1), g.random(6, 1, 1)),
    "not finite": lambda g, x, z: g.Or(g.IsNaN(g.Sqrt(z)), g.IsInf(g.Div(1.0, g.Relu(x)))),
    "constant output": lambda g, x, z: g.Exp(g.random(3)),
    "If": branch,
}

OLD_CASES = {
    "Softmax": lambda g, x, z: g.Softmax(z, axis=2),
    "Clip": lambda g, x, z: g.Clip(z, min=-0.2),
    "Slice": lambda g, x, z: g.Slice(z, starts=[1, -4], ends=[99, -1], axes=[1, 3]),
    "Pad": lambda g, x, z: g.Pad(z, pads=[0, 0, 1, 2, 0, 0, 0, 1], value=3.0),
    "Upsample": lambda g, x, z: g.Upsample(z, np.float32([1, 1, 2, 3]), mode="linear"),
    "axes": lambda g, x, z: g.Unsqueeze(g.ReduceSum(g.Squeeze(z, axes=[0]), axes=[1]), axes=[2]),
}


def run_cases(cases, opset, folder):
    g = Graph(opset)
    x = g.input("x", ["batch", *SHAPE[1:]])
    z = conv(g, x, 6, 6, 1, 1)
    for name, case in cases.items():
        g.output(name, case(g, x, z))
    image = np.random.default_rng(5).normal(size=SHAPE).astype(np.float32)
    compile_model(g.model(), folder, check=False)
    actual, expected = load(folder).predict(image), run_onnx(g.model(), {"x": image})
    return {name: (result, expected[name]) for name, result in zip(cases, actual, strict=True)}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return run_cases(CASES, 19, tmp_path_factory.mktemp("ops"))


@pytest.mark.parametrize("name", CASES)
def test_op(results, name):
    np.testing.assert_allclose(*results[name], rtol=1e-4, atol=2e-5, strict=True)


def test_ops_of_opset_9(tmp_path, quick_compiler):
    for name, pair in run_cases(OLD_CASES, 9, tmp_path).items():
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=2e-5, strict=True, err_msg=name)


def test_sigmoid_and_tanh_are_precise_everywhere(tmp_path):
    magnitudes = np.concatenate([np.geomspace(1e-30, 1e30, 999), np.linspace(0, 90, 999), [np.inf, np.nan]])
    x = np.concatenate([magnitudes, -magnitudes]).astype(np.float32)
    g = Graph()
    g.output("sigmoid", g.Sigmoid(g.input("x", x.shape)))
    g.output("tanh", g.Tanh("x"))
    compile_model(g.model(), tmp_path, check=False)
    sigmoid, tanh = load(tmp_path).predict(x)
    np.testing.assert_allclose(sigmoid, scipy.special.expit(x.astype(float)), rtol=5e-7, atol=2e-38)
    np.testing.assert_allclose(tanh, np.tanh(x.astype(float)), rtol=5e-7)
