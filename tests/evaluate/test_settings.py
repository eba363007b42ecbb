import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cntk as C
from recntk.models import open_model
from recntk.spec import ANTIALIASED, ModelSpec, Port, Preprocessing
from recntk.spec.settings import beside_foreign

onnx, cv2 = pytest.importorskip("onnx"), pytest.importorskip("cv2")

HALVES = {"scale": 1 / 255, "mean": (0.5,), "std": (0.5,)}
NORMALIZE = "{mean: [0.5], std: [0.5], scale: 1.0/255.0, order: ''}"
HUB = {"image_mean": [0.5], "image_std": [0.5], "do_normalize": True}


def save_foreign(sides="H,W", **metadata):
    text = f"g (float[N,3,{sides}] x) => (float[N,3] y) {{ y = ReduceMean <axes = [2, 3], keepdims = 0> (x) }}"
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]>' + text)
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, "model.onnx")


def steps_of(path="model.onnx", **given):
    spec = open_model(path).spec
    return spec.preprocessing_for(spec.image_input, given)


@pytest.mark.parametrize(
    ("name", "text", "expected", "kind", "labels"),
    [
        (
            "inference.yml",
            "PreProcess: {transform_ops: [ResizeImage: {resize_short: 9}, CropImage: {size: 8}, "
            f"NormalizeImage: {NORMALIZE}, ToCHWImage: null]}}\nPostProcess: {{Topk: {{label_list: [a, 1, c]}}}}",
            Preprocessing(8, 8, "RGB", **HALVES, fit="cover", resize=(9, 9)),
            "classes",
            ["a", "1", "c"],
        ),
        (
            "inference.yml",
            "PreProcess: {transform_ops: [DecodeImage: {img_mode: BGR}, MultiLabelEncode: {a: x}, RecResizeImg:"
            " {image_shape: [3, 8, 20]}]}\nPostProcess: {name: CTCLabelDecode, character_dict: [a]}",
            Preprocessing(8, 20, "BGR", **HALVES, fit="line", resize=(8, 3200)),
            "text",
            ["", "a", " "],
        ),
        (
            "infer_cfg.yml",
            "draw_threshold: 0.5\nlabel_list: [cat]\nPreprocess: ["
            "{type: Resize, target_size: [8, 20], interp: 2, "
            "keep_ratio: true}, {type: NormalizeImage, norm_type: none}, {type: Permute}, "
            "{type: PadStride, stride: 4}]",
            Preprocessing(8, 20, "RGB", 1 / 255, fit="within", resample="cubic", stride=4),
            "boxes",
            ["cat"],
        ),
        (
            "preprocessor_config.json",
            json.dumps(HUB | {"size": 14, "crop_pct": 0.875, "resample": 3}),
            Preprocessing(14, 14, "RGB", **HALVES, fit="cover", resample="antialiased-cubic", resize=(16, 16)),
            None,
            None,
        ),
        (
            "preprocessor_config.json",
            json.dumps(HUB | {"size": {"height": 6, "width": 8}}),
            Preprocessing(6, 8, "RGB", **HALVES, fit="stretch", resample=ANTIALIASED),
            None,
            None,
        ),
    ],
)
def test_settings_beside_a_model_are_followed(recntk, name, text, expected, kind, labels):
    save_foreign()
    Path(name).write_text(text, "utf-16")
    spec = open_model("model.onnx").spec
    assert (steps_of(), spec.kind, spec.labels) == (expected, kind, labels)


def test_metadata_and_labels_survive_conversion_and_wrapping(recntk):
    save_foreign("4,6", **{"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "Normalized_1_1"})
    Path("labels.txt").write_text("a\nb\nc\n")
    Path("out").mkdir()
    recntk("convert model.onnx out/net")
    C.softmax(C.combine([C.load_model("out/net")]).clone("freeze")).save("out/net.onnx", C.ModelFormat.ONNX)
    assert steps_of("out/net.onnx") == steps_of() == Preprocessing(4, 6, "BGR", 2 / 255, (1,), resample=ANTIALIASED)
    assert open_model("out/net.onnx").spec.labels == ["a", "b", "c"]
    other_classes = C.layers.Dense(3)(C.load_model("out/net"))
    assert steps_of(other_classes) == steps_of() and open_model(other_classes).spec.labels is None
    model, image = C.load_model("out/net"), C.input_variable((3, 4, 6))
    opened = [model.clone("freeze", {model.arguments[0]: C.placeholder()}) for _ in range(2)]
    for fronted in model(image / 255), opened[0](image / 255), opened[1].replace_placeholder(image / 255):
        with pytest.raises(ValueError, match="layers in front"):
            steps_of(C.softmax(fronted))
    assert steps_of(opened[0](image)) == steps_of(model) == steps_of()
    Path("labels.txt").write_text("of another\nmodel\n")
    assert open_model("model.onnx").spec.labels is None


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("notes.txt", "", "Nothing in or beside the model says"),
        ("infer_cfg.yml", "Preprocess: [{type: WarpAffine}]", "the step WarpAffine"),
        ("infer_cfg.yml", "Preprocess: [{type: Resize, target_size: 4, sharpen: 1}]", "the argument sharpen"),
        ("inference.yml", "!!python/object/apply:os.mkdir [made]", "inference.yml cannot be followed"),
        ("preprocessor_config.json", '{"size": 4, "do_color_quantize": true}', "do_color_quantize"),
    ],
)
@pytest.mark.filterwarnings("ignore:The labels")
def test_a_model_whose_wishes_are_not_known_needs_the_flags_also_once_converted(recntk, name, text, message):
    save_foreign("4,4")
    Path(name).write_text(text)
    Path("out").mkdir()
    recntk("convert model.onnx out/net.onnx")
    for path in ["model.onnx", "out/net.onnx"][: 1 + bool(text)]:
        with pytest.raises(ValueError, match=f"{message}.* Give --channels, --scale"):
            steps_of(path)
    assert steps_of(channels="BGR", mean=(0.5,)).scale == 1 / 255 and not Path("made").exists()


def test_a_mean_file_is_given_or_lies_beside_a_cntk_model(recntk, photos):
    storage = cv2.FileStorage("photos/set_mean.xml", cv2.FILE_STORAGE_WRITE)
    for key, value in {"Channel": 3, "Row": 2, "Col": 4, "MeanImg": np.arange(24, dtype="f")[None]}.items():
        storage.write(key, value)
    storage.release()
    for path in "net", "photos/net":
        C.alias(C.input_variable((3, 2, 4))).save(path)
    runs = "net --mean photos/set_mean.xml", "photos/net", "photos/net --mean 0"
    for at, run in enumerate(runs):
        recntk(f"predict {run} photos/red/0.png -o {at}.npy")
    given, beside, without = (np.load(f"{at}.npy")[0] for at in range(3))
    assert (given == beside).all() and (without - given == np.arange(24).reshape(2, 4, 3).transpose(2, 0, 1)).all()


KEYS = st.sampled_from(["Preprocess", "PreProcess", "transform_ops", "PostProcess", "type", "size", "label_list"])
WORDS = st.sampled_from(["Resize", "Pad", "CropImage", None, 0, 4, 1e400, "x"])


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.recursive(WORDS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3)))
@pytest.mark.filterwarnings("ignore:The labels")
def test_any_settings_are_followed_or_become_an_obstacle(tmp_path_factory, content):
    folder = tmp_path_factory.mktemp("settings")
    for name in "inference.yml", "preprocessor_config.json":
        (folder / name).write_text(json.dumps(content))
    spec = ModelSpec(metadata=beside_foreign(folder / "model", {}, list).metadata, is_from_cntk=False)
    assert spec.preprocessing_for(Port("x", (3, 4, 4)), {"channels": "RGB", "scale": 1.0}).shape == (3, 4, 4)
