"""Random numbers. They come from CNTK's generator, so they are not those of another runtime with the same seed."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from cntk import random
from cntk._onnx.files import dtype_of
from cntk._onnx_import.math_ops import single
from cntk._onnx_import.rules.table import OnnxNode, rule
from cntk._onnx_import.shape_ops import expand
from cntk._onnx_import.tensors import FLOAT32, Tensor, cast, known


@rule("RandomUniform", "RandomNormal", "RandomUniformLike", "RandomNormalLike")
def _draw(node: OnnxNode, like: Tensor | None = None) -> Tensor:
    dtype = dtype_of(node.attrs["dtype"]) if "dtype" in node.attrs else FLOAT32 if like is None else like.dtype
    if like is None or like.is_known or like.dtype != dtype:
        like = expand(known(0, dtype), node.attrs["shape"] if like is None else like.dims)
    draw, keys = (
        (random.uniform_like, ("low", "high")) if "Uniform" in node.op else (random.normal_like, ("mean", "scale"))
    )
    seed: dict[str, Any] = {"seed": int(np.float32(node.attrs["seed"]).view(np.uint32))} if "seed" in node.attrs else {}
    return like.holding(draw(like.spread(), node.attrs.get(keys[0], 0.0), node.attrs.get(keys[1], 1.0), **seed))


@rule("Bernoulli")
def _toss(node: OnnxNode, chance: Tensor) -> Tensor:
    seed = {"seed": node.attrs["seed"]} if "seed" in node.attrs else {}
    drawn = _draw(dataclasses.replace(node, op="RandomUniformLike", attrs=seed), single(chance))
    return cast(drawn < single(chance), dtype_of(node.attrs["dtype"]) if "dtype" in node.attrs else chance.dtype)
