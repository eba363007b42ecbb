"""The ops from which graphs are built.

An op computes nothing yet: it returns a `Function`, which `eval` or a trainer runs. Its operands are variables, other
functions, or numbers, lists and arrays, which become constants. All data is floating point, indices and truth values
too.

Shapes and `axis` arguments are those of one sample: axis 0 is its first static axis. The batch axis and any sequence
axis are dynamic, and an op works on each sample and step alike unless it says otherwise.

Example:
    >>> x = C.input_variable(2)
    >>> y = C.reduce_sum(C.relu(x - 1))
    >>> y.eval(np.float32([[0, 3], [4, 5]]))
    array([2., 7.], dtype=float32)
"""

# ruff: noqa: F401

import typing as _typing

from cntk._base.borrowed import borrowed
from cntk.ops import sequence
from cntk.ops._activations import *
from cntk.ops._convolution import *
from cntk.ops._elementwise import *
from cntk.ops._indexing import *
from cntk.ops._linear import *
from cntk.ops._logic import *
from cntk.ops._older import *
from cntk.ops._reductions import *
from cntk.ops._sampling import *
from cntk.ops._sequences import *
from cntk.ops._shaping import *
from cntk.ops._shaping import _index
from cntk.ops._spatial import *
from cntk.ops._structure import *
from cntk.ops.functions import (
    BlockFunction,
    CloneMethod,
    Function,
    ModelFormat,
    UserFunction,
    load_model,
    native_user_function,
    register_native_user_function,
)
from cntk.ops.sequence import future_value, past_value

if _typing.TYPE_CHECKING:  # The betas had these here. They are built from ops, so they are looked up late.
    from cntk.losses import (
        binary_cross_entropy,
        cosine_distance,
        cross_entropy_with_softmax,
        lambda_rank,
        squared_error,
        weighted_binary_cross_entropy,
    )
    from cntk.metrics import classification_error, edit_distance_error, ndcg_at_1

__getattr__ = borrowed(
    globals(),
    "Axis INFINITELY_REPEAT SentinelValueForAutoSelectRandomSeed binary_cross_entropy classification_error "
    "cosine_distance cross_entropy_with_softmax data_type_to_dtype default_override_or division edit_distance_error "
    "get_data_type get_default_override lambda_rank map_if_possible ndcg_at_1 numbers print_function sanitize_axis "
    "sanitize_axis_list sanitize_batch sanitize_dtype_cntk sanitize_dynamic_axes sanitize_function sanitize_input "
    "sanitize_permutation sanitize_shape sanitize_var_map squared_error typemap use_default_device "
    "weighted_binary_cross_entropy",
    submodules="variables",
)
