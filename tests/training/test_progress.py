"""Progress writers. The expected lines are those that CNTK 2.7 prints for the same steps."""

import io
import re
import struct

import numpy as np
import pytest

import cntk as C


def run(writer, steps=4):
    x, weight = C.input_variable(2, name="x"), C.parameter((2,), 1, name="x")
    model, rate = C.reduce_sum(x * weight), C.learning_parameter_schedule([1 / 64, 1 / 128], 1, 4)
    trainer = C.Trainer(model, (model * model, model), C.momentum_sgd([weight], rate, 0.5), writer(model))
    losses = []
    for _ in range(steps):
        trainer.train_minibatch(np.ones((2, 2), np.float32))
        trainer.test_minibatch(np.ones((3, 2), np.float32))
        losses.append(trainer.previous_minibatch_loss_average)
    trainer.summarize_training_progress()
    trainer.summarize_test_progress()
    return trainer, losses


def lines_of(text):
    return re.sub(r"\d+\.\d{3}s \( *\d+\.\d samples/s\)", "TIME", text).splitlines()


def test_lines_go_to_a_log_file(tmp_path):
    log = tmp_path / "logs" / "log"
    run(lambda _: C.logging.ProgressPrinter(2, 1, "T", log, rank=3, num_epochs=3, test_freq=4))
    assert lines_of(log.with_name("logrank3").read_text()) == [
        f"{log}rank3",
        "CNTKCommandTrainInfo: train : 3",
        "CNTKCommandTrainInfo: CNTKNoMoreCommands_Total : 3",
        "CNTKCommandTrainBegin: train",
        "Learning rate per 1 samples: 0.015625",
        "Momentum per minibatch: 0.5",
        " Minibatch[   1-   1]: loss = 4.000000 * 2, metric = 200.00% * 2;",
        " Minibatch[   2-   2]: loss = 3.515625 * 2, metric = 187.50% * 2;",
        "Learning rate per 1 samples: 0.0078125",
        " Minibatch[   3-   4]: loss = 2.642155 * 4, metric = 162.39% * 4;",
        " Evaluation Minibatch[   1-   4]: metric = 163.88% * 12;",
        "Finished Epoch[1 of 3]: [T] loss = 3.199984 * 8, metric = 178.07% * 8 TIME;",
        "Finished Evaluation [1]: Minibatch[1-4]: metric = 163.88% * 12;",
    ]


def test_table(capsys):
    run(lambda _: C.logging.ProgressPrinter(0, test_freq=0, metric_is_pct=False))
    assert lines_of(capsys.readouterr().out)[5:] == [
        "        4          4          2          2             2",
        "                           1.88       1.88             3",
        "Learning rate per 1 samples: 0.0078125",
        "     3.46       3.19       1.86       1.79             6",
        "                           1.71       1.62             9",
        "Finished Evaluation [1]: Minibatch[1-4]: metric = 1.638842 * 12;",
    ]


def test_printer_fed_by_hand(capsys):
    printer = C.logging.ProgressPrinter(2)
    with pytest.warns(DeprecationWarning, match="give the printer to the Trainer"):
        for step in range(5):
            printer.update(step / 2, 4, step / 10 if step > 1 else None)
        assert printer.avg_metric_since_last() == pytest.approx(0.4)
        assert printer.epoch_summary(True) == pytest.approx((1, 0.18, 20))
    assert lines_of(capsys.readouterr().out) == [
        " Minibatch[   1-   2]: loss = 0.250000 * 8;",
        " Minibatch[   3-   4]: loss = 1.250000 * 8, metric = 25.00% * 8;",
        "Finished Epoch[1]: loss = 1.000000 * 20, metric = 18.00% * 20 TIME;",
    ]


def test_totals_of_a_long_epoch_lose_no_minibatch():
    seen = []
    _, losses = run(lambda _: C.logging.TrainingSummaryProgressCallback(1, lambda *args: seen.append(args)), 300)
    ((index, loss, _, samples),) = seen
    assert (index, loss, samples) == (0, pytest.approx(2 * sum(losses)), 600)


def test_number_of_parameters(capsys):
    layer = C.layers.Dense(3)
    C.logging.log_number_of_parameters(layer)
    C.logging.log_number_of_parameters(layer(C.input_variable(4)), 1)
    assert capsys.readouterr().out == (
        "Training so far unspecified number of parameters in 2 parameter tensors.\n"
        "Training 15 parameters in 2 parameter tensors.\n\n\t(4, 3)\n\t(3,)\n"
    )


def test_tensorboard_file_has_curves_graph_and_images(tmp_path):
    proto, pillow = pytest.importorskip("tensorboardX.proto"), pytest.importorskip("PIL.Image")
    trainer, losses = run(lambda model: C.logging.TensorBoardProgressWriter(2, tmp_path, model=model))
    (writer,) = trainer.progress_writers()
    writer.write_image("blue", {C.input_variable((3, 1, 2)): np.array([[[[300, 9]], [[0, 0]], [[0, 0]]]], "f")}, 7)
    writer.close()
    with pytest.raises(RuntimeError, match="closed"):
        writer.write_value("late", 1, 1)
    C.logging.TensorBoardProgressWriter(log_dir=tmp_path, rank=1).write_value("other worker", 1, 1)

    (path,) = tmp_path.iterdir()
    data, events = path.read_bytes(), []
    while data:
        (size,) = struct.unpack_from("<Q", data)
        events.append(proto.event_pb2.Event.FromString(data[12 : 12 + size]))
        data = data[16 + size :]
    values = {(value.tag, event.step): value for event in events for value in event.summary.value}
    assert values["minibatch/avg_loss", 4].simple_value == pytest.approx(np.mean(losses[2:]))
    assert values["summary/avg_loss", 1].simple_value == pytest.approx(np.mean(losses))
    assert values["minibatch/test_avg_metric", 4].simple_value == pytest.approx(1.638842)
    shown = pillow.open(io.BytesIO(values["blue/image/0", 7].image.encoded_image_string))
    assert np.array(shown).tolist() == [[[0, 0, 255], [0, 0, 9]]]
    _, product, *leaves = proto.graph_pb2.GraphDef.FromString(events[1].graph_def).node
    assert (product.op, list(product.input)) == ("ElementTimes", ["x", "x(1)"])
    assert [(leaf.name, leaf.op) for leaf in leaves] == [("x", "Input"), ("x(1)", "Parameter")]
