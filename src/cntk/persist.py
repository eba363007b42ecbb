"""The older spelling of `load_model` and `Function.save`."""

from cntk._older.names import former_module

__getattr__ = former_module(__name__)
