"""Scores a model on labelled data, and finds the preprocessing that suits it best."""

from recntk.evaluate.conventions import find_preprocessing
from recntk.evaluate.pipeline import Evaluation, evaluate
from recntk.evaluate.report import Errors, Mistake, Report

__all__ = ["Errors", "Evaluation", "Mistake", "Report", "evaluate", "find_preprocessing"]
