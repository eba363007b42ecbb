"""Slow and obvious NumPy versions of the ops that slide a window. Padding is given, never worked out."""

import numpy as np


def windows(sizes, window, strides, left, counts, dilation=None):
    """For each place of the window: the place, and its cells inside the image as pairs of window and image index."""
    for place in np.ndindex(*counts):
        corner = np.array(place) * strides - left
        cells = [(cell, corner + np.array(cell) * (dilation or 1)) for cell in np.ndindex(*window)]
        yield place, [(cell, tuple(at)) for cell, at in cells if (at >= 0).all() and (at < sizes).all()]


def correlate(weight, x, counts, strides=1, left=0, dilation=None, groups=1):
    result = np.zeros((len(weight), *counts))
    for place, cells in windows(x.shape[1:], weight.shape[2:], strides, left, counts, dilation):
        for cell, at in cells:
            parts = zip(np.split(weight[..., *cell], groups), np.split(x[:, *at], groups), strict=True)
            result[:, *place] += np.concatenate([matrix @ vector for matrix, vector in parts])
    return result


def spread(weight, x, sizes, strides=1, left=0, dilation=None):
    result = np.zeros((weight.shape[1], *sizes))
    for place, cells in windows(sizes, weight.shape[2:], strides, left, x.shape[1:], dilation):
        for cell, at in cells:
            result[:, *at] += x[:, *place] @ weight[..., *cell]
    return result


def pool(reduce, x, window, counts, strides=1, left=0):
    result = np.zeros((len(x), *counts))
    for place, cells in windows(x.shape[1:], window, strides, left, counts):
        if cells:
            result[:, *place] = reduce([x[:, *at] for _, at in cells], axis=0)
    return result
