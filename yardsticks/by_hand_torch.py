"""The models of workloads.py as a good PyTorch user would write them: channels last, fused LSTM and fused updates.

Each step takes the same NumPy data as ours, computes the loss and the error, and reads the loss back.
"""

import itertools

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from workloads import dense, image_batches, tagged_batches, text_batches

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def tensor(array):
    return torch.as_tensor(array).to(DEVICE)


def images(array):
    return tensor(array).contiguous(memory_format=torch.channels_last) if array.ndim == 4 else tensor(array)


def training(model, scores_and_labels, batches):
    model.to(DEVICE, memory_format=torch.channels_last)
    sparse = [layer.weight for layer in model.modules() if isinstance(layer, nn.Embedding)]
    optimizers = [
        torch.optim.SGD([p for p in model.parameters() if not any(p is s for s in sparse)], 1e-3, 0.9, fused=True)
    ]
    # With momentum, PyTorch's sparse update grows to every row ever seen; without, it costs only the rows touched.
    optimizers += [torch.optim.SGD(sparse, 0.01)] if sparse else []
    batches = itertools.cycle(batches)

    def step():
        scores, labels = scores_and_labels(*next(batches))
        loss, _error = F.cross_entropy(scores, labels), (scores.argmax(1) != labels.argmax(1)).sum()
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        assert np.isfinite(loss.item())

    return step


def classifier(model, shape, batch, classes=10):
    return training(model, lambda x, y: (model(images(x)), tensor(y)), image_batches(shape, batch, classes))


def tagger(recurrence, width, inputs, classes, batch, longest):
    """Padding beats packed sequences on a CPU, as only padded data takes the fused kernel."""
    head = nn.Linear(width, classes)

    def scores_and_labels(xs, ys):
        states = recurrence(tensor(pad_sequence([torch.from_numpy(x) for x in xs])))[0]
        real = tensor(np.arange(len(states)) < np.array([len(x) for x in xs])[:, None])
        return head(states.transpose(0, 1)[real]), tensor(np.concatenate(ys))

    return training(
        nn.ModuleList([recurrence, head]), scores_and_labels, tagged_batches(inputs, classes, batch, longest)
    )


def convolutions(width):
    layers, sizes = [], [3, width, width, 2 * width, 2 * width]
    for index in range(4):
        layers += [nn.Conv2d(sizes[index], sizes[index + 1], 3, padding=1), nn.ReLU(inplace=True)]
        layers += [nn.MaxPool2d(2)] * (index % 2)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(2 * width * 64, 10))


def logistic_regression(batch=32):
    return classifier(nn.Linear(2, 2), (2,), batch, classes=2)


def mlp(width=200, batch=64):
    layers = [nn.Linear(784, width), nn.ReLU(True), nn.Linear(width, width), nn.ReLU(True), nn.Linear(width, 10)]
    return classifier(nn.Sequential(*layers), (784,), batch)


def convnet(width=32, batch=64):
    return classifier(convolutions(width), (3, 32, 32), batch)


class Residual(nn.Sequential):
    def forward(self, x):
        return (super().forward(x) + x).relu_()


def resnet(width=16, batch=32):
    def unit(before, after, stride=1):
        return [nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after)]

    layers, sizes = [], [3, width, 2 * width, 4 * width]
    for stage, size in enumerate(sizes[1:]):
        layers += [*unit(sizes[stage], size, 2 if stage else 1), nn.ReLU(True)]
        layers += [Residual(*unit(size, size), nn.ReLU(True), *unit(size, size)) for _ in range(2)]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(sizes[-1], 10))
    return classifier(model, (3, 32, 32), batch)


def lstm(width=256, batch=8):
    return tagger(nn.LSTM(165, width, 3), width, 165, 132, batch, 120)


class Peepholes(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        self.project, self.recur = nn.Linear(inputs, 4 * width), nn.Parameter(torch.randn(width, 4 * width) / width)
        self.peepholes = nn.Parameter(torch.zeros(3, width))

    def forward(self, x):
        h = c = x.new_zeros(x.shape[1], len(self.recur))
        states, (to_input, to_forget, to_output) = [], self.peepholes
        for projected in self.project(x):
            i, g, f, o = torch.addmm(projected, h, self.recur).chunk(4, 1)
            c = torch.addcmul(f, c, to_forget).sigmoid() * c + torch.addcmul(i, c, to_input).sigmoid() * g.tanh()
            h = torch.addcmul(o, c, to_output).sigmoid() * c.tanh()
            states.append(h)
        return torch.stack(states), None


def custom_cell(width=32, batch=16):
    return tagger(Peepholes(16, width), width, 16, 8, batch, 100)


def sparse_embedding(words=50000, batch=32):
    embed, recur, head = model = nn.ModuleList(
        [nn.Embedding(words, 100, sparse=True), nn.LSTM(100, 64), nn.Linear(64, 5)]
    )
    batches = [
        (pad_sequence(list(map(torch.tensor, text))), [len(words) - 1 for words in text], labels)
        for text, labels in text_batches(words, batch)
    ]

    def scores_and_labels(text, ends, labels):
        return head(recur(embed(tensor(text)))[0][ends, range(batch)]), tensor(labels)

    return training(model, scores_and_labels, batches)


def predict_one(width=32):
    model, image = convolutions(width).to(DEVICE, memory_format=torch.channels_last).eval(), dense(1, 3, 32, 32)

    @torch.inference_mode()
    def predict():
        return model(images(image)).cpu().numpy()

    return predict
