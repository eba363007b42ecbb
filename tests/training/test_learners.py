"""Each learner against its formula, written out in NumPy."""

import numpy as np
import pytest
import scipy.sparse

import cntk as C
from cntk import cntk_py
from tests.helpers import assert_close, noise

RATE, KEEP, KEEP_SQUARES, SIZES = 0.25, 0.75, 0.875, (4, 2, 5, 4, 3)


def sgd(state, g, rate, samples):
    return rate * g


def momentum(state, g, rate, samples, gain=1 - KEEP):
    state["v"] = KEEP * state.get("v", 0) + gain * rate * g
    return state["v"]


def nesterov(state, g, rate, samples):
    return KEEP * momentum(state, g, rate, samples) + (1 - KEEP) * rate * g


def running(state, key, keep, value):
    state[key] = keep * state.get(key, 0) + (1 - keep) * value
    return state[key]


def adam(state, g, rate, samples, gain=1):
    mean = gain * running(state, "m", KEEP, g) / running(state, "m1", KEEP, 1)
    size = np.sqrt(running(state, "v", KEEP_SQUARES, g * g)) + 0.01
    return rate * mean / size * np.sqrt(running(state, "v1", KEEP_SQUARES, 1))


def adamax(state, g, rate, samples):
    state["u"] = np.maximum(KEEP_SQUARES * state.get("u", 0), abs(g))
    return rate * running(state, "m", KEEP, g) / running(state, "m1", KEEP, 1) / (state["u"] + 0.01)


def fsadagrad(state, g, rate, samples):
    per_sample = running(state, "v", KEEP_SQUARES, g * g) / running(state, "n", KEEP_SQUARES, samples)
    return rate * running(state, "m", KEEP, g / np.maximum(np.sqrt(per_sample), 0.1))


def adagrad(state, g, rate, samples, normalize=True):
    state["v"] = state.get("v", 1e-16) + g * g
    factors = state["v"] ** -0.5
    return rate * g * factors / (factors.mean() if normalize else 1)


def adadelta(state, g, rate, samples):
    step = g * np.sqrt((state.get("d", 0) + 0.01) / (running(state, "v", KEEP, g * g) + 0.01))
    running(state, "d", KEEP, step * step)
    return rate * step


def rmsprop(state, g, rate, samples):
    state.setdefault("v", g * g)
    stride, holds = state.get("s", 0.02), state.get("g", 0) * g > 0
    state["s"], state["g"] = np.where(holds, np.minimum(stride * 1.5, 0.03), np.maximum(stride * 0.5, 0.004)), g
    factors = state["s"] / np.sqrt(running(state, "v", KEEP, g * g) + 1e-6)
    return rate * g * factors / factors.mean()


def learner(make, *args, **fixed):
    return lambda parameters, **options: make(parameters, RATE, *args, **fixed, **options)


ADAM = {"variance_momentum": KEEP_SQUARES, "epsilon": 0.01}
LEARNERS = {
    "sgd": (learner(C.sgd), sgd),
    "momentum": (learner(C.momentum_sgd, KEEP), momentum),
    "classic momentum": (learner(C.momentum_sgd, KEEP, False), lambda *args: momentum(*args, gain=1)),
    "nesterov": (learner(C.nesterov, KEEP), nesterov),
    "adam": (learner(C.adam, KEEP, **ADAM), adam),
    "classic adam": (learner(C.adam, KEEP, False, **ADAM), lambda *args: adam(*args, gain=1 / (1 - KEEP))),
    "adamax": (learner(C.adam, KEEP, adamax=True, **ADAM), adamax),
    "fsadagrad": (learner(C.fsadagrad, KEEP, variance_momentum=KEEP_SQUARES), fsadagrad),
    "adagrad": (learner(C.adagrad), adagrad),
    "plain adagrad": (learner(C.adagrad, False), lambda *args: adagrad(*args, normalize=False)),
    "adadelta": (learner(C.adadelta, KEEP, 0.01), adadelta),
    "rmsprop": (learner(C.rmsprop, KEEP, 1.5, 0.5, 0.03, 0.004), rmsprop),
}
L1, L2 = "l1_regularization_weight", "l2_regularization_weight"
CLIP, TRUNCATE = "gradient_clipping_threshold_per_sample", "gradient_clipping_with_truncation"
OPTIONS = {
    "plain": {},
    "mean": {"minibatch_size": C.IGNORE},
    "truncated": {CLIP: 0.1, L1: 0.05},
    "norm": {CLIP: 0.3, TRUNCATE: False, L2: 0.2},
    "mean norm": {CLIP: 0.3, TRUNCATE: False, L1: 0.05, L2: 0.2, "use_mean_gradient": True},
}


def gradients_for(shape, dtype):
    return np.random.RandomState(len(shape)).normal(size=(len(SIZES), *shape)).astype(dtype)


def expected(formula, weight, gradients, options):
    weight, state = weight.astype(float), {}
    for g, samples in zip(gradients.astype(float), SIZES, strict=True):
        counted = 1 if options.keys() & {"minibatch_size", "use_mean_gradient"} else samples
        g, rate, limit = g * counted / samples, RATE / counted, options.get(CLIP, np.inf) * counted
        g = g.clip(-limit, limit) if options.get(TRUNCATE, True) else g * min(1, limit / np.linalg.norm(g))
        weight = weight - formula(state, g + options.get(L2, 0) * counted * weight, rate, samples)
        weight = np.sign(weight) * np.maximum(abs(weight) - RATE * options.get(L1, 0), 0)
    return weight


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
@pytest.mark.parametrize("dtypes", ["fff", "dfe"])
@pytest.mark.parametrize("name", LEARNERS)
def test_learner_follows_its_formula(name, dtypes, options):
    make, formula = LEARNERS[name]
    starts = [noise(*shape, dtype=dtype) for shape, dtype in zip([(5, 7), (), (2, 3, 2)], dtypes, strict=True)]
    gradients = {
        C.parameter(init=start, dtype=start.dtype): gradients_for(start.shape, start.dtype) for start in starts
    }
    made = make(list(gradients), **options)
    for step, samples in enumerate(SIZES):
        assert made.update({parameter: each[step] for parameter, each in gradients.items()}, samples)
    for start, (parameter, each), dtype in zip(starts, gradients.items(), dtypes, strict=True):
        assert_close(
            parameter.value, expected(formula, start, each, options), {"d": 1e-12, "f": 1e-5, "e": 1e-3}[dtype]
        )


def test_sgd_rounds_as_its_formula_does():
    weight, gradient = C.parameter(init=noise(2000)), noise(2001)[1:]
    C.sgd([weight], 0.3).update({weight: gradient}, 1)
    np.testing.assert_array_equal(weight.value, noise(2000) - np.float32(0.3) * gradient)


def train_table(make, sparse_steps, gaps=True, **options):
    table = C.parameter(init=noise(6, 3))
    made, gradients = make([table], **options), gradients_for((6, 3), np.float32)
    if gaps:
        gradients[np.random.RandomState(3).rand(len(SIZES), 6) < 0.5] = 0
    for step, samples in enumerate(SIZES):
        made.update({table: (scipy.sparse.csr_matrix if step in sparse_steps else np.array)(gradients[step])}, samples)
    return table.value


@pytest.mark.parametrize("options", ["plain", "mean", "truncated", "norm"])
@pytest.mark.parametrize("sparse_steps", [range(5), (1, 2, 4)])
@pytest.mark.parametrize("name", LEARNERS)
def test_sparse_gradients_give_what_dense_ones_do(name, sparse_steps, options):
    # These treat an absent row differently from a row of zeros, as the next test shows.
    gaps = name not in ("momentum", "classic momentum", "adagrad")
    # Sparse momentum applies the present rate per sample to all of the past, so that rate is held steady here.
    make, options = LEARNERS[name][0], {"minibatch_size": 4, **OPTIONS[options]}
    assert_close(train_table(make, sparse_steps, gaps, **options), train_table(make, (), gaps, **options))


def test_momentum_leaves_absent_rows_alone():
    table = C.parameter((2, 1))
    made = C.momentum_sgd([table], 1.0, 0.5)
    for rows in ([[4], [0]], [[0], [8]], [[4], [0]]):
        made.update({table: scipy.sparse.csr_matrix(rows)}, 1)
    assert table.value.tolist() == [[-2 - 3], [-4]]


def test_float16_adds_up_steps_that_are_too_small_for_it_and_notices_new_values():
    weight = C.parameter((2,), 1, np.float16)
    made = C.sgd([weight], 1e-4)
    for _ in range(100):
        made.update({weight: np.ones(2)}, 1)
    assert_close(weight.value, np.full(2, 0.99), 3e-4)
    weight.value = np.array([5, 6], np.float16)
    made.update({weight: np.ones(2)}, 1)
    assert weight.value.tolist() == [5, 6]


def test_rmsprop_without_an_upper_limit_stays_finite():
    weight = C.parameter((2,))
    made = C.rmsprop([weight], 0.1, 0.5, 10.0, 0.5, np.inf, 1e-8)
    for _ in range(50):
        made.update({weight: np.ones(2)}, 1)
    assert_close(weight.value, np.full(2, -5))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("name", LEARNERS)
def test_state_is_restored_and_reset(name, dtype, tmp_path):
    weight = C.parameter(init=noise(3, 2, dtype=dtype), dtype=dtype)
    made, gradients = LEARNERS[name][0]([weight]), gradients_for((3, 2), dtype)

    def steps_from(start):
        weight.value = start
        for gradient in gradients:
            made.update({weight: gradient}, 2)
        return weight.value

    first = steps_from(noise(3, 2))
    made.create_checkpoint().save(tmp_path / "state")
    second = steps_from(first)
    weight.value = first
    made.restore_from_checkpoint(cntk_py.Dictionary.load(tmp_path / "state"))
    np.testing.assert_array_equal(steps_from(first), second)
    made.reset_smoothed_gradients()
    np.testing.assert_array_equal(steps_from(noise(3, 2)), first)


def test_noise_has_its_deviation_and_is_new_each_time():
    weight = C.parameter((4000,))
    made = C.sgd([weight], 1.0, gaussian_noise_injection_std_dev=[0.3, 0.4, 0.0])
    for _ in range(3):
        made.update({weight: np.zeros(4000)}, 1, is_sweep_end=True)
    assert weight.value.std() == pytest.approx(0.5, rel=0.05)


def test_schedules_by_sample_and_by_sweep():
    by_sample = C.learning_parameter_schedule([(2, 0.5), 0.25, (0, 0.1)], epoch_size=10)
    assert [by_sample[count] for count in (0, 19, 20, 29, 30, 10**12)] == [0.5, 0.5, 0.25, 0.25, 0.1, 0.1]
    weight = C.parameter(())
    made, rates = C.sgd([weight], [3, 2, 0]), []
    while made.update({weight: 1}, 100, is_sweep_end=len(rates) % 2):
        rates.append(made.learning_rate())
    assert (rates, made.total_number_of_samples_seen()) == ([3, 2, 2, 0], 400)
    made.reset_learning_rate(C.learning_parameter_schedule([7, 8], epoch_size=50))
    assert made.learning_rate() == 7
    made.update({weight: 1}, 50)
    assert made.learning_rate() == 8


def test_rate_and_momentum_are_scaled_from_their_reference_size():
    weight = C.parameter((), dtype=np.float64)
    made = C.momentum_sgd([weight], 0.5, 0.9, minibatch_size=4)
    made.update({weight: 3}, 8)
    assert weight.value == pytest.approx(-3 * 0.5 / 4 * (1 - 0.9**2))
    with pytest.warns(RuntimeWarning, match="keep the old minibatch_size, 4, not 1"):
        made.reset_learning_rate(C.learning_parameter_schedule_per_sample(0.1))


def test_adam_through_the_names_that_libraries_use():
    def make(parameters):
        rate, size = C.learners._infer_learning_rate_schedule_and_ref_minibatch_size(True, None, RATE, None)
        keep, squares = (C.learners._infer_learning_parameter_schedule(b, size, None) for b in (KEEP, KEEP_SQUARES))
        C.learners._verify_momentum_type(keep)
        options = cntk_py.AdditionalLearningOptions()
        options.l2_regularization_weight = 0.2
        options.dict_options[cntk_py.Learner._MINIBATCH_SIZE] = cntk_py.SizeTWrapper(size)
        made = cntk_py.adam_learner(parameters, rate, keep, True, squares, 0.01, False, options)
        made.is_minibatch_size_explicitly_specified = True
        return made

    assert_close(train_table(make, ()), train_table(LEARNERS["adam"][0], (), minibatch_size=0, **{L2: 0.2}))


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda w: C.sgd([], 0.1), ValueError, "at least one"),
        (lambda w: C.sgd(w, 0.1), TypeError, "list of parameters"),
        (lambda w: C.sgd([w, w], 0.1), ValueError, "twice"),
        (lambda w: C.sgd([C.constant(1)], 0.1), TypeError, "only learn parameters"),
        (lambda w: C.sgd([C.parameter((-1, 2))], 0.1), ValueError, "shape is known"),
        (lambda w: C.sgd([w], "fast"), ValueError, "'fast'"),
        (lambda w: C.sgd([w], [(0, 0.1), 0.2]), RuntimeError, "0 epochs"),
        (lambda w: C.sgd([w], [0.1], epoch_size=2.5), ValueError, "epoch_size"),
        (lambda w: C.sgd([w], 0.1).update({w: np.ones((3, 2))}, 1), ValueError, r"\(3, 2\).*\(2, 3\)"),
        (lambda w: C.sgd([w], 0.1).update({}, 1), ValueError, "No gradient"),
        (lambda w: C.sgd([w], 0.1).update({w: w.value}, 0), ValueError, "training_sample_count"),
        (lambda w: C.adam([w], 0.1, 1).update({w: w.value}, 1), ValueError, "below 1"),
        (lambda w: C.rmsprop([w], 0.1, 0.9, 0.5, 0.5, 1, 0.1), RuntimeError, "inc=0.5"),
        (lambda w: C.universal(lambda p: p, [w]), ValueError, "two arguments"),
    ],
)
def test_mistakes_are_named(call, error, text):
    with pytest.raises(error, match=text):
        call(C.parameter((2, 3)))
