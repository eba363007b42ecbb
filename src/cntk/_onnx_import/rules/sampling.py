"""Random numbers. They come from CNTK's generator, so they are not those of another runtime with the same seed."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from cntk import random
from cntk._onnx.files import dtype_of
from cntk._onnx_import.numbers import single
from cntk._onnx_import.shape_ops import expand
from cntk._onnx_import.table import Call, rule
from cntk._onnx_import.tensors import FLOAT32, Tensor, cast, known


@rule("RandomUniform", "RandomNormal", "RandomUniformLike", "RandomNormalLike")
def _draw(call: Call, like: Tensor | None = None) -> Tensor:
    dtype = dtype_of(call.attrs["dtype"]) if "dtype" in call.attrs else FLOAT32 if like is None else like.dtype
    if like is None or like.is_known or like.dtype != dtype:
        like = expand(known(0, dtype), call.attrs["shape"] if like is None else like.dims)
    draw, keys = (
        (random.uniform_like, ("low", "high")) if "Uniform" in call.op else (random.normal_like, ("mean", "scale"))
    )
    seed: dict[str, Any] = {"seed": int(np.float32(call.attrs["seed"]).view(np.uint32))} if "seed" in call.attrs else {}
    return like.holding(draw(like.spread(), call.attrs.get(keys[0], 0.0), call.attrs.get(keys[1], 1.0), **seed))


@rule("Bernoulli")
def _toss(call: Call, chance: Tensor) -> Tensor:
    seed = {"seed": call.attrs["seed"]} if "seed" in call.attrs else {}
    drawn = _draw(dataclasses.replace(call, op="RandomUniformLike", attrs=seed), single(chance))
    return cast(drawn < single(chance), dtype_of(call.attrs["dtype"]) if "dtype" in call.attrs else chance.dtype)
