"""`recntk compile`: a model becomes C, a library and a Python module."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from recntk.cli.console import note, print_table
from recntk.cli.options import (
    Channels,
    Featurizer,
    Fit,
    Flash,
    InputShape,
    Mean,
    Nodes,
    Ram,
    Rate,
    Scale,
    Std,
    image_options,
    input_shapes,
)

if TYPE_CHECKING:
    from recntk.c import Compilation


def _report(result: Compilation, target: str) -> None:
    from cntk._base.text import printable
    from recntk.c.build.budget import size_text
    from recntk.c.build.toolchain import TARGETS

    print(f"Compiled {result.name} for {target}: {result.library}")
    for role, ports in ("Input", result.inputs), ("Output", result.outputs):
        for name, shape in ports.items():
            print(f"{role:8}{printable(name)} {shape}")
    if result.is_recurrent:
        print(f"{'State':8}each call takes one frame, and {result.name}_reset() starts a new sequence")
    print(f"{'Flash':8}{size_text(result.flash_bytes)}")
    print(f"{'RAM':8}{size_text(result.ram_bytes)}, besides the inputs and outputs")
    if (floats := result.float_layers) is not None:
        rest = f" and {len(floats) - 3} more" * (len(floats) > 3)
        print(f"{'int8':8}all layers" + printable(f" but {', '.join(floats[:3])}{rest}") * bool(floats))
    for where, error in result.errors.items():
        print(f"{'Error':8}{error:.1e} of the largest output, {'on the' if where == 'host' else 'under'} {where}")
    if target != "host" and len(result.errors) == 1:
        advice = " Install qemu-user to have it compared too." * bool(TARGETS[target].emulator)
        print(f"The {target} build itself was not run.{advice}")
    if total := sum(seconds for _, seconds in result.layer_seconds):
        print("\nTime on the host")
        times = [*result.layer_seconds, ("total", total)]
        print_table(
            ("Layer", "ms", "Share"), [(label, f"{time * 1e3:.3f}", f"{time / total:.1%}") for label, time in times]
        )


def compile(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="A model of any kind that ReCNTK opens.", show_default=False)
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="A new folder, or an earlier compile to replace.")],
    target: Annotated[
        str | None,
        typer.Option(
            help="host (the default), aarch64, pi3_64, pi3, orangepi0, pi0, cortex-m0, -m4 or -m7, or riscv32."
        ),
    ] = None,
    arduino: Annotated[
        bool, typer.Option("--arduino", help="Write a library for the Arduino IDE and PlatformIO. Target: cortex-m4.")
    ] = False,
    name: Annotated[str | None, typer.Option(help="The prefix of files and C names. Default: the file's stem.")] = None,
    input_shape: InputShape = None,
    node: Nodes = None,
    int8: Annotated[bool, typer.Option("--int8", help="Quantize a float model. Needs --calibrate.")] = False,
    calibrate: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAME=]DATA", help="Typical data for --int8, as `evaluate` or `predict` takes it."),
    ] = None,
    featurizer: Featurizer = None,
    rate: Rate = None,
    flash: Flash = None,
    ram: Ram = None,
    profile: Annotated[bool, typer.Option("--profile", help="Time each layer, here and in the library.")] = False,
    check: Annotated[bool, typer.Option(help="Compare the compiled model with its source.")] = True,
    fit: Fit = None,
    channels: Channels = None,
    scale: Scale = None,
    mean: Mean = None,
    std: Std = None,
) -> None:
    """Compile a model to C, with a header, a CMake file, a built library and a Python module.

    \b
    Examples:
      recntk compile fruit.model -o fruit
      recntk compile fruit.model --target pi3 -o fruit-pi3
      recntk compile fruit.model --arduino -o fruit
      recntk compile fruit.model --int8 --calibrate photos/ --target cortex-m4 --flash 512K --ram 128K -o fruit-m4
      recntk compile classifier.ell --featurizer featurizer.ell --target cortex-m4 -o spotter
      recntk compile detector.onnx --input-shape 3,224,224 --profile -o detector
    """
    from recntk.c import compile_model
    from recntk.c.build.toolchain import default_target
    from recntk.evaluate.quantization import TypicalData
    from recntk.models import open_model

    images = image_options(None, fit, channels, scale, mean, std)
    if (images or rate) and not calibrate:
        raise typer.BadParameter("it says how --calibrate is read", param_hint=f"--{min(images, default='rate')}")
    source = open_model(model, featurizer) if featurizer else model
    data = TypicalData(source, calibrate, node or (), note, rate, **images) if calibrate else None
    result = compile_model(
        source,
        output,
        target=target,
        arduino=arduino,
        name=name,
        input_shapes=input_shapes(input_shape),
        nodes=node or (),
        int8=int8,
        calibrate=data.inputs if data else None,
        flash=flash,
        ram=ram,
        profile=profile,
        check=check,
        progress=lambda stage: print(f"{stage} ...", file=sys.stderr),
    )
    _report(result, target or default_target(arduino))
    if data and result.calibrated:
        print("\n".join(f"{title:7} {text}" for title, text in data.effects(*result.calibrated).items()))
    if arduino:
        print(f"Add {output} to the Arduino IDE (Sketch, Include Library, Add .ZIP Library), or to PlatformIO's lib/.")
