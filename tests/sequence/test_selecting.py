"""What the recorded cases do not show of the sequence ops: sparse data, long and continued sequences, and errors."""

import numpy as np
import pytest

import cntk as C
from tests.helpers import assert_close, noise

S = C.sequence


def frames(*sequences, dtype=np.float32):
    return [np.array(each, dtype) for each in sequences]


@pytest.mark.parametrize(
    "build",
    [
        lambda x, flags: S.last(x),
        lambda x, flags: S.gather(x, flags),
        lambda x, flags: S.scatter(S.gather(x, flags), flags),
        lambda x, flags: S.unpack(x, 0, True),
        lambda x, flags: C.to_sequence_like(S.unpack(x, 0, True), flags),
        lambda x, flags: C.unpack_batch(S.first(x)),
    ],
)
def test_sparse_data_stays_sparse(build):
    tokens, flags, table = [[0, 2, 1], [3]], S.input_variable(()), noise(4, 2)
    results = []
    for data in (C.Value.one_hot(tokens, 4), [np.eye(4, dtype=np.float32)[each] for each in tokens]):
        x = S.input_variable(4, is_sparse=isinstance(data, C.Value))
        f = build(x, flags)
        feeds = {variable: data if variable == x else frames([1, 0, 1], [1]) for variable in f.arguments}
        assert f.eval(feeds, as_numpy=False).is_sparse == x.is_sparse
        results.append(C.times(f, table).eval(feeds))
    assert_close(*results)


def test_sparse_data_can_be_padded_with_any_number_and_summed():
    x, data = S.input_variable(2, is_sparse=True), C.Value.one_hot([[0, 1], [1]], 2)
    assert S.unpack(x, 9, True).eval({x: data}).tolist() == [[[1, 0], [0, 1]], [[0, 1], [9, 9]]]
    assert S.reduce_sum(x).eval({x: data}).tolist() == [[1, 1], [0, 1]]


def test_positions_are_exact_beyond_what_the_element_type_holds():
    x = S.input_variable((), np.float16)
    data = frames(np.arange(70_001) % 7, np.arange(4100) % 5, dtype=np.float16)
    assert S.last(x).eval({x: data}).tolist() == [70_000 % 7, 4099 % 5]
    assert_close(S.slice(x, 1, 0).eval({x: data}), [each[1:] for each in data], 0)


def test_slices_of_continued_sequences_go_on_too():
    x = S.input_variable(())
    f = S.past_value(S.slice(x, 1, 0), 9)
    assert_close(f.eval(({x: frames([1, 2, 3], [4, 5])}, [True, True])), [np.array([9, 2]), np.array([9])])
    assert_close(f.eval(({x: frames([6, 7], [8, 0])}, [False, True])), [np.array([3, 6]), np.array([9])])


@pytest.mark.parametrize("step", [1, 3])
@pytest.mark.parametrize("looped", [False, True])
def test_ragged_pieces_give_what_whole_sequences_give(step, looped):
    x, earlier = S.input_variable(2), C.placeholder()
    f = x + S.past_value(earlier, 7, step)
    f.replace_placeholders({earlier: f.output if looped else x})
    whole, cuts = [noise(9, 2), noise(8, 2)], [(4, 5, 7), (2, 4, 7)]
    pieces = zip(*map(np.split, whole, cuts), strict=True)
    results = [f.eval(({x: list(piece)}, [index == 0] * 2)) for index, piece in enumerate(pieces)]
    assert_close([np.concatenate(parts) for parts in zip(*results, strict=True)], f.eval({x: whole}))


def test_one_condition_gives_one_axis():
    x, flags = S.input_variable(2), S.input_variable(())
    assert S.gather(x, flags).dynamic_axes == S.where(flags).dynamic_axes != S.where(flags * 2).dynamic_axes
    assert S.slice(x, 1, 0).dynamic_axes == S.slice(x, 0, -1).dynamic_axes
    assert S.gather(x, flags, (1, 0)).dynamic_axes == x.dynamic_axes


def test_the_old_name_for_inputs_warns():
    with pytest.warns(DeprecationWarning, match="input_variable"):
        assert S.input(3).dynamic_axes == S.input_variable(3).dynamic_axes


@pytest.mark.parametrize(
    ("build", "other", "error", "message"),
    [
        (lambda x, y: S.slice(x, 1, 0), None, RuntimeError, "0 of the 1 frames of sequence 1"),
        (lambda x, y: S.slice(x, 1, 2), None, RuntimeError, "exactly one"),
        (S.gather, ([1, np.nan, 0], [1]), ValueError, "NaN"),
        (S.gather, ([1], [0, 1]), ValueError, "index 1 is outside the 1 frames"),
        (S.scatter, ([1, 0, 1], [1]), ValueError, r"lengths \[3, 1\] cannot be scattered"),
        (lambda x, y: S.past_value(x, y, 3), ([1, 2], [1]), ValueError, "one frame or at least 3"),
        (lambda x, y: C.to_sequence(S.unpack(x, 0, True), S.last(y)), ([4], [1]), ValueError, "lengths from 1 to 3"),
        (lambda x, y: C.to_sequence_like(S.unpack(x, 0, True), y), ([1, 2], [1]), ValueError, "longest has 2"),
    ],
)
def test_data_that_does_not_fit_is_refused(build, other, error, message):
    x, y = S.input_variable(()), S.input_variable((), sequence_axis=C.Axis("other"))
    with pytest.raises(error, match=message):
        build(x, y).eval({x: frames([1, 2, 3], [4]), **({y: frames(*other)} if other else {})})


@pytest.mark.parametrize(
    ("build", "error"),
    [
        (lambda: S.last(C.constant(1)), ValueError),
        (lambda: S.reduce_sum(C.input_variable(2)), ValueError),
        (lambda: C.to_sequence(S.input_variable(2)), ValueError),
        (lambda: C.to_sequence(C.input_variable(())), ValueError),
        (lambda: C.to_batch(C.input_variable(2)), RuntimeError),
        (lambda: C.unpack_batch(S.input_variable(2)), RuntimeError),
    ],
)
def test_operands_with_the_wrong_axes_are_refused(build, error):
    with pytest.raises(error, match=r"ax[ie]s|sequence"):
        build()


def test_a_gate_of_one_number_does_not_decide_the_shape_of_a_state():
    x, gate, cell = S.input_variable(2), S.input_variable(1), C.layers.RNNStep(3)
    plain = C.layers.Recurrence(cell)(x)
    gated = C.layers.Recurrence(lambda state, both: cell(both[2] * state, both[:2]))(C.splice(x, gate))
    pieces = [noise(2, 2), noise(3, 2)]
    together = gated.eval({x: [np.concatenate(pieces)], gate: frames([[1], [1], [0], [1], [1]])})
    assert_close(together[0], np.concatenate(plain.eval({x: pieces})))


def test_inputs_on_other_axes_may_have_other_counts_where_the_graph_regroups():
    words, lengths = S.input_variable(()), C.input_variable(())
    f = C.to_sequence(C.to_batch(C.reshape(C.unpack_batch(S.last(words)), (-1, 2))), lengths)
    feeds = {words: frames([1, 2], [3], [4, 5], [6]), lengths: np.array([2, 1], np.float32)}
    assert_close(f.eval(feeds), frames([2, 3], [5]))
    with pytest.raises(ValueError, match="2 items"):
        (words + lengths).eval(feeds)
