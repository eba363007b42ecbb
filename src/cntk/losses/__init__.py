"""Losses."""

from cntk.losses._basic import *
