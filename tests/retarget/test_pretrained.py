import numpy as np
import pytest
import torch
from torch import nn

from recntk.retarget import pretrained, retarget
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


def mobile_twin(x):
    """MobileNetV3-Small at a few channels: its random weights by name, and its scores for `x`."""
    torch.manual_seed(0)
    weights, f = {}, nn.functional

    def made(name, *shape, low=-0.5, high=0.5):
        weights[name] = torch.empty(shape).uniform_(low, high).numpy()
        return torch.from_numpy(weights[name])

    def conv(x, name, width, window=1, stride=1, groups=1, norm=None):
        kernel = made(f"{name}.weight", width, x.shape[1] // groups, window, window)
        x = f.conv2d(x, kernel, None if norm else made(f"{name}.bias", width), stride, window // 2, groups=groups)
        parts = {"running_mean": -0.5, "running_var": 0.1, "weight": 0.2, "bias": 0} if norm else {}
        return f.batch_norm(x, *(made(f"{norm}.{key}", width, low=low) for key, low in parts.items())) if norm else x

    x = f.hardswish(conv(x, "conv_stem", 4, 3, 2, norm="bn1"))
    for block in "0.0", "1.0", "1.1", "2.0", "2.1", "2.2", "3.0", "3.1", "4.0", "4.1", "4.2":
        name, stage, stride = f"blocks.{block}", int(block[0]), 2 if block in ("0.0", "1.0", "2.0", "4.0") else 1
        act, y = f.relu if stage < 2 else f.hardswish, x
        if stage:
            y = act(conv(y, f"{name}.conv_pw", 8, norm=f"{name}.bn1"))
        wide, norms = y.shape[1], (f"{name}.bn{number + bool(stage)}" for number in (1, 2))
        y = act(conv(y, f"{name}.conv_dw", wide, 3 if stage < 2 else 5, stride, wide, next(norms)))
        if stage != 1:
            squeezed = conv(y.mean((2, 3), keepdim=True), f"{name}.se.conv_reduce", 2).relu()
            y = y * f.hardsigmoid(conv(squeezed, f"{name}.se.conv_expand", wide))
        y = conv(y, f"{name}.conv_pwl" if stage else f"{name}.conv_pw", 4 + stage, norm=next(norms))
        x = y if block.endswith("0") else x + y
    x = f.hardswish(conv(x, "blocks.5.0.conv", 9, norm="blocks.5.0.bn1")).mean((2, 3), keepdim=True)
    x = f.hardswish(conv(x, "conv_head", 6)).flatten(1)
    return weights, f.linear(x, made("classifier.weight", 5, 6), made("classifier.bias", 5)).numpy()


def test_mobilenet_computes_what_pytorch_does():
    x = 5 * noise(2, 3, 45, 38)
    weights, expected = mobile_twin(torch.tensor(x))
    assert_close(pretrained.Pretrained("mobilenet", weights).network(45, 38).eval(x), expected, 1e-5)


def weights_of(net):
    return {name: values.numpy() for name, values in net.state_dict().items()}


@pytest.mark.parametrize("size", [(64, 64), (45, 38)])
def test_the_graph_computes_what_pytorch_does(twin, size):
    x = 5 * noise(2, 3, *size)
    assert_close(
        pretrained.Pretrained("resnet18", weights_of(twin)).network(*size).eval(x),
        twin(torch.tensor(x)).detach().numpy(),
    )


def test_the_name_stands_for_the_fetched_weights(twin, photos, monkeypatch):
    monkeypatch.setattr(pretrained, "fetch_weights", lambda name: weights_of(twin))
    result = retarget("resnet18", photos, size=(24, 32), check=False)
    assert (result.cut.shape, result.preprocessing.channels, result.report.accuracy) == ((32,), "RGB", 1)
    x = noise(2, 3, 24, 32)
    features = result.features.eval(x)
    assert_close(features, np.asarray(twin[:-1](torch.tensor(x)).detach()))
