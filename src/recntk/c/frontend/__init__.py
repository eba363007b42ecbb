"""From ONNX to the program of `ir`: `input_shapes` fixes the sizes, and `importer` applies the `rules`."""
