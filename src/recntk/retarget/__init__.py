"""Teaches a pretrained image classifier new classes: its last layer gives way to a linear head."""

from recntk.data.gsdf import write_gsdf
from recntk.evaluate.report import Report
from recntk.retarget.pipeline import Retargeted, cut_points, retarget

__all__ = ["Report", "Retargeted", "cut_points", "retarget", "write_gsdf"]
