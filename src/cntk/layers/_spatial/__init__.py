"""Convolution, pooling and batch normalization layers."""
