"""Additive attention over the states of an encoder."""

from __future__ import annotations

import warnings
from typing import Any

from cntk import ops
from cntk._base.borrowed import borrowed
from cntk._base.options import default_override_or, option
from cntk._function.function import Function
from cntk.initializer import glorot_uniform
from cntk.layers._common import named
from cntk.layers.blocks import Stabilizer
from cntk.layers.layers import Dense, Label
from cntk.layers.sequence import PastValueWindow

__all__ = ["AttentionModel"]
__getattr__ = borrowed(
    globals(),
    "C Dense Function Label PastValueWindow Stabilizer _inject_name default_options default_override_or division "
    "get_default_override glorot_uniform warn",
)

_NEVER = -1e30
"""The score of padding."""
_WINDOW_PENALTY = 50
"""What is taken off the score of padding in a window."""


def AttentionModel(
    attention_dim: int,
    attention_span: int | None = None,
    attention_axis: Any = None,
    init: Any = default_override_or(glorot_uniform()),
    go_backwards: Any = default_override_or(False),
    enable_self_stabilization: Any = default_override_or(True),
    name: str = "",
) -> Function:
    """A layer that gives, for each state of a decoder, a weighted mean of all states of an encoder.

    It takes the encoder's states, then the decoder's. The weights are the softmax, over the encoder's steps, of
    `tanh(encoder @ W1 + decoder @ W2) @ v`: three `Dense` layers without bias. They can be read from the node named
    `attention_weights`. The two sequences may have different axes and lengths.

    `init`, `go_backwards` and `enable_self_stabilization` follow `default_options`.

    Args:
        attention_dim: The size to which both kinds of state are projected.
        attention_span: For the older form, which warns: it sees only this many steps of the encoder, by a
            `PastValueWindow`. By default all are seen.
        attention_axis: For the older form: the static axis along which the window is stacked, such as -3.
        init: What the three matrices start from. By default `glorot_uniform()`.
        go_backwards: For the older form: whether the window holds the first steps and not the last. Otherwise no
            effect.
        enable_self_stabilization: Whether a `Stabilizer` scales the input of each product, and the result. By default
            so.
        name: A name by which to find the layer in a model.

    Examples:
        >>> encoder = C.sequence.input_variable(6, sequence_axis=C.Axis("source"))
        >>> decoder = C.sequence.input_variable(4)
        >>> C.layers.AttentionModel(8)(encoder, decoder).shape
        (6,)
    """
    if (attention_span is None) != (attention_axis is None):
        raise ValueError("AttentionModel takes attention_span and attention_axis together, or neither.")
    if attention_span is not None and attention_span <= 0:
        raise ValueError(f"AttentionModel: attention_span must be positive, got {attention_span}.")
    start = option(AttentionModel, "init", init)
    backwards = option(AttentionModel, "go_backwards", go_backwards)
    stabilized = option(AttentionModel, "enable_self_stabilization", enable_self_stabilization)
    to_key, to_query, to_score = (
        Stabilizer(enable_self_stabilization=stabilized) >> Dense(size, init=start, input_rank=1, bias=False)
        for size in (attention_dim, attention_dim, 1)
    )
    finish, spread = Stabilizer(enable_self_stabilization=stabilized), ops.sequence.broadcast_as

    def scores(memory: Any, query: Any) -> Any:
        return to_score(ops.tanh(to_query(query) + spread(to_key(memory), query)))

    def weights(masked: Any, axis: Any) -> Any:
        return Label("attention_weights")(ops.softmax(masked, axis))

    def over_all(encoder_hidden_state: Any, decoder_hidden_state: Any) -> Any:
        memory, valid = ops.sequence.unpack(encoder_hidden_state, 0).outputs
        mask = spread(ops.reshape(valid, (1,), 1), decoder_hidden_state)
        shares = weights(ops.element_select(mask, scores(memory, decoder_hidden_state), ops.constant(_NEVER)), 0)
        return finish(ops.reshape(ops.reduce_sum(shares * spread(memory, shares), 0), (), 0, 1))

    def over_window(h_enc: Any, h_dec: Any) -> Any:
        assert attention_span is not None
        memory, valid = PastValueWindow(attention_span, attention_axis, backwards)(h_enc).outputs
        shares = weights(scores(memory, h_dec) + (spread(valid, h_dec) - 1) * _WINDOW_PENALTY, attention_axis)
        return finish(ops.reduce_sum(spread(memory, h_dec) * shares, attention_axis))

    if attention_span is None:
        return named(Function(over_all), name)
    message = "attention_span and attention_axis are an older form; without them AttentionModel sees all steps."
    warnings.warn(message, DeprecationWarning, stacklevel=2)
    return named(Function(over_window), name)
