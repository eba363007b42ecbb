"""The classes of a generated file. Modules with the same code share one, whose arguments are what differs in them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from recntk.pytorch.blocks import signature, with_blocks
from recntk.pytorch.code import Member, Routine
from recntk.pytorch.names import ATTRIBUTES, LOCALS, cleaned, distinct
from recntk.pytorch.weights import Weight

_DEFAULTS = {
    "stride": 1, "padding": 0, "output_padding": 0, "dilation": 1, "groups": 1, "bias": True, "eps": 1e-5,
    "momentum": 0.1, "num_layers": 1, "bidirectional": False, "nonlinearity": "'tanh'", "dtype": "torch.float32",
}  # fmt: skip


@dataclass
class Class:
    """A subclass of `nn.Module`."""

    name: str
    parameters: list[str]
    routine: Routine
    attributes: dict[str, tuple[str, str]]
    """For the symbol of each, its name and the code that makes it."""


def _constructor(member: Member, arguments: dict[str, Any]) -> str:
    options = (key for key in member.options if key not in _DEFAULTS or arguments[key] != _DEFAULTS[key])
    texts = [*(str(arguments[key]) for key in member.sizes), *(f"{key}={arguments[key]}" for key in options)]
    return member.form.format(", ".join(texts))


def _split_labels(routine: Routine) -> tuple[str, list[str]]:
    """The words with which the labels of all attributes begin, and the rest of each."""
    labels = [cleaned(member.label).split("_") for member in routine.members.values()]
    named = [words for words in labels if words != [""]]
    common = [words[0] for words in itertools.takewhile(lambda words: len(set(words)) == 1, zip(*named, strict=False))]
    rests = ["_".join(words[len(common) :]) for words in labels]
    return "_".join(common), rests


def _shared_label(labels: Sequence[str]) -> str:
    """The label for an attribute that has these in the instances of a class, if they differ only in numbers."""
    parts = [re.split(r"(\d+)", label) for label in labels]
    if len({tuple(each[::2]) for each in parts}) > 1:
        return ""
    return cleaned("".join(column[0] for column in zip(*parts, strict=True) if len(set(column)) == 1))


def _word(keys: Sequence[str]) -> str:
    """A name for a number that the layers of a class take as these arguments."""
    word = next((key for key in keys if key.startswith(("in_", "out_"))), keys[0])
    return word.removeprefix("in_") if word.replace("in_", "out_") in keys else word


def _class_of(name: str, instances: Sequence[Member]) -> Class:
    """One class for modules with the same code. Each of them learns its arguments, its label and its state."""
    bodies = [member.body for member in instances if member.body]
    columns = list(zip(*(body.members.values() for body in bodies), strict=True))
    if instances[0].kind == "block":
        prefixes, rests = zip(*map(_split_labels, bodies), strict=True)
        if len(set(prefixes) - {""}) < len(bodies):
            prefixes = tuple(next((x.label for x in body.members.values() if x.label), "") for body in bodies)
    else:
        prefixes = tuple(member.label for member in instances)
        rests = tuple(
            [x.label * (x.label != m.label) for x in b.members.values()] for m, b in zip(instances, bodies, strict=True)
        )
    labels = list(map(_shared_label, zip(*rests, strict=True)))
    labels = [label * (labels.count(label) == 1) for label in labels]
    names = distinct([(label, column[0].kind) for label, column in zip(labels, columns, strict=True)], ATTRIBUTES)

    settings = [
        {key: tuple((x.sizes | x.options)[key] for x in column) for key in column[0].sizes | column[0].options}
        for column in columns
    ]
    roles: dict[tuple[Any, ...], list[str]] = {}
    for key, values in (pair for each in settings for pair in each.items() if len(set(pair[1])) > 1):
        roles.setdefault(values, []).append(key)
    order = sorted(roles, key=lambda values: not _word(roles[values]).startswith("in"))
    parameters = dict(zip(order, distinct([("", _word(roles[values])) for values in order], LOCALS), strict=True))
    makers = [
        _constructor(column[0], {key: parameters.get(values, values[0]) for key, values in each.items()})
        for column, each in zip(columns, settings, strict=True)
    ]
    for at, (member, body) in enumerate(zip(instances, bodies, strict=True)):
        member.form, member.sizes = f"{name}({{}})", {word: values[at] for values, word in parameters.items()}
        member.label, member.state = prefixes[at], _state(names, list(body.members.values()))
    return Class(
        name,
        [*parameters.values()],
        bodies[0],
        dict(zip(bodies[0].members, zip(names, makers, strict=True), strict=True)),
    )


def _state(names: Sequence[str], members: Sequence[Member]) -> dict[str, Weight]:
    pairs = zip(names, members, strict=True)
    return {f"{name}.{key}".rstrip("."): weight for name, member in pairs for key, weight in member.state.items()}


def _shared_classes(routine: Routine, is_block: bool) -> list[Class]:
    groups: dict[Hashable, list[Member]] = {}
    for member in routine.members.values():
        if member.body and (member.kind == "block") == is_block:
            groups.setdefault((member.form, signature(member.body)), []).append(member)
    names = distinct([("", instances[0].form) for instances in groups.values()], ())
    return list(map(_class_of, names, groups.values()))


def classes_of(routine: Routine) -> tuple[list[Class], dict[str, Weight]]:
    """The classes for a model's cells, its blocks and at last itself; and its `state_dict`."""
    cells = _shared_classes(routine, is_block=False)
    routine = with_blocks(routine)
    blocks, members = _shared_classes(routine, is_block=True), list(routine.members.values())
    names = distinct([(member.label, member.kind) for member in members], ATTRIBUTES)
    makers = [_constructor(member, member.sizes | member.options) for member in members]
    model = Class("Model", [], routine, dict(zip(routine.members, zip(names, makers, strict=True), strict=True)))
    return [*cells, *blocks, model], _state(names, members)
