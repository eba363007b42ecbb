"""Modules as their users meet them: layers and names, the call, training, and the way back."""

import copy
import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import cntk as C
from cntk.ops._build import apply
from recntk import from_torch, to_torch
from recntk.check import CheckFailed
from recntk.pytorch.rules import elementwise
from tests.helpers import Scaled, assert_close, noise
from tests.pytorch.agreement import assert_agrees, made

L = C.layers
LENGTHS = [4, 1, 3]


def resnet(blocks=3, size=8):
    def conv(x, filters, window=3, strides=1):
        convolved = L.Convolution2D(window, filters, pad=True, strides=strides, bias=False)(x)
        return L.BatchNormalization(map_rank=1)(convolved)

    x = C.relu(conv(C.input_variable((3, size, size), name="image"), 16))
    for filters in 16, 32, 64:
        for at in range(blocks):
            strides = 2 if at == 0 and filters > 16 else 1
            y = conv(C.relu(conv(x, filters, strides=strides)), filters)
            x = C.relu(y + (x if strides == 1 else conv(x, filters, 1, 2)))
    return L.Dense(10, name="scores")(L.GlobalAveragePooling()(x))


def tagger(**options):
    layers = [L.Embedding(4, name="embed"), L.Recurrence(L.LSTM(5, name="lstm", **options)), L.Dense(3, name="tags")]
    return L.Sequential(layers)(C.sequence.input_variable(7, is_sparse=True, name="words"))


def sequences(size):
    return np.split(noise(sum(LENGTHS), size), np.cumsum(LENGTHS)[:-1])


def kinds(module):
    return [type(child).__name__ for child in module.children()]


def test_a_resnet_has_a_class_for_each_kind_of_block_and_is_short():
    translation, module = made(resnet())
    blocks = [f"ResidualBlock{kind}" for kind in "111211211"]
    assert kinds(module) == ["Conv2d", "BatchNorm2d", *blocks, "Linear"]
    assert kinds(module.block1) == ["Conv2d", "BatchNorm2d"] * 2 and module.scores.out_features == 10
    assert "ResidualBlock2(16, 32)" in translation.source and len(translation.source.splitlines()) < 90


def test_a_tagger_takes_one_hot_vectors_or_indices():
    module, words = to_torch(tagger()), torch.tensor([[1, 6, 0], [2, 2, 5]])
    assert {name: type(x) for name, x in module.named_children()} == {
        "embed": nn.Embedding,
        "lstm": nn.LSTM,
        "tags": nn.Linear,
    }
    hot = nn.functional.one_hot(words, 7)
    for same in hot, hot.float():
        torch.testing.assert_close(module(same), module(words, lengths=torch.tensor([3, 3])))


def cudnn_gru(x):
    """A GRU whose reset gate acts after the product, as ONNX and Paddle models have it."""
    drive, back = L.Dense(9, init_bias=0.2)(x), L.Dense(9, init_bias=0.3)

    def step(h, drive):
        state = back(h)
        reset, update = (C.sigmoid(drive[at : at + 3] + state[at : at + 3]) for at in (0, 3))
        return (1 - update) * C.tanh(drive[6:9] + reset * state[6:9]) + update * h

    return L.Recurrence(step, initial_state=C.constant(0, 3))(drive)


def encoder_and_decoder(x):
    h, c = L.Fold(L.LSTM(3), go_backwards=True, return_full_state=True)(x).outputs
    return L.RecurrenceFrom(L.LSTM(3))(h, c, x)


RECURRENT = {
    "stabilized": (L.Recurrence, lambda: L.LSTM(3, enable_self_stabilization=True), ["LSTM"]),
    "peepholes": (L.Recurrence, lambda: L.LSTM(3, use_peepholes=True), ["Linear", "LSTMCell"]),
    "gru": (L.Recurrence, lambda: L.GRU(3), ["Linear", "GRUCell"]),
    "relu": (L.Fold, lambda: L.RNNStep(3, activation=C.relu), ["RNN"]),
    "cudnn_gru": (lambda _: cudnn_gru, list, ["GRU"]),
    "encoder": (lambda _: encoder_and_decoder, list, ["LSTM", "LSTM"]),
    "stack": (
        lambda _: lambda x: C.optimized_rnnstack(x, C.parameter((-1, -1), C.normal(1)), 3, 2, True),
        list,
        ["LSTM"],
    ),
}


@pytest.mark.parametrize("name", RECURRENT)
def test_recurrent_layers_are_used_where_exact_and_their_weights_come_back(name):
    wrap, cell, expected = RECURRENT[name]
    model, data = wrap(cell())(C.sequence.input_variable(2)), sequences(2)
    assert_agrees(model, {model.arguments[0]: data})
    module = to_torch(model)
    assert kinds(module) == expected
    for parameter in module.parameters():
        parameter.data += torch.randn_like(parameter) / 5
    assert from_torch(module, model) is model
    for frames in data:
        assert_close(model.eval([frames])[0], module(torch.from_numpy(frames)[None]).detach().numpy()[0])


def test_training_moves_statistics_that_come_back_and_leaves_the_source_alone():
    model, images = resnet(blocks=1), noise(4, 3, 8, 8)
    before, module = model.eval(images), to_torch(model)
    assert not module.training
    module.train()(torch.from_numpy(images)).square().mean().backward()
    for parameter in module.parameters():
        parameter.data -= parameter.grad / 10
    assert_close(model.eval(images), before)
    wrapped = {f"module.{name}": tensor for name, tensor in module.state_dict().items()}
    after = from_torch(wrapped, model).eval(images)
    assert_close(after, module.eval()(torch.from_numpy(images)).detach().numpy(), 1e-4)
    assert np.abs(after - before).max() > 0.01


def test_weights_of_another_model_change_nothing():
    model = L.Dense(3)(C.input_variable(2))
    before = model.W.value
    with pytest.raises(
        ValueError, match=r"'linear.weight' they have the shape \(4, 2\), and it has the shape \(3, 2\)"
    ):
        from_torch(to_torch(L.Dense(4)(C.input_variable(2))), model)
    assert_close(model.W.value, before, 0)


def test_tied_weights_stay_one_and_frozen_ones_stay_frozen():
    x, tied, twice = C.input_variable(4), C.parameter(init=noise(4, 3), name="tied"), L.Dense(3, name="twice")
    frozen = L.Dense(4, name="frozen")(x).clone("freeze", {x: x})
    model = C.times_transpose(twice(C.tanh(twice(C.times(frozen, tied)))), tied)
    assert_agrees(model, {x: noise(2, 4)})
    trained = {name: x.requires_grad for name, x in to_torch(model).named_parameters()}
    assert trained == {
        "tied": True,
        "frozen.weight": False,
        "frozen.bias": False,
        "twice.weight": True,
        "twice.bias": True,
    }


def test_a_square_weight_and_its_transpose_are_not_one_layer():
    x, weight = C.input_variable(3), C.parameter(init=noise(3, 3))
    assert_agrees(C.times_transpose(C.tanh(C.times(x, weight)), weight), {x: noise(2, 3)})


def test_an_encoder_that_is_applied_twice_is_one_layer():
    encode, (a, b) = L.Fold(L.LSTM(3)), (C.sequence.input_variable(2, sequence_axis=C.Axis(name)) for name in "ab")
    model = C.cosine_distance(encode(a), encode(b))
    assert_agrees(model, {a: sequences(2), b: sequences(2)[::-1]})
    assert kinds(to_torch(model)) == ["LSTM"]


def test_an_argument_that_a_block_does_not_read_is_still_taken():
    model = C.BlockFunction("Pair", "pair")(lambda a, b: (C.tanh(a), b * 2))(C.input_variable(2), C.input_variable(2))
    x = torch.rand(1, 2)
    torch.testing.assert_close(to_torch(C.combine([model.outputs[0]]))(x, x), x.tanh())


def test_weights_come_back_from_a_module_without_the_criteria():
    x, labels = C.input_variable(2), C.input_variable(3)
    z = L.Dense(3, name="z")(x)
    model, module = C.squared_error(z, labels * C.constant([1, 2, 3])), to_torch(z)
    module.z.bias.data += 1
    assert_close(from_torch(module, model).z.b.value, np.ones(3, np.float32))


@pytest.mark.parametrize("labels_first", [False, True])
def test_criteria_come_only_with_labels(labels_first):
    x, labels = C.input_variable(2, name="x"), C.input_variable(3, name="y")
    z = L.Dense(3)(x)
    model = C.combine([C.squared_error(labels, z) if labels_first else C.squared_error(z, labels), z])
    data, module = {x: noise(5, 2), labels: noise(5, 3)}, to_torch(model)
    assert (model.arguments[0] == labels) == labels_first
    loss, scores = module(*(torch.from_numpy(data[argument]) for argument in model.arguments))
    assert_close(loss.detach().numpy(), model.eval(data)[model.outputs[0]])
    for alone in module(torch.from_numpy(data[x])), module(x=torch.from_numpy(data[x])):
        torch.testing.assert_close(alone, scores)


@pytest.mark.parametrize("top", [[], [2]])
def test_scores_that_are_nan_count_as_errors(top):
    x, labels = C.input_variable(3), C.input_variable(3)
    data = {x: np.float32([[np.nan] * 3, [3, 2, 1]]), labels: np.float32([[1, 0, 0]] * 2)}
    assert_agrees(apply("ClassificationError", [x, labels, *top]), data)


def test_nan_is_found_by_comparing_with_itself():
    x = C.input_variable(2)
    assert_agrees(C.element_select(C.equal(x, x), x, 3) + C.not_equal(x, x), {x: np.float32([[np.nan, 1]])})


def test_a_free_axis_of_size_one_is_reshaped_away():
    x = C.input_variable(3)
    assert_agrees(C.reshape(C.unpack_batch(x), (1, 1, 3)), {x: noise(1, 3)})


def test_criteria_that_pytorch_lacks_are_left_out():
    x, labels = C.sequence.input_variable(2), C.sequence.input_variable(3)
    with pytest.warns(UserWarning, match="takes no labels.*EditDistanceError"):
        module = to_torch(C.edit_distance_error(L.Dense(3)(x), labels))
    assert module(torch.ones(1, 4, 2)).shape == (1, 4, 3)


def test_a_model_of_single_frames_takes_a_plain_batch_and_never_counts_padding():
    x = C.sequence.input_variable((2, 4, 4))
    module = to_torch(L.BatchNormalization(map_rank=1)(L.Convolution2D(3, 2)(x))).train()
    padded = torch.randn(2, 3, 2, 4, 4)
    padded[1, 1:] = torch.nan
    result = module(padded, lengths=torch.tensor([3, 1])).flatten(0, 1)
    torch.testing.assert_close(result[:4], module(padded.flatten(0, 1)[:4]))


def test_one_error_lists_all_that_cannot_be_written():
    x, kept = C.input_variable(2), C.constant(0, 2)
    model = C.user_function(Scaled(x, 2)) + C.assign(kept, kept + 1) + C.assign(C.constant(0, 2), kept)
    with pytest.raises(ValueError, match=r"cannot be written in PyTorch: Assign \(2\), \S+Scaled \(1\)\."):
        to_torch(model)


def test_a_wrong_translation_is_caught(monkeypatch):
    monkeypatch.setitem(elementwise._UNARY, "Tanh", "torch.sin({})")
    with pytest.raises(CheckFailed, match="off by"):
        to_torch(C.tanh(C.input_variable(3)))


def test_a_module_is_copied_pickled_and_cast():
    state, words = torch.get_rng_state(), torch.eye(7)[None]
    module, saved = to_torch(tagger(use_peepholes=True)), io.BytesIO()
    assert torch.equal(torch.get_rng_state(), state)
    torch.save(module, saved)
    sys.modules.pop(type(module).__module__)
    for twin in (
        copy.deepcopy(module),
        pickle.loads(pickle.dumps(module)),
        torch.load(io.BytesIO(saved.getvalue()), weights_only=False),
    ):
        torch.testing.assert_close(twin.double()(words.double()), module(words).double(), atol=1e-6, rtol=0)


def test_importing_recntk_loads_no_pytorch():
    subprocess.run([sys.executable, "-c", "import recntk, sys; assert 'torch' not in sys.modules"], check=True)


@pytest.mark.slow
def test_export_with_a_free_batch_size():
    module, images = to_torch(resnet(blocks=2)), torch.randn(5, 3, 8, 8)
    program = torch.export.export(module, (images[:2],), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    torch.testing.assert_close(program.module()(images), module(images))


@pytest.mark.slow
def test_export_with_lengths():
    x = L.BatchNormalization()(L.Dense(3)(C.sequence.input_variable(2)))
    module, padded = to_torch(C.sequence.last(x + C.sequence.future_value(x))), torch.randn(2, 4, 2)
    program, lengths = torch.export.export(module, (padded,), {"lengths": torch.tensor([4, 2])}), torch.tensor([1, 3])
    torch.testing.assert_close(program.module()(padded, lengths=lengths), module(padded, lengths=lengths))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
def test_distributed_data_parallel_finds_no_unused_weight(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        module = nn.parallel.DistributedDataParallel(to_torch(tagger(enable_self_stabilization=True)).train())
        for _ in range(2):
            module(torch.eye(7)[None], lengths=torch.tensor([5])).sum().backward()
        assert all(parameter.grad.any() for parameter in module.parameters())
    finally:
        torch.distributed.destroy_process_group()
