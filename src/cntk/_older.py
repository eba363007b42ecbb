"""Functions that the preview of 2016 and the betas had at the top of the package. Our own code never uses them."""

from collections.abc import Callable
from typing import Any, NoReturn

from cntk._base.deprecation import renamed
from cntk._function.function import Function
from cntk._values.devices import cpu, gpu

cntk_device = renamed(
    "cntk_device", "cntk.cpu or cntk.gpu", lambda device_id: cpu() if device_id == -1 else gpu(device_id)
)
get_train_loss = renamed(
    "get_train_loss", "trainer.previous_minibatch_loss_average", lambda trainer: trainer.previous_minibatch_loss_average
)
get_train_eval_criterion = renamed(
    "get_train_eval_criterion",
    "trainer.previous_minibatch_evaluation_average",
    lambda trainer: trainer.previous_minibatch_evaluation_average,
)
save_model = renamed("save_model", "Function.save", Function.save)


def _gone(name: str, advice: str) -> Callable[..., NoReturn]:
    def gone(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"{name} is from the CNTK preview of 2016 and has no counterpart. {advice}")

    gone.__name__, gone.__doc__ = name, f"Raise NotImplementedError. {advice}"
    return gone


LocalExecutionContext = _gone(
    "LocalExecutionContext", "Train with cntk.Trainer or loss.train(...), and evaluate with model.eval(data)."
)
SGDParams = _gone("SGDParams", "Give a learner such as cntk.sgd or cntk.momentum_sgd to a cntk.Trainer.")
CNTKTextFormatReader = _gone("CNTKTextFormatReader", "Use cntk.io.MinibatchSource(cntk.io.CTFDeserializer(...)).")
