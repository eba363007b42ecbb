"""The text of a generated file: short expressions joined, variables named and reused, and the helpers that it needs."""

from __future__ import annotations

import ast
import functools
import inspect
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from recntk.pytorch import helpers
from recntk.pytorch.classes import Class
from recntk.pytorch.code import SYMBOL, Statement
from recntk.pytorch.interface import Call
from recntk.pytorch.names import LOCALS, distinct

HEADER = '"""A PyTorch model written by ReCNTK. `load()` gives it with its weights."""'
_WIDTH, _LONGEST_EXPRESSION, _MOST_CALLS = 120, 84, 4
_LOAD = '''def load(weights: str | Path | None = None) -> Model:
    """The model in evaluation mode, by default with the weights that lie beside this file."""
    model = Model()
    model.load_state_dict(load_file(weights or Path(__file__).with_suffix(".safetensors")))
    return model.eval()'''


def _normal(code: str) -> str:
    """Code with only the brackets that it needs. The only texts in it are our own, and have no quotes."""
    tree = ast.parse(code)
    text = ast.unparse(tree)
    for node in ast.walk(tree):
        is_tuple = isinstance(node, ast.Return) and isinstance(node.value, ast.Tuple) and len(node.value.elts) > 1
        if is_tuple and len(text) <= _LONGEST_EXPRESSION:
            text = text.replace("return (", "return ").removesuffix(")")
    return text.replace("'", '"')


def _joined(cls: Class) -> list[Statement]:
    """The statements, with a value that is read once written where it is read, as long as the line stays simple."""
    routine, waiting, kept = cls.routine, dict[str, Statement](), dict[Statement, None]()
    reads = Counter(symbol for statement in routine.statements for symbol in statement.reads)

    def is_simple(text: str) -> bool:
        layers = [x for x in SYMBOL.findall(text) if x in routine.members and not routine.members[x].is_minor]
        shown = SYMBOL.sub(lambda x: f"self.{cls.attributes[x[0]][0]}" if x[0] in cls.attributes else "x", text)
        return (
            len(layers) < 2 and len(shown) <= _LONGEST_EXPRESSION and len(re.findall(r"[\w)]\(", text)) <= _MOST_CALLS
        )

    for statement in routine.statements:
        for symbol in statement.reads if not statement.text.startswith("if ") else ():
            if symbol in waiting:
                text = ast.unparse(ast.parse(re.sub(rf"\b{symbol}\b", f"({waiting[symbol].text})", statement.text)))
                if is_simple(text):
                    statement = statement._replace(text=text)
                    del kept[waiting[symbol]]
        kept[statement] = None
        if len(statement.targets) == 1 and reads[statement.targets[0]] == 1:
            waiting[statement.targets[0]] = statement
    return list(kept)


def _spare_names(taken: set[str]) -> Iterator[str]:
    return (name for name in itertools.chain("xyzuvw", (f"x{n}" for n in itertools.count(1))) if name not in taken)


def input_names(cls: Class) -> list[str]:
    """What the parameters of a class's `forward` are called."""
    inputs, labels = cls.routine.inputs, cls.routine.labels
    return distinct([(labels.get(x, ""), "weight" if x.startswith("_m") else "x") for x in inputs], LOCALS)


def _body(cls: Class, names: dict[str, str]) -> Iterator[str]:
    """The lines of `forward`. A variable is used again once its value has been read for the last time."""
    statements, labels = _joined(cls), cls.routine.labels
    last = {symbol: at for at, statement in enumerate(statements) for symbol in statement.reads}
    live = {name: symbol for symbol, name in names.items()}
    names = names | {symbol: f"self.{name}" for symbol, (name, _) in cls.attributes.items()}
    for at, statement in enumerate(statements):
        text = SYMBOL.sub(lambda found: names[found[0]], statement.text)
        live = {name: symbol for name, symbol in live.items() if last.get(symbol, 0) > at}
        for target in statement.targets:
            if target not in last:
                names[target] = "_"
                continue
            taken = set(live)
            names[target] = (
                distinct([(labels[target], "x")], LOCALS | taken)[0] if target in labels else next(_spare_names(taken))
            )
            live[names[target]] = target
        targets = "".join(f"{names[target]}, " for target in statement.targets).removesuffix(", ")
        yield from _normal(f"{targets} = {text}" if targets else text).splitlines()


def _wrapped(line: str) -> Iterator[str]:
    """A line that is too long, broken at spaces inside brackets."""
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    depths = list(itertools.accumulate((char in "([") - (char in ")]") for char in line))
    start, prefix = 0, ""
    while len(prefix) + len(line) - start > _WIDTH:
        breaks = [at for at in range(start + 1, start + _WIDTH - len(prefix)) if line[at] == " " and depths[at]]
        if not breaks:
            break
        end = max(breaks, key=lambda at: (line[at - 1] == ",", at))
        yield prefix + line[start:end]
        start, prefix = end + 1, indent
    yield prefix + line[start:]


def _definition(name: str, parameters: Sequence[str], result: str) -> list[str]:
    line = f"    def {name}({', '.join(['self', *parameters])}) -> {result}:"
    if len(line) <= _WIDTH:
        return [line]
    listed = [f"        {', '.join(['self', *parameters])}"]
    listed = listed if len(listed[0]) <= _WIDTH else [f"        {each}," for each in ("self", *parameters)]
    return [f"    def {name}(", *listed, f"    ) -> {result}:"]


def _class_text(cls: Class, call: Call | None) -> str:
    names = dict(zip(cls.routine.inputs, input_names(cls), strict=True))
    if call is None:
        is_tuple = "," in cls.routine.statements[-1].text
        parameters = [f"{name}: Tensor{' | None' * name.endswith('lengths')}" for name in names.values()]
        call = Call(parameters, [], [], "tuple[Tensor, ...]" if is_tuple else "Tensor")
    lines = [f"class {cls.name}(nn.Module):"]
    if call.notes:
        lines += [f'    """{call.notes[0]}', *(f"    {note}".rstrip() for note in ("", *call.notes[1:])), '    """', ""]
    if cls.attributes:
        lines += [f"    def __init__({', '.join(['self', *cls.parameters])}):", "        super().__init__()"]
        lines += [f"        self.{name} = {maker}".replace("'", '"') for name, maker in cls.attributes.values()] + [""]
    lines += _definition("forward", [SYMBOL.sub(lambda x: names[x[0]], each) for each in call.parameters], call.result)
    opening = (SYMBOL.sub(lambda found: names[found[0]], line) for line in call.opening)
    lines += [f"        {line}" for line in (*opening, *_body(cls, names))]
    return "\n".join(part for line in lines for part in _wrapped(line))


@functools.cache
def _helpers() -> Mapping[str, str]:
    functions = {name: x for name, x in vars(helpers).items() if getattr(x, "__module__", None) == helpers.__name__}
    return {name: inspect.getsource(x).rstrip() for name, x in functions.items()}


def _globals(code: str) -> set[str]:
    tree = ast.parse(code)
    called = {node.func.id for node in ast.walk(tree) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} - _helpers().keys() | called


def source_text(classes: Sequence[Class], call: Call) -> str:
    """The whole file. The last class is the model."""
    parts = [_class_text(cls, call if cls is classes[-1] else None) for cls in classes]
    used, waiting = set[str](), list(parts)
    while waiting:
        fresh = _globals(waiting.pop()) - used
        used |= fresh
        waiting += [text for name, text in _helpers().items() if name in fresh]
    imports = [
        *["from collections.abc import Callable"] * ("Callable" in used),
        "from pathlib import Path",
        *["from typing import Any"] * ("Any" in used),
        "",
        *["import torch"] * ("torch" in used),
        *["import torch.nn.functional as F"] * ("F" in used),
        "from safetensors.torch import load_file",
        "from torch import Tensor, nn",
    ]
    functions = [text for name, text in _helpers().items() if name in used]
    return "\n\n\n".join(["\n".join([HEADER, "", *imports]), *functions, *parts, _LOAD]) + "\n"
