"""Scores a model on labelled data, and finds the preprocessing that suits it best."""

from recntk.evaluate.conventions import find_preprocessing
from recntk.evaluate.report import Errors, Mistake, Report
from recntk.evaluate.scoring import Evaluation, evaluate

__all__ = ["Errors", "Evaluation", "Mistake", "Report", "evaluate", "find_preprocessing"]
