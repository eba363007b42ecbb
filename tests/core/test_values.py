import numpy as np
import pytest
import scipy.sparse

import cntk as C
from cntk._base.atomic import atomic_write
from cntk._base.seeds import Twister
from cntk._runtime.paths import on_path
from tests.helpers import assert_close, noise, on_both_paths


def test_a_value_pads_and_masks_its_sequences():
    x = C.sequence.input_variable(1)
    value = C.Value.create(x, [np.float32([[1], [2]]), np.float32([[3]])], [True, False])
    assert value.data.asarray()[..., 0].tolist() == [[1, 2], [3, 0]]
    assert value.mask.tolist() == [[2, 1], [1, 0]]
    assert [part.tolist() for part in value.as_sequences(x)] == [[[1], [2]], [[3]]]


def test_one_hot_reads_rows_and_only_those_get_a_gradient():
    x, table = C.sequence.input_variable(5, is_sparse=True), C.parameter(init=noise(5, 2))
    z, words = C.times(x, table), C.Value.one_hot([[4, C.Value.ONE_HOT_SKIP, 1], [4]], 5)
    rows = table.value
    assert_close(on_both_paths(lambda: z.eval(words)), [[rows[4], [0, 0], rows[1]], [rows[4]]])
    assert on_both_paths(lambda: z.grad(words, [table]))[:, 0].tolist() == [0, 1, 0, 0, 2]


def test_sparse_data_with_no_entries_gives_zeros():
    x, table = C.sequence.input_variable(5, is_sparse=True), C.parameter(init=noise(5, 2))
    z, nothing = C.times(x, table), C.Value.one_hot([[C.Value.ONE_HOT_SKIP]], 5)
    assert z.eval(nothing)[0].tolist() == [[0, 0]]
    assert not z.grad(nothing, [table]).any()


def test_one_hot_names_an_index_outside_its_classes():
    with pytest.raises(ValueError, match="index 7"):
        C.Value.one_hot([[1, 7]], 5)


def test_sparse_data_works_in_any_op_and_repeated_entries_add_up():
    x = C.input_variable(3, is_sparse=True)
    row = scipy.sparse.csr_matrix((np.float32([1, 2, 4]), [2, 0, 2], [0, 3]), shape=(1, 3))
    assert (x + 1).eval(row).tolist() == [[3, 1, 6]]


def test_data_of_the_wrong_shape_gives_both_shapes():
    with pytest.raises(ValueError, match=r"\(2, 19\).*\(17,\)"):
        (C.input_variable(17) + 1).eval(noise(2, 19))


def test_results_share_no_memory_with_inputs_or_parameters():
    x, p, data = C.input_variable(2), C.parameter(2), noise(1, 2)
    results = C.combine([C.alias(x), C.alias(p)]).eval({x: data})
    for result in results.values():
        result += 1
    assert_close(data, noise(1, 2))
    assert p.value.tolist() == [0, 0]


def test_numpy_takes_ragged_results_as_it_did_before_version_1_24():
    result = (C.sequence.input_variable(2) + 0).eval([noise(3, 2), noise(1, 2)])
    assert isinstance(result, list)
    assert [part.shape for part in np.array(result)] == [(3, 2), (1, 2)]


def test_a_borrowed_array_is_shared():
    array = np.zeros(2, np.float32)
    view = C.NDArrayView.from_dense(array, borrow=True)
    array[0] = 1
    assert view.asarray().tolist() == [1, 0]


def test_the_twister_gives_the_value_that_the_cpp_standard_requires():
    stream = Twister(5489)
    stream.draw(1234)
    assert stream.draw(10000 - 1234)[-1] == 9981545732273789042


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    with pytest.raises(KeyError), atomic_write(tmp_path / "file") as file:
        file.write(b"new")
        raise KeyError
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_device_of_a_value_is_a_method_too():
    value = C.Value(np.ones((2, 3), np.float32))
    assert value.device() == value.data.device() == value.device == C.cpu()


def test_padding_is_counted():
    value = C.Value.create(C.sequence.input_variable(3), [np.ones((length, 3), np.float32) for length in (3, 1, 2)])
    assert (value.masked_count(), value.as_string()) == (3, "Value([3 x 3 x 3], CPU)")


def test_a_single_item_that_is_reversed_can_be_fed():
    data = np.float32([[1, 2]])
    np.testing.assert_array_equal((C.input_variable(2) * 2).eval(data[::-1]), data * 2)


@pytest.mark.parametrize("data", [np.ones((1, 2)), [np.ones(2)]])
def test_the_warning_for_another_element_type_points_at_the_users_line(data):
    x = C.input_variable(2)
    with pytest.warns(UserWarning, match="float64 and is converted to float32") as caught:
        (-x).eval(data)
        C.Value.create(x, data)
    assert [warning.filename for warning in caught] == [__file__] * 2


def test_a_write_through_a_view_reaches_weights_that_were_packed():
    kernel, images = C.parameter(init=noise(4, 2, 3, 3)), noise(2, 2, 5, 5)
    z = C.convolution(kernel, C.input_variable((2, 5, 5)), auto_padding=[False])
    with on_path("tuned"):
        before = z.eval(images)
        kernel.get_value().slice_view((0, 0, 0, 0), (2, 3, 3), read_only=False).set_value(0)
        assert_close(z.eval(images), before * np.float32([0, 1, 1, 1])[:, None, None])
