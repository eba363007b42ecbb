"""Names that modules answer to besides their own. Each table maps a module to `{where they live: names}`.

They are served by the module's `__getattr__`, so they come along with a star import and never enter its globals.
"""

from __future__ import annotations

import dis
import importlib
import pkgutil
import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

from cntk._function.function import Function
from cntk._older import preview, renamed
from cntk._older.left_out import absent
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

_OUTSIDE = {
    **{
        name: name
        for name in (
            "cntk",
            "collections",
            "ctypes",
            "enum",
            "numbers",
            "os",
            "platform",
            "sys",
            "time",
            "uuid",
            "warnings",
        )
    },
    "C": "cntk",
    "Enum": "enum:Enum",
    "FunctionType": "types:FunctionType",
    "cntk_py": "cntk.cntk_py",
    "defaultdict": "collections:defaultdict",
    "division": "__future__:division",
    "getargspec": "inspect:getfullargspec",
    "np": "numpy",
    "path": "os.path",
    "print_function": "__future__:print_function",
    "sparse": "scipy.sparse",
    "unique": "enum:unique",
    "warn": "warnings:warn",
    "wraps": "functools:wraps",
}
"""Modules and their members, as `pkgutil.resolve_name` takes them."""

IMPORTED = {
    "cntk": "C Enum ctypes division enum numbers os platform print_function sparse sys unique warnings",
    "cntk.core": "numbers sparse warnings",
    "cntk.debugging": "defaultdict division print_function sys",
    "cntk.debugging.debug": "defaultdict sys",
    "cntk.device": "Enum unique",
    "cntk.internal": "C cntk collections numbers",
    "cntk.internal.sanitize": "C collections numbers",
    "cntk.internal.swig_helper": "wraps",
    "cntk.io": "cntk uuid warnings",
    "cntk.layers": "C FunctionType division getargspec warn",
    "cntk.layers.blocks": "division",
    "cntk.layers.higher_order_layers": "FunctionType getargspec",
    "cntk.layers.layers": "C division",
    "cntk.layers.models": "C division warn",
    "cntk.layers.models.attention": "C division warn",
    "cntk.layers.sequence": "division",
    "cntk.learners": "Enum unique warnings",
    "cntk.logging": "Enum division os print_function sys time unique",
    "cntk.logging.graph": "os sys",
    "cntk.logging.progress_print": "division print_function sys time",
    "cntk.losses": "C division print_function",
    "cntk.metrics": "division print_function",
    "cntk.misc": "C",
    "cntk.misc.converter": "C",
    "cntk.ops": "division numbers print_function",
    "cntk.ops.functions": "Enum cntk collections path sys unique warnings",
    "cntk.random": "division print_function",
    "cntk.tensor": "sparse warnings",
    "cntk.train": "Enum ctypes enum platform sys unique",
    "cntk.train.distributed": "ctypes platform",
    "cntk.train.training_session": "Enum enum sys unique",
}
"""Which of those each module of CNTK 2.7 imported for its own use. All of them also have `np` and `cntk_py`."""

_RUNNING = {"cntk": "MinibatchData use_default_device", "cntk.internal": "sanitize_function sanitize_var_map typemap"}
_OP_HELPERS = "get_data_type sanitize_axis sanitize_input typemap"
_DEBUGGING = {
    "cntk": "CloneMethod output_variable user_function",
    "cntk.internal": "map_if_possible",
    "cntk.ops.functions": "UserFunction",
}
_ATTENTION = {
    "cntk": "Function default_options default_override_or get_default_override glorot_uniform",
    "cntk.layers": "Dense Label PastValueWindow Stabilizer",
}

INCIDENTAL: Table = {
    "cntk": {
        "cntk.eval": "evaluator",
        "cntk.train": "trainer",
        "cntk.io": "INFINITELY_REPEAT MinibatchData",
        "cntk.internal": f"{_SANITIZERS} auto_select",
        "cntk.internal.utils": "_to_cntk_dict_value",
    },
    "cntk.axis": {"cntk.internal": "typemap"},
    "cntk.core": {
        "cntk": "DeviceKind cpu use_default_device",
        "cntk.internal": "data_type_to_dtype sanitize_batch typemap",
    },
    "cntk.debugging": _DEBUGGING,
    "cntk.debugging.debug": _DEBUGGING,
    "cntk.debugging.profiler": {},
    "cntk.device": {"cntk.internal": "typemap"},
    "cntk.eval": {**_RUNNING, "cntk.eval": "evaluator"},
    "cntk.eval.evaluator": _RUNNING,
    "cntk.initializer": {},
    "cntk.internal": {"cntk": "Axis"},
    "cntk.internal.sanitize": {"cntk": "Axis", "cntk.internal": "typemap"},
    "cntk.internal.swig_helper": {},
    "cntk.internal.utils": {"cntk": "NDArrayView", "cntk.internal.utils": "Dictionary DictionaryValue eval"},
    "cntk.io": {
        "cntk": "Value use_default_device",
        "cntk.internal": "is_string sanitize_dtype_cntk typemap",
        "cntk.internal.utils": "_py_dict_to_cntk_dict",
        "cntk.logging": "TraceLevel get_trace_level",
        "cntk.tensor": "ArrayMixin",
        **_RECORD,
    },
    "cntk.io.transforms": {"cntk.internal": "sanitize_2d_number sanitize_range"},
    "cntk.layers": {
        "cntk": f"{_LAYER_PARTS} {_LAYER_OPS} Axis Variable reconcile_dynamic_axes",
        "cntk.internal": "get_python_function_arguments sanitize_shape",
        "cntk.layers.models": "attention",
        **_RECORD,
    },
    "cntk.layers.blocks": {"cntk": _LAYER_PARTS, "cntk.internal": "_as_tuple"},
    "cntk.layers.higher_order_layers": {"cntk.layers": "identity", "cntk.layers.blocks": "_inject_name"},
    "cntk.layers.layers": {
        "cntk": f"{_LAYER_PARTS} {_LAYER_OPS} sequence",
        "cntk.internal": "_as_tuple",
        "cntk.layers.blocks": "UntestedBranchError _INFERRED _initializer_for identity",
        **_RECORD,
    },
    "cntk.layers.models": {**_ATTENTION, "cntk.layers.models": "attention"},
    "cntk.layers.models.attention": {**_ATTENTION, "cntk.layers.blocks": "_inject_name"},
    "cntk.layers.sequence": {
        "cntk": f"{_LAYER_PARTS} reconcile_dynamic_axes sequence splice",
        "cntk.layers": "ForwardDeclaration GRU LSTM RNNStep RNNUnit Stabilizer UntestedBranchError identity",
        "cntk.layers.blocks": "_get_initial_state_or_default _inject_name",
        **_RECORD,
    },
    "cntk.layers.typing": {
        "cntk": "Axis Variable",
        "cntk.internal": "_as_tuple get_python_function_arguments sanitize_shape",
        **_RECORD,
    },
    "cntk.learners": {"cntk": "NDArrayView asarray", "cntk.internal": "map_if_possible typemap"},
    "cntk.logging": {"cntk": "Variable core cpu"},
    "cntk.logging.graph": {"cntk": "Variable"},
    "cntk.logging.progress_print": {"cntk": "core cpu"},
    "cntk.losses": {
        "cntk": "Axis CloneMethod Constant Function Parameter Variable parameter softmax times",
        "cntk.internal": f"{_OP_HELPERS} auto_select sanitize_dynamic_axes sanitize_shape",
    },
    "cntk.metrics": {"cntk.internal": _OP_HELPERS},
    "cntk.misc": {},
    "cntk.misc.converter": {},
    "cntk.tensor": {},
    "cntk.ops": {
        "cntk": "Axis SentinelValueForAutoSelectRandomSeed default_override_or get_default_override use_default_device",
        "cntk.internal": _SANITIZERS,
        "cntk.io": "INFINITELY_REPEAT",
    },
    "cntk.ops.functions": {
        "cntk": "DeviceDescriptor Value Variable cpu",
        "cntk.internal": "_as_tuple _value_as_sequence_or_array get_python_function_arguments is_byte_buffer "
        "map_if_possible sanitize_batch sanitize_dtype_cntk sanitize_var_map sanitize_variables_or_functions typemap",
        **_RECORD,
    },
    "cntk.ops.sequence": {"cntk": "Axis default_override_or", "cntk.internal": _OP_HELPERS},
    "cntk.random": {"cntk": "default_override_or", "cntk.internal": "auto_select sanitize_input typemap"},
    "cntk.train": _RUNNING,
    "cntk.train.distributed": {"cntk.train": "trainer", "cntk.internal": "typemap"},
    "cntk.train.trainer": _RUNNING,
    "cntk.train.training_session": _RUNNING,
    "cntk.variables": {
        "cntk": "DeviceDescriptor NDArrayView default_override_or get_default_override use_default_device",
        "cntk.internal": "sanitize_dtype_cntk sanitize_dynamic_axes sanitize_precision sanitize_shape sanitize_value "
        "typemap",
        "cntk.tensor": "TensorOpsMixin",
    },
}
"""What CNTK 2.7's modules took from each other for their own use, and scripts then took from them."""

_RENAMED_OPS = "placeholder_variable reconcile_dynamic_axis"
_TRAINER_QUERIES = "get_train_eval_criterion get_train_loss"

WARNING_WHEN_CALLED: Table = {
    "cntk": {
        renamed.__name__: f"{_RENAMED_OPS} {_TRAINER_QUERIES} adam_sgd cntk_device save_model set_default_device",
        preview.__name__: "CNTKTextFormatReader LocalExecutionContext SGDParams input_numpy",
    },
    "cntk.device": {renamed.__name__: "best default set_default_device"},
    "cntk.layers": {renamed.__name__: "Input LayerStack Placeholder"},
    "cntk.layers.blocks": {renamed.__name__: "Input Placeholder"},
    "cntk.learners": {renamed.__name__: "adam_sgd"},
    "cntk.ops": {renamed.__name__: _RENAMED_OPS, preview.__name__: "input_numpy"},
}

MOVED: Table = {
    "cntk": {
        "cntk.debugging": "disable_profiler enable_profiler start_profiler stop_profiler",
        "cntk.io": "StreamConfiguration text_format_minibatch_source",
        "cntk.logging": "ProgressPrinter log_number_of_parameters",
        "cntk.sequence": "future_value past_value",
    },
    "cntk.layers": {"cntk": "constant"},
    "cntk.layers.models": {"cntk.layers": "For Sequential"},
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
    "cntk.models.attention": "cntk.layers.models",
    "cntk.ops.variables": "cntk.variables",
    "cntk.persist": "cntk.ops.functions",
    "cntk.trainer": "cntk.train",
    "cntk.training_session": "cntk.train",
    "cntk.utils": "cntk.logging cntk.internal cntk.variables",
}
"""Where the names of each module of the betas have gone."""

_RENAMED_IN_FORMER = {"cntk.utils": f"{_TRAINER_QUERIES} cntk_device one_hot", "cntk.persist": "save_model"}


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
    imported = ["np", "cntk_py", *IMPORTED.get(path, "").split()]
    homes = {**_homes(INCIDENTAL, path), **_homes(WARNING_WHEN_CALLED, path), **moved}
    members = vars(module)
    own_lookup = members.get("__getattr__")

    def look_up(name: str) -> Any:
        if name in moved and _is_named_by(sys._getframe(1)):
            warn_older(f"{path}.{name}", f"{moved[name]}.{name}")
        if name in imported:
            return pkgutil.resolve_name(_OUTSIDE[name])
        if name in homes:
            return getattr(_module(homes[name]), name)
        if f"{path}.{name}" in FORMER_MODULES:
            return _module(f"{path}.{name}")
        if own_lookup is None:
            raise absent(module, name)
        return own_lookup(name)

    listed = {*members.get("__all__", members), *imported, *homes}
    members.update(__getattr__=look_up, __all__=sorted(name for name in listed if not name.startswith("_")))


def install() -> None:
    """Extend the public modules. `cntk` calls this once it has imported them all."""
    root, ops = vars(_module("cntk")), vars(_module("cntk.ops"))
    root["one_hot"] = ops["one_hot"] = renamed.taking_lists(ops["one_hot"])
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
        raise absent(sys.modules[path], name, " or ".join(homes))

    return look_up
