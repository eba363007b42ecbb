"""The tools around the `cntk` package: the command line, model conversion, retargeting and compiling to C."""

__version__ = "0.1.0"
