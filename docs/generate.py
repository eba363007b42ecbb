"""MkDocs hooks, for the parts of the site that are made from the code and from the pages in the project's root."""

import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer.main
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
ROOT_PAGES = {"index.md": "README.md", "CONTRIBUTING.md": "CONTRIBUTING.md", "CHANGELOG.md": "CHANGELOG.md"}
MODULES = """
    cntk.ops cntk.ops.sequence cntk.ops.functions cntk.random cntk.layers cntk.initializer cntk.losses cntk.metrics
    cntk.learners cntk.train cntk.eval cntk.io cntk.io.transforms cntk.logging cntk.debugging cntk.misc
    cntk.variables cntk.core cntk.axis cntk.device cntk.default_options recntk.models recntk.retarget recntk.c
""".split()  # noqa: SIM905
OP_TABLES = {
    "ONNX ops": "cntk._onnx_import.rules",
    "Paddle ops": "recntk.formats.paddle.ops",
    "C ops": "recntk.c.rules",
}
