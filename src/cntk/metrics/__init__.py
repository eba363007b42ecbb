"""Metrics."""

from cntk.metrics._basic import *
from cntk.metrics._structured import *
