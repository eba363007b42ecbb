"""Converts PaddlePaddle inference models to ONNX, with protobuf, ONNX and NumPy alone.

`files` finds a model, `program_desc` or `pir` reads its graph into a `Program`, and `convert` applies the `ops`.
"""
