"""BrainScript's library against NumPy and Python's layers, and against figures that CNTK 2.7's own program gave."""

import numpy as np
import pytest

import cntk as C
from cntk._lower.lowering import lower
from cntk._lower.sequences import simplified
from recntk.brainscript import networks
from tests.brainscript.building import built, computed, script
from tests.helpers import assert_close, noise

X = np.float32([[1, -2], [3, 0.5], [-1, 4]])


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("if x > 0 then x / 2 else -x", np.where(X > 0, X / 2, -X)),
        ("Ceil (x / 2) + Round (x / 4) .* !(x < 0)", np.ceil(X / 2) + np.floor(X / 4 + 0.5) * (X >= 0)),
        ("Parameter (1, 0, initFromLiteral = '2 3') * x + ParameterTensor (0, initValue = 1)", X @ [2, 3] + 1),
        ("KhatriRaoProduct (x, Splice (Constant (1) : Constant (2)))", np.hstack([X, 2 * X])),
        ("BS.Sequences.Last (x) - BS.Sequences.First (x)", X[-1] - X[0]),
        ("Slice (1, 0, x, axis = -1)", X[1:]),
        ("Slice (-3, -1, x, axis = -1)", X[:-1]),
        ("BS.Sequences.FoldR (Plus, 10, x)", X.sum(0) + 10),
        ("BS.Loop.Count (x)", 3),
        ("BS.Sequences.PastValueWindow (4, x).value", [*X[::-1], [0, 0]]),
        ("LayerStack {40, i => DelayLayer {T = 1 - 2 * (i % 2)}} (x)", X * [[1], [1], [0]]),
        ("MatrixL2Reg (x) + MatrixL1Reg (x)", np.linalg.norm(X) + np.abs(X).sum()),
        ("CrossEntropyWithSoftmax (x .* x, x)", -(X * X * (X - np.logaddexp(*X.T)[:, None])).sum()),
        ("ClassificationError (Abs (x), x) + ClassificationError (x, -x, topN = 5)", 1),
    ],
)
def test_nodes(expression, expected):
    assert_close(computed(script(f"x = Input {{2}} ; z = {expression}"), "z", x=X), np.ravel(expected))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("DenseLayer {2, init = 'gaussian'} (DenseLayer {3, activation = Tanh} (x))", [0.129357, -0.23155]),
        (
            "RecurrentLSTMLayer {2, cellShape = 3, usePeepholes = true, enableSelfStabilization = true} (x)",
            [0.052254, 0.178685],
        ),
        (
            "BS.RNNs.RecurrentBidirectionalLSTMPStack ((3 : 1), cellDims = (2 : 2), x, inputDim = 2)[1].h",
            [-0.000436, -0.001743],
        ),
        ("BS.RNNs.RecurrentGRUStack ((3 : 2), cellDims = (3 : 2), x, inputDim = 2)[1].h", [0.01297, 0.015399]),
        (
            "ConvolutionalLayer {2, (2 : 1), pad = true, init = 'heNormal'} (NewReshape (x, (2 : 1 : 1)))",
            [0.491831, -2.451275],
        ),
    ],
)
def test_first_weights_and_results_are_those_of_cntk(expression, expected):
    network = script(f"x = Input {{2}} ; z = {expression}")
    assert_close(computed(network, "z", x=X)[-len(expected) :], expected)


def test_the_last_step_and_the_criteria_take_the_forms_that_python_gives():
    network = script("""x = Input {2} ; y = Input {2} ; z = LinearLayer {2} (BS.Sequences.Last (x))
        ce = CrossEntropyWithSoftmax (y, z) ; other = ReduceSum (z)""")
    ops = [step.op for step in simplified(lower([network.per_sample("ce")])).instructions()]
    assert "LastFrame" in ops and "CrossEntropyWithSoftmax" not in ops
    assert network.per_sample("other") is None


@pytest.fixture
def trained(tmp_path):
    network = script("""x = Input {2} ; mean = Mean (x) ; W = Parameter (2, 2, learningRateMultiplier = 0.5)
        h = Dropout (BatchNormalizationLayer {} (W * (x - mean))) ; z = Tanh (h, tag = 'output')""")
    assert list(network.statistics()) == ["mean"]
    network.set_statistic("mean", X.mean(0))
    network["W"].value = noise(2, 2) / 100
    network.save(path := tmp_path / "new" / "net")
    return network, path


def test_a_saved_network_keeps_names_groups_and_values(trained):
    network, path = trained
    loaded = networks.load(path)
    assert (loaded.outputs, loaded.multiplier("w"), loaded.statistics()) == (["z"], 0.5, {})
    assert_close(computed(loaded, "z", x=X), expected := computed(network, "z", x=X))
    assert_close(C.load_model(path).find_by_name("z").eval([X])[0].ravel(), expected)
    network["W"].value *= 0
    network.restore(path)
    assert_close(computed(network, "z", x=X), expected)


@pytest.mark.parametrize(("treatment", "count"), [("learnable", 2), ("shared", 1), ("constant", 0)])
def test_clones(treatment, count, tmp_path):
    (network := script("x = Input {2} ; W = Parameter (2, 2) ; z = { h = W * x ; y = Tanh (h) }.y")).save(
        tmp_path / "m"
    )
    twice = script(f"""old = BS.Network.Load ("{tmp_path / "m"}") ; x = Input {{old.x.dim}} ; a = old.z_h
        f = BS.Network.CloneFunction (old.x, {{ a = old.z_h ; b = old.z }}, parameters = '{treatment}')
        both = f (x).a + f (-x).b""")
    assert len(twice.parameters("both")) == count
    assert_close(computed(twice, "both", x=X), computed(network, "z.h", x=X) - computed(network, "z", x=X))


def test_a_model_from_python_can_be_edited(tmp_path):
    C.tanh(C.exp(C.sequence.input_variable(2, name="x"), "h"), "z").save(tmp_path / "m")
    edited = built(f"""BrainScriptNetworkBuilder = ({{ old = BS.Network.Load ("{tmp_path / "m"}")
        net = BS.Network.Edit (old, BS.Network.Editing.ReplaceLinksToNamedNode ('h', -old.x), None) }}.net)""")
    assert_close(computed(edited, "z", x=X), np.tanh(-X).ravel())


DECODER = """inputSequence = Input {3, dynamicAxis = DynamicAxis ()} ; labelSequence = Input {3}
    isFirst = BS.Loop.IsFirst (labelSequence)
    labelSentenceStartEmbeddedScattered = BS.Sequences.Scatter (isFirst, BS.Sequences.First (labelSequence))
    decoderHistoryHook = Pass (labelSequence) ; decoderHistoryFromOutput = Hardmax (z)
    beamSearchReorderHook = Pass (BS.Constants.OnesTensor (1 : 1))
    before = if isFirst then labelSentenceStartEmbeddedScattered else BS.Loop.Previous (decoderHistoryHook)
    z = Log (Parameter (3, 3, initFromLiteral = '0.1 0.3 0.01 \n 0.5 0.3 0.01 \n 0.4 0.4 0.98') * before)"""


@pytest.mark.parametrize(
    ("decoder", "words"), [("GreedySequenceDecoderFrom (m)", [1, 2]), ("BeamSearchSequenceDecoderFrom (m, 2)", [2, 2])]
)
def test_a_beam_finds_the_likelier_sequence(decoder, words, tmp_path):
    script(DECODER).save(path := tmp_path / "m")
    network = built(f'BrainScriptNetworkBuilder = ((m => BS.Seq2Seq.{decoder}) (BS.Network.Load ("{path}")))')
    found = computed(network, "network.decodeOut", labelSequence=np.eye(3)[[0, 0]])
    assert found.reshape(2, 3).argmax(1).tolist() == words
