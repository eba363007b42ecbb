"""Every public callable has a docstring, and its `Args:` describe exactly the parameters that it has."""

import enum
import functools
import importlib
import inspect
import re

import pytest

# A name is checked under the first module that offers it.
MODULES = """
    cntk.axis cntk.device cntk.core cntk.default_options cntk.initializer cntk.variables cntk.tensor cntk.ops.functions
    cntk.ops.sequence cntk.ops cntk.random cntk.losses cntk.metrics cntk.layers.typing cntk.layers.blocks
    cntk.layers.layers cntk.layers.higher_order_layers cntk.layers.sequence cntk.layers.models cntk.layers cntk.learners
    cntk.io.transforms cntk.io cntk.logging.graph cntk.logging.progress_print cntk.logging cntk.eval cntk.train.trainer
    cntk.train.training_session cntk.train.distributed cntk.train cntk.debugging.debug cntk.debugging.profiler
    cntk.debugging cntk.misc cntk recntk.models recntk.c recntk.evaluate recntk.retarget recntk.sound
    recntk.pytorch
""".split()  # noqa: SIM905
# What is defined here is public only by CNTK's accident, or for old code.
UNDOCUMENTED = (
    "cntk.cntk_py",
    "cntk.internal",
    "cntk.tests",
    "cntk._base.deprecation",
    "cntk._older",
    "cntk.ops._older",
)


def is_ours(value):
    origin = getattr(value, "__module__", None) or ""
    return origin.split(".")[0] in ("cntk", "recntk") and not origin.startswith(UNDOCUMENTED)


@functools.cache
def offered(module_name):
    """The module's own public functions and classes, by name."""
    module = importlib.import_module(module_name)
    family = [name for name in MODULES[: MODULES.index(module_name)] if name.startswith("cntk")]
    earlier = {value for name in family for value in offered(name).values()}
    names = getattr(module, "__all__", None) or vars(module)
    values = {name: vars(module).get(name) for name in names if not name.startswith("_")}
    return {
        name: value
        for name, value in values.items()
        if (inspect.isfunction(value) or inspect.isclass(value)) and is_ours(value) and value not in earlier
    }


def described(docstring, title="Args"):
    """The names that have a text in a section of a Google-style docstring."""
    sections = re.findall(rf"^{title}:\n((?:    .*\n|\n)*)", docstring + "\n", re.MULTILINE)
    return set(re.findall(r"^    \*{0,2}(\w+):\s+\S", "".join(sections), re.MULTILINE))


def parameters(function):
    return set(inspect.signature(function).parameters) - {"self", "cls"}


def mismatches(name, docstring, wanted, fields=frozenset()):
    if not docstring:
        return [f"{name} has no docstring"]
    found, given = [], described(docstring)
    if missing := wanted - given - fields:
        found.append(f"{name} does not describe {', '.join(sorted(missing))}")
    if extra := given - wanted:
        found.append(f"{name} has no parameter {', '.join(sorted(extra))}")
    return found


def class_faults(name, cls):
    """A constructor's parameters are described in the class's docstring or its own; a record's under `Attributes:`."""
    bases = [base for base in cls.__mro__ if is_ours(base)]
    is_built = not issubclass(cls, enum.Enum) and any({"__init__", "__new__"} & set(vars(base)) for base in bases)
    docstring = inspect.cleandoc(cls.__doc__ or "")
    if docstring and is_ours(cls.__init__):
        docstring += "\n" + inspect.cleandoc(cls.__init__.__doc__ or "")
    found = mismatches(name, docstring, parameters(cls) if is_built else set(), described(docstring, "Attributes"))
    for member in sorted({key for base in bases for key in vars(base) if not key.startswith("_")}):
        value = getattr(cls, member, None)
        if isinstance(value, property | functools.cached_property):
            found += mismatches(f"{name}.{member}", inspect.getdoc(value), set())
        elif inspect.isroutine(value) and is_ours(value):
            found += faults(f"{name}.{member}", value)
    return found


def faults(name, value):
    if inspect.isclass(value):
        return class_faults(name, value)
    return mismatches(name, inspect.getdoc(value), parameters(value))


@pytest.mark.parametrize("module_name", MODULES)
def test_public_names_describe_their_parameters(module_name):
    found = [fault for name, value in offered(module_name).items() for fault in faults(name, value)]
    if found:
        pytest.fail("\n".join(found), pytrace=False)


def test_each_kind_of_fault_is_named():
    class Scaler:
        """Scales.

        Args:
            factor: How much.
            offset: Gone.
        """

        __module__ = "cntk.example"

        def __init__(self, factor, bias): ...

        def undo(self): ...

        undo.__module__ = __module__

    assert faults("Scaler", Scaler) == [
        "Scaler does not describe bias",
        "Scaler has no parameter offset",
        "Scaler.undo has no docstring",
    ]
