"""Measuring a model on test data."""

from cntk.eval.evaluator import Evaluator

__all__ = ["Evaluator"]
