import json
from pathlib import Path

import numpy as np
import pytest

import cntk as C
from cntk._base import seeds
from cntk._base.seeds import Twister, normals
from cntk._runtime import twister
from cntk._runtime.paths import on_path
from tests.helpers import assert_close, on_both_paths
from tests.spatial import seeded_masks
from tests.spatial.record_streams import PATH, streams


def mask(f, shape):
    return f.grad({f.arguments[0]: np.ones(shape, np.float32)}, f.arguments)


def dropped(shape, rate, seed=1):
    return C.dropout(C.input_variable(shape, needs_gradient=True), rate, seed)


def test_streams_are_those_of_cntk():
    with np.load(PATH) as recorded:
        drawn = streams()
        assert set(drawn) == set(recorded)
        for name, values in drawn.items():
            np.testing.assert_allclose(values, recorded[name], 1e-12 if "64" in name else 2e-7, 1e-14, err_msg=name)


def test_the_twister_gives_the_word_that_the_standard_names():
    stream = Twister(5489)
    stream.skip(9999)
    assert (stream.draw(1).item(), stream.position) == (9981545732273789042, 10000)


def test_normals_do_not_depend_on_how_they_are_asked_for():
    whole, pieces = Twister(1), Twister(1)
    assert np.array_equal(normals(whole, 6000), np.concatenate([normals(pieces, 3) for _ in range(2000)]))
    assert whole.position == pieces.position


def test_ranks_are_filled_in_but_not_changed():
    assert C.initializer_with_rank(C.truncated_normal(1, 1), 1, 2) == C.truncated_normal(1, 1)
    assert C.initializer_with_rank(C.he_normal(), -1, 2) == C.he_normal(1, -1, 2)
    with pytest.raises(ValueError, match="already has outputRank 2"):
        C.initializer_with_rank(C.he_normal(output_rank=2), 1)


@pytest.mark.parametrize("seed", [1, None])
@pytest.mark.parametrize("shape", [(40, 1001), (10, 4, 25, 41)])
def test_dropout_keeps_the_mean_and_only_acts_in_training(shape, seed):
    C.cntk_py.set_fixed_random_seed(1)
    f = dropped(shape[1:], 0.2, seed)
    first = on_both_paths(lambda: mask(dropped(shape[1:], 0.2, seed), shape))
    assert set(np.unique(first)) == {0, 1.25}
    assert_close(first.mean(), 1, 0.01)
    assert np.array_equal(mask(f, shape), first)
    assert_close((mask(f, shape) * first).mean(), 1, 0.02)
    assert f.eval(np.ones(shape, np.float32)).min() == 1


def test_dropout_follows_its_attributes():
    f = dropped(C.FreeDimension, 0.5)
    first = mask(f, (1, 64))
    f.set_attribute("rngSeed", 1)
    assert np.array_equal(mask(f, (1, 64)), first)
    f.set_attribute("dropoutRate", 0.0)
    assert mask(f, (1, 65)).min() == 1


def test_dropout_draws_anew_on_each_step_of_a_loop():
    x = C.sequence.input_variable(64, needs_gradient=True)
    f = C.layers.Recurrence(lambda state, frame: C.dropout(0 * state + frame, 0.5))(x)
    assert len(np.unique(mask(f, (1, 5, 64))[0], axis=0)) == 5


@pytest.mark.parametrize("name", seeded_masks.CASES)
def test_a_dropout_with_a_seed_draws_the_masks_of_cntk(name, on_cpu):
    assert seeded_masks.CASES[name]() == json.loads(Path(seeded_masks.RECORDED).read_text())[name]


def test_a_dropout_without_a_seed_keeps_its_generator_in_a_file(on_cpu):
    C.cntk_py.reset_random_seed(5)
    automatic = dropped(64, 0.5, None)
    assert automatic.root_function.attributes == dropped(64, 0.5, 5).root_function.attributes
    loaded = mask(seeded_masks.reloaded(automatic), (1, 64))
    assert np.array_equal(mask(automatic, (1, 64)), loaded)
    assert not np.array_equal(mask(dropped(64, 0.5, 5), (1, 64)), loaded)


def test_jumps_and_compiled_code_give_the_twisters_words(monkeypatch):
    expected = Twister(3).draw(31000)[30000:]
    monkeypatch.setattr(seeds, "_WORTH_A_JUMP", 1000)
    monkeypatch.setattr(twister, "_LEAST_WORDS", 10)
    stream = twister.NativeTwister(3)
    stream.draw(10)
    stream.skip(29990)
    assert np.array_equal(stream.draw(1000), expected)


def test_native_code_draws_the_same_numbers():
    plain, native = Twister(7), twister.NativeTwister(7)
    with on_path("native"):
        for count in 5, 20001, 0, 3, 40000:
            assert np.array_equal(native.uniform(count), plain.uniform(count))
            np.testing.assert_allclose(normals(native, count), normals(plain, count), 1e-15)
            for dtype in np.float16, np.float32:
                both = np.empty((2, count), dtype)
                native.fill(both[0], 0.3, -0.1), plain.fill(both[1], 0.3, -0.1)
                assert np.array_equal(*both)
            assert native.position == plain.position


def test_normals_stop_before_a_value_for_which_the_words_run_out():
    stream, values = twister.NativeTwister(7), np.empty(9000)
    halves = stream.peek(len(values)).view(np.uint32)
    count, _ = stream.ziggurat(halves, *seeds._tables(), values)
    first = np.flatnonzero(abs(values[:count]) > seeds._TAIL)[0]
    _, end = stream.ziggurat(halves, *seeds._tables(), values[: first + 1])
    made = [stream.ziggurat(halves[: 2 * words], *seeds._tables(), values)[0] for words in range(end - 2, end + 1)]
    assert made == [first, first, first + 1]


def test_a_saved_model_goes_on_with_its_streams(tmp_path):
    x, path = C.input_variable(C.FreeDimension, needs_gradient=True), str(tmp_path / "noisy.model")
    f = (
        C.dropout(x, 0.5)
        * C.random.normal_like(x)
        * C.reduce_sum(C.random_sample(np.arange(9.0), 3, False) * np.arange(9.0))
    )
    before = [mask(f, (3, 21)) for _ in range(3)]
    f.save(path)
    loaded, expected = C.load_model(path), [mask(f, (3, 21)) for _ in range(3)]
    assert_close([mask(loaded, (3, 21)) for _ in range(3)], expected)
    assert len(np.unique(before + expected, axis=0)) == 6


@pytest.mark.parametrize(
    ("weights", "message"), [([1, -1, 1], "not negative"), ([1, 0, 0], "at least 2"), ([1, 1], "more classes")]
)
def test_weights_that_cannot_be_sampled_are_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        C.random_sample(np.float32(weights), 2, False).eval()
