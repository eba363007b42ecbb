"""Names that modules answer to besides their own. Each table maps a module to `{where they live: names}`.

They are served by the module's `__getattr__`, so they come along with a star import and never enter its globals.
"""

from __future__ import annotations

import dis
import importlib
import os
import sys
import warnings
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

from cntk._function.function import Function
from cntk._older import preview, renamed
from cntk._older.warning import warn_older

Table = dict[str, dict[str, str]]

_LAYER_PARTS = (
    "BlockFunction Constant Function InferredDimension Parameter alias combine default_override_or "
    "get_default_override glorot_uniform placeholder sigmoid slice softplus tanh times"
)
_LAYER_OPS = (
    "PoolingType_Average PoolingType_Max SentinelValueForAutoSelectRandomSeed batch_normalization convolution "
    "convolution_transpose dropout is_default_override pooling reduce_mean reshape splice sqrt unpooling"
)
_RECORD = {"cntk.variables": "Record"}
_SANITIZERS = (
    "data_type_to_dtype get_data_type map_if_possible sanitize_axis sanitize_axis_list sanitize_batch "
    "sanitize_dtype_cntk sanitize_dynamic_axes sanitize_function sanitize_input sanitize_permutation sanitize_shape "
    "sanitize_var_map typemap"
)

INCIDENTAL: Table = {
    "cntk": {
        "cntk.eval": "evaluator",
        "cntk.train": "trainer",
        "cntk.io": "INFINITELY_REPEAT MinibatchData",
        "cntk.internal": _SANITIZERS,
        "cntk.internal.utils": "_to_cntk_dict_value",
    },
    "cntk.axis": {},
    "cntk.core": {"cntk": "DeviceKind cpu use_default_device"},
    "cntk.debugging": {"cntk": "CloneMethod output_variable user_function", "cntk.ops.functions": "UserFunction"},
    "cntk.device": {},
    "cntk.eval": {},
    "cntk.initializer": {},
    "cntk.internal": {},
    "cntk.io": {"cntk": "Value use_default_device", "cntk.logging": "TraceLevel get_trace_level", **_RECORD},
    "cntk.layers": {"cntk": f"{_LAYER_PARTS} {_LAYER_OPS} Axis Variable reconcile_dynamic_axes C", **_RECORD},
    "cntk.layers.blocks": {"cntk": _LAYER_PARTS},
    "cntk.layers.higher_order_layers": {"cntk.layers": "identity"},
    "cntk.layers.layers": {"cntk": f"{_LAYER_PARTS} {_LAYER_OPS} sequence", "cntk.layers": "identity", **_RECORD},
    "cntk.layers.sequence": {
        "cntk": f"{_LAYER_PARTS} reconcile_dynamic_axes sequence splice",
        "cntk.layers": "ForwardDeclaration GRU LSTM RNNStep RNNUnit Stabilizer identity",
        **_RECORD,
    },
    "cntk.layers.typing": {"cntk": "Axis Variable", **_RECORD},
    "cntk.learners": {"cntk": "NDArrayView asarray"},
    "cntk.logging": {"cntk": "Variable cpu"},
    "cntk.logging.graph": {"cntk": "Variable"},
    "cntk.losses": {"cntk": "Axis CloneMethod Constant Function Parameter Variable parameter softmax times"},
    "cntk.metrics": {},
    "cntk.misc": {},
    "cntk.ops": {
        "cntk": "Axis SentinelValueForAutoSelectRandomSeed default_override_or get_default_override use_default_device",
        "cntk.internal": _SANITIZERS,
        "cntk.io": "INFINITELY_REPEAT",
    },
    "cntk.ops.functions": {"cntk": "DeviceDescriptor Value Variable cpu", **_RECORD},
    "cntk.ops.sequence": {"cntk": "Axis"},
    "cntk.random": {},
    "cntk.train": {"cntk": "MinibatchData use_default_device"},
    "cntk.train.training_session": {"cntk": "sys"},
    "cntk.variables": {"cntk": "DeviceDescriptor NDArrayView"},
}
"""What CNTK 2.7's modules imported for their own use, and scripts took from there. All of them also have `np`."""

_RENAMED_OPS = "placeholder_variable reconcile_dynamic_axis"
_TRAINER_QUERIES = "get_train_eval_criterion get_train_loss"

WARNING_WHEN_CALLED: Table = {
    "cntk": {
        renamed.__name__: f"{_RENAMED_OPS} {_TRAINER_QUERIES} adam_sgd save_model set_default_device",
        preview.__name__: "CNTKTextFormatReader LocalExecutionContext SGDParams input_numpy",
    },
    "cntk.device": {renamed.__name__: "best default set_default_device"},
    "cntk.layers": {renamed.__name__: "Input LayerStack Placeholder"},
    "cntk.layers.blocks": {renamed.__name__: "Input Placeholder"},
    "cntk.learners": {renamed.__name__: "adam_sgd"},
    "cntk.ops": {renamed.__name__: _RENAMED_OPS, preview.__name__: "input_numpy"},
}

MOVED: Table = {
    "cntk": {"cntk.logging": "ProgressPrinter log_number_of_parameters", "cntk.sequence": "future_value past_value"},
    "cntk.ops": {
        "cntk.losses": "binary_cross_entropy cosine_distance cross_entropy_with_softmax lambda_rank squared_error "
        "weighted_binary_cross_entropy",
        "cntk.metrics": "classification_error edit_distance_error ndcg_at_1",
        "cntk.sequence": "future_value past_value",
    },
}
"""Names that live elsewhere today. Taking one warns, except in a star import, which says nothing of what is used."""

FORMER_MODULES = {
    "cntk.blocks": "cntk.layers cntk.layers.blocks",
    "cntk.graph": "cntk.logging.graph",
    "cntk.learner": "cntk.learners",
    "cntk.models": "cntk.layers",
    "cntk.persist": "cntk.ops.functions",
    "cntk.trainer": "cntk.train",
    "cntk.utils": "cntk.logging cntk.internal cntk.variables",
}
"""Where the names of each module of the betas have gone."""

_RENAMED_IN_FORMER = {"cntk.utils": f"{_TRAINER_QUERIES} one_hot", "cntk.persist": "save_model"}


def _module(path: str) -> ModuleType:
    return importlib.import_module(path.replace("cntk.sequence", "cntk.ops.sequence"))


def _homes(table: Table, path: str) -> dict[str, str]:
    return {name: home for home, names in table.get(path, {}).items() for name in names.split()}


def _is_named_by(frame: FrameType) -> bool:
    """Whether the user's code asks for a name, rather than a star import or the import system on its behalf."""
    code = frame.f_code
    is_star = dis.opname[code.co_code[frame.f_lasti]] in ("IMPORT_STAR", "CALL_INTRINSIC_1")
    return not is_star and not code.co_filename.startswith("<frozen importlib")


def _extend(path: str) -> None:
    module, moved = _module(path), _homes(MOVED, path)
    homes = {"np": "cntk", **_homes(INCIDENTAL, path), **_homes(WARNING_WHEN_CALLED, path), **moved}
    members = vars(module)
    own_lookup = members.get("__getattr__")

    def look_up(name: str) -> Any:
        if name in moved and _is_named_by(sys._getframe(1)):
            warn_older(f"{path}.{name}", f"{moved[name]}.{name}")
        if name in homes:
            return getattr(_module(homes[name]), name)
        if f"{path}.{name}" in FORMER_MODULES:
            return _module(f"{path}.{name}")
        if own_lookup is None:
            raise AttributeError(f"module {path!r} has no attribute {name!r}", name=name, obj=module)
        return own_lookup(name)

    listed = {*members.get("__all__", members), *homes}
    members.update(__getattr__=look_up, __all__=sorted(name for name in listed if not name.startswith("_")))


def install() -> None:
    """Extend the public modules. `cntk` calls this once it has imported them all."""
    root, ops = vars(_module("cntk")), vars(_module("cntk.ops"))
    root["one_hot"] = ops["one_hot"] = renamed.taking_lists(ops["one_hot"])
    root.update(C=_module("cntk"), os=os, sys=sys, warnings=warnings)
    root["eval"].__class__ = preview.CallableEval
    for method in (renamed.restore_model, renamed.save_model):
        setattr(Function, method.__name__, method)
    for path in INCIDENTAL:
        _extend(path)


def former_module(path: str) -> Callable[[str], Any]:
    """The `__getattr__` of one of the `FORMER_MODULES`."""
    homes, own = FORMER_MODULES[path].split(), _RENAMED_IN_FORMER.get(path, "").split()

    def look_up(name: str) -> Any:
        if name in own:
            return getattr(renamed, name)
        if name == "__all__":
            warn_older(path, homes[0])
            return [*own, *(each for home in homes for each in vars(_module(home))["__all__"])]
        for home in homes if not name.startswith("__") else ():
            if hasattr(_module(home), name):
                if _is_named_by(sys._getframe(1)) and name not in _homes(WARNING_WHEN_CALLED, home):
                    warn_older(f"{path}.{name}", f"{home}.{name}")
                return getattr(_module(home), name)
        raise AttributeError(f"module {path!r} has no attribute {name!r}; its names are now in {', '.join(homes)}")

    return look_up
