"""What other toolkits keep in or beside a model about its use, translated into what our models carry.

Settings that cannot be read or followed do not keep a model from opening. They become an obstacle to preparing images.
"""

from __future__ import annotations

import ast
import functools
import importlib.util
import inspect
import json
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cntk._base.extras import require
from cntk._base.text import read_text
from cntk._graph.carried import KIND_KEY, LABELS_KEY, OBSTACLE, PREPROCESSING_KEY
from recntk.spec.description import Port, read_labels
from recntk.spec.preprocessing import ANTIALIASED, Preprocessing, preprocessing_fields

MOST_BYTES = 1 << 24
"""The largest file of settings that is read."""
Fields = dict[str, Any]


@dataclass
class Settings:
    """What has been found so far, as metadata, and the files that it is from. What is found first holds."""

    metadata: dict[str, str]
    files: list[Path] = field(default_factory=list)

    def add(self, key: str, title: object, read: Callable[[], Any]) -> None:
        """Take what `read` gives for a key, unless that is settled."""
        try:
            if key in self.metadata or not (value := read()):
                return
            if key == PREPROCESSING_KEY:
                Preprocessing(**preprocessing_fields(**{"height": 1, "width": 1, **value}))
        except (
            ValueError,
            TypeError,
            LookupError,
            AttributeError,
            ArithmeticError,
            RecursionError,
            SyntaxError,
            OSError,
        ) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            value = {OBSTACLE: f"The settings in {title} cannot be followed: {cause}"}
            if key != PREPROCESSING_KEY:
                if key == LABELS_KEY:
                    warnings.warn(f"The labels in {title} cannot be read: {cause}.", stacklevel=2)
                return
        self.metadata[key] = json.dumps(value)

    def add_file(self, path: Path, readers: Mapping[str, Callable[[Any], Any]]) -> None:
        """Take what each reader makes of a JSON or YAML file, if there is that file."""
        if path.is_file():
            self.files.append(path)
            parsed = functools.cache(lambda: _parsed(path))
            for key, read in readers.items():
                self.add(key, path.name, lambda read=read: read(parsed()))  # type: ignore[misc]


def _parsed(path: Path) -> Any:
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"it has more than {MOST_BYTES} bytes")
    yaml, text = require("yaml", "onnx", f"Reading {path.name}"), read_text(path)
    try:
        content = json.loads(text) if path.suffix == ".json" else yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from None
    if not isinstance(content, dict):
        raise ValueError("it holds no settings")
    return content


def _names(labels: Sequence[Any]) -> list[str]:
    if not isinstance(labels, list) or any(isinstance(label, list | dict) for label in labels):
        raise ValueError("its labels are not a list of names")
    return list(map(str, labels))


def _choice(name: str, value: Any, choices: Mapping[Any, Any]) -> Any:
    if isinstance(value, list | dict):
        raise ValueError(f"its {name} is not a single value")
    if value not in choices:
        raise ValueError(f"the {name} {value!r} is not supported")
    return choices[value]


def _numbers(values: Any) -> list[float]:
    return [float(value) for value in (values if isinstance(values, list) else [values])]


def _pair(size: Any) -> tuple[int, int]:
    first, second = size if isinstance(size, list) else (size, size)
    return int(first), int(second)


def _resize(fit: str, size: Sequence[int], resample: str) -> Fields:
    return {"fit": fit, "height": size[0], "width": size[1], "resample": resample}


def _crop(found: Fields, size: Sequence[int]) -> Fields:
    if found.get("fit") not in ("stretch", "cover") or "resize" in found:
        raise ValueError("it crops what it has not resized to a fixed size")
    return {"resize": (found["height"], found["width"]), "height": size[0], "width": size[1]}


class _PaddleSteps:
    """Each step of Paddle's pipelines as a method of its name, so that an unknown step or argument is an error."""

    def __init__(self) -> None:
        self.found: Fields = {"channels": "RGB", "scale": 1.0}

    def DecodeImage(self, img_mode: str = "RGB", to_rgb: bool = True, channel_first: bool = False) -> Fields:
        _choice("channel_first", channel_first, {False: None})
        return {"channels": img_mode if to_rgb else "BGR"}

    def ResizeImage(
        self, size: Any = None, resize_short: int = 0, interpolation: str | None = None, backend: str = "cv2"
    ) -> Fields:
        curves = {None: "linear", "bilinear": "linear", "linear": "linear", "bicubic": "cubic", "nearest": "nearest"}
        curve = _choice("interpolation", interpolation and interpolation.lower(), curves | {"lanczos": "lanczos"})
        resample = _choice("backend", backend.lower(), {"cv2": curve, "pil": f"antialiased-{curve}"})
        return _resize("cover" if resize_short else "stretch", _pair(resize_short or size)[::-1], resample)

    def CropImage(self, size: Any) -> Fields:
        return _crop(self.found, _pair(size)[::-1])

    def Resize(
        self,
        target_size: Any,
        keep_ratio: bool = False,
        interp: int = 1,
        max_size: int = 0,
        image_shape: Any = None,
        use_cv2: bool = True,
        resize_box: bool = False,
    ) -> Fields:
        """Before version 2, PaddleDetection kept the ratio if there was a `max_size`, and noted the shape.

        `resize_box` concerns only the labels in training.
        """
        resample = _choice("interp", interp, dict(enumerate(["nearest", "linear", "cubic"])))
        _choice("use_cv2", use_cv2, {True: None})
        if max_size and image_shape:
            raise ValueError("it pads what it has resized to a fixed shape")
        size = (int(target_size), int(max_size)) if max_size else _pair(target_size)
        return _resize("within" if keep_ratio or max_size else "stretch", size, resample)

    def Pad(self, size: Any, fill_value: Any = 114) -> Fields:
        is_raw = self.found["scale"] == 1 and "mean" not in self.found
        sides, fills = {*_pair(size), self.found["height"], self.found["width"]}, set(_numbers(fill_value))
        if self.found["fit"] != "within" or len(sides) > 1 or len(fills) > 1 or not is_raw:
            raise ValueError("it pads other than with grey to the square that it resizes to")
        return {"fit": "pad", "fill": fills.pop()}

    def PadStride(self, stride: int = 0) -> Fields:
        if stride > 1 and self.found["fit"] != "within" and any(self.found[x] % stride for x in ("height", "width")):
            raise ValueError("it pads a fixed size to a stride")
        return {"stride": max(stride, 1)}

    def DetResizeForTest(self, resize_long: int = 960, image_shape: Any = None) -> Fields:
        limited = _resize("limit", _pair(resize_long), "linear") | {"stride": 32}
        return _resize("stretch", _pair(image_shape), "linear") if image_shape else limited

    def ClsResizeImg(self, image_shape: list[int]) -> Fields:
        return _resize("line", _pair(image_shape[1:]), "linear") | {"scale": 1 / 255, "mean": [0.5], "std": [0.5]}

    def RecResizeImg(self, image_shape: list[int], eval_mode: bool = True) -> Fields:
        """The mode matters only while a model is trained: a deployed one gets lines of up to 3200 pixels."""
        return self.ClsResizeImg(image_shape) | {"resize": (int(image_shape[1]), 3200)}

    def NormalizeImage(
        self,
        mean: Any = None,
        std: Any = None,
        scale: Any = 1 / 255,
        is_scale: bool = True,
        norm_type: str = "mean_std",
        order: str = "",
        channel_num: int = 3,
        is_channel_first: bool = False,
    ) -> Fields:
        """`order` and `is_channel_first` only say where the channels are at this step."""
        _choice("channel_num", channel_num, {3: None, 1: None})
        above, _, below = scale.partition("/") if isinstance(scale, str) else (scale, "", "")
        found: Fields = {"scale": float(above) / float(below or 1) if is_scale else 1.0}
        if _choice("norm_type", norm_type, {"mean_std": True, "none": False}):
            found |= {"mean": _numbers(mean), "std": _numbers(std)}
        return found | ({"channels": "GRAY"} if channel_num == 1 else {})

    def Permute(self, to_bgr: bool = False, channel_first: bool = True) -> Fields:
        """The model's input tells where its channels are."""
        flipped: Fields = {key: self.found[key][::-1] for key in ("channels", "mean", "std") if key in self.found}
        return flipped if to_bgr else {}

    Normalize, ToCHWImage = NormalizeImage, Permute


def _paddle_preprocessing(content: Any) -> Fields | None:
    listed = [
        (step["type"], {key: step[key] for key in step if key != "type"}) for step in content.get("Preprocess", ())
    ]
    listed += [item for step in content.get("PreProcess", {}).get("transform_ops", ()) for item in step.items()]
    steps = _PaddleSteps()
    for name, arguments in listed:
        if not name.endswith(("LabelEncode", "KeepKeys")):
            step = getattr(steps, name) if name.isalpha() and callable(getattr(steps, name, None)) else None
            if step is None:
                raise ValueError(f"the step {name} is not supported")
            if unknown := set(arguments or {}) - inspect.signature(step).parameters.keys():
                raise ValueError(f"the argument {unknown.pop()} of {name} is not supported")
            steps.found |= step(**arguments or {})
    return steps.found if listed else None


def _paddle_kind(content: Any) -> str | None:
    after = content.get("PostProcess") or {}
    kinds = {"Topk": "classes", "ClsPostProcess": "classes", "MultiLabelThreshOutput": "attributes"}
    named = (kind for name, kind in (kinds | {"CTCLabelDecode": "text"}).items() if name in (*after, after.get("name")))
    return (
        "boxes"
        if "draw_threshold" in content and content.get("arch") not in ("HRNet", "HigherHRNet")
        else next(named, None)
    )


def _paddle_labels(content: Any) -> list[str] | None:
    after = content.get("PostProcess") or {}
    if "character_dict" in after:
        return ["", *_names(after["character_dict"]), " "]
    places = (place for place in (content, after, *after.values()) if isinstance(place, dict))
    return next((_names(place["label_list"]) for place in places if place.get("label_list")), None)


_HUB_SWITCHES = (
    "center_crop convert_rgb flip_channel_order normalize rescale resize pad reduce_labels convert_annotations"
)
"""Those that are followed, or that concern only the labels in training."""


def _hub_preprocessing(content: Any) -> Fields | None:
    if not {"size", "image_mean"} & content.keys():
        return None
    switches = (key for key in content if key.startswith("do_") or key in ("rescale_offset", "include_top", "pad_size"))
    if unknown := [key for key in switches if content[key] and key[3:] not in _HUB_SWITCHES.split()]:
        raise ValueError(f"{unknown[0]} is not supported")
    curves = {1: "antialiased-lanczos", 2: ANTIALIASED, 3: "antialiased-cubic"}
    resample, size = _choice("resample", content.get("resample", 2), curves), content["size"]
    maker = content.get("image_processor_type") or content.get("feature_extractor_type", "")
    if not content.get("do_resize", True):
        raise ValueError("it does not resize")
    if isinstance(size, int):
        # Older files have one number, which each family reads in its own way.
        is_edge = content.get("do_center_crop") and not maker.startswith(("DeiT", "Beit"))
        is_edge = is_edge or {"crop_pct", "max_size"} & content.keys()
        size = (
            {"shortest_edge": size, "longest_edge": content.get("max_size")}
            if is_edge
            else {"height": size, "width": size}
        )
    if "height" in size:
        found = _resize("stretch", (size["height"], size["width"]), resample)
    elif size.get("longest_edge"):
        found = _resize("within", (size["shortest_edge"], size["longest_edge"]), resample)
    elif "crop_pct" in content and size["shortest_edge"] < 384:
        found = _resize("cover", _pair(size["shortest_edge"] / (content["crop_pct"] or 0.875)), resample)
        found |= _crop(found, _pair(size["shortest_edge"]))
    elif "crop_pct" in content or content.get("do_center_crop"):
        found = _resize("stretch" if "crop_pct" in content else "cover", _pair(size["shortest_edge"]), resample)
    else:
        raise ValueError("it resizes the shorter side and does not crop")
    if content.get("do_pad") and found["fit"] != "within":
        raise ValueError("do_pad is not supported")
    if content.get("do_center_crop"):
        crop = content["crop_size"]
        found |= _crop(found, (crop["height"], crop["width"]) if isinstance(crop, dict) else _pair(crop))
    found["channels"] = "BGR" if content.get("do_flip_channel_order") else "RGB"
    found["scale"] = content.get("rescale_factor", 1 / 255) if content.get("do_rescale", True) else 1
    if content.get("do_normalize", "image_mean" in content):
        found |= {"mean": _numbers(content["image_mean"]), "std": _numbers(content["image_std"])}
    return found


def _hub_labels(content: Any) -> list[str]:
    names = content.get("id2label") or {}
    return _names([names.get(str(at), at) for at in range(min(max(map(int, names), default=-1) + 1, 1 << 20))])


def _hub_kind(content: Any) -> str | None:
    task = (content.get("architectures") or [""])[0].partition("For")[2]
    if content.get("problem_type") in ("multi_label_classification", "regression"):
        return None if content["problem_type"] == "regression" else "attributes"
    return {"ImageClassification": "classes", "SequenceClassification": "classes", "TokenClassification": "tags"}.get(
        task
    )


def _onnx_preprocessing(metadata: Mapping[str, str]) -> Fields | None:
    """ONNX's own keys for images, and those that Custom Vision adds."""
    own = {key.lower(): value.lower() for key, value in metadata.items()}
    if "image.bitmappixelformat" not in own:
        return None
    formats = {f"{name.lower()}8": name for name in ("GRAY", "RGB", "BGR", "RGBA", "BGRA")}
    ranges = {
        "nominalrange_0_255": (1, 0),
        "normalized_0_1": (1 / 255, 0),
        "normalized_1_1": (2 / 255, 1),
        "nominalrange_16_235": (219 / 255, -16),
    }
    _choice("gamma", own.get("image.colorspacegamma", "srgb"), {"srgb": None})
    scale, shift = _choice("range", own.get("image.nominalpixelrange", "nominalrange_0_255"), ranges)
    vision = {key.removeprefix("customvision.preprocess."): value for key, value in own.items()}
    mean, std = (_numbers(json.loads(vision.get(f"normalize{key}", "0")) or x) for key, x in (("mean", 0), ("std", 1)))
    found = {"channels": _choice("pixel format", own["image.bitmappixelformat"], formats), "scale": scale}
    found |= {"mean": [shift + value for value in mean], "std": std}
    if (method := vision.get("cropmethod")) in ("center", "centercrop", "singlecenter"):
        target, crop = ([int(vision[step + side]) for side in ("height", "width")] for step in ("target", "crop"))
        found |= _resize("cover" if "shorter" in vision["resizemethod"] else "stretch", target, ANTIALIASED)
        return found | _crop(found, crop)
    return found | {
        "fit": _choice("crop method", method, {None: "crop", "fullimageshorterside": "crop", "nocrop": "stretch"})
    }


def _ultralytics_preprocessing(metadata: Mapping[str, str]) -> Fields:
    size, colours = _pair(json.loads(metadata["imgsz"])), {"channels": "RGB", "scale": 1 / 255}
    if metadata["task"] == "classify":
        return _resize("cover", size, ANTIALIASED) | colours
    return _resize("letterbox", size, "linear") | colours | {"fill": 114}


def beside_foreign(path: Path, metadata: Mapping[str, str], outputs: Callable[[], Sequence[Port]]) -> Settings:
    """The settings of an ONNX or Paddle model whose graph is at `path`. A list of labels must suit its outputs."""
    found, folder = Settings(dict(metadata)), path.parent
    paddle = {PREPROCESSING_KEY: _paddle_preprocessing, LABELS_KEY: _paddle_labels, KIND_KEY: _paddle_kind}
    own = "the model's metadata"
    found.add(PREPROCESSING_KEY, own, lambda: _onnx_preprocessing(metadata))
    if metadata.get("author") == "Ultralytics":
        found.add(PREPROCESSING_KEY, own, lambda: _ultralytics_preprocessing(metadata))
        found.add(LABELS_KEY, own, lambda: _names([*ast.literal_eval(metadata["names"]).values()]))
    found.add_file(folder / "metadata_properties.json", {PREPROCESSING_KEY: _onnx_preprocessing})
    for name in "inference.yml", "infer_cfg.yml":
        found.add_file(folder / name, paddle)
    # The Hub keeps a model's ONNX forms in a folder of that name.
    for place in [folder, folder.absolute().parent][: 1 + (folder.absolute().name == "onnx")]:
        found.add_file(place / "preprocessor_config.json", {PREPROCESSING_KEY: _hub_preprocessing})
        if (config := place / "config.json").is_file() and b'"id2label"' in config.read_bytes().replace(b"\0", b""):
            found.add_file(config, {LABELS_KEY: _hub_labels, KIND_KEY: _hub_kind})

    def listed(labels: Path) -> list[str] | None:
        names, shapes = read_labels(labels), [port.shape for port in outputs()]
        is_detector = any(shape[-1:] in ((4,), (6,)) and (len(shape) > 1 or len(shapes) > 1) for shape in shapes)
        return names if is_detector or any(len(names) in shape for shape in shapes) else None

    if characters := metadata.get("character", "").splitlines():
        # RapidOCR's key. A reader of text has a blank and a space besides.
        widths = {port.shape[-1] for port in outputs() if port.shape}
        is_text = len(characters) + 2 in widths
        found.add(
            LABELS_KEY, own, lambda: ["", *characters, " "] if is_text else characters * (len(characters) in widths)
        )
        found.add(KIND_KEY, own, lambda: "text" * is_text)
    for labels in folder / "labels.txt", *[folder / "categories.txt"] * (path.suffix.lower() == ".ell"):
        if labels.is_file():
            found.files.append(labels)
            found.add(LABELS_KEY, labels.name, functools.partial(listed, labels))
    return found


def beside_cntk(path: Path, metadata: Mapping[str, str], inputs: Callable[[], Sequence[Port]]) -> Settings:
    """The settings of a CNTK model: a mean file in its folder that has the size of an input."""
    found = Settings(dict(metadata), sorted(x for x in path.parent.glob("*[mM]ean*.xml") if x.is_file()))

    def from_mean() -> Fields | None:
        from cntk._readers.image_transforms import read_mean

        sizes = {math.prod(port.shape) for port in inputs()}
        means = [mean for file in found.files if (mean := read_mean(str(file))).size in sizes]
        if len(means) > 1:
            raise ValueError("there are several mean files; choose one with --mean")
        for mean in means:
            colours = {"channels": "GRAY" if mean.ndim == 2 else "BGR", "mean_image": mean.ravel().tolist()}
            return _resize("crop", mean.shape, ANTIALIASED) | colours
        return None

    if found.files and importlib.util.find_spec("cv2"):
        found.add(PREPROCESSING_KEY, " and ".join(file.name for file in found.files), from_mean)
    return found
