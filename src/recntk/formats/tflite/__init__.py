"""TensorFlow Lite's files, float or quantized, as ONNX."""
