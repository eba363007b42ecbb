"""Convolution, pooling and normalization."""
