"""Reading minibatches from files, from arrays and from your own code."""

from cntk._base.borrowed import borrowed
from cntk._base.options import Record as Record
from cntk._values.value import Value as Value
from cntk.io import transforms as transforms
from cntk.io._config import *
from cntk.io._deserializers import *
from cntk.io._deserializers import _is_tensor as _is_tensor
from cntk.io._minibatch import *
from cntk.io._source import *
from cntk.io._user import *

__getattr__ = borrowed(
    globals(),
    "ArrayMixin TraceLevel _py_dict_to_cntk_dict cntk get_trace_level is_string sanitize_dtype_cntk typemap "
    "use_default_device uuid warnings",
)
