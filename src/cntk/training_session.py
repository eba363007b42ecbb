"""The older spelling of `cntk.train.training_session`."""

import sys
from types import ModuleType
from typing import Any

from cntk import train
from cntk.train import *  # noqa: F403

__all__ = train.__all__


class _Callable(ModuleType):
    """Importing this module puts it in the place of the function `cntk.training_session`, so it does that job too."""

    def __call__(self, *args: Any, **kwargs: Any) -> train.TrainingSession:
        return train.training_session(*args, **kwargs)


sys.modules[__name__].__class__ = _Callable
