"""What tests of every area share."""

import numpy as np

from cntk._runtime.paths import on_path


def noise(*shape, dtype=np.float32):
    """Numbers from -1 to 1 that depend on the shape alone."""
    return np.random.RandomState(shape or 0).uniform(-1, 1, shape).astype(dtype)


def assert_close(got, want, tolerance=1e-5):
    """Compare arrays, or lists or dictionaries of them, in shape and value."""
    if isinstance(got, dict):
        assert got.keys() == want.keys()
        got, want = list(got.values()), [want[key] for key in got]
    if isinstance(got, list | tuple):
        assert len(got) == len(want)
        for got_one, want_one in zip(got, want, strict=True):
            assert_close(got_one, want_one, tolerance)
    else:
        assert np.shape(got) == np.shape(want)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


def on_both_paths(compute, tolerance=1e-4):
    """The result of `compute()` on the tuned path, after checking it, and native code's, against the interpreter's."""
    results = {}
    for path in ("interpreter", "native", "tuned"):
        with on_path(path):
            results[path] = compute()
        assert_close(results[path], results["interpreter"], tolerance)
    return results["tuned"]
