"""Each import rule on random and awkward values of each element type, against ONNX Runtime.

A case is a node in ONNX's text form. Its inputs `x` and `z` are data of shape [n, 4, 3, 5] in the type under test, `m`
is a mask and `i` holds indices, both of that shape, and any other is a constant of `constants`.
"""

import re
import tempfile
import warnings
import zlib

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from recntk.models import to_onnx
from tests.onnx_import.graphs import expected, loaded, parsed

SHAPE = (3, 4, 3, 5)
FLOATS = {"float": np.float32, "double": np.float64, "float16": np.float16}
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
TYPES = FLOATS | {name: np.dtype(name).type for name in (*INTEGERS, "bool")}


def _each(ops, operands):
    return [f"{op} ({operands})" for op in ops.split()]


EXACT = [
    *_each("Abs Neg Floor Ceil Round Sign Reciprocal Not IsNaN IsInf Relu Identity Shape Size Dropout", "x"),
    *_each("Add Sub Mul Div Mod Max Min Equal Less Greater LessOrEqual GreaterOrEqual And Or Xor", "x, z"),
    *_each("Add Mul Div Mod Max Min Less PRelu CastLike", "x, five"), *_each("Div Max Min", "five, x"),
    *(f"Cast <to = {code}> (x)" for code in (1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12)),
    "Mod <fmod = 1> (x, z)", "IsInf <detect_negative = 0> (x)", "Where (m, x, z)", "Where (m, one, x)",
    "Clip (x, one, seven)", "Clip (x, seven, one)", "Clip (x, one)", "Clip (x, , seven)", "ThresholdedRelu (x)",
    "QuantizeLinear (x, step, byte)", "QuantizeLinear (x, step, short)", "DequantizeLinear (x, half, one)",
    "Reshape (x, flat)", "Flatten <axis = 1> (x)", "Unsqueeze (x, at2)", "Transpose <perm = [0, 3, 1, 2]> (x)",
    "Concat <axis = 2> (x, z)", "Tile (x, repeats)", "Expand (x, wider)", "Trilu (x)",
    "Slice (x, far_back, far_back, at3, back)", "Slice (x, minus9, far_back, at3, back)", "Slice (x, at1, at3, at3)",
    "Pad (x, pads, large)", *(f'Pad <mode = "{mode}"> (x, pads)' for mode in ("edge", "reflect", "wrap")),
    "DepthToSpace <blocksize = 2> (x)", 'DepthToSpace <blocksize = 2, mode = "CRD"> (x)',
    "SpaceToDepth <blocksize = 1> (x)", "Gather <axis = 3> (x, picks)", "Gather (five, i)",
    "GatherElements <axis = 2> (x, i)", "GatherND (table, pairs)", "ScatterElements <axis = 2> (x, i, z)",
    "ScatterND (table, pairs, pair_values)", "OneHot (i, at2, off_on)", "ReduceMax (x, at3)", "ReduceMin (x, at1)",
    "Resize (x, , grow)", "Resize (x, , , odd_sizes)",
    *(f'Resize <nearest_mode = "{mode}", coordinate_transformation_mode = "{way}"> (x, , , odd_sizes)'
      for mode in ("floor", "ceil", "round_prefer_ceil") for way in ("asymmetric", "align_corners", "half_pixel")),
    "a, y = Split <axis = 3, num_outputs = 2> (x)", "u = Unsqueeze (x, at2) y = Squeeze (u, at2)",
    "r = Range (one, seven, one) s = Unsqueeze (x, at4) y = Add (s, r)",
    "s = Shape (x) c = ConstantOfShape (s) k = Constant <value_float = 2.0> () y = Add (c, k)",
    "e = EyeLike (table) y = Concat <axis = 0> (e, table)",
    "b = Reshape (x, at_least) y = ReverseSequence <batch_axis = 0, time_axis = 1> (b, lengths)",
]  # fmt: skip
"""These must give the very same numbers, for any input."""
POINTWISE = [
    *_each("Exp Log Sqrt Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Erf Sigmoid Tanh Softplus", "x"),
    *_each("Softsign Mish HardSwish HardSigmoid LeakyRelu Elu Celu Selu Gelu Log1p Expm1", "x"),
    "Celu <alpha = -2.0> (x)", 'Gelu <approximate = "tanh"> (x)', "Pow (x, z)", "Pow (x, i)", "Pow (x, half)",
]  # fmt: skip
"""These may be rounded differently."""
SUMS = [
    "Sum (x, z, five)", "Mean (x, z, five)",
    *_each("ReduceSum ReduceMean ReduceProd ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp", "x, at3"),
    *(f"CumSum <reverse = {way}, exclusive = {own}> (x, three)" for way in (0, 1) for own in (0, 1)),
    "Softmax (x)", "Softmax <axis = 1> (x)", "LogSoftmax (x)", "MatMul (x, matrix)", "MatMulInteger (x, matrix, one)",
    "t = Transpose <perm = [0, 1, 3, 2]> (z) y = MatMul (x, t)", 'Einsum <equation = "nchw,wk->nkh"> (x, matrix)',
    "s = Slice (x, at1, at2, at3) g = Greater (s, one) r = Where (g, seven, step) y = DFT <onesided = 1> (r)",
    "r = Reshape (x, rows) y = Gemm <alpha = 2.0> (r, matrix, five)",
    "Conv <pads = [1, 0, 1, 1]> (x, kernel, four)", "ConvTranspose <strides = [2, 1]> (x, kernel, four)",
    "AveragePool <kernel_shape = [2, 3], pads = [1, 1, 0, 1]> (x)", "LpPool <kernel_shape = [2, 2]> (x)",
    "AveragePool <kernel_shape = [2, 2], dilations = [1, 2], strides = [2, 3], ceil_mode = 1> (x)",
    "AveragePool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1, count_include_pad = 1> (x)",
    "GlobalAveragePool (x)", "GlobalLpPool (x)", "BatchNormalization (x, four, four, four, positive)",
    "InstanceNormalization (x, four, four)", "GroupNormalization <num_groups = 2> (x, four, four)",
    "LayerNormalization (x, five, five)", "RMSNormalization (x, five)", "LpNormalization (x)",
    "LpNormalization <p = 1, axis = 1> (x)", "MeanVarianceNormalization <axes = [2, 3]> (x)",
    "LRN <size = 3> (x)", "LRN <size = 5, alpha = 0.5> (x)",
    *(f'ScatterElements <axis = 2, reduction = "{kind}"> (x, i, z)' for kind in ("add", "mul")),
    'Resize <mode = "linear"> (x, , grow)', 'Resize <mode = "cubic"> (x, , , odd_sizes)',
    'Resize <mode = "linear", antialias = 1> (x, , shrink)',
    *(f"r = Reshape (x, frames) y = {op} <hidden_size = 2> (r, {op}_in, {op}_again)" for op in ("LSTM", "GRU", "RNN")),
    "t = Transpose <perm = [1, 0, 2, 3]> (x) s = ReduceMax <keepdims = 0> (x, at1) y = Scan <num_scan_inputs = 1,"
    " body = step (a, b) => (c) { c = Add (a, b) }> (s, t)",
    "y = Loop (three, , x) <body = turn (int64 k, bool on, a) => (bool go, c) { go = Identity (on) c = Add (a, z) }>",
    "c = Reshape (m, all) f = Gather (c, three) y = If (f) <then_branch = yes () => (a) { a = Identity (x) },"
    " else_branch = no () => (b) { b = Identity (z) }>",
]  # fmt: skip
"""These combine elements, so they get no values so large that the order of a sum would matter."""
RANKINGS = [
    *(f"{op} <axis = 3, select_last_index = {last}> (x)" for op in ("ArgMax", "ArgMin") for last in (0, 1)),
    "Hardmax (x)", "y, w = TopK (x, at3)", "w, y = TopK <largest = 0> (x, at3)", "GlobalMaxPool (x)",
    "MaxPool <kernel_shape = [2, 2], pads = [1, 0, 0, 1]> (x)",
    "MaxPool <kernel_shape = [2, 2], dilations = [1, 2]> (x)",
    *(f'ScatterElements <axis = 2, reduction = "{kind}"> (x, i, z)' for kind in ("max", "min")),
]  # fmt: skip
"""These get ties and infinities. ONNX does not say where a NaN ranks."""
RETIRED = [
    "Affine <alpha = 2.0, beta = 0.5> (x)", "ScaledTanh <alpha = 2.0, beta = 0.5> (x)", "Upsample (x, grow)",
    "ImageScaler <scale = 0.5, bias = [1.0, 2.0, 3.0, 4.0]> (x)", "Crop <border = [1, 0, 2, 1]> (x)",
    "Scatter <axis = 2> (x, i, z)", "DynamicSlice (x, at1, at3, at3)", "Softmax <axis = 2> (x)",
]  # fmt: skip
"""Ops and forms of opset 9."""
CASES = [*EXACT, *POINTWISE, *SUMS, *RANKINGS, *RETIRED]
JUDGED_IN_SINGLE = re.compile(r"Erf|Gelu|HardSwish|GroupNorm|LRN|Resize|Pool|Affine|ScaledTanh|ImageScaler|Crop")
"""For float64, the judges lack these or work in float32 inside. So the float32 model judges, on the same numbers."""
SMALL_INTEGERS_ONLY = re.compile("Pow|Gemm|ReduceL2")
"""ONNX does not say what these give where an integer overflows."""
REFUSALS = re.compile(r"2\^53|NaN, as dividing by 0|interpolates integers|cannot divide in int32")
"""The causes for which integers may be refused."""


def numbers(random, dtype, shape, case, level):
    """Level 0 is plain noise, level 1 has ties, infinities and NaN in it, and level 2 the ends of the type's range."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return random.rand(*shape) < 0.5
    if dtype.kind == "f":
        limits, plain = np.finfo(dtype), random.randn(*shape) * (300 if level == 2 else 3)
        odd = [0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 7, 41, 82, np.inf, -np.inf] + [np.nan] * (
            case not in RANKINGS
        )
        ends = [limits.max, limits.tiny, limits.smallest_subnormal, limits.eps, 1 + limits.eps, 0.5 - limits.eps / 4]
        ends += [1 / limits.eps + 1, np.sqrt(limits.max) * 2, np.sqrt(limits.tiny) / 2, 60000, 1e-4]
        odd = odd if level == 1 else [] if case in SUMS else [*ends, *(-end for end in ends)]
    else:
        limits, plain = np.iinfo(dtype), random.randint(-9 * (dtype.kind == "i"), 10, shape)
        odd = [100, 127, 255, -1, -128, 4099, 40503, -30013] + [2**24 + 1, -(2**24) - 3] * (case not in SUMS)
        odd += [max(limits.min, 1 - 2**53), min(limits.max, 2**53 - 1), 2**24 + 1, 2**40 + 1] * (level == 2)
        odd = [n for n in odd if limits.min <= n <= limits.max]
    values = plain.astype(dtype)
    if level and odd:
        chosen = random.rand(*shape) < (0.04 if case in SUMS else 0.6)
        values[chosen] = random.choice(np.array(odd, dtype), chosen.sum())
    return values


def constants(random, dtype):
    def plain(*shape):
        values = numbers(random, dtype, shape, "", 0)
        return np.where(values == 0, np.ones_like(values), values)

    shapes = {"five": [5], "four": [4], "matrix": [5, 5], "table": [3, 4], "kernel": [4, 4, 2, 2], "pair_values": [2]}
    for op, gates in (("LSTM", 8), ("GRU", 6), ("RNN", 2)):
        shapes |= {f"{op}_in": [1, gates, 5], f"{op}_again": [1, gates, 2]}
    typed = {"one": 1, "seven": 7, "step": 0.1, "large": 2**24 + 1, "off_on": [2, 5], "positive": [1, 2, 3, 4]}
    with np.errstate(over="ignore"):
        typed = {name: np.array(value).astype(dtype) for name, value in typed.items()}
    integers = {f"at{n}": [n] for n in range(1, 5)} | {"three": 3, "back": [-1], "minus9": [-9], "all": [-1]}
    integers |= {"far_back": [-(2**62)], "flat": [0, -1], "rows": [-1, 5], "frames": [0, 12, 5], "at_least": [3, 60]}
    integers |= {"repeats": [1, 2, 1, 2], "wider": [2, 1, 1, 1, 1], "pads": [0, 0, 1, 2, 0, 0, 2, 1]}
    integers |= {"picks": [[4, -1], [0, 2]], "pairs": [[0, 1], [-1, 3]], "lengths": [60, 1, 7]}
    others = {"half": np.float32(0.5), "grow": np.float32([1, 1, 2, 3]), "shrink": np.float32([1, 1, 0.7, 0.6])}
    others |= {"byte": np.uint8(128), "short": np.int16(-3), "odd_sizes": [3, 4, *random.randint(1, 40, 2)]}
    return {name: plain(*shape) for name, shape in shapes.items()} | typed | integers | others


def model_of(case, type_name, stored, free=False):
    """The case as a model, or None if ONNX does not define it for this type. `free` leaves its third axis open."""
    body = case if re.match(r"\w+(, \w+)? = ", case) else f"y = {case}"
    words = set(re.findall(r"\w+", body))
    kinds = {"x": type_name, "z": type_name, "m": "bool", "i": "int64"}
    is_fixed = not words.isdisjoint(("odd_sizes", "at_least", "wider", "all", "frames"))
    shape = "3, 4, 3, 5" if is_fixed else "n, 4, h, 5" if free else "n, 4, 3, 5"
    inputs = ", ".join(f"{kind}[{shape}] {x}" for x, kind in kinds.items() if x in words)
    opset = 9 if case in RETIRED else 29 if words & {"Log1p", "Expm1"} else 23
    model = parsed(f"({inputs}) => (y) {{ {body} }}", opset, **{k: v for k, v in stored.items() if k in words})
    try:
        return onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError:
        return None


def _is_close(got, wanted, case):
    if got.shape != wanted.shape:
        return False
    is_exact = case in EXACT or case in RANKINGS or wanted.dtype.kind != "f"
    share = 0 if is_exact else {2: 2e-3, 4: 2e-6, 8: 1e-12}[wanted.dtype.itemsize] * (10 if case in SUMS else 1)
    if "Resize <mode" in case:
        # The judges multiply an infinity by a weight of 0, and round their weights. One clips infinities.
        wanted = np.where(abs(wanted) == np.finfo(wanted.dtype).max, np.copysign(np.inf, wanted), wanted)
        got, share = np.where(np.isnan(wanted), np.nan, got), share * 3
    with np.errstate(all="ignore"):
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1) if case in SUMS else 1
        if wanted.dtype.kind in "iu":
            return got.tolist() == wanted.tolist()
        return np.allclose(got.astype(float), wanted.astype(float), share, share * float(scale), equal_nan=True)


def judgements(model, feed):
    """ONNX Runtime's result, and then that of onnx's own evaluator, which has types and edges that the first lacks."""
    for run in (lambda: expected(model, feed), lambda: ReferenceEvaluator(model).run(None, feed)):
        try:
            with warnings.catch_warnings(action="ignore"):
                yield np.asarray(run()[0])
        except Exception:  # ONNX Runtime's exceptions share no narrower base.
            continue


def evaluated(function, feed):
    return np.asarray(function.eval({x: feed[x.name].astype(x.dtype) for x in function.arguments}))


def feed_for(model, case, random, level):
    feed = {}
    for info in model.graph.input:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
        values = random.randint(-3, 3, SHAPE) if info.name == "i" else numbers(random, dtype, SHAPE, case, level)
        if dtype.kind in "iu" and re.match("Div|Mod|Pow", case) and info.name != "i":
            # A divisor of 0 has no result, and the lowest number over -1 ends ONNX Runtime's process.
            values[(values == 0) | (values == -1)] = 3
        if dtype.kind == "f" and re.match(r"Cast <to = (?!1>|9|10|11)|Quant", case):
            # ONNX does not say what integer a number outside its range becomes.
            values = np.nan_to_num(values) if "Quant" in case else np.abs(np.nan_to_num(values)).clip(0, 127)
        feed[info.name] = values.astype(dtype)  # On Windows, `randint` gives 32 bits.
    return feed


def exported_again(function):
    """ONNX Runtime on the import, once that has been saved in CNTK's format, loaded and exported."""
    with tempfile.TemporaryDirectory() as folder:
        function.save(f"{folder}/import.model")
        model = to_onnx(f"{folder}/import.model")
    types = {x.name: onnx.helper.tensor_dtype_to_np_dtype(x.type.tensor_type.elem_type) for x in model.graph.input}
    return lambda feed: expected(model, {name: feed[name].astype(dtype) for name, dtype in types.items()})[0]


def outcomes(case, type_name, seed=0, free=False, again=False):
    """For each level of awkwardness: "agrees", "differs", "has no judge", or the message of a refusal.

    With `again`, it is the export of the import that runs, and on plain noise only.
    """
    random, dtype = np.random.RandomState([seed, zlib.crc32(f"{case} {type_name}".encode())]), TYPES[type_name]
    is_widened, is_integer = type_name == "double" and JUDGED_IN_SINGLE.search(case), "int" in type_name
    stored = constants(random, np.float32 if is_widened else dtype)
    judged = model = model_of(case, "float" if is_widened else type_name, stored, free)
    if is_widened:
        wide = {k: np.asarray(stored[k], x.dtype) for k, x in constants(random, dtype).items() if hasattr(x, "dtype")}
        model = model_of(case, type_name, stored | wide, free)
    if model is None or (is_integer and "ReduceLogSumExp" in case):  # ONNX Runtime rounds each of its terms.
        return []
    if again and type_name == "float16" and "Quant" in case:  # ONNX Runtime drops a cast, and rounds ties elsewhere.
        return []
    try:
        function = loaded(model)
    except ValueError as error:
        return [str(error)]
    found = []
    for level in range(1 if again or (is_integer and SMALL_INTEGERS_ONLY.search(case)) else 2 if is_widened else 3):
        feed = feed_for(judged, case, random, level)
        if again and type_name == "double":
            feed = {name: x.astype(np.float32).astype(x.dtype) for name, x in feed.items()}
        try:
            got = evaluated(function, feed)
        except ValueError as error:
            found.append(str(error))
            continue
        got, verdict = exported_again(function)(feed) if again else got, "has no judge"
        for wanted in judgements(judged, feed):
            # The export of a float64 model casts to float32 for the ops that ONNX Runtime has in no other type.
            wanted = (
                wanted.astype(np.float32)
                if again and wanted.dtype == np.float64 and case not in EXACT + RANKINGS
                else wanted
            )
            verdict = "agrees" if _is_close(got, wanted, case) else "differs"
            if verdict == "agrees":
                break
        found.append(verdict)
    return found
