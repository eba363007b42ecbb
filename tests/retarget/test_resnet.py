import numpy as np
import pytest
import torch
from torch import nn

from recntk.retarget import resnet, retarget
from tests.helpers import assert_close, noise


class Unit(nn.Module):
    def __init__(self, before, width):
        super().__init__()
        stride = width // before
        self.conv1, self.bn1 = nn.Conv2d(before, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        shrinking = [nn.Conv2d(before, width, 1, stride, bias=False), nn.BatchNorm2d(width)]
        self.downsample = nn.Sequential(*shrinking * (stride > 1))

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


@pytest.fixture(scope="module")
def twin():
    """ResNet-18 at a sixteenth of its width, with random statistics."""
    torch.manual_seed(0)
    parts = {"conv1": nn.Conv2d(3, 4, 7, 2, 3, bias=False), "bn1": nn.BatchNorm2d(4), "act": nn.ReLU()}
    parts["maxpool"] = nn.MaxPool2d(3, 2, 1)
    for stage, (before, width) in enumerate([(4, 4), (4, 8), (8, 16), (16, 32)], 1):
        parts[f"layer{stage}"] = nn.Sequential(Unit(before, width), Unit(width, width))
    parts |= {"pool": nn.AdaptiveAvgPool2d(1), "flat": nn.Flatten(), "fc": nn.Linear(32, 5)}
    net = nn.Sequential()
    for name, part in parts.items():
        net.add_module(name, part)
    for name, values in net.state_dict().items():
        if values.ndim == 1:
            values.uniform_(*(0.3, 0.9) if name.endswith(("var", "weight")) else (-0.2, 0.2))
    return net.eval()


def weights_of(net):
    return {name: values.numpy() for name, values in net.state_dict().items()}


@pytest.mark.parametrize("size", [(64, 64), (45, 38)])
def test_the_graph_computes_what_pytorch_does(twin, size):
    x = 5 * noise(2, 3, *size)
    assert_close(resnet.resnet18(weights_of(twin), *size).eval(x), twin(torch.tensor(x)).detach().numpy())


def test_the_name_stands_for_the_fetched_weights(twin, photos, monkeypatch):
    monkeypatch.setattr(resnet, "fetch_weights", lambda: weights_of(twin))
    result = retarget("resnet18", photos, size=(24, 32), check=False)
    assert (result.cut.shape, result.preprocessing.channels, result.report.accuracy) == ((32,), "RGB", 1)
    x = noise(2, 3, 24, 32)
    features = result.features.eval(x)
    assert_close(features, np.asarray(twin[:-1](torch.tensor(x)).detach()))
