"""Strongly connected components, by Tarjan's algorithm without recursion."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def components(roots: Iterable[T], sources: Callable[[T], Iterable[T]]) -> list[list[T]]:
    """The groups of items that all reach each other through `sources`, each group after those that it reaches."""
    number: dict[T, int] = {}
    lowest: dict[T, int] = {}
    unassigned: list[T] = []
    groups: list[list[T]] = []
    path: list[tuple[T, Iterator[T], int]] = []

    def enter(item: T) -> None:
        number[item] = lowest[item] = len(number)
        path.append((item, iter(sources(item)), len(unassigned)))
        unassigned.append(item)

    for root in roots:
        if root not in number:
            enter(root)
        while path:
            item, remaining, height = path[-1]
            for source in remaining:
                if source not in number:
                    enter(source)
                    break
                if source in lowest:
                    lowest[item] = min(lowest[item], number[source])
            else:
                path.pop()
                if lowest[item] < number[item]:
                    lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[item])
                    continue
                groups.append(unassigned[height:])
                del unassigned[height:]
                for member in groups[-1]:
                    del lowest[member]
    return groups
