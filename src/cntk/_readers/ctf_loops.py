"""The two passes over the bytes of CNTK text: finding sequences, and reading numbers. Text ends with a line feed."""

from __future__ import annotations

import math
from typing import Any

from cntk._native.scalar_loops import Loop

NEWLINE, SPACE, HASH, PLUS, MINUS, POINT, ZERO, NINE, COLON, BIG_E, SMALL_E, BAR = b"\n #+-.09:Ee|"

HAS_DATA, HAS_ID, HAS_NEW_ID, IS_COUNTED = 1, 2, 4, 8
"""What `scan_lines` finds out about a line."""

DONE, REPEATED, NO_BAR, NO_NAME, NO_NUMBER, NO_INDEX, TOO_MANY, INDEX_TOO_HIGH = range(8)
"""How `parse_lines` ends."""


@Loop
def scan_lines(text: Any, starts: Any, has_text_keys: bool, counted: Any, flags: Any, id_bounds: Any) -> None:
    """Give each line its flags and the two bounds of its id. Only lines with the stream `counted` count, if any."""
    previous, previous_size = 0, -1
    for line in range(len(flags)):
        at = starts[line]
        while text[at] <= SPACE and text[at] != NEWLINE:
            at += 1
        begin = at
        if has_text_keys:
            while text[at] > SPACE and text[at] != BAR:
                at += 1
        else:
            while ZERO <= text[at] <= NINE:
                at += 1
            while at - begin > 1 and text[begin] == ZERO:
                begin += 1
        size = at - begin
        id_bounds[2 * line], id_bounds[2 * line + 1] = begin, at
        while text[at] <= SPACE and text[at] != NEWLINE:
            at += 1
        is_blank = size == 0
        while text[at] == BAR and text[at + 1] == HASH:
            is_blank = True
            at += 2
            while text[at] != BAR and text[at] != NEWLINE:
                at += 1
        if is_blank and text[at] == NEWLINE:
            flags[line] = 0
            continue
        found = HAS_DATA
        if size:
            same = 0
            while size == previous_size and same < size and text[begin + same] == text[previous + same]:
                same += 1
            found |= HAS_ID if same == size else HAS_ID | HAS_NEW_ID
            previous, previous_size = begin, size
        is_counted = len(counted) == 0
        while not is_counted and text[at] != NEWLINE:
            at += 1
            if text[at - 1] == BAR:
                same = 0
                while same < len(counted) and text[at + same] == counted[same]:
                    same += 1
                is_counted = same == len(counted) and (text[at + same] <= SPACE or text[at + same] == BAR)
        flags[line] = found | IS_COUNTED if is_counted else found


@Loop
def parse_lines(
    text: Any,
    starts: Any,
    sequence_of_line: Any,
    has_text_keys: bool,
    names: Any,
    name_starts: Any,
    widths: Any,
    is_sparse: Any,
    cursors: Any,
    values: Any,
    places: Any,
    indices: Any,
    row_ends: Any,
    counts: Any,
    short: Any,
) -> tuple[int, int, int, int]:
    """Read the lines whose sequence is not negative. The result is how it ended, the line, the stream and the byte.

    Stream `s` writes `values` and `indices` from `cursors[3 * s]`, and if it is sparse `row_ends` from
    `cursors[3 * s + 1]`; `cursors[3 * s + 2]` is where the line of its last sample starts. `counts` gets the samples of
    each sequence and stream, and `short` the line, stream and size of the first dense sample that had to be filled with
    zeros. If there is room in `places`, a number that may be off in its last bit becomes NaN, and its byte goes there.
    """
    streams, is_exact = len(widths), len(places) > 0
    for line in range(len(sequence_of_line)):
        if sequence_of_line[line] < 0:
            continue
        at = starts[line]
        while text[at] <= SPACE and text[at] != NEWLINE:
            at += 1
        begin = at
        while ZERO <= text[at] <= NINE or (has_text_keys and text[at] > SPACE and text[at] != BAR):
            at += 1
        while text[at] <= SPACE and text[at] != NEWLINE:
            at += 1
        if text[at] != BAR:
            return NO_BAR, line, 0, begin
        while text[at] == BAR:
            at += 1
            begin = at
            while text[at] > SPACE and text[at] != BAR:
                at += 1
            if at == begin:
                return NO_NAME, line, 0, begin - 1
            stream = -1
            for known in range(streams):
                name, same = name_starts[known], 0
                if name_starts[known + 1] - name == at - begin:
                    while begin + same < at and text[begin + same] == names[name + same]:
                        same += 1
                    if begin + same == at:
                        stream = known
            if stream < 0:
                while text[at] != BAR and text[at] != NEWLINE:
                    at += 1
                continue
            width, sparse, first = widths[stream], is_sparse[stream], cursors[3 * stream]
            to, limit = first, -1 if sparse else first + width
            if cursors[3 * stream + 2] == starts[line]:
                return REPEATED, line, stream, begin - 1
            cursors[3 * stream + 2] = starts[line]
            byte = text[at]
            while True:
                if byte <= SPACE:
                    if byte == NEWLINE:
                        break
                    at += 1
                    byte = text[at]
                    continue
                if byte == BAR:
                    break
                begin = at
                if to == limit:
                    return TOO_MANY, line, stream, begin
                if not sparse and at + 3 < len(text):
                    # Up to three digits, as pixels have, go without a branch on their number, which cannot be guessed.
                    a, b, c = byte - ZERO, text[at + 1] - ZERO, text[at + 2] - ZERO
                    two = (b >= 0) & (b <= 9)
                    three = two & (c >= 0) & (c <= 9)
                    if 0 <= a <= 9 and text[at + 1 + two + three] == SPACE:
                        a += two * (9 * a + b)
                        values[to] = a + three * (9 * a + c)
                        to += 1
                        at += 2 + two + three
                        byte = text[at]
                        continue
                if sparse:
                    index = 0
                    while ZERO <= byte <= NINE:
                        index = min(index * 10 + (byte - ZERO), width)
                        at += 1
                        byte = text[at]
                    if at == begin or byte != COLON:
                        return NO_INDEX, line, stream, begin
                    if index == width:
                        return INDEX_TOO_HIGH, line, stream, begin
                    indices[to] = index
                    at += 1
                    byte = text[at]
                sign = 1.0
                if byte == MINUS or byte == PLUS:  # noqa: SIM109
                    sign = -1.0 if byte == MINUS else 1.0
                    at += 1
                    byte = text[at]
                number, digits, unsigned = 0.0, at, at
                while ZERO <= byte <= NINE:
                    number = number * 10.0 + (byte - ZERO)
                    at += 1
                    byte = text[at]
                if byte > SPACE or at == digits:
                    if byte == POINT:
                        fraction, scale = 0.0, 1.0
                        at += 1
                        digits += 1
                        byte = text[at]
                        while ZERO <= byte <= NINE:
                            if scale < 1e300:
                                fraction, scale = fraction * 10.0 + (byte - ZERO), scale * 10.0
                            at += 1
                            byte = text[at]
                        # Up to 15 digits make an exact whole number, so only the division rounds.
                        number = (number * scale + fraction) / scale if is_exact else number + fraction / scale
                    if at != digits and (byte == SMALL_E or byte == BIG_E):  # noqa: SIM109
                        direction = -1.0 if text[at + 1] == MINUS else 1.0
                        at += 2 if text[at + 1] == MINUS or text[at + 1] == PLUS else 1
                        exponent, digits = 0.0, at
                        byte = text[at]
                        while ZERO <= byte <= NINE:
                            exponent = min(exponent * 10.0 + (byte - ZERO), 308.0)
                            at += 1
                            byte = text[at]
                        number = math.nan if is_exact else number * 10.0 ** (direction * exponent)
                    if at == digits or (byte > SPACE and byte != BAR):
                        return NO_NUMBER, line, stream, begin
                if is_exact and (at - unsigned > 15 or number != number):
                    number, places[to] = math.nan, unsigned - (sign < 0)
                values[to] = sign * number
                to += 1
            if sparse:
                row_ends[cursors[3 * stream + 1]] = to
            elif to < limit:
                if short[0] < 0:
                    short[0], short[1], short[2] = line, stream, to - first
                while to < limit:
                    values[to] = 0.0
                    to += 1
            cursors[3 * stream] = to
            cursors[3 * stream + 1] += 1
            counts[sequence_of_line[line] * streams + stream] += 1
    return DONE, 0, 0, 0
