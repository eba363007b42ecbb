"""Converts PaddlePaddle inference models to ONNX, with protobuf, ONNX and NumPy alone.

`files` finds a model, `desc` or `pir` reads its graph into a `Program`, and `converting` applies the rules in `ops`.
"""
