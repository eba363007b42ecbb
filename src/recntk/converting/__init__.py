"""Conversions to ONNX. `checking` judges any ONNX model; `graphs` and `samples` bring CNTK models to it."""
