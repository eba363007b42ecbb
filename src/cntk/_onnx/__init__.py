"""What all our work with ONNX shares: files, ports, graphs, the builder and ONNX Runtime. It knows no CNTK graph.

The modules import `onnx`, which is an extra. This file does not.
"""

SIGNATURE = rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42\x72]"
"""A regular expression for the first bytes of an ONNX file."""
