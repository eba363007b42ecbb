"""The models of workloads.py in plain JAX: the whole step under `jit`, sequences padded to one length and scanned."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn
from workloads import dense, image_batches, random, tagged_batches, text_batches


def weight(*shape):
    return jnp.asarray(random.randn(*shape) / np.sqrt(np.prod(shape[:-1])), jnp.float32)


def linear(*shape):
    return weight(*shape), jnp.zeros(shape[-1])


def affine(layer, x):
    return x @ layer[0] + layer[1]


def padded(sequences, longest):
    """Time first. Labels that are padded with zeros add nothing to the loss."""
    return np.stack([np.pad(s, [(0, longest - len(s))] + [(0, 0)] * (np.ndim(s) - 1)) for s in sequences], 1)


def training(model, parameters, batches, prepare=lambda *batch: batch):
    def criteria(parameters, x, y):
        scores = model(parameters, x)
        return -(nn.log_softmax(scores) * y).sum() / y.sum(), (scores.argmax(-1) != y.argmax(-1)).sum()

    def update(parameters, velocity, x, y):
        results, gradient = jax.value_and_grad(criteria, has_aux=True)(parameters, x, y)
        velocity = jax.tree.map(lambda v, g: 0.9 * v + 1e-3 * g, velocity, gradient)
        return jax.tree.map(jnp.subtract, parameters, velocity), velocity, results

    update, batches = jax.jit(update, donate_argnums=(0, 1)), itertools.cycle(batches)
    state = [parameters, jax.tree.map(jnp.zeros_like, parameters)]

    def step():
        *state[:], (loss, _error) = update(*state, *prepare(*next(batches)))
        assert np.isfinite(float(loss))

    return step


def convolve(kernel, x, stride=1):
    return lax.conv_general_dilated(x, kernel, (stride, stride), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


def convolutions(width):
    def model(layers, x):
        x = x.transpose(0, 2, 3, 1)
        for index, (kernel, bias) in enumerate(layers[:-1]):
            x = nn.relu(convolve(kernel, x) + bias)
            x = x.reshape(len(x), x.shape[1] // 2, 2, -1, 2, x.shape[-1]).max((2, 4)) if index % 2 else x
        return affine(layers[-1], x.reshape(len(x), -1))

    sizes = [3, width, width, 2 * width, 2 * width]
    return model, [linear(3, 3, *pair) for pair in zip(sizes, sizes[1:])] + [linear(2 * width * 64, 10)]


def cell(inputs, width, peepholes=False):
    return linear(inputs, 4 * width), weight(width, 4 * width), jnp.zeros((3, width)) if peepholes else None


def recur(layer, x):
    project, recurrent, peepholes = layer

    def step(state, projected):
        h, c = state
        i, g, f, o = jnp.split(projected + h @ recurrent, 4, 1)
        if peepholes is not None:
            i, f = i + c * peepholes[0], f + c * peepholes[1]
        c = nn.sigmoid(f) * c + nn.sigmoid(i) * jnp.tanh(g)
        h = nn.sigmoid(o if peepholes is None else o + c * peepholes[2]) * jnp.tanh(c)
        return (h, c), h

    return lax.scan(step, (jnp.zeros((x.shape[1], len(recurrent))),) * 2, affine(project, x))[1]


def tagger(cells, width, inputs, classes, batch, longest):
    def model(layers, x):
        for layer in layers[:-1]:
            x = recur(layer, x)
        return affine(layers[-1], x)

    batches = tagged_batches(inputs, classes, batch, longest)
    return training(model, [*cells, linear(width, classes)], batches, lambda *xy: [padded(s, longest) for s in xy])


def logistic_regression(batch=32):
    return training(affine, linear(2, 2), image_batches((2,), batch, 2))


def mlp(width=200, batch=64):
    def model(layers, x):
        return affine(layers[2], nn.relu(affine(layers[1], nn.relu(affine(layers[0], x)))))

    return training(model, [linear(784, width), linear(width, width), linear(width, 10)], image_batches((784,), batch))


def convnet(width=32, batch=64):
    return training(*convolutions(width), image_batches((3, 32, 32), batch))


def resnet(width=16, batch=32):
    def unit(layer, x, stride=1):
        x = convolve(layer[0], x, stride)
        return nn.standardize(x, (0, 1, 2)) * (1 + layer[1]) + layer[2]

    def model(layers, x):
        x, units = x.transpose(0, 2, 3, 1), iter(layers)
        for stage in range(3):
            x = nn.relu(unit(next(units), x, 2 if stage else 1))
            for _ in range(2):
                inner = nn.relu(unit(next(units), x))
                x = nn.relu(x + unit(next(units), inner))
        return affine(next(units), x.mean((1, 2)))

    sizes = [3] + [width << stage for stage in range(3) for _ in range(5)]
    layers = [(*linear(3, 3, before, after), jnp.zeros(after)) for before, after in zip(sizes, sizes[1:])]
    return training(model, [*layers, linear(sizes[-1], 10)], image_batches((3, 32, 32), batch))


def lstm(width=256, batch=8):
    return tagger([cell(inputs, width) for inputs in (165, width, width)], width, 165, 132, batch, 120)


def custom_cell(width=32, batch=16):
    return tagger([cell(16, width, peepholes=True)], width, 16, 8, batch, 100)


def sparse_embedding(words=50000, batch=32):
    def model(layers, x):
        text, ends = x
        return affine(layers[2], recur(layers[1], layers[0][text])[ends, jnp.arange(batch)])

    batches = [((padded(t, 40), np.array([len(s) - 1 for s in t])), y) for t, y in text_batches(words, batch)]
    return training(model, [weight(words, 100), cell(100, 64), linear(64, 5)], batches)


def predict_one(width=32):
    (model, layers), image = convolutions(width), dense(1, 3, 32, 32)
    model = jax.jit(model)
    return lambda: np.asarray(model(layers, image))
