"""TensorBoardProgressWriter: curves, images and the model's graph as an event file."""

from __future__ import annotations

import io
import os
import secrets
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from cntk._base.extras import require
from cntk._graph.nodes import Node
from cntk._graph.search import search_order
from cntk._graph.variables import Variable
from cntk._values.sparse import Sparse
from cntk._values.value import read_batch
from cntk.logging._writer import NEVER, Counts, ProgressWriter, Sums, average


def _library(module: str) -> Any:
    return require(module, "tensorboard", "Writing for TensorBoard")


class TensorBoardProgressWriter(ProgressWriter):
    """Writes progress as curves for `tensorboard --logdir`. It needs the `tensorboard` extra.

    The curves `avg_loss` and `avg_metric` are under `minibatch/` for reports on minibatches, and under `summary/` for
    epochs. A test's `test_avg_metric` is under `minibatch/`, or under `summary/` if there was no training.

    Args:
        freq: The number of training minibatches between points, or None for summaries only. 0 gives a point after the
            1st, 3rd, 7th, 15th and so on.
        log_dir: The folder for the event file. It is made if it is missing.
        rank: This worker's number. Only a writer with 0 or None writes anything.
        model: A function to show as a graph.
    """

    def __init__(
        self, freq: int | None = None, log_dir: str | os.PathLike[str] = ".", rank: int | None = None, model: Any = None
    ) -> None:
        self.freq = NEVER if freq is None else freq
        super().__init__(self.freq)
        self.closed, self._file = False, None
        if not rank:
            events = _library("tensorboardX.event_file_writer").EventsWriter
            os.makedirs(log_dir or ".", exist_ok=True)
            # Without the suffix, two writers made in the same second would share a file.
            self._file = events(os.path.join(log_dir, "events"), f".{secrets.token_hex(4)}")
            if model is not None:
                self._record(graph_def=_graph_of(model._node).SerializeToString())

    def _open_file(self) -> Any:
        if self.closed:
            raise RuntimeError("The TensorBoardProgressWriter has been closed.")
        return self._file

    def _record(self, **fields: Any) -> None:
        if (file := self._open_file()) is not None:
            file.write_event(_library("tensorboardX.proto.event_pb2").Event(wall_time=time.time(), **fields))
            file.flush()

    def write_value(self, name: str, value: float, step: int) -> None:
        """Add a point to a curve of your own.

        Args:
            name: The curve's name. TensorBoard groups curves by what comes before a slash.
            value: The point's height.
            step: The position on the horizontal axis, such as the number of minibatches so far.
        """
        self._record(step=int(step), summary={"value": [{"tag": str(name), "simple_value": float(value)}]})

    def write_image(self, name: str, data: Mapping[Any, Any], step: int) -> None:
        """Add images.

        Args:
            name: They are shown as `name/image/0` and so on.
            data: A dictionary from input variables to minibatches of images. An image has its channels first, is gray,
                BGR or BGRA, and has values from 0 to 255.
            step: The step under which they are filed.
        """
        images = []
        for variable, batch in data.items() if self._open_file() is not None else ():
            rows = read_batch(variable, batch).data
            images += [_encoded_image(image) for image in (rows.toarray() if isinstance(rows, Sparse) else rows)]
        values = [{"tag": f"{name}/image/{index}", "image": image} for index, image in enumerate(images)]
        self._record(step=int(step), summary={"value": values})

    def flush(self) -> None:
        """Make sure that all is in the file, as it is after each write anyway."""
        if (file := self._open_file()) is not None:
            file.flush()

    def close(self) -> None:
        """Close the file. Writing is an error from now on."""
        if (file := self._open_file()) is not None:
            file.close()
            self.closed = True

    def on_write_training_update(
        self, samples: Counts, updates: Counts, aggregate_loss: Sums, aggregate_metric: Sums
    ) -> None:
        self._write_means("minibatch", self.total_training_updates(), samples, aggregate_loss, aggregate_metric)

    def on_write_training_summary(
        self,
        samples: int,
        updates: int,
        summaries: int,
        aggregate_loss: float,
        aggregate_metric: float,
        elapsed_milliseconds: int,
    ) -> None:
        self._write_means("summary", summaries, samples, aggregate_loss, aggregate_metric)

    def on_write_test_summary(
        self, samples: int, updates: int, summaries: int, aggregate_metric: float, elapsed_milliseconds: int
    ) -> None:
        trained = self.total_training_updates()
        group = "minibatch" if trained else "summary"
        self.write_value(f"{group}/test_avg_metric", average(aggregate_metric, samples), trained or summaries)

    def _write_means(self, group: str, step: int, samples: Any, loss: Any, metric: Any) -> None:
        for name, total in (("loss", loss), ("metric", metric)):
            self.write_value(f"{group}/avg_{name}", average(total, samples), step)


def _encoded_image(image: np.ndarray) -> dict[str, Any]:
    planes = image[None] if image.ndim == 2 else image
    if planes.ndim != 3 or len(planes) not in (1, 3, 4):
        raise ValueError(f"An image has shape (channels, height, width) with 1, 3 or 4 channels, got {image.shape}.")
    depth, height, width = planes.shape
    pixels = planes[0] if depth == 1 else np.dstack([*planes[2::-1], *planes[3:]])
    png = io.BytesIO()
    _library("PIL.Image").fromarray(np.nan_to_num(pixels).clip(0, 255).round().astype(np.uint8)).save(png, "PNG")
    return {"height": height, "width": width, "colorspace": depth, "encoded_image_string": png.getvalue()}


def _graph_of(root: Node) -> Any:
    """The ops and leaves as a GraphDef, with each block as one op."""
    items, taken = list(search_order(root, 0)), Counter[str]()
    names: dict[Any, str] = {}
    for item in items:
        # In a GraphDef, a colon picks an output and a caret marks a control edge.
        wanted = (item.name or item.uid).replace(":", "_").replace("^", "_")
        names[item] = f"{wanted}({taken[wanted]})" if taken[wanted] else wanted
        taken[wanted] += 1

    def edge(variable: Variable) -> str:
        node = variable._node
        return names[variable] if node is None else f"{names[node]}:{node.outputs.index(variable)}"

    graph = _library("tensorboardX.proto.graph_pb2").GraphDef()
    for item in items:
        if isinstance(item, Node):
            entry = graph.node.add(name=names[item], op=item.op_name, input=list(map(edge, item.inputs)))
        else:
            entry = graph.node.add(name=names[item], op=item._kind.name)
        for output in item.outputs if isinstance(item, Node) else [item]:
            sizes = [-1] * len(output.dynamic_axes) + [max(size, -1) for size in output.shape]
            entry.attr["_output_shapes"].list.shape.add(dim=[{"size": size} for size in sizes])
    return graph
