"""MEL: NDL with commands that load, change and save models. New nodes go into the default model."""

from __future__ import annotations

import re
from collections.abc import Callable

from cntk._base.shapes import DType
from recntk.brainscript.config import Config
from recntk.brainscript.networks import files, listings
from recntk.brainscript.networks.ndl.evaluator import Evaluator, chosen_blocks
from recntk.brainscript.networks.ndl.parser import Statement, Term, parse
from recntk.brainscript.networks.network import Network
from recntk.brainscript.networks.nodes import PARAMETER, Blueprint, Node, below, tag_of
from recntk.brainscript.networks.operations import chosen
from recntk.brainscript.networks.signatures import Signature
from recntk.brainscript.source import ConfigError
from recntk.brainscript.syntax import local_path

_TRUTH = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_GRADIENT = ("needgradient", "needsgradient", "computegradient")
_SHORT = {
    **{"Dump": "DumpModel", "Copy": "CopyNode", "CopyInputs": "CopyNodeInputs", "SetInput": "SetNodeInput"},
    **{"SetInputs": "SetNodeInputs", **dict.fromkeys(("Remove", "Delete", "DeleteNode"), "RemoveNode")},
}


def run(config: Config, dtype: DType) -> None:
    """Carry out the script that a block's `editPath` names."""
    editor = _Editor(config, dtype)
    editor.ndl.read_macros(config)
    for statement in parse(config.read(config.string("editPath"), config.text("editPath").place())):
        editor.execute(statement)


class _Editor:
    """Its methods with capitals are the commands. A node is `name` or `model.name`, where `*` matches any text."""

    def __init__(self, config: Config, dtype: DType) -> None:
        self._config, self._dtype = config, dtype
        self._models: dict[str, Blueprint] = {}
        self._default, self._assigned = Blueprint(), ""
        self.ndl = Evaluator(self._existing)
        methods = {name: name for name in dir(self) if name[0].isupper()} | _SHORT
        self._commands = {name.lower(): Signature(getattr(self, method)) for name, method in methods.items()}

    def execute(self, statement: Statement) -> None:
        term = statement.value
        if statement.head or term.kind != "call" or term.text.lower() not in self._commands:
            return self.ndl.run([statement])
        self.ndl.complete(self._default)
        command, self._assigned = self._commands[term.text.lower()], statement.name
        spelled = {key.lower(): key for key in command.options}
        try:
            options = {chosen("an option", each.name, spelled): self._word(each.value) for each in term.options}
            command(list(map(self._word, term.parts)), options)
        except (ValueError, OSError) as error:
            if getattr(error, "place", None):
                raise
            raise ConfigError(f"{term.text}: {str(error).rstrip('.')}.", term.place) from None

    def _word(self, term: Term) -> str:
        return self.ndl.word(term, self.ndl.top)

    def _split(self, name: str) -> tuple[Blueprint, str]:
        first, _, rest = name.partition(".")
        return (self._models[first.lower()], rest) if rest and first.lower() in self._models else (self._default, name)

    def _existing(self, name: str) -> Node | None:
        model, name = self._split(name)
        return model.nodes.get(name.lower())

    def _matches(self, pattern: str) -> tuple[Blueprint, dict[Node, str]]:
        """The nodes that a pattern names, each with the text that its star stands for."""
        model, name = self._split(pattern)
        if name.lower() in model.nodes or "*" not in name:
            symbol = None if name.lower() in model.nodes else self.ndl.top.find(name)
            return model, {symbol.value if symbol and isinstance(symbol.value, Node) else model.find(name): ""}
        form = re.compile("(.*)".join(map(re.escape, name.split("*", 1))), re.IGNORECASE)
        found = {node: match[1] for node in model.nodes.values() if (match := form.fullmatch(node.name))}
        if not found:
            raise ValueError(f"no node is called {pattern}")
        return model, found

    def _node(self, name: str) -> Node:
        if len(found := self._matches(name)[1]) > 1:
            raise ValueError(f"{name} must be one node, and is {len(found)}")
        return next(iter(found))

    def _model(self, name: str) -> Blueprint:
        return chosen("the model", name, self._models)

    def _use(self, model: Blueprint, name: str) -> None:
        self._default = self._models[name.lower() or "default"] = model
        symbols = self.ndl.top.symbols
        self.ndl.top.symbols = {key: symbol for key, symbol in symbols.items() if symbol.term.kind != "call"}

    def _checked(self, model: Blueprint) -> Network:
        for node in model.nodes.values():
            for source in node.inputs:
                if model.nodes.get(source.name.lower()) is not source:
                    raise ValueError(f"{node.name} reads {source.name}, which is not in its model")
        return Network(model, self._dtype)

    def CreateModel(self) -> None:
        self._use(Blueprint(), self._assigned)

    def CreateModelWithName(self, modelName: str) -> None:
        self._use(Blueprint(), modelName)

    def LoadModel(self, modelFileName: str, *, format: str = "cntk") -> None:
        self.LoadModelWithName(self._assigned, modelFileName, format=format)

    def LoadModelWithName(self, modelName: str, modelFileName: str, *, format: str = "cntk") -> None:
        chosen("format", format, dict.fromkeys(("cntk", "cntk_legacy_no_tensorlib")))
        self._use(files.read(local_path(modelFileName))[0], modelName)

    def LoadNDLSnippet(self, modelName: str, fileName: str, *, section: str = "") -> None:
        self._use(Blueprint(), modelName)
        statements = parse(text := self._config.read(fileName))
        self.ndl.run(chosen_blocks(statements, [section], text.place()) if section else statements)

    def SetDefaultModel(self, modelName: str) -> None:
        self._default = self._model(modelName)

    def UnloadModel(self, *modelNames: str) -> None:
        for name in modelNames:
            self._model(name)
            del self._models[name.lower()]

    def SaveDefaultModel(self, modelFileName: str, *, format: str = "cntk") -> None:
        chosen("format", format, {"cntk": None})
        self._checked(self._default).save(local_path(modelFileName))

    def SaveModel(self, modelName: str, modelFileName: str, *, format: str = "cntk") -> None:
        chosen("format", format, {"cntk": None})
        self._checked(self._model(modelName)).save(local_path(modelFileName))

    def DumpModel(self, modelName: str, fileName: str, *, includeData: str = "false") -> None:
        self._dump(model := self._model(modelName), list(model.nodes.values()), fileName, includeData)

    def DumpNode(self, nodeName: str, fileName: str, *, includeData: str = "false") -> None:
        model, nodes = self._matches(nodeName)
        self._dump(model, list(nodes), fileName, includeData)

    def _dump(self, model: Blueprint, nodes: list[Node], path: str, with_values: str) -> None:
        self._checked(model)
        listings.write_dump(nodes, local_path(path), chosen("includeData", with_values, _TRUTH), True)

    def _renamed(self, source: str, target: str) -> tuple[Blueprint, dict[Node, str]]:
        model, name = self._split(target)
        return model, {node: name.replace("*", part, 1) for node, part in self._matches(source)[1].items()}

    def _copy(self, model: Blueprint, names: dict[Node, str], copy: str) -> None:
        """Copies read each other, and else their model's nodes of the old names. With `value`, links stay."""
        with_links = chosen("copy", copy, {"all": True, "value": False})
        copies = {node: model.nodes.get(name.lower()) or Node(node.op, name=name) for node, name in names.items()}
        model.add(copies.values())
        for node, target in copies.items():
            if target.op != node.op:
                raise ValueError(f"{node.name} is a {node.op} node, and {target.name} a {target.op} node")
            target.fields, target.initial = node.copy("").fields, node.initial
            if with_links:
                target.inputs = [copies.get(x) or model.nodes.get(x.name.lower(), x) for x in node.inputs]

    def CopyNode(self, fromNode: str, toNode: str, *, copy: str = "all") -> None:
        self._copy(*self._renamed(fromNode, toNode), copy)

    def CopySubTree(self, fromNode: str, toNetwork: str, prefix: str, *, copy: str = "all") -> None:
        self._copy(
            self._model(toNetwork), {node: prefix + node.name for node in below(self._matches(fromNode)[1])}, copy
        )

    def CopyNodeInputs(self, fromNode: str, toNode: str) -> None:
        model, names = self._renamed(fromNode, toNode)
        for node, name in names.items():
            model.find(name).inputs = list(node.inputs)

    def SetNodeInput(self, toNode: str, inputID: str, inputNode: str) -> None:
        for node in self._matches(toNode)[1]:
            if not inputID.isdecimal() or int(inputID) > len(node.inputs):
                raise ValueError(f"{node.name} has {len(node.inputs)} inputs, counted from 0, and no input {inputID}")
            node.inputs[int(inputID) : int(inputID) + 1] = [self._node(inputNode)]

    def SetNodeInputs(self, toNode: str, *inputNodes: str) -> None:
        self._node(toNode).inputs = list(map(self._node, inputNodes))

    def _setter(self, model: Blueprint, name: str, value: str) -> Callable[[Node], None]:
        if name.lower() in (*_GRADIENT, "learningratemultiplier"):
            rate = float(chosen(name, value, _TRUTH) if name.lower() in _GRADIENT else value)
            return lambda node: node.fields.update({"rate": rate} if node.op == PARAMETER else {})
        wanted = chosen(name, value, _TRUTH)
        if name.lower() == "freezeparameters":
            return Node.freeze if wanted else lambda node: None
        return lambda node: model.set_tag(node, tag_of(name), wanted)

    def SetProperty(self, toNode: str, propertyName: str, propertyValue: str) -> None:
        model, nodes = self._matches(toNode)
        for node in nodes:
            self._setter(model, propertyName, propertyValue)(node)

    def SetPropertyForSubTree(self, rootNode: str, propertyName: str, propertyValue: str) -> None:
        model, nodes = self._matches(rootNode)
        for node in below(nodes):
            self._setter(model, propertyName, propertyValue)(node)

    def RemoveNode(self, *nodeNames: str) -> None:
        for model, nodes in map(self._matches, nodeNames):
            for node in nodes:
                del model.nodes[node.name.lower()]
                for tag in node.tags:
                    model.set_tag(node, tag, False)

    def Rename(self, oldNodeName: str, newNodeName: str) -> None:
        model = self._split(oldNodeName)[0]
        for node, name in self._renamed(oldNodeName, newNodeName)[1].items():
            if model.nodes.get(name.lower(), node) is not node:
                raise ValueError(f"there is a node {name} already")
            model.nodes[name.lower()] = model.nodes.pop(node.name.lower())
            node.name = name
