"""The .ell files of Microsoft's Embedded Learning Library, translated to ONNX."""
