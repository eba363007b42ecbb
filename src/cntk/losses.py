"""Losses: how far a prediction is from its target, in a form that can be trained on."""

from __future__ import annotations

import math
from typing import Any, NoReturn

import numpy as np

from cntk import ops
from cntk._base.axes import ALL_STATIC, Axis, stored_axis
from cntk._base.borrowed import borrowed
from cntk._base.seeds import AUTO_SEED
from cntk._base.shapes import INFERRED, UNKNOWN_SHAPE, Shape
from cntk._function.function import Function
from cntk._graph.variables import Constant, Stored, Variable, scalar
from cntk.initializer import glorot_normal
from cntk.ops._build import Operand, apply, as_operands, block, broadcast_op
from cntk.ops._reductions import reduce_elements

__all__ = [
    "binary_cross_entropy",
    "cosine_distance",
    "cosine_distance_with_negative_samples",
    "cross_entropy_with_softmax",
    "fmeasure",
    "hierarchical_softmax_layer",
    "lambda_rank",
    "lattice_sequence_with_softmax",
    "nce_loss",
    "squared_error",
    "weighted_binary_cross_entropy",
]
__getattr__ = borrowed(
    globals(),
    "Axis C CloneMethod Constant Function Parameter Variable auto_select division get_data_type parameter "
    "print_function sanitize_axis sanitize_dynamic_axes sanitize_input sanitize_shape softmax times typemap",
)

_MARGIN = np.float32(1e-6)
"""Keeps the logarithms in `binary_cross_entropy` finite."""


def cross_entropy_with_softmax(
    output_vector: Operand, target_vector: Operand, axis: Any = -1, name: str = ""
) -> Function:
    """The loss for classification: `log(sum(exp(scores))) - sum(targets * scores)` for each sample.

    For targets that sum to 1, this is the cross entropy between them and the softmax of the scores.

    Args:
        output_vector: The scores, before any softmax.
        target_vector: One-hot labels, dense or sparse, or probabilities, in the shape of the scores. Not class indices.
        axis: The axis of the classes, which stays with size 1. If a sample has several axes, count it from the front:
            as in CNTK 2.7, -1 then pairs every row of scores with every row of targets.
        name: A name for the node.

    Examples:
        >>> C.cross_entropy_with_softmax([0, 0, 0, 0], [0, 1, 0, 0]).eval().round(2)
        array([1.39], dtype=float32)
        >>> pixels = C.input_variable((5, 32, 32))
        >>> C.cross_entropy_with_softmax(pixels, C.input_variable((5, 32, 32)), axis=0).shape
        (1, 32, 32)
    """
    stored = stored_axis(axis)

    def body(scores: Variable, labels: Variable) -> Function:
        is_last = stored == Axis(0)
        earned = ops.times_transpose(scores, labels) if is_last else reduce_elements(labels * scores, "Sum", stored)
        return reduce_elements(scores, "LogSum", stored) - earned

    return block("CrossEntropyWithSoftmax", body, [output_vector, target_vector], name=name)


def squared_error(output: Operand, target: Operand, name: str = "") -> Function:
    """`sum((output - target) ** 2)` over each sample: a sum, where PyTorch's `mse_loss` takes the mean.

    Args:
        output: The prediction.
        target: What it should be.
        name: A name for the node.

    Examples:
        >>> C.squared_error([1, 5], [2, 2]).eval()
        array(10., dtype=float32)
    """
    operands = [output, target]
    return block(
        "SquaredError", lambda a, b: reduce_elements(ops.square(a - b), "Sum", ALL_STATIC), operands, name=name
    )


def binary_cross_entropy(output: Operand, target: Operand, name: str = "") -> Function:
    """`-target * log(output) - (1 - target) * log(1 - output)` for each element, with 1e-6 added in the logarithms.

    Args:
        output: Probabilities, as from `sigmoid`.
        target: What they should be, from 0 to 1.
        name: A name for the node.

    Examples:
        >>> C.binary_cross_entropy([0.5, 0.9], [1, 0]).eval().round(2)
        array([0.69, 2.3 ], dtype=float32)
    """
    low, one, high = (scalar(float(number)) for number in (_MARGIN, 1, 1 + _MARGIN))

    def body(chance: Variable, label: Variable) -> Function:
        return -(label * ops.log(low + chance) + (one - label) * ops.log(high - chance))

    return block("BinaryCrossEntropy", body, [output, target], name=name)


def weighted_binary_cross_entropy(output: Operand, target: Operand, weight: Operand, name: str = "") -> Function:
    """One number for the minibatch: the weighted mean of the binary cross entropies, times the number of samples.

    As in CNTK, the gradient is that of the plain weighted sum, and only `output` gets one.

    Args:
        output: Probabilities, as from `sigmoid`.
        target: What they should be, 0 or 1.
        weight: How much each element counts. It broadcasts with the others.
        name: A name for the node.
    """
    return apply("Logistic", [output, target, weight], name=name)


def cosine_distance(x: Operand, y: Operand, name: str = "") -> Function:
    """The cosine of the angle between two samples: despite its name, 1 if they point the same way.

    It is 0 if either is all zeros. As a loss, use `1 - cosine_distance(x, y)`.

    Args:
        x: The first sample, read as one vector.
        y: The second, of the same shape.
        name: A name for the node.

    Examples:
        >>> round(float(C.cosine_distance([3, 4], [1, 0]).eval()), 2)
        0.6
    """
    return broadcast_op("CosDistance", [x, y], name=name)


def cosine_distance_with_negative_samples(
    x: Operand, y: Operand, shift: int, num_negative_samples: int, name: str = ""
) -> Function:
    """The cosine of each `x` with its own `y`, and then with the `y` of other samples of the minibatch.

    The result is a vector of `1 + num_negative_samples` for each sample.

    Args:
        x: The queries.
        y: What matches them, of the same shape.
        shift: How many places on the first of the other samples is. Counting wraps around the minibatch.
        num_negative_samples: How many others are taken, one after another.
        name: A name for the node.

    Examples:
        >>> x, y = C.input_variable(2), C.input_variable(2)
        >>> pairs = np.eye(2, dtype=np.float32)
        >>> C.cosine_distance_with_negative_samples(x, y, 1, 1).eval({x: pairs, y: pairs})
        array([[1., 0.],
               [1., 0.]], dtype=float32)
    """
    operands = [*as_operands(x, y), scalar(shift), scalar(num_negative_samples)]
    return apply("CosDistanceWithNegativeSamples", operands, name=name)


def fmeasure(output: Operand, target: Operand, beta: float = 1) -> Function:
    """1 minus the F-measure of soft predictions, which for `beta=1` is the Dice loss.

    There is one for each channel if a sample has three axes, and else one for each sample.

    Args:
        output: Probabilities.
        target: What they should be, 0 or 1, with as many axes.
        beta: How many times as much recall counts as precision.

    Examples:
        >>> x, y = C.input_variable(4), C.input_variable(4)
        >>> C.fmeasure(x, y).eval({x: np.float32([[1, 1, 0, 0]]), y: np.float32([[1, 0, 1, 0]])})
        array([0.5], dtype=float32)
    """
    output, target = as_operands(output, target)
    if len(output.shape) != len(target.shape):
        # An AssertionError is what scripts written for CNTK catch here.
        raise AssertionError(f"fmeasure needs shapes of one rank, got {output.shape} and {target.shape}.")
    axes = (1, 2) if len(output.shape) == 3 else None
    hits, claimed, present = (ops.reduce_sum(each, axes) for each in (output * target, output, target))
    precision, recall, bias = hits / claimed, hits / present, beta**2
    return 1 - (1 + bias) * precision * recall / (bias * precision + recall)


def lambda_rank(output: Operand, gain: Operand, group: Operand, name: str = "") -> Function:
    """The LambdaRank loss: what the groups' mean NDCG lacks of 100 percent, times the number of samples.

    It is one number for the minibatch. The gradient is that of the pairs in a group, each weighted by what swapping it
    does to NDCG, and is not scaled by ops that come after.

    Args:
        output: The score of each sample, a single number.
        gain: How relevant each sample is. Within a group the largest must come first.
        group: The number of each sample's query. The samples of a group must follow each other.
        name: A name for the node.
    """
    return apply("LambdaRank", [output, gain, group], name=name)


def _expect(role: str, variable: Variable, shape: Shape) -> None:
    got = variable.shape
    fits = len(got) == len(shape) and all(a == b or INFERRED in (a, b) for a, b in zip(got, shape, strict=True))
    if got != UNKNOWN_SHAPE and not fits:
        raise ValueError(f"nce_loss: the {role} must have the shape {shape}, got {variable}.")


def nce_loss(
    weights: Operand,
    biases: Operand,
    inputs: Operand,
    labels: Operand,
    noise_distribution: Operand,
    num_samples: int = 32,
    allow_duplicates: bool = True,
    seed: int = AUTO_SEED,
    name: str = "",
) -> Function:
    """Noise-contrastive estimation: a cheap stand-in for a softmax over very many classes, for training.

    Each sample's label is told from classes drawn at random. To predict, score all classes with
    `times_transpose(inputs, weights) + reshape(biases, -1)`.

    Args:
        weights: The output layer's weights, of shape `(classes, size of inputs)`.
        biases: Its biases, of shape `(classes, 1)`.
        inputs: The vectors that it reads.
        labels: One-hot labels. If they are sparse, only the rows of the labels and of the drawn classes get a gradient.
        noise_distribution: A constant vector of how often each class is drawn. It need not sum to 1.
        num_samples: How many classes are drawn for a minibatch.
        allow_duplicates: Whether a class may be drawn twice.
        seed: The seed of the draws. By default the next automatic one.
        name: A name for the node.
    """
    operands = as_operands(weights, biases, inputs, labels, noise_distribution)
    weights, biases, inputs, labels, given = operands
    if not isinstance(given, Constant) or len(given.shape) != 1:
        raise ValueError(f"nce_loss: the noise distribution must be a constant vector, got {given}.")
    if not (given.value.min() >= 0 and 0 < given.value.sum(dtype=np.float64) < math.inf):
        raise ValueError("nce_loss: the noise distribution must be finite, not negative, and not all 0.")
    _expect("inputs", inputs, (INFERRED,))
    _expect("weights", weights, (*given.shape, INFERRED if inputs.shape == UNKNOWN_SHAPE else inputs.shape[0]))
    _expect("biases", biases, (*given.shape, 1))
    _expect("labels", labels, given.shape)
    if INFERRED in weights.shape:
        # Building the full product, though it is never run, tells the weights their size.
        ops.times_transpose(inputs, weights)

    def constant(values: np.ndarray, title: str) -> Constant:
        return Constant(values, dtype=weights.dtype or given.dtype, name=title)

    chances = given.value / given.value.sum(dtype=np.float64)
    noise, expected = constant(chances, "noise"), num_samples * chances
    log_expected = np.log(np.maximum(expected, 1e-37))
    drawn = ops.random_sample_inclusion_frequency(noise, num_samples, allow_duplicates, seed).eval()
    prior = constant(log_expected[:, None], "logNoisePrior")
    importance = constant(np.divide(expected, drawn, out=0 * expected, where=drawn > 0)[:, None], "importanceWeights")
    entropy = constant(np.asarray(expected @ log_expected), "noisePriorEntropy")

    def body(*formals: Variable) -> Function:
        rest = iter(formals)
        x, truth, table, offsets = (v if v in held else next(rest) for v in (inputs, labels, weights, biases))
        samples = ops.random_sample(noise, num_samples, allow_duplicates, seed, name="negativeSamples")

        def of_label(column: Variable) -> Function:
            return ops.reshape(ops.times(truth, column), ())

        def of_samples(column: Variable) -> Function:
            return ops.reshape(ops.times(samples, column), (INFERRED,))

        real = ops.reduce_sum(x * ops.times(truth, table)) + of_label(offsets)
        fake = ops.times_transpose(x, ops.times(samples, table)) + of_samples(offsets)
        for_noise = ops.reduce_sum(of_samples(importance) * ops.log_add_exp(fake, of_samples(prior))) - entropy
        return ops.log_add_exp(real, of_label(prior)) - real + for_noise

    held = [variable for variable in (weights, biases) if isinstance(variable, Stored)]
    return block("NCE", body, [v for v in (inputs, labels, weights, biases) if v not in held], name=name)


def hierarchical_softmax_layer(
    input_var: Any, label_index: Any, label_dim: int, label_classes: int | None = None
) -> tuple[Function, Function, list[Function]]:
    """A softmax in two steps: first over groups of consecutive labels, then over the labels of a group.

    It makes its own parameters: `hsoftmax_w1` and `hsoftmax_b1` for the groups, `hsoftmax_w2s` and `hsoftmax_b2s` for
    the labels.

    Args:
        input_var: The vectors to classify.
        label_index: The label of each sample, as an index from 0.
        label_dim: How many labels there are.
        label_classes: How many groups there are. By default the root of `label_dim`, rounded up.

    Returns:
        The probability of `label_index`, which is cheap to train on; the probabilities of the groups; and a list that
        has, for each group, the probabilities of its labels times that of the group.
    """
    if len(input_var.shape) != 1 or label_dim < 1:
        raise ValueError(f"hierarchical_softmax_layer needs vectors and labels, got {input_var} and {label_dim}.")
    width, groups = input_var.shape[0], label_classes or math.ceil(math.sqrt(label_dim))
    members = math.ceil(label_dim / groups)
    shapes = {"w1": (width, groups), "b1": (groups,), "w2s": (groups, width, members), "b2s": (groups, members)}
    group_weights, group_biases, weights, biases = (
        ops.parameter(shape, glorot_normal(), input_var.dtype, name=f"hsoftmax_{key}") for key, shape in shapes.items()
    )
    of_groups = ops.softmax(group_biases + ops.times(input_var, group_weights))

    def within(group: Function) -> Function:
        matrix = ops.reshape(ops.times(group, weights, output_rank=2), (width, members))
        return ops.softmax(ops.reshape(ops.times(group, biases), (members,)) + ops.times(input_var, matrix))

    def joint(index: int) -> Function:
        group = ops.one_hot(ops.constant(index, dtype=input_var.dtype), groups)
        return within(group) * ops.times_transpose(group, of_groups)

    # Half a label keeps a rounded quotient from falling into the group before.
    place = ops.floor((label_index + 0.5) / members)
    group, member = ops.one_hot(place, groups), ops.one_hot(ops.round(label_index - place * members), members)
    of_label = ops.times_transpose(member, within(group)) * ops.times_transpose(group, of_groups)
    return of_label, of_groups, [joint(index) for index in range(groups)]


def lattice_sequence_with_softmax(
    label: Operand,
    prediction: Operand,
    loglikelihood: Operand,
    lattice: Operand,
    symListPath: str,
    phonePath: str,
    stateListPath: str,
    transProbPath: str,
    latticeConfigPath: str = "LatticeNode.config",
    hSmoothingWeight: float = 0.95,
    frameDropThresh: float = 1e-10,
    doReferenceAlign: bool = False,
    seqGammarUsesMBR: bool = False,
    seqGammarAMF: float = 14.0,
    seqGammarLMF: float = 14.0,
    seqGammarBMMIFactor: float = 0.0,
    seqGammarWordPen: float = 0.0,
    name: str = "",
) -> NoReturn:
    """Sequence training on lattices, which ReCNTK leaves out: this raises NotImplementedError.

    A model that was saved with this loss opens, and its other outputs run. The parameters are CNTK 2.7's.

    Args:
        label: Not used.
        prediction: Not used.
        loglikelihood: Not used.
        lattice: Not used.
        symListPath: Not used.
        phonePath: Not used.
        stateListPath: Not used.
        transProbPath: Not used.
        latticeConfigPath: Not used.
        hSmoothingWeight: Not used.
        frameDropThresh: Not used.
        doReferenceAlign: Not used.
        seqGammarUsesMBR: Not used.
        seqGammarAMF: Not used.
        seqGammarLMF: Not used.
        seqGammarBMMIFactor: Not used.
        seqGammarWordPen: Not used.
        name: Not used.
    """
    raise NotImplementedError(
        "lattice_sequence_with_softmax is left out of ReCNTK. Train with forward_backward (CTC) or "
        "cross_entropy_with_softmax, or do the lattice training in CNTK 2.7 and load the model that it saves."
    )
