"""A report as one HTML page, which has no script and needs no other file."""

from __future__ import annotations

import base64
import html
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from cntk._base.atomic import atomic_write
from cntk._base.extras import require
from recntk.data.outputs import check_output
from recntk.evaluate.report import MOST_COLUMNS, Mistake, Report

_THUMBNAIL = 224
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.4 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 72em; margin: 1.5em auto;
  padding: 0 1em; overflow-wrap: anywhere }
h1 { font-size: 1.6em; margin: 0 } h2 { font-size: 1.15em; margin: 1.2em 0 0 }
p, small { color: #566070; margin: .2em 0 .5em }
.side { display: flex; flex-wrap: wrap; gap: 0 3em } section { max-width: 100%; overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .15em .55em; text-align: right; border-bottom: 1px solid #e4e8ee } th:first-child { text-align: left }
.matrix td { text-align: center; min-width: 1.3em; border: 1px solid #e4e8ee }
.matrix thead th { text-align: center } .long thead span { writing-mode: vertical-rl; rotate: 180deg }
.mistakes { display: grid; grid-template-columns: repeat(auto-fill, minmax(9.5em, 1fr)); gap: 1em }
figure { margin: 0; font-size: .9em } small { display: block }
img { display: block; width: 100%; height: 8em; object-fit: contain; background: #eef1f5 }
img.small { image-rendering: pixelated }
</style>
"""


def check_page(path: str | os.PathLike[str], read: Iterable[object]) -> None:
    """Raise now if a page cannot be written there, or would replace one of the files that are `read`."""
    if Path(path).suffix.lower() not in (".html", ".htm") or Path(path).is_dir():
        raise ValueError(f"The report is a web page, so its name must end in .html, and not be {os.fspath(path)}.")
    if not Path(path).parent.is_dir():
        raise ValueError(f"There is no folder {Path(path).parent} for the report.")
    check_output(path, read)


def _text(value: object) -> str:
    return html.escape(str(value))


def _table(titles: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    head = "".join(f"<th>{_text(title)}</th>" for title in titles)
    body = (f"<tr><th>{_text(row[0])}</th>{''.join(f'<td>{_text(x)}</td>' for x in row[1:])}</tr>\n" for row in rows)
    return f"<table><thead><tr>{head}</tr></thead>\n{''.join(body)}</table>"


def _matrix(report: Report, labels: Sequence[str], unit: str) -> str:
    if len(labels) > MOST_COLUMNS:
        table = _table(("Class", "Taken for", unit.title()), report.confusions(labels))
        return f"<p>Off its diagonal, and without its zeros.</p>{table}"
    rows = []
    for own, counts in enumerate(report.confusion):
        cells = []
        for other, count in enumerate(counts):
            colour, depth = "60 140 220" if own == other else "235 90 70", 0.8 * np.sqrt(count / max(counts.sum(), 1))
            cells.append(f'<td style="background: rgb({colour} / {depth:.2f})">{count or ""}</td>')
        rows.append(f"<tr><th>{_text(labels[own])}</th>{''.join(cells)}</tr>\n")
    head = "".join(f"<th><span>{_text(label)}</span></th>" for label in labels)
    return (
        "<p>A row for each true class, a column for each predicted one.</p>"
        f'<table class="matrix{" long" * (max(map(len, labels)) > 3)}"><thead><tr><th></th>{head}</tr></thead>\n'
        f"{''.join(rows)}</table>"
    )


def _picture(image: np.ndarray) -> str:
    cv2 = require("cv2", "images", "Showing images")
    zoom = min(1, _THUMBNAIL / max(image.shape[:2]))
    size = [max(1, round(side * zoom)) for side in image.shape[1::-1]]
    pixels = cv2.resize(image.clip(0, 255).astype(np.uint8), size, interpolation=cv2.INTER_AREA)
    kind = "png" if max(size) < _THUMBNAIL // 2 else "jpeg"
    content = base64.b64encode(cv2.imencode(f".{kind}", pixels)[1]).decode()
    return f'<img class="{"small" * (kind == "png")}" alt="" src="data:image/{kind};base64,{content}">'


def _figure(mistake: Mistake, labels: Sequence[str]) -> str:
    return (
        f"<figure>{_picture(mistake.load()) if mistake.load else ''}<figcaption><b>{_text(labels[mistake.truth])}</b>, "
        f"taken for <b>{_text(labels[mistake.answer])}</b> ({mistake.score:.0%})"
        f"<small>{_text(mistake.where)}</small></figcaption></figure>\n"
    )


def write_page(
    path: str | os.PathLike[str],
    report: Report,
    labels: Sequence[str],
    unit: str,
    about: Sequence[str],
    unreadable: Sequence[str] = (),
) -> None:
    """Write the page. The first line of `about` is its title, and `unit` names what is counted."""
    right, total = report.confusion.trace(), report.confusion.sum()
    parts = [
        f"{_HEAD}<title>{_text(about[0])}</title>\n<h1>{report.accuracy:.1%} right: {right} of {total} {unit}</h1>",
        *(f"<p>{_text(line)}</p>" for line in about),
        f'<div class="side"><section><h2>Confusion matrix</h2>{_matrix(report, labels, unit)}</section>',
        "<section><h2>Classes</h2><p>AUC is that of each class against the rest.</p>",
        f"{_table(*report.table(labels, unit))}</section></div>",
    ]
    if report.mistakes:
        parts.append(
            f"<h2>Worst mistakes</h2><p>{len(report.mistakes)} of {total - right}, the most confident first.</p>"
        )
        parts.append(f'<div class="mistakes">{"".join(_figure(mistake, labels) for mistake in report.mistakes)}</div>')
    if unreadable:
        parts += [f"<h2>Not read: {len(unreadable)}</h2>", *(f"<p>{_text(message)}</p>" for message in unreadable)]
    with atomic_write(path) as file:
        file.write("\n".join([*parts, "</html>\n"]).encode(errors="replace"))
