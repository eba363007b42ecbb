"""The older spelling of `cntk.logging` and `cntk.internal`."""

# ruff: noqa: F401, F403

from cntk._base.borrowed import borrowed
from cntk._base.deprecation import renamed as _renamed
from cntk._older import cntk_device, get_train_eval_criterion, get_train_loss
from cntk._values.value import Value as _Value
from cntk.internal import *
from cntk.logging import *
from cntk.variables import *

one_hot = _renamed("one_hot", "cntk.Value.one_hot", _Value.one_hot)

__getattr__ = borrowed(globals(), "_as_tuple")
