"""Metrics."""

from cntk.metrics._basic import *
