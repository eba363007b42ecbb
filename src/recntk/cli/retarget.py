"""`recntk retarget`: a pretrained model learns new classes. The long options of ELL's retargetTrainer work too."""

from __future__ import annotations

import os
import re
import shlex
import sys
import zlib
from collections import deque
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from recntk.cli.console import note, print_table
from recntk.cli.evaluate import print_report
from recntk.cli.options import (
    Flash,
    Labels,
    Node,
    Page,
    Ram,
    SkipUnreadable,
    in_panel,
    with_image_options,
)

_RENAMED = {
    "--outputModelFilename": "--output",
    "--targetPortElements": "--node",
    "--removeLastLayers": "--remove-layers",
    "--lossFunction": "--loss",
    "--desiredPrecision": "--precision",
    "--maxEpochs": "--max-epochs",
    "--randomSeedString": "--seed",
}
_FILES = ("--inputModelFilename", "--inputDataFilename")
_SWITCHES = ("--print", "--verbose", "--multiClass", "--normalize", "--permute", "--blas")
_NEEDLESS = {
    "--refineIterations": "layers are opened where needed",
    "--normalize": "features are always standardised",
    "--permute": "each step uses all images",
    "--blas": "BLAS is always used",
}
_TRUTH = {"true": True, "false": False}


def translated(arguments: list[str]) -> list[str]:
    """The same command line with our own options. As in ELL, a switch may be followed by true or false."""
    waiting, ours, theirs = deque(arguments), [], {}
    while waiting:
        word = waiting.popleft()
        option, marked, value = word.partition("=")
        if word == "--":
            ours += [word, *waiting]
            break
        if option in _SWITCHES:
            if not marked:
                value = waiting.popleft() if waiting and waiting[0].lower() in _TRUTH else "true"
            if value.lower() not in _TRUTH:
                raise typer.BadParameter(f"expected true or false, got {value!r}", param_hint=option)
        elif option not in (*_RENAMED, *_FILES, *_NEEDLESS):
            ours.append(word)
            continue
        elif not marked:
            if not waiting:
                raise typer.BadParameter("it needs a value", param_hint=option)
            value = waiting.popleft()
        theirs[option] = value

    for option in sorted(theirs.keys() & _NEEDLESS.keys()):
        note(f"{option} has no effect, because {_NEEDLESS[option]}")
    if "--randomSeedString" in theirs:
        theirs["--randomSeedString"] = str(zlib.crc32(theirs["--randomSeedString"].encode(errors="replace")))
    if theirs.get("--removeLastLayers") == "0":
        del theirs["--removeLastLayers"]
    # Ours come later, and so win. The data tell how many classes there are, so --multiClass only brings ELL's loss.
    first = ["--loss=log"] * ("--multiClass" in theirs)
    first += [f"{_RENAMED[option]}={value}" for option, value in theirs.items() if option in _RENAMED]
    switches = {"--print": "--list", "--verbose": "--verbose"}
    first += [own for option, own in switches.items() if _TRUTH.get(theirs.get(option, "").lower())]
    model, data = ([theirs[option]] if option in theirs else [] for option in _FILES)
    return [*first, *model, *ours, *data]


def _weights(text: str | None) -> str | dict[str, float] | None:
    """A name may have commas, but then no equals sign before them."""
    if text is None or "=" not in text:
        return text
    try:
        pairs = [entry.rpartition("=") for entry in re.findall(r"(.+?=[^,]*|.+)(?:,|$)", text)]
        return {name.strip(): float(weight) for name, _, weight in pairs}
    except ValueError:
        message = f"expected balanced, or weights as in cat=2,dog=0.5, got {text!r}"
        raise typer.BadParameter(message, param_hint="--class-weights") from None


def _unused_name(data: Path) -> Path:
    """Where the result goes by default: into the current folder, named for the data."""
    if os.path.lexists(name := Path(f"{data.resolve().stem}.model")):
        raise ValueError(f"{name} exists. To replace it, or to write another file, name that with -o.")
    return name


_CUT, _TRAINING = "The cut", "Training"


class Command(TyperCommand):
    """The command, with ELL's options too."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Read the arguments once they are translated."""
        return super().parse_args(ctx, translated(args))


@with_image_options
def retarget(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A model file, or resnet18, mobilenet or mobilenet-half.")
    ],
    data: Annotated[
        Path | None,
        typer.Argument(metavar="DATA", help="A folder with a subfolder for each class, a map file or a .gsdf file."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The new model: CNTK v2, or .onnx. Default: DATA's stem.model."),
    ] = None,
    labels: Labels = None,
    skip_unreadable: SkipUnreadable = False,
    check: Annotated[bool, typer.Option(help="Refuse a model that would not compile.")] = True,
    list_cuts: Annotated[bool, in_panel(_CUT, "List the places to cut, and stop.", "--list")] = False,
    node: Node = None,
    remove_layers: Annotated[
        int | None, in_panel(_CUT, "Remove so many convolutions and dense layers. Default: 1.", metavar="N")
    ] = None,
    pool: Annotated[
        bool | None, in_panel(_CUT, "Average each channel. Default: only where the classifier was a convolution.")
    ] = None,
    flash: Flash = None,
    ram: Ram = None,
    int8: Annotated[bool, in_panel(_CUT, "--flash and --ram are for `compile --int8`.", "--int8")] = False,
    loss: Annotated[
        str, in_panel(_TRAINING, "softmax, or each class against the rest with log, squared or smooth-hinge.")
    ] = "softmax",
    regularization: Annotated[
        float | None, in_panel(_TRAINING, "The weight of the L2 penalty. Default: 1 / images for softmax, or 0.005.")
    ] = None,
    precision: Annotated[float, in_panel(_TRAINING, "The duality gap at which to stop.")] = 1e-5,
    max_epochs: Annotated[int, in_panel(_TRAINING, "The most steps, each on all the images.")] = 1000,
    class_weights: Annotated[
        str | None, in_panel(_TRAINING, "Make all classes count alike, or some more.", metavar="balanced|NAME=2,...")
    ] = None,
    augment: Annotated[
        int, in_panel(_TRAINING, "Also learn from so many varied copies of each image.", metavar="N")
    ] = 0,
    mirror: Annotated[bool, in_panel(_TRAINING, "Swap left and right in half of the copies.", "--mirror")] = False,
    fine_tune: Annotated[bool, in_panel(_TRAINING, "Train the kept layers too.", "--fine-tune")] = False,
    tuning_epochs: Annotated[int | None, in_panel(_TRAINING, "The epochs of --fine-tune. Default: 10.")] = None,
    holdout: Annotated[
        float | None, in_panel(_TRAINING, "The share of each class that the report is on. Default: 0.2.")
    ] = None,
    validation: Annotated[Path | None, in_panel(_TRAINING, "Report on these images instead.", metavar="DATA")] = None,
    report: Page = None,
    seed: Annotated[int, in_panel(_TRAINING, "Chooses the held-out images and the copies.", min=0)] = 0,
    verbose: Annotated[bool, in_panel(_TRAINING, "Print the duality gap after each step.", "--verbose")] = False,
    *,
    images: dict[str, Any],
) -> None:
    """Teach a pretrained model new classes from a few images of each.

    Images are prepared as the model says. If it does not, a CNTK model gets BGR from 0 to 255, and any other needs
    --channels and --scale.

    The long options of ELL's retargetTrainer, such as --inputModelFilename and --lossFunction, work too.

    \b
    Examples:
      recntk retarget resnet18 photos/ -o fruit.model
      recntk retarget mobilenet photos/ --flash 512K --ram 128K --fine-tune -o small.model
      recntk retarget resnet.dnn train_map.txt --labels classes.txt -o new.model
      recntk retarget classifier.onnx --list
      recntk retarget classifier.onnx fruit.gsdf --node pool5 --loss log -o new.model
    """
    if not list_cuts and data is None:
        raise typer.BadParameter("give the images too, as in: MODEL DATA -o NEW.model")
    import recntk.retarget

    if list_cuts or data is None:
        points = recntk.retarget.cut_points(model, size=images.get("size"), node=node)
        rows = [(one.name, one.op_name, one.shape, one.layers_after) for one in points]
        print_table(("--node", "Op", "Shape", "Layers after"), rows, texts=3)
        return
    output = output or _unused_name(data)
    result = recntk.retarget.retarget(
        model,
        data,
        output,
        node=node,
        remove_layers=remove_layers,
        pool=pool,
        flash=flash,
        ram=ram,
        int8=int8,
        **images,
        labels=labels,
        loss=re.sub("(?i)smooth.?hinge", "smooth-hinge", loss).lower(),
        regularization=regularization,
        precision=precision,
        max_epochs=max_epochs,
        class_weights=_weights(class_weights),
        augment=augment,
        mirror=mirror,
        fine_tune=fine_tune,
        tuning_epochs=tuning_epochs,
        holdout=holdout,
        validation=validation,
        report=report,
        seed=seed,
        skip_unreadable=skip_unreadable,
        check=check,
        verbose=verbose,
        progress=lambda message: print(message, file=sys.stderr),
    )
    print_report(f"{'Held-out' if result.report.is_held_out else 'Training'} accuracy", result.report, result.labels)
    reached = f"a duality gap of {result.duality_gap:.1e} in {result.epochs} epochs"
    print(f"\nWrote {output}. Its head was trained on all of {data}, to {reached}.")
    if flash or ram:
        limits = "".join(f" --{key} {value}" for key, value in (("flash", flash), ("ram", ram)) if value)
        quantizing = f" --int8 --calibrate {shlex.quote(str(data))}" * int8
        print(f"Next: recntk compile {shlex.quote(str(output))} --target cortex-m4{quantizing}{limits} -o FOLDER")
        if not model.startswith("mobilenet"):
            print("A backbone that was made for small boards may score better: try mobilenet as the MODEL.")
