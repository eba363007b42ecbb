"""Networks from PyTorch import, match, train, and save as CNTK files."""

import numpy as np
import pytest
import torch
from torch import nn

import cntk as C
from cntk._lower.lowering import lower
from cntk._runtime.fusion import fuse
from cntk._runtime.kernel import Context
from tests.helpers import assert_close, noise, on_both_paths
from tests.onnx_import.networks import Encoder, Mobile, Reader, exported, resnet18


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def imported(network, data, example_size=1, **options):
    z = C.load_model(exported(network, torch.tensor(data[:example_size]), **options))
    assert_close(z.eval(data.astype(np.float32)), network(torch.tensor(data)).detach().numpy())
    return z


def fused_ops(z):
    program = fuse(lower(z.outputs), Context(C.cpu(), False, True, {}), lambda loop: False)
    return [instruction.op for instruction in program.instructions()]


def fine_tune(z, data):
    """Every parameter must move, and the loss must fall."""
    labels, before = C.input_variable(z.shape), [parameter.value for parameter in z.parameters]
    loss = C.cross_entropy_with_softmax(z, labels)
    trainer = C.Trainer(z, loss, C.adam(z.parameters, C.learning_parameter_schedule(0.05), 0.9))
    feed, losses = {z.arguments[0]: data, labels: np.eye(len(data), z.shape[0], dtype=np.float32)}, []
    for _ in range(12):
        trainer.train_minibatch(feed)
        losses.append(trainer.previous_minibatch_loss_average)
    assert losses[-1] < losses[0]
    assert all((parameter.value != old).any() for parameter, old in zip(z.parameters, before, strict=True))


@pytest.mark.parametrize("options", [{}, {"free": {0: "n"}, "opset": 9, "do_constant_folding": False}])
def test_resnet(options, tmp_path):
    data = noise(3, 3, 32, 32)
    z = imported(resnet18(width=4, classes=3), data, **options)
    assert sum(op in ("ImageConvolution", "WholeConvolution") for op in fused_ops(z)) == 20
    z.save(tmp_path / "model")
    assert_close(C.load_model(tmp_path / "model").eval(data), z.eval(data))
    fine_tune(z.clone("clone"), data)


def test_a_classifier_for_images_of_any_size():
    z = imported(Mobile(), noise(2, 3, 20, 12), free={0: "n", 2: "h", 3: "w"}, opset=11)
    assert z.arguments[0].shape == (3, C.FreeDimension, C.FreeDimension)
    assert z.eval(noise(1, 3, 9, 31)).shape == (1, 3)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize("batch_first", [True, False])
def test_recurrences_take_sequences_of_different_lengths(kind, batch_first):
    network = Reader(kind, num_layers=2, bidirectional=True, batch_first=batch_first)
    z = C.load_model(exported(network, torch.zeros(1, 1, 4), free={0: "a", 1: "b"}))
    sequences = [noise(length, 4) for length in (3, 6, 1)]
    alone = [network(torch.tensor(each).unsqueeze(0 if batch_first else 1))[0].detach().numpy() for each in sequences]
    assert_close(z.eval(sequences), np.stack(alone))
    assert fused_ops(z).count("FusedLSTM") == 4 * (kind is nn.LSTM)


def test_an_lstm_that_cntk_saved_is_fused_again(tmp_path):
    z = C.layers.Recurrence(C.layers.LSTM(3), initial_state=0.2)(C.sequence.input_variable(4))
    z.save(tmp_path / "model.onnx", format=C.ModelFormat.ONNX)
    assert "FusedLSTM" in fused_ops(C.load_model(tmp_path / "model.onnx"))


def test_an_lstm_has_the_gradients_of_its_source_and_trains():
    network, data = Reader(nn.LSTM, batch_first=True), noise(3, 6, 4)
    z = imported(network, data)
    network(torch.tensor(data)).sum().backward()
    (bias,) = (parameter for parameter in z.parameters if parameter.shape == (20,))
    gradient = on_both_paths(lambda: z.grad({z.arguments[0]: data}, [bias]))
    assert_close(gradient.reshape(4, 5), network.cell.bias_ih_l0.grad.numpy().reshape(4, 5)[[0, 3, 1, 2]])
    fine_tune(z, data)


@pytest.mark.parametrize("options", [{}, {"example_size": 2, "free": {0: "n"}}])
def test_a_transformer(options):
    network, words = Encoder(), np.arange(18).reshape(3, 6) % 11
    z = imported(network, words, **options)
    fine_tune(z, words.astype(np.float32))
