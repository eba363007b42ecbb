"""Layers for particular kinds of model."""

from cntk.layers.models.attention import AttentionModel

__all__ = ["AttentionModel"]
