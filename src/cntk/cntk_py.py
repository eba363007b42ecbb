"""The names of CNTK's native module that scripts and libraries reach for. Our own code never imports this module."""

from __future__ import annotations

import os
import pkgutil
import sys
from typing import Any

import numpy as np

from cntk._base.axes import Axis as Axis
from cntk._base.borrowed import absent
from cntk._base.options import get_global_option, set_global_option
from cntk._base.seeds import AUTO_SEED, take_seed
from cntk._base.seeds import get_random_seed as get_random_seed
from cntk._base.seeds import is_random_seed_fixed as is_random_seed_fixed
from cntk._base.seeds import reset_random_seed as reset_random_seed
from cntk._base.seeds import set_fixed_random_seed as set_fixed_random_seed
from cntk._base.shapes import CODE_OF_DTYPE, FREE, INFERRED
from cntk._function.function import Function as Function
from cntk._graph import variables
from cntk._graph.initializers import constant_initializer as constant_initializer
from cntk._graph.primitives.sampling import new_stream
from cntk._graph.variables import Constant as Constant
from cntk._graph.variables import Variable as Variable
from cntk._values.arrays import NDArrayView as NDArrayView
from cntk._values.devices import DeviceDescriptor as DeviceDescriptor
from cntk._values.devices import DeviceKind
from cntk._values.layout import MASK_BEGIN, MASK_INVALID, MASK_VALID
from cntk._values.value import Value as Value

DataType_Unknown = CODE_OF_DTYPE[None]
DataType_Float = CODE_OF_DTYPE[np.float32]
DataType_Double = CODE_OF_DTYPE[np.float64]
DataType_Float16 = CODE_OF_DTYPE[np.float16]
DataType_Int8 = CODE_OF_DTYPE[np.int8]
DataType_Int16 = CODE_OF_DTYPE[np.int16]
DeviceKind_CPU, DeviceKind_GPU = DeviceKind.CPU, DeviceKind.GPU
InferredDimension, FreeDimension = INFERRED, FREE
MaskKind_Invalid, MaskKind_Valid, MaskKind_SequenceBegin = MASK_INVALID, MASK_VALID, MASK_BEGIN
StorageFormat_Dense, StorageFormat_SparseCSC, StorageFormat_SparseBlockCol = range(3)
sentinel_value_for_auto_select_random_seed = AUTO_SEED
VariableKind_Input, VariableKind_Output, VariableKind_Parameter, VariableKind_Constant, VariableKind_Placeholder = (
    variables.Kind
)

_ELSEWHERE = {
    "Dictionary": "cntk.internal.utils:Dictionary",
    "DictionaryValue": "cntk.internal.utils:DictionaryValue",
    "AdditionalLearningOptions": "cntk.learners._factories:AdditionalLearningOptions",
    "DistributedCommunicator": "cntk.train.distributed:Communicator",
    "DistributedLearner": "cntk.train.distributed:DistributedLearner",
    "DistributedWorkerDescriptor": "cntk.train.distributed:WorkerDescriptor",
    "mpicommunicator": "cntk.train.distributed:mpi_communicator",
    "number_of_workers": "cntk.train.distributed:Communicator.num_workers",
    "worker_global_rank": "cntk.train.distributed:Communicator.rank",
    "get_max_num_cputhreads": "cntk._workers.group:get_max_num_cputhreads",
    "set_max_num_cputhreads": "cntk._workers.group:set_max_num_cputhreads",
    "Evaluator": "cntk.eval:Evaluator",
    "Learner": "cntk.learners._learner:LearnerBase",
    "MinibatchData": "cntk.io:MinibatchData",
    "MinibatchSource": "cntk.io:MinibatchSource",
    "MinibatchSourceConfig": "cntk.io._config:MinibatchSourceConfig",
    "ProgressWriter": "cntk.logging._writer:ProgressWriter",
    "SizeTWrapper": "cntk._base.dictionary:SizeT",
    "StreamInformation": "cntk.io:StreamInformation",
    "Trainer": "cntk.train:Trainer",
    "to_dictionary": "cntk.io._config:to_dictionary",
    "force_deterministic_algorithms": "cntk.debugging.debug:use_deterministic_kernels",
    "are_equivalent": "cntk._formats.restore:are_equivalent",
    "adam_learner": "cntk.learners._factories:adam_learner",
    "universal_learner": "cntk.learners._user:GraphLearner",
    "minibatch_size_schedule": "cntk.learners._schedules:SizeSchedule",
    "set_checked_mode": "cntk.debugging:set_checked_mode",
    "set_computation_network_trace_level": "cntk.debugging:set_computation_network_trace_level",
    "ModelFormat_CNTKv2": "cntk:ModelFormat.CNTKv2",
    "ModelFormat_ONNX": "cntk:ModelFormat.ONNX",
    "PoolingType_Average": "cntk.ops:PoolingType_Average",
    "PoolingType_Max": "cntk.ops:PoolingType_Max",
    "TraceLevel_Error": "cntk.logging:TraceLevel.Error",
    "TraceLevel_Info": "cntk.logging:TraceLevel.Info",
    "TraceLevel_Warning": "cntk.logging:TraceLevel.Warning",
    "default_unit_gain_value": "cntk.learners:default_unit_gain_value",
    "set_default_unit_gain_value": "cntk.learners:set_default_unit_gain_value",
    "disable_profiler": "cntk.debugging:disable_profiler",
    "enable_profiler": "cntk.debugging:enable_profiler",
    "start_profiler": "cntk.debugging:start_profiler",
    "stop_profiler": "cntk.debugging:stop_profiler",
    "get_trace_level": "cntk.logging:get_trace_level",
    "set_trace_level": "cntk.logging:set_trace_level",
    "save_as_legacy_model": "cntk.debugging:save_as_legacy_model",
    "training_double_parameter_schedule": "cntk.learners._schedules:Schedule",
}
"""Names that are looked up on first use, as `module:attribute`."""


def __getattr__(name: str) -> Any:
    if name not in _ELSEWHERE:
        public = f"cntk.{name}" if name in vars(sys.modules["cntk"]) else "the public API"
        raise absent(__name__, name, f"{public}, as only the native names in common use are here")
    return pkgutil.resolve_name(_ELSEWHERE[name])


class _NativeParameter(type):
    def __call__(cls, shape: Any, dtype: Any, init: Any, device: Any = None, name: str = "") -> variables.Parameter:
        return variables.Parameter(shape, init, dtype, device, name)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, variables.Parameter)


class Parameter(metaclass=_NativeParameter):
    """`cntk.Parameter` with the native order of arguments: shape, type, initial value."""


def allow_renaming_functions() -> None:
    """Let a function that has a name be given another."""
    set_global_option("allow_renaming_functions", True)


def always_allow_setting_default_device() -> None:
    """Let the default device change after its first use, which here it always can."""


def _tuning_switch(*setting: Any) -> None:
    """Accepted, and without effect: it tunes or traces a part of CNTK's engine that ReCNTK does not have."""


enable_forward_values_sharing = disable_forward_values_sharing = _tuning_switch
enable_gradient_accumulation_optimization = disable_gradient_accumulation_optimization = _tuning_switch
enable_cpueval_optimization = disable_cpueval_optimization = _tuning_switch
set_gpumemory_allocation_trace_level = set_math_lib_trace_level = _tuning_switch
set_mpipack_threshold = set_automatic_unpacking_of_packed_values = enable_reversing_tensor_shapes_in_error_messages = (
    _tuning_switch
)


def enable_synchronous_gpukernel_execution() -> None:
    """Have each GPU kernel finish before the next starts, for debugging. Call it before a GPU is first used."""
    os.environ["CUDA_LAUNCH_BLOCKING"] = "1"


def is_synchronous_gpukernel_execution_enabled() -> bool:
    """Whether each GPU kernel finishes before the next starts."""
    return os.environ.get("CUDA_LAUNCH_BLOCKING") == "1"


def enable_node_timing() -> None:
    """The same as `cntk.debugging.set_node_timing(True)`."""
    set_global_option("node_timing", True)


def disable_node_timeing() -> None:
    """Undo that. The spelling is CNTK's."""
    set_global_option("node_timing", False)


def generate_random_seed(perWorkerLocalValue: bool = False) -> int:
    """Take the next automatic seed; with `perWorkerLocalValue`, one that differs between workers."""
    return new_stream(None)["rngSeed"] if perWorkerLocalValue else take_seed()


def should_force_deterministic_algorithms() -> bool:
    """Whether `force_deterministic_algorithms` has been called."""
    return get_global_option("force_deterministic", False)


def use_sparse_gradient_aggregation_in_data_parallel_sgd(enable: bool) -> None:
    """Choose whether workers add up sparse gradients by rows, or make them dense first. All must choose alike."""
    set_global_option("sparse_gradient_aggregation", bool(enable))


def should_use_sparse_gradient_aggregation_in_data_parallel_sgd() -> bool:
    """Whether workers add up sparse gradients by rows."""
    return get_global_option("sparse_gradient_aggregation", True)


def is_native_user_function_registered(op_id: str) -> bool:
    """False, as C++ plug-ins cannot be registered."""
    return False


def are_equal(first: Any, second: Any, relative_tolerance: float = 0.0, absolute_tolerance: float = 0.0) -> bool:
    """Whether two views, or two values with their sequence lengths, hold the same numbers."""
    if isinstance(first, Value):
        if not np.array_equal(first.mask, second.mask):
            return False
        first, second = first.data, second.data
    return (first.shape, first.dtype) == (second.shape, second.dtype) and np.allclose(
        first.to_ndarray(), second.to_ndarray(), relative_tolerance, absolute_tolerance
    )
