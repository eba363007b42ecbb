"""The older spelling of `cntk.logging.graph`."""

from cntk._older.names import former_module

__getattr__ = former_module(__name__)
