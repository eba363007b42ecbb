"""Each rule fires where it should, stays away where it must, and gives the interpreter's numbers."""

import itertools

import numpy as np
import pytest
import scipy.sparse

import cntk as C
from cntk._lower.lowering import lower
from cntk._runtime import matmul
from cntk._runtime.fusion import fuse, lstm
from cntk._runtime.kernel import Context
from cntk._runtime.paths import on_path
from cntk.layers import LSTM, BatchNormalization, Convolution2D, Dense, Fold, MaxPooling, Recurrence, Sequential
from tests.helpers import assert_close, noise, on_both_paths

SEQUENCES = [noise(length, 3) for length in (2, 6, 1, 4)]


def fused_ops(z, training=False):
    program = fuse(lower(z.outputs), Context(C.cpu(), training, True, {}), lambda loop: False)
    return [instruction.op for instruction in program.instructions()]


def check(z, feeds):
    wrt = [leaf for leaf in z.inputs if leaf.needs_gradient]
    loss = z * z
    on_both_paths(lambda: loss.grad(feeds, wrt))
    return on_both_paths(lambda: z.eval(feeds))


def randomized(z):
    for parameter in z.parameters:
        parameter.value = noise(*parameter.shape, 2)[..., 0] / 2
    return z


@pytest.mark.parametrize(("rows", "shape", "width"), [(3, (2, 4), 5), (133, (300,), 120), (301, (300,), 100)])
def test_dense_layers(rows, shape, width):
    x = C.input_variable(shape, needs_gradient=True)
    z = randomized(Dense(width, C.relu)(x / 20))
    assert fused_ops(z)[-2:] == ["Affine", "ReLUInPlace"]
    check(z, {x: noise(rows, *shape)})


def test_a_value_with_another_reader_is_not_overwritten():
    x = C.input_variable(4)
    before = randomized(Dense(3)(x))
    z = C.relu(before) + before
    assert fused_ops(z) == ["Affine", "ReLU", "Plus"]
    check(z, {x: noise(5, 4)})


@pytest.mark.parametrize("sparse", [False, True])
def test_brainscripts_column_bias_and_loss_of_normalized_scores(sparse):
    x, y = C.input_variable(3), C.input_variable(4, is_sparse=sparse)
    z = C.reshape(C.times(x, C.parameter(init=noise(3, 4))) + C.parameter(init=noise(1, 4)), 4)
    loss = C.cross_entropy_with_softmax(z - C.stop_gradient(C.reduce_log_sum_exp(z)), y)
    assert fused_ops(loss) == ["Affine", "Reshape", "SoftmaxLoss"]
    labels = np.maximum(noise(6, 4), 0)
    check(loss, {x: noise(6, 3), y: scipy.sparse.csr_matrix(labels) if sparse else labels})


@pytest.mark.parametrize("sparse", [False, True])
def test_loss_and_error_with_labels_that_do_not_sum_to_one(sparse):
    x, y = C.input_variable(4, needs_gradient=True), C.input_variable(4, is_sparse=sparse)
    z = C.cross_entropy_with_softmax(x, y) + C.classification_error(x, y)
    assert {"SoftmaxLoss", "LabelOfBest"} <= set(fused_ops(z))
    labels = np.maximum(noise(6, 4), 0)[::-1].copy()
    check(z, {x: noise(6, 4) * 9, y: scipy.sparse.csr_matrix(labels) if sparse else labels})


@pytest.mark.parametrize("size", [(9, 8), (C.FreeDimension,) * 2])
@pytest.mark.parametrize(("channels", "strides", "window"), [(3, 1, 3), (1, 2, 3), (2, 2, 4)])
def test_convolution_with_bias_normalization_relu_and_pooling(size, channels, strides, window):
    x = C.input_variable((channels, *size), needs_gradient=True)
    convolution = Convolution2D(window, 5, pad=True, strides=strides)
    z = randomized(Sequential([convolution, BatchNormalization(map_rank=1), C.relu, MaxPooling((2, 2), 2)])(x))
    pooling = "ImageMaxima" if min(size) > 0 else "Pooling"
    assert fused_ops(z) == ["ImageConvolution", pooling, "ReLU"]
    assert fused_ops(z, training=True) == ["ImageConvolution", "BatchNormalization", pooling, "ReLU"]
    check(z, {x: noise(4, channels, 9, 8)})


@pytest.mark.parametrize(("channels", "options"), [(1, {"strides": 2}), (3, {"pad": True}), (2, {"dilation": 2})])
def test_convolution_along_one_axis(channels, options):
    x = C.input_variable((channels, 11), needs_gradient=True)
    z = randomized(Sequential([C.layers.Convolution1D(4, 5, **options), BatchNormalization(map_rank=1), C.relu])(x))
    assert fused_ops(z) == ["ImageConvolution", "ReLUInPlace"]
    check(z, {x: noise(4, channels, 11)})


@pytest.mark.parametrize("window", [1, 4, 5])
def test_a_constant_window_across_channels(window):
    x = C.input_variable((1, 6, 2, 3), needs_gradient=True)
    z = C.convolution(C.constant(noise(1, 1, window, 1, 1)), x, auto_padding=[False, True, True, True])
    assert fused_ops(z) == ["Neighbours"]
    check(z, {x: noise(3, *x.shape)})


@pytest.mark.parametrize(
    "choose",
    [
        C.leaky_relu,
        C.selu,
        lambda x: C.param_relu(C.parameter(init=noise(2, 1)), x),
        lambda x: C.element_max(x, C.parameter(init=noise(3, 1, 4).round())),
        lambda x: C.element_select(C.less_equal(C.reduce_min(x), -1), 2, C.parameter(init=noise(5))),
    ],
)
def test_choices_keep_what_is_not_chosen_out_of_values_and_gradients(choose):
    x, data = C.input_variable((2, 4), needs_gradient=True), noise(3, 2, 4).round()
    data[0, 0] = 0, np.inf, -np.inf, np.nan
    z = choose(x)
    assert any(op.startswith("SelectIf") for op in fused_ops(z))
    check(z, {x: data})


def test_packed_weights_follow_every_kind_of_change():
    x, images = C.input_variable((2, 5, 5)), noise(3, 2, 5, 5)
    convolution = Convolution2D(3, 4)
    z = BatchNormalization(map_rank=1)(convolution(x))
    trainer = C.Trainer(z, C.reduce_sum(z * z * z), C.sgd(z.parameters, 0.01))
    changes = [
        lambda: z.grad({x: images}, z.parameters),
        lambda: trainer.train_minibatch({x: images}),
        lambda: convolution.W.set_value(noise(4, 2, 3, 3)),
        lambda: C.assign(convolution.b, convolution.b + 1).eval(),
    ]
    seen = [on_both_paths(lambda: z.eval({x: images}))]
    for change in changes:
        change()
        seen.append(on_both_paths(lambda: z.eval({x: images})))
        assert not np.allclose(*seen[-2:])


@pytest.mark.parametrize("backwards", [False, True])
def test_lstm(backwards):
    x = C.sequence.input_variable(3, needs_gradient=True)
    z = randomized(Recurrence(LSTM(4), go_backwards=backwards, initial_state=C.parameter(4))(x))
    assert fused_ops(z) == ["FusedLSTM"]
    check(z, {x: SEQUENCES})


def test_an_lstm_written_by_hand_with_other_gate_order_is_fused():
    w, r, b = C.parameter((3, 8)), C.parameter((2, 8)), C.parameter(8)

    def step(h, c, frame):
        gates = C.times(h, r) + (C.times(frame, w) + b)
        c = C.tanh(gates[6:]) * C.sigmoid(gates[2:4]) + c * C.sigmoid(gates[4:6])
        return C.tanh(c) * C.sigmoid(gates[:2]), c

    x = C.sequence.input_variable(3)
    z = randomized(Recurrence(step)(x))
    assert fused_ops(z) == ["FusedLSTM"]
    check(z, {x: SEQUENCES})


@pytest.mark.parametrize("bias", [False, True])
def test_an_lstm_with_weights_for_each_gate_and_two_inputs_is_fused(bias):
    x = C.sequence.input_variable(3, needs_gradient=True)
    other, h, c = C.sin(x[:2]), C.placeholder(4, x.dynamic_axes), C.placeholder(4, x.dynamic_axes)

    def drive(*sources):
        products = [C.times(source, C.parameter((*source.shape, 4))) for source in sources]
        return sum(products[1:], products[0] + C.parameter(4) if bias else products[0])

    memory = C.sigmoid(drive(h)) * c + C.sigmoid(drive(x, h, other)) * C.tanh(drive(x, x, h))
    z = C.sigmoid(drive(other, h)) * C.tanh(memory)
    z.replace_placeholders({h: C.sequence.past_value(z).output, c: C.sequence.past_value(memory).output})
    for index, parameter in enumerate(z.parameters):
        parameter.value = noise(index + 1, *parameter.shape)[0]
    assert "FusedLSTM" in fused_ops(z)
    check(z, {x: SEQUENCES})


def test_a_stabilized_lstm_is_fused_and_trains_its_stabilizers():
    x = C.sequence.input_variable(3, needs_gradient=True)
    z = randomized(Recurrence(LSTM(4, enable_self_stabilization=True))(x))
    assert "FusedLSTM" in fused_ops(z)
    check(z, {x: SEQUENCES})


@pytest.mark.parametrize("options", [{"use_peepholes": True}, {"activation": C.relu}, {"cell_shape": 5}])
def test_other_cells_are_not_taken_for_an_lstm(options):
    assert "FusedLSTM" not in fused_ops(Recurrence(LSTM(4, **options))(C.sequence.input_variable(3)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("cell", [lambda: LSTM(40, 33, use_peepholes=True), lambda: C.layers.GRU(35)])
def test_a_stepwise_loop_takes_each_weights_gradient_in_one_product(cell, dtype, monkeypatch):
    products, product = [], matmul.transposed_product
    monkeypatch.setattr(matmul, "transposed_product", lambda x, y: products.append(len(x)) or product(x, y))
    monkeypatch.setattr(matmul, "_LEAST_PACKED", 1)
    with C.default_options(dtype=dtype):
        x = C.sequence.input_variable(3, needs_gradient=True)
        z = Recurrence(cell(), go_backwards=True)(x)
    check(z, {x: [noise(length, 3, dtype=dtype) for length in (17, 3, 20)]})
    assert products[-2:] == [40, 40]


def test_a_frozen_weight_in_a_loop_passes_the_gradient_on(monkeypatch):
    monkeypatch.setattr(matmul, "_LEAST_PACKED", 1)
    x = C.sequence.input_variable(3, needs_gradient=True)
    check(Recurrence(C.layers.GRU(32))(x).clone("freeze", {x: x}), {x: [noise(18, 3), noise(2, 3)]})


def test_slices_that_overlap_or_leave_a_gap_in_a_loop():
    x, weight = C.sequence.input_variable(2, needs_gradient=True), C.parameter(init=noise(2, 6))
    for first, second in (slice(0, 2), slice(1, 3)), (slice(0, 2), slice(4, 6)), (slice(-2, None), slice(0, 2)):
        z = Recurrence(gated(weight, first, second))(x)
        check(z, {x: [noise(4, 2), noise(2, 2)]})


def gated(weight, first, second):
    def step(h, frame):
        drive = C.times(h, weight)
        return C.tanh(drive[first] * drive[second] + frame)

    return step


def test_carried_state_is_that_from_before_the_weights_changed():
    x, results = C.sequence.input_variable(3), []
    z = Recurrence(LSTM(4))(x)
    for path in "interpreter", "tuned":
        with on_path(path):
            randomized(z).eval(SEQUENCES)
            z.parameters[0].value = z.parameters[0].value + 1
            results.append(z.eval((SEQUENCES[::-1], [False, True, False, False])))
    assert_close(*results)


def test_a_few_frames_skip_the_fused_lstm_and_hand_their_state_on(monkeypatch):
    calls, padded = [], lstm.run_lstm
    monkeypatch.setattr(lstm, "run_lstm", lambda *arguments: calls.append(arguments[1]) or padded(*arguments))
    x, frames = C.sequence.input_variable(3), noise(2, 12, 3)
    z = Recurrence(LSTM(200))(x)

    def in_pieces():
        pieces = [z.eval((frames[:, a:b], [a == 0] * 2)) for a, b in itertools.pairwise([0, 1, 10, 11, 12])]
        return np.concatenate(pieces, 1)

    joined = on_both_paths(in_pieces)
    assert [len(counts) for counts in calls] == [9]
    assert_close(joined, np.array(z.eval(frames)))


def test_last_frame_and_sequence_sum():
    x = C.sequence.input_variable(3, needs_gradient=True)
    z = Fold(C.plus)(x) - C.sequence.reduce_sum(x) + 1
    assert {"LastFrame", "ReduceSequences"} <= set(fused_ops(z))
    assert_close(check(z, {x: SEQUENCES}), np.ones((4, 3)))
