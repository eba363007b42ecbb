"""ResNet-18 as a CNTK graph, from weights that are named as timm names them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

import cntk
from cntk._base.extras import require
from recntk.spec import PREPROCESSING_KEY, ModelSpec

REPOSITORY = "timm/resnet18.a1_in1k"
_IMAGENET = {"channels": "RGB", "scale": 1 / 255, "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
SPEC = ModelSpec(metadata={PREPROCESSING_KEY: json.dumps(_IMAGENET | {"resample": "antialiased-cubic"})})


def fetch_weights() -> dict[str, np.ndarray]:
    """The ImageNet weights, from Hugging Face or from its cache on this computer."""
    hub = require("huggingface_hub", "pretrained", "The model resnet18")
    tensors = require("safetensors.numpy", "pretrained", "The model resnet18")
    try:
        return tensors.load_file(hub.hf_hub_download(REPOSITORY, "model.safetensors"))
    except Exception as error:  # The classes vary with the release of these libraries and of their HTTP client.
        raise OSError(f"Cannot fetch {REPOSITORY} from Hugging Face: {error}") from error


def resnet18(weights: Mapping[str, np.ndarray], height: int, width: int) -> cntk.Function:
    """The network up to its class scores, for images of any one size."""

    def stored(name: str, make: Any = lambda value, name: cntk.parameter(init=value, name=name)) -> Any:
        if name not in weights:
            raise ValueError(f"The weights of resnet18 lack {name!r}.")
        return make(np.asarray(weights[name], np.float32), name=name)

    def normalised(x: Any, convolution: str, norm: str, stride: int = 1) -> cntk.Function:
        # With an odd window and a stride of 1 or 2, CNTK centres the first window on the first pixel, as PyTorch does.
        kernel, strides = stored(f"{convolution}.weight"), (x.shape[0], stride, stride)
        x = cntk.convolution(kernel, x, strides, auto_padding=[False, True, True], name=convolution)
        scale, bias = (stored(f"{norm}.{part}") for part in ("weight", "bias"))
        mean, variance = (stored(f"{norm}.running_{part}", cntk.constant) for part in ("mean", "var"))
        count = cntk.constant(np.float32(1 << 20))
        return cntk.batch_normalization(x, scale, bias, mean, variance, True, running_count=count, name=norm)

    image = cntk.input_variable((3, height, width), np.float32, name="picture")
    x = cntk.relu(normalised(image, "conv1", "bn1", 2), name="act1")
    x = cntk.pooling(x, cntk.MAX_POOLING, (3, 3), (2, 2), [False, True, True], name="maxpool")
    for stage in range(1, 5):
        for unit in range(2):
            name, stride = f"layer{stage}.{unit}", 2 if stage > 1 and unit == 0 else 1
            branch = cntk.relu(normalised(x, f"{name}.conv1", f"{name}.bn1", stride))
            branch = normalised(branch, f"{name}.conv2", f"{name}.bn2")
            if stride > 1:
                x = normalised(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
            x = cntk.relu(cntk.plus(branch, x, name=f"{name}.sum"), name=name)
    x = cntk.pooling(x, cntk.AVG_POOLING, x.shape[1:], name="global_pool")
    x = cntk.reshape(x, x.shape[:1], name="flatten")
    classifier = stored("fc.weight", lambda value, name: cntk.parameter(init=value.T.copy(), name=name))
    return cntk.plus(cntk.times(x, classifier, name="fc.product"), stored("fc.bias"), name="fc")
