"""The pretrained models that a name stands for: timm's weights from Hugging Face, built as CNTK graphs."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import cntk
from cntk._base.extras import require
from recntk.spec import PREPROCESSING_KEY, ModelSpec

_IMAGENET = {"channels": "RGB", "scale": 1 / 255, "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
SPEC = ModelSpec(metadata={PREPROCESSING_KEY: json.dumps(_IMAGENET | {"resample": "antialiased-cubic"})})


class _Layers:
    """Makes layers from the weights that have their name. The weights' shapes give the widths and the windows."""

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        self._weights = weights

    def has(self, layer: str) -> bool:
        return f"{layer}.weight" in self._weights

    def values(self, name: str) -> np.ndarray:
        if name not in self._weights:
            raise ValueError(f"The pretrained weights lack {name!r}.")
        return np.asarray(self._weights[name], np.float32)

    def parameter(self, name: str, *shape: int) -> Any:
        return cntk.parameter(init=self.values(name).reshape(shape) if shape else self.values(name), name=name)

    def convolution(self, x: Any, name: str, stride: int = 1) -> cntk.Function:
        # With an odd window and a stride of 1 or 2, CNTK centres the first window on the first pixel, as PyTorch does.
        kernel = self.parameter(f"{name}.weight")
        strides, groups = (kernel.shape[1], stride, stride), x.shape[0] // kernel.shape[1]
        return cntk.convolution(kernel, x, strides, auto_padding=[False, True, True], groups=groups, name=name)

    def biased(self, x: Any, name: str) -> cntk.Function:
        return self.convolution(x, name) + self.parameter(f"{name}.bias", -1, 1, 1)

    def normalised(self, x: Any, convolution: str, norm: str, stride: int = 1) -> cntk.Function:
        scale, bias = (self.parameter(f"{norm}.{part}") for part in ("weight", "bias"))
        mean, variance = (
            cntk.constant(self.values(n), name=n) for n in (f"{norm}.running_mean", f"{norm}.running_var")
        )
        x, count = self.convolution(x, convolution, stride), cntk.constant(np.float32(1 << 20))
        return cntk.batch_normalization(x, scale, bias, mean, variance, True, running_count=count, name=norm)

    def classifier(self, x: Any, name: str) -> cntk.Function:
        weights = cntk.parameter(init=self.values(f"{name}.weight").T.copy(), name=f"{name}.weight")
        product = cntk.times(cntk.reshape(x, x.shape[:1], name="flatten"), weights, name=f"{name}.product")
        return cntk.plus(product, self.parameter(f"{name}.bias"), name=name)


def _averaged(x: Any, name: str = "") -> cntk.Function:
    return cntk.pooling(x, cntk.AVG_POOLING, x.shape[1:], name=name)


def _resnet18(layers: _Layers, image: cntk.Variable) -> cntk.Function:
    x = cntk.relu(layers.normalised(image, "conv1", "bn1", 2), name="act1")
    x = cntk.pooling(x, cntk.MAX_POOLING, (3, 3), (2, 2), [False, True, True], name="maxpool")
    for stage, unit in itertools.product(range(1, 5), range(2)):
        name, stride = f"layer{stage}.{unit}", 2 if stage > 1 and unit == 0 else 1
        branch = cntk.relu(layers.normalised(x, f"{name}.conv1", f"{name}.bn1", stride))
        branch = layers.normalised(branch, f"{name}.conv2", f"{name}.bn2")
        if stride > 1:
            x = layers.normalised(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        x = cntk.relu(cntk.plus(branch, x, name=f"{name}.sum"), name=name)
    return layers.classifier(_averaged(x, "global_pool"), "fc")


def _hard_swish(x: Any, name: str = "") -> cntk.Function:
    return cntk.element_times(x, cntk.hard_sigmoid(x, 1 / 6, 0.5), name=name)


def _mobile_block(layers: _Layers, x: Any, name: str, stride: int, activation: Any) -> cntk.Function:
    """Widen, filter each channel, weigh the channels by their means, and narrow. The first block does not widen."""
    y, norms, widens = x, iter(f"{name}.bn{number}" for number in (1, 2, 3)), layers.has(f"{name}.conv_pwl")
    if widens:
        y = activation(layers.normalised(y, f"{name}.conv_pw", next(norms)), name=f"{name}.widened")
    y = activation(layers.normalised(y, f"{name}.conv_dw", next(norms), stride), name=f"{name}.filtered")
    if layers.has(f"{name}.se.conv_reduce"):
        gate = layers.biased(cntk.relu(layers.biased(_averaged(y), f"{name}.se.conv_reduce")), f"{name}.se.conv_expand")
        y = cntk.element_times(y, cntk.hard_sigmoid(gate, 1 / 6, 0.5), name=f"{name}.se")
    y = layers.normalised(y, f"{name}.conv_pwl" if widens else f"{name}.conv_pw", next(norms))
    return cntk.plus(y, x, name=name) if stride == 1 and y.shape == x.shape else y


def _mobilenet_v3_small(layers: _Layers, image: cntk.Variable) -> cntk.Function:
    x = _hard_swish(layers.normalised(image, "conv_stem", "bn1", 2), "act1")
    for stage, (blocks, stride) in enumerate([(1, 2), (2, 2), (3, 2), (2, 1), (3, 2)]):
        for block in range(blocks):
            activation = cntk.relu if stage < 2 else _hard_swish
            x = _mobile_block(layers, x, f"blocks.{stage}.{block}", 1 if block else stride, activation)
    x = _hard_swish(layers.normalised(x, "blocks.5.0.conv", "blocks.5.0.bn1"), "blocks.5.0")
    return layers.classifier(_hard_swish(layers.biased(_averaged(x, "global_pool"), "conv_head"), "act2"), "classifier")


NAMED = {
    "resnet18": ("timm/resnet18.a1_in1k", _resnet18),
    "mobilenet": ("timm/mobilenetv3_small_100.lamb_in1k", _mobilenet_v3_small),
    "mobilenet-half": ("timm/mobilenetv3_small_050.lamb_in1k", _mobilenet_v3_small),
}
"""Each model's repository, and what builds it."""


def fetch_weights(name: str) -> dict[str, np.ndarray]:
    """The ImageNet weights, from Hugging Face or from its cache on this computer."""
    hub = require("huggingface_hub", "pretrained", f"The model {name}")
    tensors = require("safetensors.numpy", "pretrained", f"The model {name}")
    try:
        return tensors.load_file(hub.hf_hub_download(NAMED[name][0], "model.safetensors"))
    except Exception as error:  # The classes vary with the release of these libraries and of their HTTP client.
        raise OSError(f"Cannot fetch {NAMED[name][0]} from Hugging Face: {error}") from error


@dataclass(frozen=True)
class Pretrained:
    """A named model with its weights."""

    name: str
    weights: Mapping[str, np.ndarray]

    def network(self, height: int, width: int) -> cntk.Function:
        """The network up to its class scores, for images of any one size."""
        image = cntk.input_variable((3, height, width), np.float32, name="picture")
        return NAMED[self.name][1](_Layers(self.weights), image)
