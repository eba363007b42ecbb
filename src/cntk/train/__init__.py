"""Training: the Trainer, and sessions that drive it."""

from cntk.train.trainer import Trainer

__all__ = ["Trainer"]
