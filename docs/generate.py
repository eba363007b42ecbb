"""MkDocs hooks, for the parts of the site that are made from the code and from the pages in the project's root."""

import importlib
import inspect
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer.main
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

from cntk._onnx_import import rules as onnx_rules
from recntk.c.frontend import rules as c_rules
from recntk.cli import make_app
from recntk.formats.paddle import ops as paddle_rules

ROOT_PAGES = {"index.md": "README.md", "CONTRIBUTING.md": "CONTRIBUTING.md", "CHANGELOG.md": "CHANGELOG.md"}
MODULES = """
    cntk.axis cntk.device cntk.core cntk.default_options cntk.initializer cntk.variables cntk.ops.functions
    cntk.ops.sequence cntk.ops cntk.random cntk.losses cntk.metrics cntk.layers cntk.layers.typing cntk.learners
    cntk.io.transforms cntk.io cntk.logging cntk.eval cntk.train cntk.debugging cntk.misc
    recntk.models recntk.pytorch recntk.c recntk.evaluate recntk.retarget recntk.sound
""".split()  # noqa: SIM905
"""The pages of the API. A name is on the first that offers it."""
FOR_OLD_CODE = ("cntk.cntk_py", "cntk.internal", "cntk._older")


def api_pages() -> Iterator[tuple[str, str]]:
    """Each module's name and page."""
    seen = set()
    for path in MODULES:
        module = importlib.import_module(path)
        lines = [f"# {path}", module.__doc__]
        for name in sorted(getattr(module, "__all__", vars(module)), key=str.lower):
            value = vars(module).get(name)
            if name.startswith("_") or not (inspect.isfunction(value) or inspect.isclass(value)) or value in seen:
                continue
            if value.__module__.startswith(("cntk", "recntk")) and not value.__module__.startswith(FOR_OLD_CODE):
                seen.add(value)
                lines.append(f"::: {path}.{name}")
        yield path, "\n\n".join(lines)


def commands(command: Any, words: str) -> Iterator[str]:
    """A section for each command at or below this one."""
    if hasattr(command, "commands"):
        for name, below in command.commands.items():
            yield from commands(below, f"{words} {name}")
        return
    about = inspect.cleandoc(command.help or "").replace("\b\n", "") + "\n\n" + (command.epilog or "")
    about, _, examples = about.partition("Examples:")
    rows = ["| Argument | Meaning | Default |", "|---|---|---|"]
    for each in (each for each in command.params if not each.hidden):
        names = [] if each.param_type_name == "argument" else [", ".join(each.opts + each.secondary_opts)]
        spelling = " ".join([*names, each.metavar or ("" if names else each.name.upper())]).strip().replace("|", "/")
        default = "" if each.default is None or each.default is False or each.default in ([], ()) else each.default
        rows.append(f"| `{spelling}` | {each.help or ''} | {default} |")
    lines = [line.strip() for line in examples.splitlines() if line.strip()]
    yield from (f"## {words}", about, "\n".join(rows), "\n".join(["```sh", *lines, "```"] if lines else []))


def op_table(rules: Any) -> str:
    """The ops of a package of rules, by the file that has each."""
    families = defaultdict(set)
    for key, rule in rules.RULES.items():
        family = inspect.getmodule(getattr(rule, "convert", rule)).__name__.rpartition(".")[2]
        families[family].add(key if isinstance(key, str) else key[-1])
    rows = [f"| {family.capitalize()} | `{'`, `'.join(sorted(ops))}` |" for family, ops in sorted(families.items())]
    return "\n".join(["| Family | Ops |", "|---|---|", *rows])


GENERATED = {
    "commands": lambda: "\n\n".join(commands(typer.main.get_command(make_app()), "recntk")),
    "ONNX ops": lambda: op_table(onnx_rules),
    "Paddle ops": lambda: op_table(paddle_rules),
    "C ops": lambda: op_table(c_rules),
}
"""What takes the place of a page's `<!-- generated: NAME -->`."""


def on_config(config: MkDocsConfig) -> None:
    """List the API's pages in the navigation."""
    reference = next(entry["Reference"] for entry in config.nav if isinstance(entry, dict) and "Reference" in entry)
    reference.append({"Python API": [f"reference/api/{path}.md" for path in sorted(MODULES)]})


def on_files(files: Files, config: MkDocsConfig) -> None:
    """Add the API's pages, and those of the project's root with their links changed to fit."""
    for path, page in api_pages():
        files.append(File.generated(config, f"reference/api/{path}.md", content=page))
    for name, source in ROOT_PAGES.items():
        page = (Path(__file__).parents[1] / source).read_text(encoding="utf-8")
        files.append(File.generated(config, name, content=page.replace("](docs/", "](")))


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Fill in a page's generated parts."""
    return re.sub(r"<!-- generated: (.+) -->", lambda found: GENERATED[found[1]](), markdown)
