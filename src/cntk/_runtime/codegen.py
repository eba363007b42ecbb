"""Generating one Python function for a list of calls. No name or value of the user's gets into its text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cntk._runtime.calls import Call, Ref
from cntk._runtime.kernel import Run


def generate(calls: Sequence[Call], parameters: Sequence[Ref], results: Sequence[Ref]) -> Run:
    """Does what `interpret` does, without the lookups, and lets go of each tensor after its last use."""
    names: dict[Ref, str] = {None: "None"}
    header = [f"p{index}" for index in range(len(parameters))]
    names.update((ref, name) for ref, name in zip(parameters, header, strict=True) if ref is not None)
    last_use = {ref: index for index, call in enumerate(calls) for ref in (*call.results, *call.arguments)}
    kept = {None, *parameters, *results}
    scope: dict[str, Any] = {}
    lines = [f"def run({', '.join(header)}):"]
    for index, call in enumerate(calls):
        scope[f"k{index}"] = call.run
        arguments = ", ".join(names[ref] for ref in call.arguments)
        names.update((ref, f"v{index}_{place}") for place, ref in enumerate(call.results))
        lines.append(f"    {', '.join(names[ref] for ref in call.results) or '_'} = k{index}({arguments})")
        done = {names[ref] for ref in (*call.arguments, *call.results) if last_use[ref] == index and ref not in kept}
        if done:
            lines.append(f"    del {', '.join(sorted(done))}")
    lines.append(f"    return ({''.join(names[ref] + ', ' for ref in results)})")
    exec(compile("\n".join(lines), "<cntk program>", "exec"), scope)
    return scope.pop("run")
