"""The kinds of variable."""

from cntk._base.borrowed import borrowed
from cntk._base.options import Record
from cntk._graph.variables import Constant, Parameter, Variable

__all__ = ["Constant", "Parameter", "Record", "Variable", "VariableMixin"]
__getattr__ = borrowed(
    globals(),
    "DeviceDescriptor NDArrayView TensorOpsMixin default_override_or get_default_override sanitize_dtype_cntk "
    "sanitize_dynamic_axes sanitize_precision sanitize_shape sanitize_value typemap use_default_device",
)

VariableMixin = Variable
