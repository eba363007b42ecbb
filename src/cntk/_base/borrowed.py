"""Names that the modules of CNTK 2.7 imported for their own use, and that scripts then took from them.

A public module lists its own with `__getattr__ = borrowed(globals(), "os typemap")`. They come along with a star
import, but are no part of its documented `__all__`, hide nothing that its code uses, and are looked up late: many lie
above it, and `sparse` would load SciPy. Our own code never uses them.
"""

import pkgutil
from collections.abc import Callable
from typing import Any

_MEMBERS = {
    "__future__": "division print_function",
    "collections": "defaultdict",
    "enum": "Enum unique",
    "functools": "wraps",
    "types": "FunctionType",
    "warnings": "warn",
    "cntk._base.axes": "Axis",
    "cntk._base.options": "Record default_options default_override_or get_default_override is_default_override",
    "cntk.cntk_py": "InferredDimension",
    "cntk.core": "NDArrayView Value asarray user_function",
    "cntk.device": "DeviceDescriptor DeviceKind cpu use_default_device",
    "cntk.initializer": "SentinelValueForAutoSelectRandomSeed glorot_uniform",
    "cntk.internal": "_value_as_sequence_or_array auto_select",
    "cntk.internal.sanitize": "_as_tuple data_type_to_dtype is_byte_buffer is_string sanitize_2d_number sanitize_axis "
    "sanitize_axis_list sanitize_batch sanitize_dtype_cntk sanitize_dynamic_axes sanitize_function sanitize_input "
    "sanitize_permutation sanitize_precision sanitize_range sanitize_shape sanitize_value sanitize_var_map "
    "sanitize_variables_or_functions",
    "cntk.internal.swig_helper": "map_if_possible typemap",
    "cntk.internal.utils": "Dictionary DictionaryValue _py_dict_to_cntk_dict _to_cntk_dict_value eval get_data_type "
    "get_python_function_arguments",
    "cntk.io": "INFINITELY_REPEAT MinibatchData",
    "cntk.layers.blocks": "ForwardDeclaration GRU LSTM RNNStep RNNUnit Stabilizer UntestedBranchError _INFERRED "
    "_get_initial_state_or_default _initializer_for _inject_name identity",
    "cntk.layers.layers": "Dense Label",
    "cntk.layers.sequence": "PastValueWindow",
    "cntk.logging": "TraceLevel get_trace_level",
    "cntk.losses": "binary_cross_entropy cosine_distance cross_entropy_with_softmax lambda_rank squared_error "
    "weighted_binary_cross_entropy",
    "cntk.metrics": "classification_error edit_distance_error ndcg_at_1",
    "cntk.ops": "PoolingType_Average PoolingType_Max alias batch_normalization combine convolution "
    "convolution_transpose dropout output_variable parameter placeholder pooling reconcile_dynamic_axes reduce_mean "
    "reshape sequence sigmoid slice softmax softplus splice sqrt tanh times unpooling",
    "cntk.ops.functions": "BlockFunction CloneMethod Function UserFunction",
    "cntk.tensor": "ArrayMixin TensorOpsMixin",
    "cntk.variables": "Constant Parameter Variable",
}
_TARGETS = {
    **{name: f"{module}:{name}" for module, names in _MEMBERS.items() for name in names.split()},
    "C": "cntk",
    "cntk_py": "cntk.cntk_py",
    "core": "cntk.core",
    "getargspec": "inspect:getfullargspec",
    "np": "numpy",
    "path": "os.path",
    "sparse": "scipy.sparse",
    "trainer": "cntk.train.trainer",
}
"""Where each name lives. One that is not here is a top-level module."""

_ADVICE = {
    "ReaderConfig": "cntk.io.MinibatchSource",
    "Block": "cntk.BlockFunction or cntk.as_block",
    "Deconvolution": "cntk.layers.ConvolutionTranspose",
    "DictionaryValueFromDict": "cntk_py.DictionaryValue",
    "DictionaryValueFromNDArrayView": "cntk_py.DictionaryValue",
    "NDMask": "Value.create with a list of sequences, and Value.mask",
    "NDShape": "a tuple",
    "TensorBoardFileWriter": "cntk.logging.TensorBoardProgressWriter",
    "debughelpers": "cntk.debugging",
    "_RecurrentBlock": "cntk.layers.LSTM, GRU or RNNStep",
    "_Pooling": "cntk.layers.MaxPooling or AveragePooling",
    "_window": "cntk.layers.Delay and cntk.splice",
    "sanitize_pooling_args": "cntk.pooling, which takes the arguments as they are",
    "sanitize_convolution_args": "cntk.convolution, which takes the arguments as they are",
    "sanitize_random_args": "the ops of cntk.random, which take the arguments as they are",
    "sanitize_multi_axis_reduction_list": "the reductions, which take a list of axes as it is",
    "sanitize_Function_attributes": "Function.attributes",
    "sanitize_variable_value_dict": "Value.as_sequences or Value.asarray",
    "map_function_arguments": "Function.argument_map",
    "bounded_cache": "functools.lru_cache",
    "module_is_unreleased": "cntk.__version__",
}
"""Names of CNTK 2.7 or its betas that are absent on purpose, with what to use instead."""


def absent(module: str, name: str, advice: str | None = None) -> AttributeError:
    """The error for a name that a module lacks. `advice` is for names that have none of their own."""
    message, instead = f"module {module!r} has no attribute {name!r}", _ADVICE.get(name, advice)
    return AttributeError(f"{message}; use {instead}" if instead else message)


def borrowed(members: dict[str, Any], names: str = "", submodules: str = "") -> Callable[[str], object]:
    """The `__getattr__` of the module that has these globals, for `names`, `np` and `cntk_py`.

    They join its `__all__`; a module that has none calls this last. `submodules` are imported when first asked for.
    """
    module, listed = members["__name__"], ["np", "cntk_py", *names.split()]
    targets = {name: _TARGETS.get(name, name) for name in listed}
    targets |= {name: f"{module}.{name}" for name in submodules.split()}
    starred = {*members.get("__all__", members.keys() - {"borrowed"}), *listed}
    members["__all__"] = sorted(name for name in starred if not name.startswith("_"))

    def look_up(name: str) -> object:
        if name not in targets:
            raise absent(module, name)
        return pkgutil.resolve_name(targets[name])

    return look_up
