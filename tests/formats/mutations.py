"""Seeded damage to model files. Run as a module with a number of rounds for a longer search than the tests make."""

import io
import random
import sys
import warnings

import numpy as np

from cntk._base.axes import Axis
from cntk._base.dictionary import NDShape, SizeT
from cntk._base.source import ModelFileError
from cntk._formats.models import read_model
from cntk._formats.v2.dictionary import read_dictionary, write_dictionary
from tests.formats.stored import FILES

NUMBERS = (0, 1, 2, 3, 57, 2**31 - 1, 2**31, 2**32 - 1, 2**40, 2**63, 2**64 - 1)
STRANGERS = (None, "", [], {}, -1, -(2**31), 0.5, Axis(-9), Axis(31), Axis("new"), NDShape((2**40, -3)), np.ones(2))


def damaged_bytes(data, dice):
    """Cut, flipped, shifted, or with an extreme number somewhere."""
    at, number = dice.randrange(len(data)), dice.choice(NUMBERS).to_bytes(8, "little")[: dice.choice((1, 4, 8))]
    flipped = bytes([data[at] ^ 1 << dice.randrange(8)])
    return dice.choice(
        (
            data[:at],
            data[:at] + data[at + dice.randrange(1, 9) :],
            data[:at] + flipped + data[at + 1 :],
            data[:at] + number + data[at + len(number) :],
        )
    )


def damaged_dictionary(data, dice):
    """A sound v2 dictionary in which one value has become another of the file's, or a stranger."""
    content = read_dictionary(data)
    places = [(content, key) for key in content]
    for holder, key in places:
        if isinstance(inner := holder[key], dict | list):
            places.extend((inner, part) for part in (inner if isinstance(inner, dict) else range(len(inner))))
    holder, key = dice.choice(places)
    alike = [h[k] for h, k in places if type(h[k]) is type(holder[key]) and not isinstance(h[k], dict | list)]
    holder[key] = dice.choice(dice.choice((alike or STRANGERS, STRANGERS, [*map(SizeT, NUMBERS)])))
    file = io.BytesIO()
    write_dictionary(file, content)
    return file.getvalue()


def refusals(name, damage, rounds):
    """How many damaged copies of a fixture are refused. Any other exception is passed on."""
    dice, count = random.Random(name), 0
    with warnings.catch_warnings(action="ignore"):
        for _ in range(rounds):
            try:
                read_model(damage(FILES[name], dice))
            except ModelFileError:
                count += 1
    return count


if __name__ == "__main__":
    for fixture in FILES:
        for kind in {".v1": [damaged_bytes], ".v2": [damaged_bytes, damaged_dictionary]}.get(fixture[-3:], []):
            print(fixture, kind.__name__, refusals(fixture, kind, int(sys.argv[1])), flush=True)
