import json

import numpy as np
import pytest
import torch

import cntk as C
from recntk.data.images import load_image
from recntk.retarget import cut_points, retarget, write_gsdf
from recntk.spec import ANTIALIASED, ModelSpec, Preprocessing
from tests.ell.writing import convnet
from tests.helpers import assert_close, noise

onnx = pytest.importorskip("onnx")


def predicted(printed):
    return [line.split("\t")[1] for line in printed.splitlines()]


def test_from_photos_to_a_compiled_prediction(recntk, pretrained, photos, quick_compiler):
    printed = recntk("retarget old.model photos -o new.model --channels rgb --mean 1,2,3")
    assert "Held-out accuracy: 100.0% (3 of 3" in printed and "after 'hidden'" in recntk.notes
    assert ["green", "1", *["1.000"] * 4] in [line.split() for line in printed.splitlines()]
    model = C.load_model("new.model")
    assert [(x.name, len(x.dynamic_axes)) for x in model.arguments] == [("image", 1)]
    assert json.loads(model.custom_attributes["recntk.preprocessing"])["mean"] == [1, 2, 3]
    expected = recntk("predict new.model photos -o scores.npy")
    assert predicted(expected) == ["blue"] * 5 + ["green"] * 5 + ["red"] * 5
    recntk("compile new.model -o built")
    assert predicted(recntk("predict built photos -o compiled.npy")) == predicted(expected)
    assert_close(np.load("compiled.npy"), np.load("scores.npy"))


def test_the_backbone_is_unchanged_and_the_report_is_of_the_saved_model(pretrained, photos, tmp_path):
    (photos / "red/0.png").rename(photos / "blue/odd.png")
    write_gsdf(photos, tmp_path / "trial.gsdf", size=(8, 8))
    result = retarget(pretrained, photos, validation=tmp_path / "trial.gsdf", regularization=1)
    images = np.array([result.preprocessing.apply(load_image(path)) for path in sorted(photos.glob("*/*"))])
    hidden = C.as_composite(C.load_model(str(pretrained)).find_by_name("hidden")).eval(images[:, None])
    assert_close(result.features.eval(images), np.concatenate(hidden))
    assert result.model.eval(images).argmax(1).tolist() == [0] * 5 + [2] + [1] * 5 + [2] * 4
    assert result.report.confusion.tolist() == [[5, 0, 1], [0, 5, 0], [0, 0, 4]]


@pytest.mark.parametrize(
    ("options", "name", "width"),
    [
        ({"remove_layers": 2}, "pool", 24),
        ({"remove_layers": 3}, "first", 384),
        ({"node": "joined", "pool": True}, "joined", 6),
        ({"node": "branch.output"}, "branch", 384),
    ],
)
def test_the_cut_can_be_chosen(pretrained, photos, options, name, width):
    result = retarget(pretrained, photos, check=False, **options)
    assert (result.cut.name, result.features.shape) == (name, (width,))


def test_a_block_of_layers_is_opened_and_a_convolutional_classifier_pools(photos):
    layers = [C.layers.Convolution2D(3, 5, C.relu, pad=True, name="maps"), C.layers.Convolution2D(1, 9)]
    net = C.layers.Sequential([*layers, C.layers.GlobalAveragePooling()], name="net")
    model = net(C.input_variable((3, 2, 2)))
    assert [(cut.shape, cut.layers_after) for cut in cut_points(model)[:2]] == [((5, 2, 2), 1), ((9, 2, 2), 0)]
    pooled, flat = (retarget(model, photos, pool=pool).features for pool in (None, False))
    x = noise(2, 3, 2, 2)
    assert_close(flat.eval(x), C.as_composite(model.find_by_name("maps", -1)).eval(x).reshape(2, -1))
    assert_close(pooled.eval(x), flat.eval(x).reshape(2, 5, 4).mean(2))
    # CNTK 2.7 opens a window that is larger than the image only with explicit padding.
    (window,) = C.logging.depth_first_search(flat, lambda x: "kernelShape" in getattr(x, "attributes", ()), -1)
    assert (window.attributes["autoPadding"], window.attributes["lowerPad"]) == ([False] * 3, (0, 1, 1))


def onnx_classifier(path, shape, middle="Relu"):
    arrays = {"w": noise(4, 3, 3, 3), "v": noise(4, 9)}
    layout = "Transpose <perm = [0, 3, 1, 2]>" if shape.endswith(",3") else "Identity"
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]> net (float[{shape}] x) => (float[?, 9] y) {{
            planes = {layout} (x)  c = Conv (planes, w)  r = {middle} (c)  p = GlobalAveragePool (r)
            flat = Flatten (p)  z = MatMul (flat, v)  y = Softmax (z)
        }}""")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in arrays.items())
    onnx.save(model, path)


@pytest.mark.parametrize(("shape", "size"), [("N,3,H,W", "--size 6x8"), ("1,3,6,8", ""), ("N,6,8,3", "")])
def test_onnx_goes_in_and_comes_out_with_its_labels(recntk, photos, quick_compiler, shape, size):
    onnx_classifier("old.onnx", shape)
    recntk(f"retarget old.onnx photos -o new.onnx {size} --channels RGB --mean 0.4 --std 0.2")
    carried = {entry.key: entry.value for entry in onnx.load("new.onnx").metadata_props}
    usual = Preprocessing(6, 8, "RGB", 1 / 255, (0.4,) * 3, (0.2,) * 3, resample=ANTIALIASED)
    assert ModelSpec(metadata=carried).preprocessing == usual
    recntk("compile new.onnx -o built")
    assert predicted(recntk("predict built photos/red")) == ["red"] * 5
    assert retarget("new.onnx", photos, check=False).preprocessing == usual


@pytest.mark.parametrize("node", ["c", "the convolution"])
def test_an_onnx_model_is_cut_before_what_follows_is_read(photos, tmp_path, node):
    onnx_classifier(tmp_path / "odd.onnx", "1,3,8,8", "Det")
    model = onnx.load(tmp_path / "odd.onnx")
    model.graph.node[1].name = "the convolution"
    onnx.save(model, tmp_path / "odd.onnx")
    result, x = retarget(tmp_path / "odd.onnx", photos, node=node, channels="RGB", scale=1), noise(2, 3, 8, 8)
    expected = torch.conv2d(torch.tensor(x), torch.tensor(noise(4, 3, 3, 3)))
    assert_close(result.features.eval(x), expected.flatten(1).numpy())


@pytest.mark.parametrize("way", ["save", "convert"])
def test_a_cntk_model_in_onnx_keeps_its_pixels_and_loses_its_labels(recntk, pretrained, photos, way):
    if way == "save":
        C.load_model("old.model").save("old.onnx", C.ModelFormat.ONNX)
    else:
        recntk("convert old.model old.onnx")
    result, direct = retarget("old.onnx", photos), retarget(pretrained, photos, check=False)
    x = noise(2, 3, 8, 8) * 100
    assert result.preprocessing == Preprocessing(8, 8, resample=ANTIALIASED)
    assert_close(result.model.eval(x), direct.model.eval(x), 1e-3)


def test_ell_s_command_line_works(recntk, pretrained, photos):
    recntk("data gsdf photos set.gsdf --size 8")
    files = "--inputModelFilename old.model --inputDataFilename set.gsdf --outputModelFilename new.model"
    recntk(f"retarget --maxEpochs 2 --multiClass true --refineIterations 1 --verbose {files} --removeLastLayers 2")
    for note in ("after 'pool'", "Epoch 2: primal", "stopped after 2 epochs", "--refineIterations has no effect"):
        assert note in recntk.notes
    assert C.load_model("new.model").root_function.op_name in ("Sigmoid", "StableSigmoid")
    more = "--lossFunction smoothHinge --desiredPrecision=1e-3 --targetPortElements first.output --verbose false"
    recntk(f"retarget {files} {more} --randomSeedString ABC --regularization 0.1")
    assert "after 'first'" in recntk.notes and "Epoch" not in recntk.notes
    printed = recntk("predict new.model photos/green/0.png -o scores.npy")
    assert printed.split("\t")[1:] == ["green", f"{np.load('scores.npy').max():.4f}\n"]
    assert "joined" in recntk("retarget --inputModelFilename old.model --print")


def test_ell_s_tutorial_works_as_typed(recntk, photos, tmp_path, quick_compiler):
    convnet(tmp_path / "pretrained.ell")
    recntk("data gsdf photos fruit.gsdf --size 8")
    listed = [line.split()[0] for line in recntk("retarget pretrained.ell --print").splitlines() if "ReLU" in line]
    assert listed == ["1004", "1007"]
    assert "(3 of 3" in recntk("retarget pretrained.ell fruit.gsdf --targetPortElements 1007.output")
    recntk("compile fruit.model -o fruit")
    assert predicted(recntk("predict fruit photos/green")) == ["green"] * 5
    assert "fruit.model exists" in recntk("retarget pretrained.ell fruit.gsdf", 1)
    assert "--print" in recntk("retarget pretrained.ell fruit.gsdf --targetPortElements 1442.output -o new.model", 1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("old.ell photos -o new.model", "holds no ELL map"),
        ("old.model photos -o new.ell", "new.ell cannot take"),
        ("old.model photos -o old.model", "is read by this command"),
        ("old.model nowhere -o new.model", "nowhere"),
        ("old.model photos/red -o new.model", "no subfolders"),
        ("old.model photos -o new.model --node last", "old.model has no layers called 'last'"),
        ("judged.model photos -o new.model --node ce", "and not an image alone"),
        ("old.model photos -o new.model --remove-layers 5", "has 4 convolutions and dense layers"),
        ("old.model photos -o new.model --size 12", "up to 'hidden' take only an input of shape (3, 8, 8)"),
        ("old.model photos -o new.model --pool", "no rows and columns"),
        ("old.model photos -o new.model --labels four.txt", "no images of the class 'mauve'"),
        ("old.model photos -o new.model --class-weights cat=2", "no class 'cat' to weigh"),
        ("old.model photos -o new.model --class-weights red=0", "must be a positive number"),
        ("old.model photos -o new.model --mirror", "needs that or --augment"),
        ("old.model photos -o new.model --int8", "only says what --flash and --ram are for"),
        ("old.model photos -o new.model --flash 2K", "KiB of RAM. The smallest backbones are `mobilenet`"),
        ("odd.onnx photos -o new.model", "Give --channels, --scale"),
        ("odd.onnx --list", "odd.onnx: it has ONNX ops that cannot be imported: Det (1)"),
        ("steps.model photos -o new.model", "reads sequences"),
    ],
)
def test_what_cannot_be_done_is_named(recntk, pretrained, photos, tmp_path, line, message):
    (tmp_path / "old.ell").write_text("{}")
    (tmp_path / "four.txt").write_text("red\ngreen\nmauve\nblue\n")
    onnx_classifier("odd.onnx", "N,3,8,8", "Det")
    C.layers.Dense(2)(C.sequence.last(C.sequence.input_variable((3, 8, 8)))).save("steps.model")
    C.squared_error(C.layers.Dense(2)(C.input_variable((3, 8, 8))), C.input_variable(2), "ce").save("judged.model")
    assert message in recntk(f"retarget {line}", 1) and not list(tmp_path.glob("new.*"))


def test_an_unreadable_image_is_named_and_may_be_skipped(recntk, pretrained, photos):
    (photos / "red/2.png").write_bytes((photos / "red/2.png").read_bytes()[:40])
    assert "2.png is not an image" in recntk("retarget old.model photos -o new.model", 1)
    assert "(14 of 14" in recntk("retarget old.model photos -o new.model --skip-unreadable --holdout 0")
    assert "2.png" in recntk.notes


def test_a_model_that_would_not_compile_is_refused_unless_that_is_wanted(photos):
    model = C.layers.Dense(2)(C.top_k(C.input_variable((3, 4, 4)), 2).outputs[0])
    with pytest.raises(ValueError, match=r"TopK \(1\).*--no-check"):
        retarget(model, photos)
    assert retarget(model, photos, check=False).report.accuracy == 1
