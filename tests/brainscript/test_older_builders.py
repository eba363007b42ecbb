"""SimpleNetworkBuilder, NDL and MEL, and the actions that need no data. Figures are those of CNTK 2.7's program."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recntk.brainscript import networks
from recntk.brainscript.source import ConfigError
from tests.brainscript.building import built, computed, config, ndl
from tests.helpers import assert_close

X = np.float32([[1, -2], [3, 0.5], [-1, 4]])
MACROS = """Affine(x, w, b) = Plus(Times(w, x), b)
Layer(x, rows, start=1)
{
    W = Parameter(rows, 2, init="fixedValue", value=start)  # all alike
    Layer = Affine(X, w, Const(1)) ; unused = Tanh(Layer)
}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("kind", "output", "expected"),
    [("SIMPLENET", "HLast", [0.003909, -0.035095]), ("LSTM", "outputs", [0.001826, -0.004312])],
)
def test_simple_networks(kind, output, expected):
    network = built(f"""SimpleNetworkBuilder = [ rnnType = {kind} ; layerSizes = 2:3:2 ; initValueScale = 9
        trainingCriterion = SquareError ; evalCriterion = ErrorPrediction ]""")
    assert (network.criteria, network.evaluations) == (["SquareError"], ["EvalClassificationError"])
    assert_close(computed(network, *network.outputs, features=X)[-2:], expected)
    assert network.outputs == [output]


def test_macros_from_files_with_variables_and_delays():
    Path("macros.ndl").write_text(MACROS.replace("\n", "\r\n"), "utf-16")
    Path("net.ndl").write_text("""run = net
        net = [ x = Input(2, tag=feature) ; first = Layer(x, $rows$, start=2)
            past = Delay(1, sum, defaultHiddenActivity=0) ; sum = Plus(first, past, tag=Eval)
            last = Layer(x, 1) ; OutputNodes = last ]""")
    network = built("rows = 1 ; NDLNetworkBuilder = [ ndlMacros = macros.ndl ; networkDescription = net.ndl ]")
    assert network.evaluations == ["sum"] and network.outputs[0].startswith("OutputNodes.Layer.unnamed")
    assert network.shape("first.w") == (1, 2)
    assert_close(computed(network, "sum", x=X), np.cumsum(2 * X.sum(1) + 1))


def test_images_with_their_channels_last():
    network = ndl("""x = ImageInput(2, 1, 1) ; W = Parameter(2, 2, initValueScale=9)
        z = Convolution(W, x, 2, 1, 2, 1, 1, zeroPadding=true) ; best = MaxPooling(z, 2, 1, 1, 1)""")
    assert_close(computed(network, "z", x=X)[-4:], expected := [0.043907, 0.431078, 0.153885, -1.397079])
    network.save("net")
    assert_close(computed(networks.load("net"), "best", x=X)[-2:], np.reshape(expected, (2, 2)).max(0))


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("size = 2\nx = Input(sizes)", "2:11: Nothing is called sizes. Did you mean 'size'"),
        ("x = Imput(2)", "No function or macro is called Imput. Did you mean 'Input'"),
        ("x = SEWithSM(1, 2, 3)", "not supported"),
        ("F(x) = F(x)\nz = F(1)", "over 100 deep"),
        ("a = Tanh(b) ; b = Tanh(a)", "depends on itself"),
        ("F(x, y) = Plus(x, y)\nz = F(1)", "F takes 2 arguments"),
    ],
)
def test_mistakes(statements, message):
    with pytest.raises(ConfigError, match=message):
        ndl(statements)


def test_an_unknown_option_gets_a_warning():
    with pytest.warns(UserWarning, match="Did you mean 'initValueScale'"):
        ndl("W = Parameter(2, initScale=3)")


WORDS = 'x F F( Tanh( Input( Delay( 1 "s" " x.y ( ) [ ] { } = ; , tag= \n'


@given(st.lists(st.lists(st.sampled_from(WORDS.split(" ")), max_size=9), min_size=4, max_size=4))
def test_any_words_give_a_network_or_an_error_with_a_place(lines):
    for words in lines:
        Path("net.ndl").write_text(f"F(x) = Tanh(x) ; x = Input(2) ; z = {' '.join(words)}")
        try:
            assert built("NDLNetworkBuilder = [ networkDescription = net.ndl ]").blueprint.nodes
        except ConfigError as error:
            assert error.place.file == "net.ndl"


def edited(commands):
    ndl(f"{MACROS}\n x = Input(2) ; a = Layer(x, 2) ; z = Negate(a, tag=output)").save("old")
    Path("macros.ndl").write_text(MACROS)
    Path("edit.mel").write_text(f'm = LoadModel("$from$", format=cntk)\n{commands}\nSaveModel(m, new)')
    networks.edit(config("from = old ; editPath = edit.mel ; ndlMacros = macros.ndl"))
    return networks.load("new")


def test_editing():
    network = edited("""b = Layer(x, 2, start=3) ; SetInput(z, 0, b) ; Copy(a.W, kept) ; Remove(a.*)
        Rename(b.*, c.*) ; SetProperty(m.c.W, needsGradient, false) ; SetProperty(z, output, false)
        p = Times(kept, z) ; SetProperty(p, finalCriterion, true)""")
    assert (network.outputs, network.criteria, list(network.parameters("p"))) == ([], ["p"], ["kept"])
    assert_close(computed(network, "p", x=X), np.repeat(-2 * (3 * X.sum(1) + 1), 2))


@pytest.mark.parametrize(
    ("command", "message"),
    [("Remove(a.W)", "3:1: SaveModel: .* reads a.W, which is not in its model"), ("Remove(V)", "2:1: .*no node 'V'")],
)
def test_a_faulty_edit_saves_nothing(command, message):
    with pytest.raises(ConfigError, match=message):
        edited(command)
    assert not Path("new").exists()


def test_dump_and_plot():
    members = "x = Input {2} ; W = Parameter (2, 2, initFromLiteral = '1 2\n3 0.5') ; z = W * x"
    networks.edit(config(f"outputModelPath = net ; BrainScriptNetworkBuilder = {{ {members} }}"))
    networks.dump_nodes(config("modelPath = net"))
    assert Path("net.__AllNodes__.txt").read_text() == (
        " \nW=LearnableParameter [2,2]   learningRateMultiplier=1.000000  NeedsGradient=true \n 1 2 \n 3 0.5 \n "
        + "#" * 68
        + " \nx=InputValue [ 2 ] \nz=Times ( W , x )"
    )
    networks.plot(config("modelPath = net"))
    assert (drawing := Path("net.dot").read_text()).count("->") == 2 and r'"z\nTimes\n[2]"' in drawing
