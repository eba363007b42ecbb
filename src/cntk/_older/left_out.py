"""Names of CNTK 2.7 or its betas that are absent on purpose, with what to use instead."""

from types import ModuleType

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


def absent(module: ModuleType, name: str, advice: str | None = None) -> AttributeError:
    """The error for a name that a module lacks. `advice` is for names that have none of their own."""
    message, instead = f"module {module.__name__!r} has no attribute {name!r}", _ADVICE.get(name, advice)
    return AttributeError(f"{message}; use {instead}" if instead else message, name=name, obj=module)
