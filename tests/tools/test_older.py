import importlib
import time
import warnings
from pathlib import Path

import numpy as np
import pytest

import cntk as C
from tests.helpers import assert_close, noise

pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning")
ROOT = Path(C.__file__).parents[1]
BORROWERS = [
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for file in sorted(ROOT.glob("cntk/**/*.py"))
    if "\n__getattr__ = borrowed(" in file.read_text(encoding="utf-8")
]
FORMER = "blocks graph learner models models.attention ops.variables persist trainer training_session utils"


def star_import(module):
    scope = {}
    exec(f"from {module} import *", scope)
    return scope


def older(advice):
    return pytest.warns(DeprecationWarning, match=f"use {advice}")


@pytest.mark.parametrize("module", BORROWERS)
def test_star_imports_are_quiet_and_bring_numpy(module):
    assert star_import(module)["np"] is np


def test_star_imports_bring_what_scripts_rest_on():
    assert star_import("cntk.layers")["sequence"] is C.sequence
    assert star_import("cntk.layers")["default_options"] is C.default_options
    assert star_import("cntk.ops")["classification_error"] is C.classification_error
    assert star_import("cntk.logging")["time"] is time
    assert star_import("cntk.io")["cntk"] is C
    assert star_import("cntk.train")["cntk_py"] is C._cntk_py
    assert not {"best", "borrowed", "graph", "models", "utils"} & star_import("cntk").keys()
    assert {"ProgressPrinter", "get_train_loss", "Record"} <= star_import("cntk.utils").keys()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("ProgressPrinter", "logging.ProgressPrinter"),
        ("blocks.LSTM", "layers.LSTM"),
        ("graph.find_by_name", "logging.graph.find_by_name"),
        ("learner.sgd", "learners.sgd"),
        ("models.Sequential", "layers.Sequential"),
        ("ops.classification_error", "metrics.classification_error"),
        ("ops.cross_entropy_with_softmax", "losses.cross_entropy_with_softmax"),
        ("ops.variables.Parameter", "variables.Parameter"),
        ("start_profiler", "debugging.start_profiler"),
        ("past_value", "sequence.past_value"),
        ("utils.ProgressPrinter", "logging.ProgressPrinter"),
    ],
)
def test_a_moved_name_is_todays_object(old, new):
    assert eval(f"C.{old}") is eval(f"C.{new}")


def test_a_renamed_function_warns_at_the_line_that_calls_it():
    with older("cntk.placeholder") as caught:
        assert C.placeholder_variable(2).shape == (2,)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("module", ["cntk", "cntk.cntk_py", *(f"cntk.{name}" for name in FORMER.split())])
def test_an_unknown_name_is_an_attribute_error(module, monkeypatch):
    monkeypatch.setattr(C, "training_session", C.training_session)
    assert not hasattr(importlib.import_module(module), "nothing")


@pytest.mark.parametrize(("low_memory", "today"), [(True, "fsadagrad"), (False, "adam")])
def test_adam_sgd_is_one_of_two_learners(low_memory, today):
    def updated(make, **options):
        weight = C.parameter(3, 1)
        learner = make([weight], 0.1, 0.9, l2_regularization_weight=0.5, **options)
        learner.update({weight: noise(3)}, 4)
        return weight.value

    with older(f"cntk.{today}"):
        assert_close(updated(C.adam_sgd, low_memory=low_memory), updated(getattr(C, today)))


def test_a_script_of_the_betas_trains(tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        from cntk.blocks import Input
        from cntk.device import cpu, set_default_device
        from cntk.learner import sgd
        from cntk.models import LayerStack
        from cntk.ops import reconcile_dynamic_axis, squared_error
        from cntk.utils import get_train_eval_criterion, get_train_loss

        set_default_device(cpu())
        x = Input(2)
        model = LayerStack(2, lambda: C.layers.Dense(2))(x)
        loss = squared_error(model, reconcile_dynamic_axis(x, model))
        expected = np.mean(loss.eval([noise(3, 2)]))
        trainer = C.Trainer(model, (loss, loss * 2), [sgd(model.parameters, 0.1)])
        trainer.train_minibatch([noise(3, 2)])
        model.save_model(tmp_path / "beta.model")
        assert_close([get_train_loss(trainer), get_train_eval_criterion(trainer)], [expected, 2 * expected])
    assert len(C.load_model(tmp_path / "beta.model").parameters) == 4


def test_one_hot_of_lists_is_an_op_and_also_data():
    model, rows = C.sequence.input_variable(3, is_sparse=True) * 1, np.eye(3)
    assert_close(C.one_hot([[2, 0]], 3).eval(), rows[[[2, 0]]])
    for lists in ([[2, 0]], [[2, 0], [1]]):
        with older("cntk.Value.one_hot"):
            assert_close(model.eval(C.one_hot(lists, 3)), [rows[indices] for indices in lists])


def test_the_preview_evaluates_to_a_list_of_sequences():
    with older("node.eval"):
        assert_close(C.eval(C.plus([1, 2], [3, 4])), [np.array([[4, 6]])])
    with older("cntk.input_variable"):
        samples, steps = C.input_numpy(noise(3, 2)), C.input_numpy([noise(3, 2), noise(1, 2)], has_dynamic_axis=True)
    with older("node.eval"):
        assert_close(C.eval(-samples), list(-noise(3, 2)[:, None]))
        assert_close(C.eval(C.sequence.last(steps)), [noise(3, 2)[-1:], noise(1, 2)])


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: C.LocalExecutionContext("run"), "cntk.Trainer"),
        (lambda: C.SGDParams(epoch_size=0), "cntk.sgd"),
        (lambda: C.CNTKTextFormatReader("data.txt"), "CTFDeserializer"),
        (lambda: C.register_native_user_function("op", "library", "factory"), "UserFunction"),
        (lambda: C.native_user_function("op", []), "UserFunction"),
        (lambda: C.Function.native_user_function("op", []), "UserFunction"),
        (lambda: C.io.ReaderConfig, "MinibatchSource"),
        (lambda: C.cntk_py.pooling, "use cntk.pooling"),
        (lambda: C.square(1).gradients, "use grad"),
        (C.install_samples, "examples"),
        (lambda: importlib.import_module("cntk.contrib.deeprl"), "into your project"),
    ],
)
def test_what_is_left_out_says_what_to_do(call, advice):
    with pytest.raises((NotImplementedError, ImportError, AttributeError), match=advice):
        call()


@pytest.mark.parametrize(
    ("module", "wanted"),
    [
        ("_cntk_py", " ".join(C.cntk_py._ELSEWHERE)),
        ("cntk.cntk_py", "Function adam_learner AdditionalLearningOptions SizeTWrapper universal_learner"),
        ("cntk.internal", "_as_tuple sanitize_input typemap"),
        ("cntk.layers", "SentinelValueForAutoSelectRandomSeed"),
        ("cntk.layers.blocks", "_INFERRED _get_initial_state_or_default _initializer_for _inject_name"),
        ("cntk.layers.sequence", "_santize_step_function"),
        ("cntk.learners", "_infer_learning_parameter_schedule _verify_momentum_type"),
        ("cntk.learners", "_infer_learning_rate_schedule_and_ref_minibatch_size"),
    ],
)
def test_libraries_find_their_private_names(module, wanted):
    assert [name for name in wanted.split() if not hasattr(importlib.import_module(module), name)] == []


def test_native_dictionaries_round_trip(tmp_path):
    content = C.cntk_py.Dictionary()
    content["weights"] = C.cntk_py.DictionaryValue(noise(2, 3))
    content.save(tmp_path / "whole")
    assert_close(content.load(tmp_path / "whole")["weights"], noise(2, 3))
    value = C.cntk_py.DictionaryValue({"sizes": [1, 2], "weights": noise(2)})
    value.save(tmp_path / "one")
    assert value.load(tmp_path / "one") == value != C.cntk_py.DictionaryValue({"sizes": [1, 3], "weights": noise(2)})


def test_a_native_parameter_is_a_parameter():
    weight = C.cntk_py.Parameter((2,), C.cntk_py.DataType_Double, 5.0)
    assert isinstance(C.parameter(1), C.cntk_py.Parameter)
    assert (weight.dtype, weight.value.tolist()) == (np.float64, [5, 5])


def test_the_old_input_layer_takes_dynamic_axes():
    axes = (C.Axis.default_batch_axis(), C.Axis("words"))
    with older("cntk.sequence.input_variable"):
        words = C.layers.Input(3, is_sparse=True, dynamic_axes=axes)
    embedded = C.layers.Embedding(2, init=1)(words)
    assert embedded.dynamic_axes == axes
    gradient = embedded.grad(C.Value.one_hot([[0, 0, 2]], 3), embedded.parameters)
    assert_close(gradient, [[2, 2], [0, 0], [1, 1]])


def test_no_functions_can_be_combined():
    nothing, x = C.combine([]), C.input_variable(2)
    assert nothing.outputs == nothing.arguments == nothing.parameters == nothing.clone("share").outputs == ()
    assert C.combine([nothing, x]).outputs == (x,)


def test_training_takes_a_list_of_arrays():
    x, y, weight = C.input_variable(1), C.input_variable(1), C.parameter(1)
    loss, data = C.squared_error(x * weight, y), [np.float32([[1], [1]]), np.float32([[2], [2]])]
    loss.train(data, minibatch_size=2, parameter_learners=[C.sgd([weight], 0.25)])
    assert_close([weight.value.item(), loss.test(data).metric], [1, 1])


def test_the_old_session_module_still_makes_sessions(monkeypatch):
    monkeypatch.setattr(C, "training_session", C.training_session)
    module = importlib.import_module("cntk.training_session")
    assert module.TestConfig is C.TestConfig
    x, weight = C.input_variable(1), C.parameter(1)
    source = C.io.MinibatchSourceFromData({"x": np.ones((2, 1), np.float32)})
    trainer = C.Trainer(None, x * weight, C.sgd([weight], 1))
    module(trainer, source, 2, {x: source.streams["x"]}, max_samples=2).train()
    assert_close(weight.value, [-1])


def test_native_seed_queries_follow_the_counter():
    C.cntk_py.reset_random_seed(7)
    assert (C.cntk_py.generate_random_seed(), C.cntk_py.get_random_seed()) == (7, 8)
    assert not C.cntk_py.is_random_seed_fixed()


def test_the_betas_took_transforms_from_the_deserializer():
    today = C.io.transforms.crop("randomside", side_ratio=(0.5, 0.8), jitter_type="uniratio")
    with older("transforms.crop"):
        assert C.io.ImageDeserializer.crop(crop_type="Random", ratio="0.5:0.8", jitter_type="uniratio") == today
