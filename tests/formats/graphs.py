"""Small graphs that between them use every kind of node that files can hold. This module also runs under CNTK 2.7."""

import numpy as np
import scipy.sparse

import cntk as C

GRAPHS = {}
V2_ONLY = ("grouped_convolution", "indexing")


def graph(build):
    GRAPHS[build.__name__] = build
    return build


def numbers(*shape):
    return np.random.RandomState(shape).uniform(0.1, 0.9, shape).astype(np.float32)


def weights(*shape):
    return C.parameter(init=numbers(*shape) - 0.5)


def joined(*parts):
    return C.splice(*[C.reshape(part, -1) for part in parts], name="result")


def sample_outputs(model):
    """The values of all outputs for fixed inputs, as one vector."""

    def batch(variable):
        def samples(count):
            values = numbers(count, len(variable.name), *variable.shape)[:, -1].astype(variable.dtype)
            if variable.is_sparse or variable.name == "labels":
                values = np.eye(variable.shape[0], dtype=variable.dtype)[values.argmax(1)]
            return scipy.sparse.csr_matrix(values) if variable.is_sparse else values

        return [samples(4), samples(3)] if len(variable.dynamic_axes) == 2 else samples(2)

    outputs = [output for output in model.outputs if output.is_output]
    results = model.eval({argument: batch(argument) for argument in model.arguments}, outputs)
    results = [results[output] for output in outputs] if isinstance(results, dict) else [results]
    return np.concatenate([np.ravel(part) for r in results for part in (r if isinstance(r, list) else [r])])


@graph
def mlp():
    layers = [C.layers.Dense(5, C.relu, name="hidden"), C.layers.Dropout(0.5, seed=3), C.layers.Dense(3, C.softmax)]
    return C.layers.Sequential(layers)(C.input_variable(4, name="x"))


@graph
def batch_norm_convnet():
    x = C.layers.Convolution2D(3, 4, pad=True)(C.input_variable((2, 7, 6), name="x"))
    statistics = [C.constant(numbers(4) / 4), C.constant(numbers(4) + 1)]
    x = C.batch_normalization(x, weights(4), weights(4), *statistics, spatial=True, running_count=C.constant(7.0))
    return C.layers.Dense(3)(C.layers.MaxPooling((2, 2), 2)(C.relu(x)))


@graph
def bidirectional():
    x = C.layers.Embedding(4)(C.sequence.input_variable(6, is_sparse=True, name="words"))
    forwards, backwards = C.layers.Recurrence(C.layers.LSTM(3)), C.layers.Recurrence(C.layers.GRU(2), True)
    return C.layers.Dense(2)(C.splice(C.sequence.last(forwards(x)), C.sequence.first(backwards(x))))


@graph
def double_precision():
    x = C.input_variable(3, np.float64, name="x")
    return C.tanh(C.times(x, C.parameter(init=numbers(3, 2).astype(np.float64), dtype=np.float64)))


@graph
def unary():
    x = C.input_variable(3, name="x")
    names = "negate sigmoid atanh tanh asin acos cos sin cosh asinh sinh relu exp log sqrt floor abs reciprocal "
    return joined(*[getattr(C, name)(x) for name in (names + "softmax hardmax log_softmax stop_gradient").split()])


@graph
def binary():
    x, y = C.input_variable(3, name="x"), C.input_variable(3, name="other")
    names = "plus minus element_times log_add_exp equal not_equal less less_equal greater greater_equal"
    more = [C.clip(x, 0.3, 0.6), C.element_select(C.less(x, y), x, -y), C.times_transpose(x, weights(2, 3))]
    return joined(*[getattr(C, name)(x, y) for name in names.split()] + more + [C.cosine_distance(x, y)])


@graph
def later_elementwise():
    x = C.input_variable(3, name="x")
    return joined(C.tan(x), C.atan(x), C.elu(x - 0.5), C.pow(x, 3), C.gather(weights(4, 2), C.floor(4 * x)))


@graph
def shaping():
    x = C.input_variable((2, 3, 4), name="x")
    cuts = [x[1], C.slice(x, [1, 2], [1, -3], [3, 0]), C.swapaxes(x, 0, 2), C.splice(x, x, axis=1)]
    sums = [C.reduce_sum(x, 1), C.reduce_max(x, (0, 2)), C.reduce_mean(x), C.reduce_log_sum_exp(x, 0), C.argmax(x, 2)]
    return joined(*cuts + sums + [C.times(C.reshape(x, (4, 3), 1, 3), weights(3, 2, 2), 2), C.squeeze(x[:1])])


@graph
def later_shaping():
    x = C.input_variable((2, 3, 4), name="x")
    return joined(C.transpose(x, (1, 2, 0)), C.slice(x, 2, 0, 4, 2), C.reduce_sum(x, 1, keepdims=False) * numbers(2, 4))


@graph
def windows():
    x = C.input_variable((2, 6, 5), name="x")
    pooled = C.pooling(x, C.MAX_POOLING, (2, 2), (2, 2))
    return joined(
        C.convolution(weights(3, 2, 3, 2), x, (2, 2, 1), auto_padding=[False, True, False]),
        C.convolution_transpose(weights(2, 3, 2, 2), x, (3, 2, 2), auto_padding=[False]),
        C.pooling(x, C.AVG_POOLING, (3, 3), (2, 2), auto_padding=[False, True, True], include_pad=True),
        C.pooling(x, C.MAX_POOLING, (2, 2), (2, 2), ceil_out_dim=True),
        C.unpooling(pooled, x, C.MAX_UNPOOLING, (2, 2), (2, 2)),
    )


@graph
def regions():
    x, corners = C.input_variable((2, 6, 5), name="x"), C.input_variable((1, 4), name="corners")
    pooled = C.roipooling(x, corners + np.array([0, 0, 3, 4], np.float32), C.MAX_POOLING, (2, 2), 1.0)
    return joined(pooled, C.crop_manual(x, x[:, :3, :2], 1, 2))


@graph
def grouped_convolution():
    x = C.input_variable((4, 4, 4), name="x")
    return C.convolution(weights(2, 2, 3, 3), x, (4, 1, 1), auto_padding=[False, True, True], groups=2)


@graph
def indexing():
    x = C.input_variable(4, name="x")
    return joined(C.one_hot(C.argmax(x), 4), C.top_k(x, 2).outputs[1], C.pad(x, [(1, 2)]), C.ones_like(x))


@graph
def selection():
    x = C.sequence.input_variable(2, name="x")
    chosen = C.greater(x[0] + C.sequence.is_first(x), 0.5)
    spread = C.sequence.scatter(C.sequence.gather(x, chosen), chosen)
    delayed = C.sequence.past_value(x, weights(2), 2) + C.sequence.future_value(x, 0.25)
    return spread + delayed + C.sequence.broadcast_as(C.sequence.reduce_sum(x), x)


@graph
def unpacking():
    x = C.sequence.input_variable(2, name="x")
    values, mask = C.sequence.unpack(x, 0.5).outputs
    frames = C.to_sequence(values * 2, C.reduce_sum(mask))
    return C.sequence.last(C.layers.Recurrence(C.plus)(frames)) + C.sequence.first(C.to_sequence_like(values, x))


@graph
def criteria():
    z, labels = C.input_variable(3, name="z"), C.input_variable(3, name="labels")
    losses = [C.cross_entropy_with_softmax, C.classification_error, C.squared_error, C.binary_cross_entropy]
    best_two = C.classification_error(z, labels, topN=2)
    parts = [loss(z, labels) for loss in losses] + [C.weighted_binary_cross_entropy(z[0], labels[0], z[1]), best_two]
    ranking = [rank(z[0], C.floor(4 * z[1]), C.floor(z[2])) for rank in (C.ndcg_at_1, C.lambda_rank)]
    negatives = C.cosine_distance_with_negative_samples(z, labels, 1, 1)
    return joined(*[C.reduce_sum(part, C.Axis.all_axes()) for part in parts + ranking + [negatives]])


@graph
def sequence_criteria():
    z, labels = C.sequence.input_variable(3, name="z"), C.sequence.input_variable(3, name="labels")
    marked = C.labels_to_graph(C.splice(labels * (1 + C.sequence.is_first(labels)), 0 * z[0]))
    distance = C.edit_distance_error(z, labels, 1, 2, 3, True, [2])
    return joined(distance, C.forward_backward(marked, C.splice(z, z[0]), 3))


@graph
def sampling():
    chances = C.constant(numbers(5))
    drawn = C.times(C.random_sample(chances, 3, True, seed=4), weights(5, 1))
    return joined(C.random_sample_inclusion_frequency(chances, 2, True, seed=5), drawn)
