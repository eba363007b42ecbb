"""ONNX files: `export` writes graphs to them."""
