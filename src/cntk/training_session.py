"""The older spelling of `cntk.train.training_session`."""

import sys
from types import ModuleType
from typing import Any

from cntk._older.names import former_module
from cntk.train import TrainingSession, training_session

__getattr__ = former_module(__name__)


class _Callable(ModuleType):
    """Importing this module puts it in the place of the function `cntk.training_session`, so it does that job too."""

    def __call__(self, *args: Any, **kwargs: Any) -> TrainingSession:
        return training_session(*args, **kwargs)


sys.modules[__name__].__class__ = _Callable
