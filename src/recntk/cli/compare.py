"""`recntk compare`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from recntk.cli.console import note, print_table, tracked
from recntk.cli.data_options import DATA_HELP, Columns, Fields, Header, Words, feed_of, refuse_unread
from recntk.cli.options import with_image_options

if TYPE_CHECKING:
    from recntk.models import Model


def _opened(a: Path, b: Path, nodes: list[str], run_code: bool) -> tuple[Model[Any], Model[Any], list[str]]:
    """The two forms, and the layers that are still to be chosen in them. Source was written for the chosen ones."""
    from recntk.models import open_model

    if ".py" not in (a.suffix.lower(), b.suffix.lower()):
        if run_code:
            raise typer.BadParameter("it applies only to a .py file", param_hint="--run-code")
        return open_model(a), open_model(b), nodes
    from recntk.pytorch.twin import Twin

    source, other = (b, a) if b.suffix.lower() == ".py" else (a, b)
    model = open_model(other).select(nodes) if nodes else open_model(other)
    twin = Twin.of(source, model, run_code)
    return (model, twin, []) if source is b else (twin, model, [])


@with_image_options
def compare(
    a: Annotated[Path, typer.Argument(metavar="A", help="A CNTK, ONNX or Paddle model, or a compiled folder.")],
    b: Annotated[Path, typer.Argument(metavar="B", help="Another form of it, or the PyTorch source written for it.")],
    data: Annotated[
        list[str] | None, typer.Argument(metavar="[DATA]...", help=f"{DATA_HELP} Default: random data.")
    ] = None,
    node: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[=NAME]", help="A layer to compare, and its name in B if that differs. Repeatable."),
    ] = None,
    tolerance: Annotated[
        float | None, typer.Option(min=0, help="The error allowed, as a share of an output's largest value.")
    ] = None,
    run_code: Annotated[
        bool, typer.Option("--run-code", help="Run a .py file even if it is not what convert writes for the model.")
    ] = False,
    columns: Columns = "",
    header: Header = None,
    field: Fields = None,
    vocabulary: Words = None,
    *,
    images: dict[str, Any],
) -> None:
    """Run two forms of a model on the same data. If they differ, name the first layer where they part.

    The exit status is 0 only if they agree.

    \b
    Examples:
      recntk compare resnet.model resnet.onnx
      recntk compare resnet.model resnet.py
      recntk compare resnet.dnn built/ photos/
      recntk compare tagger.dnn tagger.onnx test.ctf --field S0 --node z=scores
    """
    from recntk.compare import Comparison

    feed = feed_of(data or [], columns, header, field, vocabulary, images)
    comparison = Comparison(*_opened(a, b, node or [], run_code), tolerance)
    for remark in comparison.remarks:
        note(remark)
    comparison.run(tracked(comparison.samples(feed if data else None), len(feed.images) or None, "Comparing"))
    print_table(("In A", "In B", "Largest error"), [(*names, f"{x:.2g}") for names, x in comparison.errors()], texts=2)
    refuse_unread(feed)
    print(f"{a} and {b} agree on {comparison.count} {'random ' * (not data)}sample{'s' * (comparison.count > 1)}.")
