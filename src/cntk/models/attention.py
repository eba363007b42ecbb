"""The older spelling of `cntk.layers.models`."""

from cntk._older.names import former_module

__getattr__ = former_module(__name__)
