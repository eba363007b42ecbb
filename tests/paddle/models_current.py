"""The models that make_models.py saves with Paddle 2.6 and 3. Each takes `feed`, which makes an input, and a seed."""

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional as F
from paddle.vision import ops

IS_PIR = paddle.__version__ >= "3"


def normal(random, *shape):
    return random.randn(*shape).astype("float32")


def weight(random, *shape, offset=0.0):
    start = nn.initializer.Assign(normal(random, *shape) * 0.3 + offset)
    return paddle.create_parameter(shape, "float32", default_initializer=start)


def evaluated(layer):
    layer.eval()
    return layer


def activations(feed, random):
    x = feed("x", normal(random, 2, 3, 4) * 3)
    positive, small = x.abs() + 1.1, paddle.tanh(x) * 0.9
    plain = [F.relu, F.relu6, F.sigmoid, F.hardswish, F.hardsigmoid, F.swish, F.silu, F.mish, F.gelu, F.selu, F.elu]
    plain += [F.softplus, F.softsign, F.softshrink, F.hardshrink, F.tanhshrink, F.log_sigmoid, F.hardtanh, F.leaky_relu]
    plain += [F.thresholded_relu, paddle.floor, paddle.ceil, paddle.round, paddle.sign, paddle.erf, paddle.square]
    plain += [paddle.sin, paddle.cos, paddle.atan, paddle.asinh, paddle.stanh, paddle.isnan, paddle.isinf]
    above = [paddle.log, paddle.log2, paddle.log10, paddle.log1p, paddle.sqrt, paddle.rsqrt, paddle.reciprocal]
    within = [paddle.asin, paddle.acos, paddle.atanh, paddle.tan, paddle.sinh, paddle.cosh, paddle.exp, paddle.expm1]
    return [
        *(f(x) for f in plain), *(f(positive) for f in above), *(f(small) for f in within), paddle.isfinite(x),
        F.gelu(x, True), F.celu(x, 2.0), F.leaky_relu(x, 0.3), F.softplus(x, 2, 3), F.softmax(x, 1),
        F.log_softmax(x, 0), F.prelu(x, weight(random, 3)), F.prelu(x, weight(random, 1)),
        F.prelu(x, weight(random, 4), "NLC"), x.clip(-1, 2), x.clip(min=0.5), x.clip(max=x.mean()), positive**1.5,
        paddle.scale(x, 2.0, 3.0, bias_after_scale=False), F.dropout(x, 0.3, training=False, mode="downscale_in_infer"),
    ]  # fmt: skip


def arithmetic(feed, random):
    x, y = feed("x", normal(random, 2, 3, 4)), feed("y", normal(random, 3, 1), ())
    i = feed("i", random.randint(-9, 9, (2, 5)).astype("int64"))
    a, b, w, bias = x > 0, y < 0, weight(random, 4, 4), weight(random, 4)
    return [
        x - y, x / y, paddle.maximum(x, y), paddle.minimum(x, y), paddle.pow(x.abs(), y), x % y, i % 4, i // 4,
        i * 3 + 1, x >= y, x <= y, i == 2, i != 2, paddle.logical_and(a, b), paddle.logical_or(a, b),
        paddle.logical_xor(a, b), paddle.logical_not(a), a & b, ~a, paddle.where(a, x, x * 2), paddle.add_n([x, x, x]),
        x.sum(), x.sum([0, 2]), a.sum(1), i.astype("int32").sum(), x.mean(-1, True), x.max(1), x.min(), x.prod(2),
        a.all(1), a.any(), x.logsumexp(1), paddle.norm(x, 2, 1), paddle.norm(x, 3, -1, True), paddle.norm(x, np.inf, 1),
        F.normalize(x), x.argmax(), x.argmin(1, True, "int32"), x.cumsum(1), x.cumsum(), i.clip(-2, 3), x.std(1),
        paddle.linalg.norm(x), paddle.lerp(x, y, 0.3), x.trunc(), paddle.matmul(x, x, transpose_y=True),
        paddle.matmul(y, x, transpose_x=True), paddle.bmm(x, x.transpose([0, 2, 1])), paddle.dot(x[0], x[1]),
        paddle.einsum("bij,bkj->bik", x, x), paddle.addmm(y, x[0], x[1].T, 0.5, 2.0),
        paddle.increment(x.sum(), 2.0), paddle.concat([i[:, 0], i[0]]),
        paddle._C_ops.linear_v2(x, w, bias, True) if IS_PIR else F.linear(x, w, bias),
    ]  # fmt: skip


def shapes(feed, random):
    x = feed("x", normal(random, 2, 4, 6), (0, 2))
    rows, columns = paddle.shape(x)[0], paddle.shape(x)[2]
    image = x.unsqueeze(1)
    return [
        x.reshape([0, 2, -1]), x.reshape([columns, rows, 4]), x.flatten(), x.flatten(1), x.unsqueeze([0, -1, 2]),
        image.squeeze([1, 2]), paddle.concat([x, x * 2], -1), paddle.stack([x, x + 1], -2), *x.unbind(1)[:2],
        paddle.unstack(x, 1)[3], *x.split(2, 1), *x.split([1, -1, 2], 2), image.expand([-1, 3, -1, -1]),
        x[:, :1].expand_as(x), x.tile([2, 1, 1, 2]), x.tile([rows]), x.flip([0, 2]), x.roll([1, -2], [1, 2]), x.roll(5),
        F.pad(image, [1, 2, 0, 1], value=3.0), F.pad(image, [1, 2, 2, 1], "reflect"), F.pad(x, [1, 0, 0, 1, 2, 1]),
        F.pad(image, [1, 2, 2, 1], "replicate", data_format="NHWC"), x.repeat_interleave(2, 1),
        paddle.full([rows, 3], 2.5), paddle.full_like(x, 7, "int32"), paddle.arange(1, columns, 2), paddle.numel(x),
        paddle.linspace(0, 2, 5) + x.sum(), paddle.eye(4, 6) + x, *paddle.meshgrid(x[0, 0], x[0, :, 0]), x.tril(1),
        x.triu(), F.one_hot(x.argmax(1), 4), F.sequence_mask(x.argmax(2)), paddle.assign(normal(random, 4, 1)) * x,
        x.clip(max=0) + paddle.full([1], -np.inf),
    ]  # fmt: skip


def indexing(feed, random):
    x, i = feed("x", normal(random, 3, 4, 5)), feed("i", np.array([2, 0], "int64"))
    pairs, setitem = paddle.stack([i, i + 1], 1), paddle.static.setitem
    return [
        x[1], x[-1, :, 2], x[:, 1:3, -2:], x[:, ::2, ::-1], x[:, 3:0:-2], x[:, None, ..., 0], x[:, : i[0]], x[i[0]],
        paddle.gather(x, i, 1), paddle.index_select(x, i, 2), paddle.gather_nd(x, pairs), paddle.nonzero(x > 1),
        paddle.take_along_axis(x, x.argsort(1), 1, broadcast=False), paddle.index_sample(x[0, :2], pairs),
        paddle.masked_select(x, x > 1), paddle.scatter(x, i, x[:2] * 2), paddle.scatter(x, i * 0, x[:2], False),
        paddle.scatter_nd_add(x, pairs, paddle.gather(x[0], i)), *x.topk(2), *x.topk(3, 1, False), x.sort(0, True),
        setitem(x * 1.5, (slice(None), slice(1, 3)), 4.0),
        setitem(x * 2, (slice(None), 0, slice(0, 5, 2)), x[:, 1, :3]), x[i, i], paddle.crop(x, [1, 2, -1], [0, 1, 2]),
        x.masked_fill(x > 0, 2.0), setitem(x * 3, x > 0, 1.0), setitem(x * 4, i, x[:2]),
        paddle.put_along_axis(x, x.argsort(1)[:, :2], x[:, :2] * 2, 1, broadcast=False),
        F.embedding(pairs, weight(random, 4, 3), padding_idx=2),
    ]  # fmt: skip


def spatial(feed, random):
    x = feed("x", normal(random, 1, 4, 7, 6), (0,))
    free, last, w = (
        feed("free", normal(random, 1, 4, 5, 7), (0, 2, 3)),
        x.transpose([0, 2, 3, 1]),
        weight(random, 4, 2, 3, 3),
    )
    scale, bias, mean, variance = (weight(random, 4, offset=offset) for offset in (1.0, 0.0, 0.0, 2.0))
    return [
        F.conv2d(x, w, bias, 2, [1, 0, 2, 1], groups=2), F.conv2d(x, w, None, 2, "SAME", groups=2),
        F.conv2d(free, w, None, 2, "SAME", groups=2), F.conv2d(last, w, bias, 1, "VALID", 2, 2, "NHWC"),
        F.conv1d(x[:, :, 0], weight(random, 2, 4, 3), padding=1),
        F.conv3d(x.unsqueeze(1), weight(random, 1, 1, 3, 3, 3)), F.conv2d_transpose(free, w, None, 2, 1, 1),
        F.conv2d_transpose(x, w, bias, 2, 1, groups=2, output_size=[14, 11]), F.max_pool2d(x, 3, 2, 1),
        F.max_pool2d(x, 2, 2, ceil_mode=True), F.max_pool2d(free, 3, 2, "SAME"), F.avg_pool2d(x, 3, 2, 1),
        F.avg_pool2d(x, 3, 2, 1, exclusive=False), F.avg_pool2d(x, 3, 2, ceil_mode=True),
        F.avg_pool2d(last, 2, data_format="NHWC"), F.max_pool1d(x[:, :, 0], 2), F.avg_pool3d(x.unsqueeze(1), 2),
        F.adaptive_avg_pool2d(x, [7, 3]), F.adaptive_avg_pool2d(x, [3, 4]), F.adaptive_avg_pool2d(free, [1, 3]),
        F.adaptive_max_pool2d(x, [2, 4]), F.adaptive_max_pool2d(free, 2), F.adaptive_max_pool2d(free, 1),
        F.batch_norm(last[:, :2], mean, variance, scale, bias, data_format="NHWC"), F.layer_norm(x[:, :1], [7, 6]),
        F.instance_norm(x[:, :, :2], weight=scale, bias=bias), nn.GroupNorm(2, 4)(free), F.local_response_norm(x, 3),
    ]  # fmt: skip


def images(feed, random):
    x = feed("x", normal(random, 2, 4, 4, 6), (0, 2, 3))
    one, theta = x[:, :1], feed("theta", normal(random, 2, 2, 3))
    methods = [("nearest", False, 0), ("bilinear", False, 0), ("bilinear", False, 1), ("bilinear", True, 0)]
    resized = [
        F.interpolate(one, mode=mode, align_corners=corners, align_mode=align, **target)
        for mode, corners, align in [*methods, ("bicubic", False, 0)]
        for target in [{"size": [3, 7]}, {"scale_factor": 2}, {"scale_factor": [1.3, 0.7]}]
    ]
    grid, offsets = F.affine_grid(theta, [2, 1, 3, 2], False), F.conv2d(x, weight(random, 36, 4, 3, 3), None, 2, 1)
    mask = F.sigmoid(offsets[:, :18])
    return [
        *resized, F.interpolate(one, paddle.shape(x)[2:] + 1),
        F.interpolate(one, [paddle.shape(x)[3], 2], mode="bilinear"),
        F.interpolate(x[:, 0], [9], mode="linear", data_format="NCW"), F.affine_grid(theta, [2, 1, 3, 2]),
        F.grid_sample(x, grid), F.grid_sample(x, grid, "nearest", "border", False), F.pixel_shuffle(x, 2),
        F.pixel_unshuffle(one.reshape([-1, 1, 4, 6]), 2), F.channel_shuffle(x[:, :, :1], 2),
        F.unfold(one, [2, 3], [2, 1], [1, 0, 0, 1], [1, 2]),
        ops.deform_conv2d(x, offsets, weight(random, 2, 2, 3, 3), None, 2, 1, 1, 2, 2, mask),
    ]  # fmt: skip


def recurrent(feed, random):
    x, lengths = feed("x", normal(random, 2, 4, 3), (0, 1)), feed("lengths", np.array([4, 2], "int64"))
    both, (last, cell) = evaluated(nn.LSTM(3, 2, 2, "bidirect"))(x, sequence_length=lengths)
    gru, plain = evaluated(nn.GRU(3, 2, 2))(x), evaluated(nn.SimpleRNN(3, 2, direction="bidirect"))(x)
    return [both, last, cell, *gru, *plain]


def transformer(feed, random):
    x = feed("x", normal(random, 2, 3, 4), (0, 1))
    mask = paddle.full([paddle.shape(x)[1]] * 2, -1e4).triu(1)
    return [evaluated(nn.Transformer(4, 2, 1, 1, 6, activation="gelu", normalize_before=True))(x, x * 2, tgt_mask=mask)]


def op(kind, inputs, outputs, **attributes):
    """An op that has no Python function. PIR takes the inputs and the attributes in order; `outputs` has types."""
    if IS_PIR:
        results = getattr(paddle._C_ops, kind)(*inputs.values(), *attributes.values())
        return results if isinstance(results, list | tuple) else [results]
    helper = paddle.base.layer_helper.LayerHelper(kind)
    results = {slot: helper.create_variable_for_type_inference(dtype) for slot, dtype in outputs.items()}
    given = {slot: x for slot, x in inputs.items() if x is not None}
    helper.append_op(type=kind, inputs=given, outputs=results, attrs=attributes)
    return list(results.values())


def multiclass_nms(boxes, scores, *settings, counts=None):
    names = "score_threshold nms_top_k keep_top_k nms_threshold normalized nms_eta background_label"
    inputs, outputs = {"BBoxes": boxes, "Scores": scores, "RoisNum": counts}, {"Out": "float32", "Index": "int32"}
    return op(
        "multiclass_nms3", inputs, outputs | {"NmsRoisNum": "int32"}, **dict(zip(names.split(), settings, strict=True))
    )


def detection(feed, random):
    x, size = (
        feed("x", normal(random, 2, 18, 3, 4), (0, 2, 3)),
        feed("size", np.array([[90, 120], [200, 150]], "int32")),
    )
    image = feed("image", normal(random, 1, 1, 12, 16), ())
    boxes, scores = ops.yolo_box(x[:, :16], size, [30, 40, 70, 50], 3, 0.3, 32, scale_x_y=1.1)
    aware = ops.yolo_box(x, size, [30, 40, 70, 50], 3, 0.1, 16, False, iou_aware=True, iou_aware_factor=0.4)
    priors, variances = ops.prior_box(x, image, [4.0], [8.0], [2.0], flip=True, clip=True)
    others = ops.prior_box(x, image, [3.0], [5.0], [3.0], steps=[3.0, 2.0], min_max_aspect_ratios_order=True)[0]
    flat, deltas = priors.reshape([-1, 4])[:6], x.reshape([0, -1, 4])[:, :6]
    by_class, counts = scores.transpose([0, 2, 1]), paddle.assign(np.array([2, 1], "int32"))
    samplings = [(-1, True), (2, False)]
    matrix = {"return_index": True, "normalized": False}
    return [
        boxes, scores, *aware, priors, variances, others,
        ops.box_coder(flat, variances.reshape([-1, 4])[:6], deltas, "decode_center_size"),
        ops.box_coder(flat, [0.1, 0.1, 0.2, 0.2], deltas.transpose([1, 0, 2]), "decode_center_size", False, 1),
        ops.box_coder(flat, [0.1, 0.1, 0.2, 0.2], flat[:2] + 0.1),
        *multiclass_nms(boxes, by_class, 0.2, 8, 7, 0.3, False, 1.0, -1),
        *multiclass_nms(boxes, by_class, 0.3, -1, -1, 0.5, True, 1.0, 0),
        multiclass_nms(boxes, by_class, 1.5, 10, 10, 0.5, True, 1.0, 0)[2],
        *ops.matrix_nms(boxes, by_class, 0.2, 0.15, 6, 9, **matrix),
        *ops.matrix_nms(boxes, by_class, 0.3, 0.3, -1, -1, True, background_label=-1, **matrix),
        ops.nms(aware[0][0], 0.1),
        *(ops.roi_align(x[:, :2], flat[:3] * 8, counts, 2, 0.5, ratio, aligned) for ratio, aligned in samplings),
    ]  # fmt: skip


def control(feed, random):
    x, w = feed("x", normal(random, 2, 3)), weight(random, 3, 3)
    cond, loop, zero = paddle.static.nn.cond, paddle.static.nn.while_loop, paddle.zeros([1], "int64")
    taken = cond(x.sum() > 0, lambda: (x @ w, x + 1), lambda: (x * 2, x[:1]))
    other = cond(x.sum() < 0, lambda: x @ w, lambda: cond(x.max() > 0, lambda: x - 3, lambda: x))
    steps = paddle.shape(x)[0].astype("int64") + 1
    _, state, grown = loop(
        lambda i, *_: i < steps,
        lambda i, h, all_: (i + 1, paddle.tanh(h @ w), paddle.concat([all_, h])),
        [zero, x * 0.5, x + 1],
    )
    return [*taken, other, state, grown]


def regions(feed, random):
    scores, deltas = (feed(name, normal(random, 2, size, 4, 5), (0, 2, 3)) for name, size in (("x", 2), ("deltas", 8)))
    size, corners = feed("size", np.float32([[60, 80], [50, 40]])), random.rand(4, 5, 2, 2) * 40
    anchors = paddle.assign(np.concatenate([corners, corners + 4 + random.rand(4, 5, 2, 2) * 30], -1).astype("float32"))
    given = F.sigmoid(scores), deltas, size, anchors, paddle.full_like(anchors, 0.5)
    rois, chances, counts = ops.generate_proposals(*given, 20, 7, 0.4, 3.0, return_rois_num=True)
    levels, order, shares = ops.distribute_fpn_proposals(rois, 2, 5, 3, 16, rois_num=counts)
    own, by_class = paddle.stack([rois, rois * 0.9, rois + 2], 1), F.softmax(rois[:, :3] / 20)
    turned = paddle.stack([rois, rois[:, [2, 1, 0, 3]]]).reshape([1, -1, 4])
    ranks = F.sigmoid(turned[:, :, 0] / 50 + turned[:, :, 1] / 70)[:, None]
    return [
        rois, chances, counts, *levels, order, *shares, ops.roi_pool(deltas[:, :2], rois, counts.reshape([-1]), 2, 0.1),
        *ops.generate_proposals(*given, 100, 5, 0.7, 6.0, pixel_offset=True, return_rois_num=True),
        *ops.generate_proposals(*given, 10, 5, 0.7, 500.0, return_rois_num=True),
        *multiclass_nms(own, by_class, 0.1, -1, 6, 0.2, True, 1.0, 0, counts=counts),
        *multiclass_nms(own, by_class, 0.2, 4, -1, 0.3, False, 1.0, -1, counts=counts),
        multiclass_nms(own, by_class, 1.5, 4, 5, 0.3, False, 1.0, -1, counts=counts)[2],
        multiclass_nms(turned, ranks, 0.1, -1, -1, 0.5, True, 1.0, -1)[0],
    ]  # fmt: skip


def quantized(feed, random):
    x, w, limit = feed("x", normal(random, 2, 3, 4)), weight(random, 3, 4), paddle.assign(np.float32([1.3]))
    scales, two = paddle.assign(np.float32([0.5, 1, 2])), {"Out": "float32", "OutScale": "float32"}
    learned = {"X": x, "InScale": limit, "InAccum": limit * 1, "InState": limit * 1}
    results = []
    for rounding in (0, 1):
        settings = {"bit_length": 8, "round_type": rounding, "quant_axis": rounding}
        results += op("fake_channel_wise_quantize_dequantize_abs_max", {"X": w}, two, **settings)
        for kind in ("quantize", "quantize_dequantize"):
            results += op(f"fake_{kind}_abs_max", {"X": x}, two, bit_length=6, round_type=rounding)
            results += op(
                f"fake_{kind}_moving_average_abs_max",
                learned,
                two,
                moving_rate=0.9,
                bit_length=8,
                is_test=True,
                round_type=rounding,
            )[:1]
    results += op("fake_dequantize_max_abs", {"X": x, "Scale": limit}, {"Out": "float32"}, max_range=127.0)
    for given, bits in ([scales], [8]), ([scales, limit], [8, 4]):
        results += op(
            "fake_channel_wise_dequantize_max_abs",
            {"X": x, "Scales": given},
            {"Out": "float32"},
            quant_bits=bits,
            quant_axis=1,
            x_num_col_dims=1,
        )
    for kind in ("quantize_linear", "dequantize_linear")[: 2 - IS_PIR]:  # Paddle 3.3.1 runs the first for both.
        for scale, axis, observes in (limit, -1, False), (scales, 0, False), (limit, -1, True):
            inputs = {"X": x[0], "Scale": scale, "ZeroPoint": scale * 0, "InAccum": limit * 1, "InState": limit * 1}
            bounds = {"qmin": -128, "qmax": 127} if IS_PIR else {}
            results += op(
                kind,
                inputs,
                {"Y": "float32"},
                quant_axis=axis,
                bit_length=8,
                **bounds,
                round_type=0,
                is_test=True,
                only_observer=observes,
            )[:1]
    return results


def decoding(feed, random):
    x, lengths = feed("x", normal(random, 3, 6, 5), (0, 1)), feed("lengths", np.int64([5, 1, 3]))
    moves, ids = weight(random, 5, 5) * 4, feed("ids", random.randint(0, 3, (4, 2, 3)).astype("int64"))
    return [
        *paddle.text.viterbi_decode(x, moves, lengths), *paddle.text.viterbi_decode(x, moves, lengths, False),
        F.gather_tree(ids * 2 + 1, ids.flip(0)),
        F.bilinear(x[:, 0], x[:, 1, :4], weight(random, 2, 5, 4), weight(random, 1, 2)),
        F.maxout(x[:, :4].reshape([0, 4, 1, 5]), 2), paddle.is_empty(x), F.relu(x.unsqueeze(2).squeeze([0, 1, 2])),
    ]  # fmt: skip


def lists(feed, random):
    x, zero, tensor = feed("x", normal(random, 3, 2, 4)), paddle.zeros([1], "int64"), paddle.tensor
    count, joined = paddle.shape(x)[0].astype("int64"), tensor.manipulation.tensor_array_to_tensor
    states, pieces = tensor.create_array("float32", [x[0]]), tensor.create_array("int64")

    def turn(i, states, pieces):
        tensor.array_write(paddle.tanh(tensor.array_read(states, i) + x[i[0]]), i + 1, states)
        tensor.array_write(
            (x[0, :, : 2 if IS_PIR else i[0] + 1] * 9).astype("int64"), tensor.array_length(pieces), pieces
        )
        return i + 1, states, pieces

    _, states, pieces = paddle.static.nn.while_loop(lambda i, *_: i < count, turn, [zero, states, pieces])
    tensor.array_write(x[1] * 2, paddle.ones([1], "int64"), states)
    return [
        joined(pieces, 1)[0], joined(states, 0)[0], joined(states, 1, True)[0], tensor.array_length(states),
        tensor.array_read(pieces, count.reshape([1]) - 2), states[-1],
    ]  # fmt: skip


def vision(name):
    def build(feed, random):
        side = 299 if name.startswith("inception") else 224
        result = evaluated(getattr(paddle.vision.models, name)(num_classes=5))(
            feed("x", normal(random, 1, 3, side, side))
        )
        return list(result) if isinstance(result, list | tuple) else [result]

    return build


_ALL = (activations, arithmetic, shapes, indexing, spatial, images, recurrent, transformer, detection, control)
MODELS = {build.__name__: build for build in (*_ALL, regions, quantized, decoding, lists)}
