"""The models that make_models.py saves with Paddle 1.8: ops and attributes that later releases do not write."""

import numpy as np
from paddle.fluid import ParamAttr
from paddle.fluid import layers as L


def normal(random, *shape):
    return random.randn(*shape).astype("float32")


def tensors(feed, random):
    x, ids = feed("x", normal(random, 2, 4, 3, 5)), feed("ids", np.array([[1], [3]], "int64"))
    column = L.reduce_mean(x, [0, 2, 3])
    return [
        L.fc([x, x * 2], 2, 2), L.elementwise_mul(x, column, axis=1),
        L.elementwise_sub(x, L.unsqueeze(column, 1), axis=1), L.matmul(x, x, True, False, 0.5), L.flatten(x, 2),
        L.expand(ids, [2, 3]), L.one_hot(ids, 4), L.reduce_sum(x), L.mean(x), L.argmax(column),
        L.embedding(ids, [5, 2], padding_idx=3), L.dropout(x, 0.25), L.brelu(x, 0.1, 0.9), L.swish(x, 2.0),
        L.hard_swish(x, 5.0, 4.0, 2.0), L.relu6(x, 1.0), L.prelu(x, "element"), L.prelu(x, "channel"),
        L.pad2d(x, [1, 0, 0, 2], "edge"), L.lrn(x, 3, alpha=0.1), L.l2_normalize(x, 1), L.shuffle_channel(x, 2),
        L.affine_channel(x, column, column * 2), L.fill_constant_batch_size_like(x, [-1, 2], "float32", 3.0),
        L.pool2d(x, 2, "avg", global_pooling=True), L.resize_nearest(x, [5, 4]), L.resize_bilinear(x, scale=1.5),
        L.resize_bilinear(x, scale=1.3, align_corners=False), L.resize_nearest(x, scale=2.0, align_corners=False),
        L.topk(x, 2)[0], L.slice(L.shape(x), [0], [0], [1]), column[1], L.reverse(x, 1), L.round(x),
        L.softmax(x, axis=1),
    ]  # fmt: skip


def sequences(feed, random):
    x = feed("x", normal(random, 5, 3), steps=True)
    return [
        L.dynamic_lstm(L.fc(x, 8), 8)[0], L.dynamic_lstm(L.fc(x, 8), 8, use_peepholes=False, is_reverse=True)[0],
        L.dynamic_gru(L.fc(x, 6), 2),
        L.dynamic_gru(L.fc(x, 6), 2, is_reverse=True, candidate_activation="relu", origin_mode=True),
        *(L.sequence_pool(x, kind) for kind in ("average", "sum", "sqrt", "max", "first", "last")),
        L.sequence_conv(x, 2, 4), L.sequence_softmax(L.fc(x, 1)), L.sequence_reverse(x),
    ]  # fmt: skip


def detection(feed, random):
    image = feed("image", normal(random, 1, 3, 12, 12))
    maps = [L.conv2d(image, 2, 3, stride) for stride in (4, 8)]
    heads = L.multi_box_head(maps, image, 12, 3, [[2.0], [2.0]], min_sizes=[4.0, 7.0], max_sizes=[7.0, 10.0])
    found = L.detection_output(*heads, nms_top_k=10, keep_top_k=8)
    return [found, *L.anchor_generator(maps[0], [8.0, 16.0], [0.5, 1.0], stride=[4.0, 4.0])]


def regions(feed, random):
    x, image = feed("x", normal(random, 1, 2, 4, 5)), feed("image", normal(random, 1, 1, 30, 44))
    info, anchors = (
        feed("info", np.float32([[30, 44, 1.5]])),
        L.anchor_generator(x, [8.0, 16.0], [1.0], stride=[8.0, 8.0]),
    )
    deltas = feed("deltas", normal(random, 1, 8, 4, 5) * 3)
    first, second = (L.generate_proposals(L.sigmoid(s), deltas, info, *anchors, 20, 6, 0.4, 4.0) for s in (x, x * -1))
    rois = L.collect_fpn_proposals([first[0], second[0]], [first[1], second[1]], 2, 3, 8)
    levels, order = L.distribute_fpn_proposals(rois, 2, 3, 3, 16)
    return [
        *first, rois, *levels, order, L.box_clip(rois, info), L.roi_pool(x, rois, 2, 2, 0.125),
        *L.density_prior_box(x, image, [2, 1], [4.0, 9.0], [1.0, 2.0]),
        L.density_prior_box(x, image, [3], [6.0], [1.0], clip=True, steps=[8.0, 7.0], flatten_to_2d=True)[0],
    ]  # fmt: skip


def decoding(feed, random):
    x, tags = feed("x", normal(random, 7, 4), steps=True), feed("tags", random.randint(0, 4, (7, 1)), steps=True)
    padded, lengths = feed("padded", normal(random, 2, 6, 4), (0, 1)), feed("lengths", np.int64([[6], [3]]))
    moves = ParamAttr(L.create_parameter([6, 4], "float32").name)
    return [
        L.crf_decoding(x, moves), L.crf_decoding(x, moves, tags), L.crf_decoding(padded, moves, length=lengths),
        L.ctc_greedy_decoder(x, 1), L.ctc_greedy_decoder(x * 0, 0), *L.ctc_greedy_decoder(padded, 1, lengths, 9),
        L.im2sequence(L.unsqueeze(padded, [0]), [3, 2], [2, 1], [1, 0, 0, 1]),
    ]  # fmt: skip


def control(feed, random):
    x, padded = feed("x", normal(random, 4, 3), steps=True), feed("padded", normal(random, 3, 2, 6), (0, 1))
    dynamic, static, start = L.DynamicRNN(), L.StaticRNN(), padded[0] * 2
    with dynamic.block():
        row, old = dynamic.step_input(x), dynamic.memory(shape=[2], value=0.5)
        new = L.gru_unit(L.fc(row, 6), old, 6)[0]
        dynamic.update_memory(old, new)
        dynamic.output(new)
    with static.step():
        row, old = static.step_input(padded), static.memory(init=start)
        new, cell = L.lstm_unit(row, row, old, 1.0)
        static.update_memory(old, cell)
        static.output(new, cell)
    i, count = L.zeros([1], "int64"), L.cast(L.shape(padded)[0], "int64")
    sums, goes_on = L.array_write(padded[0], i), L.less_than(i, count)
    with L.While(goes_on).block():
        L.array_write(L.array_read(sums, i) * 2 + 1, L.increment(i), sums)
        L.less_than(i, count, cond=goes_on)
    chosen = L.cond(L.reduce_sum(x) > 0, lambda: padded * 2, lambda: padded - 1)
    return [dynamic(), *static(), L.tensor_array_to_tensor(sums, 1)[0], L.array_length(sums), chosen]


MODELS = {build.__name__: build for build in (tensors, sequences, detection, regions, decoding, control)}
