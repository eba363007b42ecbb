"""What each kind of node computes, against NumPy, SciPy and PyTorch."""

import json

import numpy as np
import pytest
import scipy.fft
import scipy.signal
import scipy.special
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from recntk.models import open_model
from tests.ell.writing import Edge, Map, activation, convnet, convolution, featurizer, layer, layout, record, recurrent
from tests.helpers import assert_close, noise


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("ell") / "model.ell"


def run(path, item):
    """The result for one sample, or for one sequence."""
    return open_model(path).run([[item]])[0][0]


def planes(picture):
    return np.moveaxis(picture, -1, 0)


def correlate(x, weights, **options):
    return torch.conv2d(torch.tensor(x), torch.tensor(weights).permute(0, 3, 1, 2), **options).numpy()


@settings(max_examples=12)
@given(st.integers(3, 7), st.integers(3, 7), st.integers(1, 3), st.integers(1, 2), st.sampled_from([0, 1]), st.data())
def test_convolutions_in_either_layout(file, rows, columns, size, stride, scheme, data):
    edge, is_depthwise, is_old = (data.draw(st.integers(0, 1)) for _ in range(3))
    x, weights, net = noise(2, rows, columns), noise(2, size, size, 2 - is_depthwise), Map(rows, columns, 2)
    padded = np.pad(x * 0.5, [(0, 0), (edge, edge), (edge, edge)], constant_values=-scheme)
    want = correlate(padded, weights, stride=stride, groups=1 + is_depthwise)
    conv = convolution(weights, (*want.shape[1:], 2), stride, before=(edge, scheme))
    if is_old:
        net.predictor(layer("InputLayer<float>", (rows, columns, 2), after=(edge, scheme), scale=0.5), conv)
    else:
        scale = layer("ScalingLayer<float>", (rows, columns, 2), after=(edge, scheme), scales=[0.5] * 2)
        net.layers([rows, columns, 2], scale, conv)
    assert_close(run(net.save(file), x).ravel(), want.ravel())


@settings(max_examples=12)
@given(st.permutations(range(3)), st.permutations(range(3)), st.integers(0, 1))
def test_memory_is_flat_whatever_the_layouts(file, first, second, edge):
    net, x = Map(2, 3, 4), noise(2, 3, 4)
    stored = layout(*x.transpose(first).shape, edge=edge, order=first)
    y = net.add(
        "ReorderDataNode<float>", input=net.input, inputLayout=layout(2, 3, 4), outputLayout=stored, paddingValue=7
    )
    memory = np.pad(x.transpose(first), [(edge, edge), (edge, edge), (0, 0)], constant_values=7).ravel()
    net.add("ReinterpretLayoutNode<float>", input=y, outputLayout=layout(4, 2, 3, order=second))
    assert_close(run(net.save(file), planes(x)), planes(memory[:24].reshape(4, 2, 3).transpose(np.argsort(second))))
    assert_close(run(net.save(file, "{1001.output[3:9], 1001.output[0]}"), planes(x)), memory[[3, 4, 5, 6, 7, 8, 0]])


def test_pictures_are_spliced_by_their_channels(file):
    net, x, by_channel = Map(2, 3, 2), noise(2, 2, 3), layout(2, 2, 3, order=[2, 0, 1])
    first = net.add("ReorderDataCodeNode<float>", input=net.input, inputLayout=layout(2, 3, 2), outputLayout=by_channel)
    second = net.add("UnaryOperationNode<float>", input=first, operation="square")
    both = net.add("SpliceNode<float>", numInputs=2, input_0=first, input_1=second)
    assert_close(run(net.save(file), x), np.concatenate([x, x * x]))
    net.add("SliceNode<float>", input=both, start=1, count=2, layout=by_channel)
    assert_close(run(net.save(file), x), np.stack([x[1], x[0] ** 2]))


@pytest.mark.parametrize(("kind", "reduce"), [("Max", np.nanmax), ("Mean", np.nanmean)])
def test_pooling_leaves_out_what_is_beyond_the_picture(file, kind, reduce):
    net, x = Map(4, 4, 1), noise(1, 4, 4) - 2
    pooling = layer(f"PoolingLayer<float,{kind}PoolingFunction>", (3, 3, 1), before=(1, 4), poolingSize=3, stride=2)
    net.predictor(layer("InputLayer<float>", (4, 4, 1), after=(1, 4)), pooling)
    padded = np.pad(x[0], (1, 2), constant_values=np.nan)
    want = np.array([[reduce(padded[r : r + 3, c : c + 3]) for c in (0, 2, 4)] for r in (0, 2, 4)])
    assert_close(run(net.save(file), x)[0], want)


def test_binary_weights_keep_all_64_bits(file):
    net, x, signs = Map(4, 4, 8), noise(8, 4, 4), np.sign(noise(2, 3, 3, 8))
    signs.reshape(2, -1)[:, 63] = 1
    words = np.packbits(np.pad(signs.reshape(2, -1) > 0, [(0, 0), (0, 56)]), 1, "little").view("<u8")
    fields = {"binarizedWeights_values": words, "weightsScale": 1, "filterMeans": [2, 3], "receptiveField": 3}
    binary = layer("BinaryConvolutionalLayer<float>", (4, 4, 2), before=(1, 0), stride=1, **fields)
    slopes = layer("ActivationLayer<float,ParametricReLUActivation>", (4, 4, 2), alpha_values=noise(4, 4, 2))
    net.predictor(layer("InputLayer<float>", (4, 4, 8), after=(1, 0)), binary, slopes)
    sums = correlate(np.sign(x), signs, padding=1) * [[[2]], [[3]]]
    assert_close(run(net.save(file), x), np.where(sums > 0, sums, sums * planes(noise(4, 4, 2))))


def test_only_the_confidence_of_a_region_is_squashed(file):
    net, x = Map(2, 2, 12), noise(12, 2, 2)
    net.layers(
        [2, 2, 12], layer("RegionDetectionLayer<float>", (2, 2, 12), numBoxesPerCell=2, numCoordinates=4, numClasses=1)
    )
    assert_close(run(net.save(file), x), np.where(np.arange(12)[:, None, None] % 6 == 4, scipy.special.expit(x), x))


@pytest.mark.parametrize("by_row", [0, 1])
def test_a_retargeted_head_on_refined_nodes(file, by_row):
    net, x, weights, shape = Map(2, 2, 3), noise(2, 2, 3), noise(4, 12), layout(2, 2, 3)
    terms = {"secondaryInput1": Edge(""), "secondaryInput2": net.constant(noise(3)), "broadcastDimension": 2}
    layouts = {"inputLayout": shape, "outputLayout": shape}
    y = net.add("BroadcastLinearFunctionNode<float>", primaryInput=net.input, **terms, **layouts)
    y = net.add("BroadcastUnaryFunctionNode<float,ReLUActivationFunction<float>>", primaryInput=y, **layouts)
    stored = {"w_rows": 4, "w_columns": 12, "w": weights if by_row else weights.T}
    z = net.add(f"MatrixVectorProductNode<float,{by_row}>", input=y, **stored)
    z = net.add("BinaryOperationNode<float>", input1=z, input2=net.constant(noise(4)), operation="add")
    layouts = {"inputLayout": layout(4, 1, 1), "outputLayout": layout(4, 1, 1)}
    z = net.add("BroadcastUnaryFunctionNode<float,SigmoidActivationFunction<float>>", primaryInput=z, **layouts)
    net.add("OutputNode<float>", input=net.add("SinkNode<float>", input=z), shape=[1, 1, 4])
    features = np.maximum(x + noise(3), 0).ravel()
    assert_close(run(net.save(file), planes(x)), scipy.special.expit(weights @ features + noise(4)))
    net.add("LinearPredictorNode<float>", input=y, predictor=record("LinearPredictor<float>", w=weights[0], b=2))
    assert_close(run(net.save(file), planes(x)), weights[:1] @ features + 2)


def test_a_source_takes_the_place_of_the_input(file):
    net, x = Map(size=1), noise(3, 2, 2) * 9
    clock = net.add("ClockNode", input=net.input)
    y = net.add("SourceNode<float>", input=clock, output=record("OutputPort<float>", layout=layout(2, 2, 3)))
    scales = net.add("ConstantNode<float>", values=[1, 2, 3], layout=layout(1, 1, 3))
    y = net.add(
        "BroadcastBinaryOperationNode<float>",
        input1=y,
        input2=scales,
        operation="multiply",
        outputLayout=layout(2, 2, 3),
    )
    net.add("TypeCastNode<float,int>", input=y)
    assert_close(run(net.save(file), x), np.trunc(x * np.float32([1, 2, 3])[:, None, None]))


def in_torch(kind, weights, frames):
    cell = getattr(torch.nn, kind)(frames.shape[1], weights[1].shape[1])
    for parameter, values in zip(cell.parameters(), weights, strict=True):
        # PyTorch's GRU has the reset gate first.
        blocks = np.split(values, 3) if kind == "GRU" else [values]
        parameter.data = torch.tensor(np.concatenate(blocks[1::-1] + blocks[2:]))
    return cell(torch.tensor(frames))[0].detach().numpy()


@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
def test_a_falling_trigger_clears_the_state_after_its_frame(file, kind):
    net, frames = Map(3), noise(7, 3)
    frames[:, 0] = 0, 1, 1, 0, 0, 1, 1
    _, weights = recurrent(net, kind, 3, 4, Edge("1000.output[0]"))
    assert_close(
        run(net.save(file), frames), np.concatenate([in_torch(kind, weights, x) for x in np.split(frames, [4])])
    )


def test_recurrent_layers_of_2018(file):
    frames, weights, bias = noise(5, 3), noise(8, 5), noise(8)

    def result(kind, *blocks):
        net, fields = Map(1, 1, 3), {}
        for at, block in enumerate(blocks):
            fields |= {f"{block}Weights_values": weights[2 * at :][:2], f"{block}Bias": bias[2 * at :][:2]}
        own = layer(f"{kind}Layer<float,TanhActivation,SigmoidActivation>", (1, 1, 2), **fields)
        net.predictor(layer("InputLayer<float>", (1, 1, 3)), own)
        return run(net.save(file), frames)

    want = in_torch("LSTM", [weights[:, :3], weights[:, 3:], bias, bias * 0], frames)
    assert_close(result("LSTM", "input", "forgotten", "candidate", "output"), want)
    states = [np.zeros(2)]
    for frame in frames:
        update, reset = scipy.special.expit(weights[:4] @ [*frame, *states[-1]] + bias[:4]).reshape(2, 2)
        candidate = np.tanh(weights[4:6] @ [*frame, *reset * states[-1]] + bias[4:6])
        states.append(update * states[-1] + (1 - update) * candidate)
    assert_close(result("GRU", "update", "reset", "hidden"), np.array(states[1:]))


def test_fast_grnn_with_one_matrix_in_factors(file):
    net, frames, states = Map(3), noise(5, 3), [np.zeros(4)]
    arrays = {"inputWeights1": noise(2, 3), "inputWeights2": noise(4, 2), "updateWeights1": noise(4, 4)}
    arrays |= {"biasGate": noise(4), "biasUpdate": -noise(4), "zeta": [0.7], "nu": [0.1]}
    fields = {key: net.constant(values) for key, values in arrays.items()} | {"activation": activation("Sigmoid")}
    net.add(
        "FastGRNNNode<float>",
        input=net.input,
        hiddenUnits=4,
        wRank=2,
        uRank=0,
        **fields,
        activation2=activation("Tanh"),
    )
    for frame in frames:
        total = noise(4, 2) @ noise(2, 3) @ frame + noise(4, 4) @ states[-1]
        gate = scipy.special.expit(total + noise(4))
        states.append(gate * states[-1] + (0.7 * (1 - gate) + 0.1) * np.tanh(total - noise(4)))
    assert_close(run(net.save(file), frames), np.array(states[1:]))


def test_the_voice_detector_has_two_thresholds_over_a_moving_floor(file):
    net, times = Map(2), {"frameDuration": 0.1, "tauUp": 1, "tauDown": 0.1, "largeInput": 4, "gainAtt": 0.1}
    vad = record("VoiceActivityDetector", thresholdUp=3, thresholdDown=1.5, levelThreshold=0.05, **times)
    net.add("VoiceActivityDetectorNode", input=net.input, vad=vad)
    levels = np.array([0.1, 0.25, 1, 0.3, 0.1, 0.25, 0.001, 0.04, 0.2])
    frames = np.column_stack([levels + 9, levels * 2 / 10**-0.138])  # The two are at 0 and 2000 Hz.
    assert run(net.save(file), frames).ravel().tolist() == [0, 0, 1, 1, 0, 0, 0, 0, 1]


@settings(max_examples=12)
@given(st.integers(1, 5), st.integers(1, 9), st.integers(1, 7), st.integers(0, 7))
def test_filters_and_buffers_run_on_across_frames(file, frame, window, taps, order):
    net, frames, b, a = Map(frame), noise(6, frame), noise(taps), noise(order) / 8
    x = net.add("IIRFilterNode<float>", input=net.input, filter=record("IIRFilter<float>", b=b, a=a))
    net.add("DelayNode<float>", input=net.add("BufferNode<float>", input=x, windowSize=window), windowSize=1)
    stream = np.concatenate([np.zeros(window), scipy.signal.lfilter(b, [1, *a], frames.ravel())])
    assert_close(run(net.save(file), frames), np.array([stream[at * frame :][:window] for at in range(6)]))


def test_a_featurizer(file):
    model, frames = open_model(featurizer(file)), noise(4, 32)
    stream = np.concatenate([np.zeros(16), scipy.signal.lfilter([1, -0.9], 1, frames.ravel())])
    magnitudes = abs(np.fft.rfft([stream[at * 32 :][:48] * np.hamming(48) for at in range(4)], 64))
    corners = [0, 1, 4, 7, 11, 16, 23, 32]
    bank = np.array([np.interp(range(33), corners[at : at + 3], [0, 1, 0]) for at in range(6)])
    assert_close(model.run([[frames]])[0][0], scipy.fft.dct(np.log1p(magnitudes @ bank.T)) / 2, 1e-4)
    assert json.loads(model.metadata["recntk.sound"]) == {"rate": 8000}


def test_an_older_fft_gives_one_frequency_less(file):
    net = Map(8)
    net.add("FFTNode<float>", input=net.input)
    assert_close(run(net.save(file), noise(8)), abs(np.fft.rfft(noise(8)))[:4])


def test_nodes_are_layers_under_their_ids(file):
    model, x = open_model(convnet(file)), noise(3, 8, 8) * 255
    want = correlate(x, noise(6, 3, 3, 3) / 255, padding=1) + noise(6)[:, None, None]
    assert_close(model.select("1004.output").run([[x]])[0][0], np.maximum(want, 0))
    assert [layer.name for layer in model.layers() if layer.op == "Relu"] == ["1004", "1007"]
    assert_close(model.as_function().eval(x[None])[0], model.run([[x]])[0][0])


def test_pictures_are_prepared_as_the_input_node_says(tmp_path):
    (tmp_path / "categories.txt").write_text("a\nb\nc\nd\ne\n")
    spec = open_model(convnet(tmp_path / "net.ell")).spec
    assert (spec.preprocessing.channels, spec.preprocessing.scale, spec.labels) == ("BGR", 1, [*"abcde"])
    said = {"expectedColorChannelOrder": "rgb", "expectedPixelRangeLow": -1, "expectedPixelRangeHigh": 1}
    said |= {"redChannelMean": 0.5, "blueChannelStdDev": 2}
    data = [{"k": f"model.input.{key}", "v": {"value": str(value)}} for key, value in said.items()]
    net = Map(layout=layout(2, 2, 3), metadata=record("PropertyBag", data=data))
    steps = open_model(net.save(tmp_path / "net.ell")).spec.preprocessing
    assert_close(steps.apply(np.full((2, 2, 3), (0, 255, 255), np.uint8))[:, 0, 0], np.array([0.5, 1, -0.5]))
