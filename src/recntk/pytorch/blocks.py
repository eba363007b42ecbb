"""Finding the blocks that a network repeats, such as those of a ResNet, in its statements.

The statements are cut wherever a single value goes on. Pieces with the same code, whatever their sizes, are one block.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Collection, Hashable, Sequence

from recntk.pytorch.code import SYMBOL, Member, Routine, Statement, read_by, returning

_LARGEST_LONE = 6
"""A piece that has more layers, and no twin, is searched for smaller blocks."""


def signature(routine: Routine) -> Hashable:
    """What routines have in common if one class can stand for them."""
    lines = [*routine.inputs, *(f"{statement.targets} {statement.text}" for statement in routine.statements)]
    numbers: dict[str, int] = {}
    code = SYMBOL.sub(lambda found: f"#{numbers.setdefault(found[0], len(numbers))}", "\n".join(lines))
    return code, *((member.form, *member.sizes, *member.options) for member in routine.members.values())


class _Finder:
    """A piece is a range of the statements."""

    def __init__(self, routine: Routine) -> None:
        self.routine, self.statements = routine, routine.statements
        self.first_read: dict[str, int] = {}
        self.last_read: dict[str, int] = {}
        for at, statement in enumerate(self.statements):
            for symbol in statement.reads:
                self.first_read.setdefault(symbol, at)
                self.last_read[symbol] = at
        self._signatures: dict[range, Hashable] = {}

    def body(self, piece: range) -> Routine:
        """A piece as the `forward` of a module. It owns the attributes that nothing else uses."""
        statements = self.statements[piece.start : piece.stop]
        read, known = read_by(statements), self.routine.members
        own = {x: known[x] for x in read if x in known and self.first_read[x] in piece and self.last_read[x] in piece}
        inputs = [symbol for symbol in read if symbol not in own]
        ending = Statement((), returning(self.results(piece)))
        return Routine(inputs, [*statements, ending], own, self.routine.labels)

    def results(self, piece: range) -> list[str]:
        return [x for at in piece for x in self.statements[at].targets if self.last_read.get(x, 0) >= piece.stop]

    def signature(self, piece: range) -> Hashable:
        if piece not in self._signatures:
            self._signatures[piece] = signature(self.body(piece))
        return self._signatures[piece]

    def members(self, piece: range) -> list[Member]:
        members = self.routine.members
        return [members[x] for at in piece for x in self.statements[at].reads if x in members]

    def cut(self, piece: range, ignored: Collection[str]) -> list[range]:
        """Smaller pieces. Values from outside that are `ignored` may cross the cuts."""
        ends = {x: at for at in piece for x in self.statements[at].reads if x.startswith("_v") and x not in ignored}
        live, starts = set(read_by(self.statements[piece.start : piece.stop])) & set(ends), [piece.start]
        for at in piece[:-1]:
            live = {x for x in (*live, *self.statements[at].targets) if ends.get(x, 0) > at}
            if len(live) <= 1:
                starts.append(at + 1)
        parts = list(itertools.starmap(range, itertools.pairwise([*starts, piece.stop])))
        # A plain op after a layer, such as its activation, stays with it; a change of shape or size does not.
        starts = [part.start for before, part in itertools.pairwise(parts) if not self._follows(before, part)]
        return list(itertools.starmap(range, itertools.pairwise([piece.start, *starts, piece.stop])))

    def _follows(self, before: range, part: range) -> bool:
        if not all(member.is_minor for member in self.members(part)) or self._is_resizing(before):
            return False
        return not self._is_resizing(part)

    def _is_resizing(self, part: range) -> bool:
        text = self.statements[part.start].text
        return len(part) == 1 and any(
            word in text for word in ("_pool", "pad(", "flatten", "squeeze", "frames(", "sequences(")
        )

    def _opened(self, piece: range, ignored: set[str]) -> list[range]:
        """A piece cut up, by letting the values that go furthest in it, such as a skip connection, cross the cuts."""
        born = {x: at for at in piece for x in self.statements[at].targets}
        reach = {
            x: at - born.get(x, piece.start) for at in piece for x in self.statements[at].reads if x.startswith("_v")
        }
        for symbol in sorted(reach.keys() - ignored, key=lambda x: (-reach[x], len(x), x))[:4]:
            ignored.add(symbol)
            if len(parts := self.cut(piece, ignored)) > 1:
                return parts
        return [piece]

    def pieces(self) -> list[range]:
        """All statements before the first return, in pieces that are as large as their repeats allow."""
        ignored = {x for x, label in self.routine.labels.items() if label.endswith(("lengths", "size"))}
        stop = next(at for at, statement in enumerate(self.statements) if not statement.targets)
        pieces, before = self.cut(range(stop), ignored) if stop else [], list[range]()
        while pieces != before:
            before, counts = pieces, Counter(map(self.signature, pieces))
            lone = {x for x in pieces if counts[self.signature(x)] == 1 and len(self.members(x)) > _LARGEST_LONE}
            pieces = [part for piece in pieces for part in (self._opened(piece, ignored) if piece in lone else [piece])]
        return self._joined(pieces)

    def _joined(self, pieces: Sequence[range]) -> list[range]:
        """Two kinds of pieces that only ever come as a pair are one, as are a transformer's two halves."""
        keys = list(map(self.signature, pieces))
        counts, pairs = Counter(keys), Counter(itertools.pairwise(keys))
        starts = [
            piece.start
            for piece, pair in zip(pieces, itertools.pairwise([None, *keys]), strict=True)
            if not 1 < pairs[pair] == counts[pair[0]] == counts[pair[1]]
        ]
        return list(itertools.starmap(range, itertools.pairwise([*starts, *(piece.stop for piece in pieces[-1:])])))


def with_blocks(routine: Routine) -> Routine:
    """The routine with a module in the place of each piece that comes several times and has several layers."""
    finder = _Finder(routine)
    pieces = finder.pieces()
    counts, statements, members = Counter(map(finder.signature, pieces)), list[Statement](), dict(routine.members)
    for piece in pieces:
        body, results = finder.body(piece), finder.results(piece)
        layers = [member for member in body.members.values() if member.state.keys() - {""} or member.body]
        if counts[finder.signature(piece)] == 1 or len(layers) < 2 or not results:
            statements += body.statements[:-1]
            continue
        reads = Counter(symbol for statement in body.statements for symbol in statement.reads)
        has_sum = any(re.fullmatch(r"_v\d+ \+ _v\d+", statement.text) for statement in body.statements)
        is_residual = has_sum and any(reads[symbol] > 1 for symbol in body.inputs[:1])
        name = "Residual" if is_residual else layers[0].kind.title().replace("_", "")
        symbol = f"_m{results[0][2:]}"
        members[symbol] = Member("block", f"{name}Block", body=body)
        statements.append(Statement(tuple(results), f"{symbol}({', '.join(body.inputs)})"))
    statements += routine.statements[pieces[-1].stop if pieces else 0 :]
    return Routine(
        routine.inputs, statements, {x: members[x] for x in read_by(statements) if x in members}, routine.labels
    )
