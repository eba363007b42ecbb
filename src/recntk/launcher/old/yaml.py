"""PyYAML as of 3.13, without its way of running code."""

from __future__ import annotations

from typing import Any

import yaml

from recntk.launcher.rows import Function


class _DataLoader(yaml.SafeLoader):
    """The safe loader, which also reads the tags that `yaml.dump` gave tuples and Python 2's text and numbers."""


_DataLoader.add_constructor(
    "tag:yaml.org,2002:python/tuple", lambda loader, node: tuple(loader.construct_sequence(node, deep=True))
)
for _tag in ("unicode", "str"):
    _DataLoader.add_constructor(f"tag:yaml.org,2002:python/{_tag}", _DataLoader.construct_yaml_str)
_DataLoader.add_constructor("tag:yaml.org,2002:python/long", _DataLoader.construct_yaml_int)


def load_data(load: Function, error: Exception, stream: Any, *loader: Any, **more: Any) -> Any:
    """Without a loader, load plain data."""
    return NotImplemented if loader or more else load(stream, _DataLoader)
