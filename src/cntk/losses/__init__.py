"""Losses."""

from cntk.losses._basic import *
from cntk.losses._structured import *
