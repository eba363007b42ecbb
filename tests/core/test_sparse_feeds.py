"""Sparse data acts as dense data where the input is declared dense."""

import numpy as np
import pytest
import scipy.sparse

import cntk as C
from tests.helpers import assert_close, noise, on_both_paths

LEARNERS = {
    "momentum": lambda parameters: C.momentum_sgd(parameters, [0.1, 0.05], 0.9, epoch_size=4),
    "adagrad": lambda parameters: C.adagrad(parameters, 0.1),
}


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize(
    "before", [C.alias, C.sequence.last, lambda x: C.reshape(x, 6)], ids=["at once", "last", "reshape"]
)
def test_it_trains_as_dense_data_does(before, learner):
    def trained(convert):
        x, weight = C.sequence.input_variable(6), C.parameter(init=noise(6, 2))
        trainer = C.Trainer(None, C.reduce_sum(C.square(C.times(before(x), weight) - 1)), LEARNERS[learner]([weight]))
        for rows in [0, 1], [2, 3], [4, 5], [0, 5]:
            trainer.train_minibatch([convert(np.eye(6, dtype=np.float32)[rows])])
        return weight.value

    assert_close(on_both_paths(lambda: trained(scipy.sparse.csr_matrix)), trained(np.array))


def test_its_results_are_dense():
    last = C.sequence.last(C.sequence.input_variable(3)).eval([scipy.sparse.eye(3, dtype=np.float32, format="csr")])
    assert_close(last, np.float32([[0, 0, 1]]))
