"""Run under CNTK 2.7, this records its random streams in streams.npz. The tests draw the same with our code."""

import os

import numpy as np

import cntk as C

PATH = os.path.join(os.path.dirname(os.path.abspath(__file__)), "streams.npz")


def streams():
    """The end of each stream, which is right only if every draw before it used the right number of words."""
    found = {}
    initializers = {"bilinear": C.bilinear(4, 4), "uniform": C.uniform(0.3, 1), "truncated": C.truncated_normal(2, 2)}
    for name in "normal", "xavier", "glorot_uniform", "glorot_normal", "he_uniform", "he_normal":
        initializers[name] = getattr(C, name)(1.5, -1, 2, seed=3)
    for dtype in np.float16, np.float32, np.float64:
        for name, initializer in initializers.items():
            found[name + dtype.__name__] = C.parameter((70, 70, 4, 4), initializer, dtype).value.ravel()[-16:]
    values = C.parameter(40000, C.normal(1, seed=4)).value
    found["tail"] = values[np.abs(values) > 3.45]
    for name, arguments in ("uniform", (-1, 2)), ("normal", (1, 2)), ("gumbel", (1, 2)), ("bernoulli", (0.3,)):
        shaped = getattr(C.random, name)((5, 3), np.float32, *arguments, seed=5)
        like = getattr(C.random, name + "_like")(C.input_variable(3), *arguments, seed=6)
        found["random_" + name] = [shaped.eval() for _ in range(20)][-1]
        found["like_" + name] = [like.eval(np.zeros((4, 3), np.float32)) for _ in range(3)][-1]
    weights = C.constant(np.arange(20, dtype=np.float32))
    for duplicates in False, True:
        sample = C.random_sample(weights, 9, duplicates, seed=7)
        frequency = C.random_sample_inclusion_frequency(weights, 9, duplicates, seed=8)
        found["sample" + str(duplicates)] = [sample.eval().toarray().argmax(1) for _ in range(3)]
        found["frequency" + str(duplicates)] = [frequency.eval() for _ in range(2)]
    return found


if __name__ == "__main__":
    np.savez_compressed(PATH, **streams())
