"""Lowering a graph to a program: acyclic, with blocks inlined and loops explicit.

The runtime and the ONNX exporter both start from the program, so recurrences are analysed in one place.
"""
