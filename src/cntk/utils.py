"""The older spelling of `cntk.logging` and `cntk.internal`."""

from cntk._older.names import former_module

__getattr__ = former_module(__name__)
