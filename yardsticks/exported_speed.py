"""Times the modules that `to_torch` makes beside the same networks written by hand, and prints the ratios.

    python yardsticks/exported_speed.py [--seconds 6] [--cpu-time]

Both get the same tensors and take turns; a figure is the median of their calls. A step is forward and backward.
"""

import argparse
import statistics
import time

import torch
import torch.nn.functional as F
from torch import nn

import cntk as C
from recntk import to_torch

L = C.layers
STAGES = [(16, 1), (16, 1), (16, 1), (32, 2), (32, 1), (32, 1), (64, 2), (64, 1), (64, 1)]
WORDS, WIDTH, UNITS, TAGS = 943, 150, 300, 129


def cntk_resnet(image):
    def conv(x, filters, window, stride=1):
        convolved = L.Convolution2D(window, filters, pad=True, strides=stride, bias=False)(x)
        return L.BatchNormalization(map_rank=1)(convolved)

    x = C.relu(conv(image, 16, 3))
    for filters, stride in STAGES:
        y = conv(C.relu(conv(x, filters, 3, stride)), filters, 3)
        x = C.relu(y + (x if stride == 1 else conv(x, filters, 1, stride)))
    return L.Dense(10)(L.GlobalAveragePooling()(x))


def conv_bn(inputs, filters, window, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, filters, window, stride, window // 2, bias=False), nn.BatchNorm2d(filters))


class Residual(nn.Module):
    def __init__(self, filters, stride):
        super().__init__()
        self.first, self.second = conv_bn(filters // stride, filters, 3, stride), conv_bn(filters, filters, 3)
        self.shortcut = nn.Identity() if stride == 1 else conv_bn(filters // stride, filters, 1, stride)

    def forward(self, x):
        return F.relu(self.second(F.relu(self.first(x))) + self.shortcut(x))


def torch_resnet():
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)
    return nn.Sequential(conv_bn(3, 16, 3), nn.ReLU(), *(Residual(*stage) for stage in STAGES), *head)


def cntk_tagger(ways):
    x = L.Embedding(WIDTH)(C.sequence.input_variable(WORDS, is_sparse=True))
    states = [L.Recurrence(L.LSTM(UNITS), go_backwards=bool(way))(x) for way in range(ways)]
    return L.Dense(TAGS)(C.splice(*states) if ways == 2 else states[0])


class Tagger(nn.Module):
    """One direction needs no packing, and is quicker without."""

    def __init__(self, ways):
        super().__init__()
        self.embed, self.tags = nn.Embedding(WORDS, WIDTH), nn.Linear(ways * UNITS, TAGS)
        self.lstm = nn.LSTM(WIDTH, UNITS, batch_first=True, bidirectional=ways == 2)

    def forward(self, words, lengths):
        x = self.embed(words)
        if not self.lstm.bidirectional:
            return self.tags(self.lstm(x)[0])
        x = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        return self.tags(nn.utils.rnn.pad_packed_sequence(self.lstm(x)[0], batch_first=True)[0])


def medians(modules, inputs, keywords, training, options):
    clock, times = time.process_time if options.cpu_time else time.perf_counter, [[], []]
    deadline = time.perf_counter() + options.seconds
    while len(times[1]) < 4 or time.perf_counter() < deadline:
        for module, own in zip(modules, times):
            module.train(training).zero_grad()
            began = clock()
            with torch.set_grad_enabled(training):
                scores = module(inputs, **keywords)
                if training:
                    scores.square().mean().backward()
            own.append(clock() - began)
    return [statistics.median(own[1:]) for own in times]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=6, help="for each line")
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time, as on a busy machine")
    options = parser.parse_args()
    torch.manual_seed(0)
    images, words = torch.rand(32, 3, 32, 32), torch.randint(WORDS, (32, 24))
    lengths = {"lengths": torch.cat([torch.tensor([24]), torch.randint(8, 25, (31,))])}
    jobs = [
        ("ResNet-20", cntk_resnet(C.input_variable((3, 32, 32))), torch_resnet(), images, {}),
        (
            "ResNet-20 with a sequence axis",
            cntk_resnet(C.sequence.input_variable((3, 32, 32))),
            torch_resnet(),
            images,
            {},
        ),
        ("LSTM tagger", cntk_tagger(1), Tagger(1), words, lengths),
        ("bidirectional tagger", cntk_tagger(2), Tagger(2), words, lengths),
    ]
    ratios = []
    for name, model, by_hand, inputs, keywords in jobs:
        modules = to_torch(model), by_hand
        for training in False, True:
            exported, written = medians(modules, inputs, keywords, training, options)
            ratios.append(exported / written)
            line = "{:32}{:10}exported {:7.2f} ms, by hand {:7.2f} ms: {:.2f}x"
            print(line.format(name, "step" if training else "evaluate", 1e3 * exported, 1e3 * written, ratios[-1]))
    print("exported modules take at most {:.2f} times as long as hand-written ones".format(max(ratios)))


if __name__ == "__main__":
    main()
