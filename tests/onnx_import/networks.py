"""Small PyTorch networks of the usual kinds, and their export."""

import io
import warnings

import torch
from torch import nn


def exported(network, *examples, free=None, opset=17, **options):
    """The ONNX file's content. `free` names the axes of each input that may vary."""
    file, names = io.BytesIO(), [f"x{index}" for index in range(len(examples))]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        options["dynamic_axes"] = free and dict.fromkeys(names, free)
        torch.onnx.export(
            network.eval(), examples, file, input_names=names, opset_version=opset, dynamo=False, **options
        )
    return file.getvalue()


def normalized_convolution(given, made, window, stride=1, groups=1):
    norm = nn.BatchNorm2d(made)
    for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        nn.init.uniform_(values, 0.5, 1.5)
    return nn.Sequential(nn.Conv2d(given, made, window, stride, window // 2, groups=groups, bias=False), norm)


class Residual(nn.Module):
    def __init__(self, given, made):
        super().__init__()
        stride = 1 if given == made else 2
        self.first, self.second = normalized_convolution(given, made, 3, stride), normalized_convolution(made, made, 3)
        self.shortcut = nn.Identity() if given == made else normalized_convolution(given, made, 1, stride)

    def forward(self, x):
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()


def resnet18(width=64, classes=1000):
    widths = [width] + [width * 2 ** (index // 2) for index in range(8)]
    stem = [normalized_convolution(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], classes)]
    return nn.Sequential(*stem, *map(Residual, widths, widths[1:]), *head)


class Mobile(nn.Module):
    """Depthwise convolution, hard-swish, and squeeze and excitation."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            normalized_convolution(3, 8, 3, 2), nn.Hardswish(), normalized_convolution(8, 8, 5, (2, 1), 8), nn.ReLU6()
        )
        self.excite = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 2, 1), nn.ReLU(), nn.Conv2d(2, 8, 1))
        self.head = nn.Linear(8, 3)

    def forward(self, x):
        x = self.body(x)
        x = nn.functional.adaptive_avg_pool2d(x * nn.functional.hardsigmoid(self.excite(x)), 1)
        return self.head(x.view(x.size(0), -1)).softmax(1)


class Reader(nn.Module):
    """A recurrence, with a class for its last step."""

    def __init__(self, kind, **options):
        super().__init__()
        self.cell = kind(4, 5, **options)
        self.head = nn.Linear(5 * (1 + self.cell.bidirectional), 3)

    def forward(self, x):
        frames = self.cell(x)[0]
        return self.head(frames[:, -1] if self.cell.batch_first else frames[-1])


class Encoder(nn.Module):
    """A transformer over word numbers."""

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(11, 8), nn.Embedding(16, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True)

    def forward(self, words):
        return self.layer(self.words(words) + self.places(torch.arange(words.size(1)))).mean(1)
