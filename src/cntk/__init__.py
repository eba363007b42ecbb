"""CNTK's Python API, as of release 2.7, on PyTorch. This is ReCNTK, which is independent of Microsoft."""

# ruff: noqa: F401

import numpy as np

from cntk import cntk_py, debugging, internal, io, layers, logging, misc, ops, random, tensor
from cntk._base.borrowed import borrowed
from cntk._graph.hooks import hooks as _hooks
from cntk._older import (
    CNTKTextFormatReader,
    LocalExecutionContext,
    SGDParams,
    cntk_device,
    get_train_eval_criterion,
    get_train_loss,
    save_model,
)
from cntk._onnx_import import read_onnx as _read_onnx
from cntk._runtime.twister import NativeTwister as _NativeTwister
from cntk.axis import Axis
from cntk.cntk_py import FreeDimension, InferredDimension
from cntk.core import NDArrayView, Value, asarray, asvalue, user_function
from cntk.debugging import disable_profiler, enable_profiler, start_profiler, stop_profiler
from cntk.default_options import *
from cntk.device import (
    DeviceDescriptor,
    DeviceKind,
    all_devices,
    cpu,
    get_gpu_properties,
    gpu,
    set_default_device,
    set_excluded_devices,
    try_set_default_device,
    use_default_device,
)
from cntk.eval import *
from cntk.initializer import *
from cntk.io import INFINITELY_REPEAT, MinibatchData, StreamConfiguration, text_format_minibatch_source
from cntk.learners import *
from cntk.logging import ProgressPrinter, log_number_of_parameters
from cntk.losses import *
from cntk.metrics import *
from cntk.ops import *
from cntk.sample_installer import install_samples
from cntk.train import *
from cntk.train import _criterion
from cntk.variables import Constant, Parameter, Variable

__version__ = "2.7"
DATATYPE = np.float32
_cntk_py = cntk_py

_hooks.plus, _hooks.minus, _hooks.negate, _hooks.abs = ops.plus, ops.minus, ops.negate, ops.abs
_hooks.element_times, _hooks.element_divide, _hooks.times = ops.element_times, ops.element_divide, ops.times
_hooks.index, _hooks.function_of = ops._index, ops.Function._primitive
_hooks.train, _hooks.test, _hooks.read_onnx = _criterion.train, _criterion.test, _read_onnx
_hooks.twister = _NativeTwister

__getattr__ = borrowed(
    globals(), "_to_cntk_dict_value os sparse", submodules="blocks graph learner models persist utils"
)
