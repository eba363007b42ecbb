"""Files that CNTK 2.7 wrote or judged, and one from our first release."""

import io

import numpy as np
import pytest

import cntk as C
from tests.formats.graphs import GRAPHS, V2_ONLY, sample_outputs
from tests.formats.stored import FILES, FOLDER, outputs_in_the_release
from tests.helpers import assert_close


def resaved(model):
    file = io.BytesIO()
    model.save(file)
    return C.load_model(file.getvalue())


@pytest.mark.parametrize("name", [name for name in FILES if not name.endswith(".npy")])
def test_file_gives_the_outputs_of_the_release_once_saved_again(name):
    assert_close(sample_outputs(resaved(C.load_model(FILES[name]))), outputs_in_the_release(name[:-3]), 1e-4)


@pytest.mark.parametrize("name", GRAPHS)
def test_our_graph_takes_the_values_of_the_same_graph_saved_by_the_release(name):
    model = GRAPHS[name]()
    for parameter in model.parameters:
        parameter.value = 0 * parameter.value
    model.restore(FILES[f"{name}.v2"])
    assert_close(sample_outputs(model), outputs_in_the_release(name), 1e-4)


@pytest.mark.parametrize("name", [name for name in GRAPHS if name not in V2_ONLY])
def test_graph_survives_the_v1_format(name, tmp_path):
    C.debugging.save_as_legacy_model(C.load_model(FILES[f"{name}.v2"]), tmp_path / "old.dnn")
    assert_close(sample_outputs(C.load_model(tmp_path / "old.dnn")), outputs_in_the_release(name), 1e-4)


def test_model_from_our_first_release_opens():
    model = C.load_model(FOLDER / "first_release.model")
    assert_close(sample_outputs(model), outputs_in_the_release("bidirectional"), 1e-4)
    assert model.custom_attributes == {"recntk.labels": '["no", "yes"]'}


@pytest.mark.parametrize("name", ["bidirectional.v2", "bidirectional.v1", "version_12.v1"])
def test_loaded_model_trains_and_freezes(name):
    model = C.load_model(FILES[name])
    model = C.as_composite(model.find_by_name("z")) if name.startswith("version") else model
    (x,) = model.arguments
    data = [np.linspace(0, 1, 3 * np.prod(x.shape), dtype=np.float32).reshape(3, *x.shape) ** k for k in (1, 2)]
    loss = C.squared_error(model, C.ones_like(model))
    trainer = C.Trainer(model, (loss, loss), [C.sgd(model.parameters, 0.1)])
    losses = [trainer.train_minibatch({x: data}) and trainer.previous_minibatch_loss_average for _ in range(5)]
    assert losses[-1] < losses[0]
    assert_close(sample_outputs(model.clone("freeze")), sample_outputs(model))
