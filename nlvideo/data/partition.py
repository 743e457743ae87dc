"""Deal whole groups into a validation set, or into folds. Nothing here reads a file."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple


class Group(NamedTuple):
    size: int  # videos
    classes: dict[str, int]  # videos of each class
    must_train: bool = False  # the starting weights have seen some of it


def class_sizes(groups: Iterable[Group]) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for group in groups:
        for name, count in group.classes.items():
            sizes[name] += count
    return sizes


def hold_out(groups: Sequence[Group], share: float) -> set[int]:
    """About `share` of all videos and of each class. Every class keeps a training video.

    `groups` are in a shuffled order, which is all that is random about the choice.
    """
    sizes = class_sizes(groups)
    total = sum(group.size for group in groups)
    wanted = share * total
    limit = wanted + max(2, wanted / 10)
    chosen: set[int] = set()
    held: Counter[str] = Counter()
    held_total = 0

    def imbalance(group: Group) -> float:
        """How much further from their shares the classes would be with this group."""
        changes = (
            count * (2 * (held[name] - share * sizes[name]) + count) / sizes[name]
            for name, count in group.classes.items()
        )
        return sum(changes)

    def take(numbers: Iterable[int], helps: Callable[[Group], bool]) -> None:
        nonlocal held_total
        for number in numbers:
            if number in chosen or (group := groups[number]).must_train or not helps(group):
                continue
            if all(held[name] + count < sizes[name] for name, count in group.classes.items()):
                chosen.add(number)
                held.update(group.classes)
                held_total += group.size

    def adds_a_class(group: Group) -> bool:
        room = limit if len(held) > 1 else max(limit, total / 2)  # one class alone tests nothing
        return held_total + group.size <= room and not all(name in held for name in group.classes)

    numbers = range(len(groups))
    take(numbers, lambda group: held_total + group.size <= limit and imbalance(group) < 0)
    if len(held) < len(sizes):
        take(sorted(numbers, key=lambda number: groups[number].size), adds_a_class)
    if held_total + 0.5 < wanted or not chosen:
        least_harmful = sorted(numbers, key=lambda number: imbalance(groups[number]))
        take(least_harmful, lambda group: held_total + group.size / 2 < wanted or not chosen)
    return chosen


def deal_folds(groups: Sequence[Group], folds: int) -> list[set[int]]:
    """The groups that each fold holds out. A group is in no fold if training cannot spare it."""
    sizes = class_sizes(groups)
    chosen: list[set[int]] = [set() for _ in range(folds)]
    held = [Counter[str]() for _ in range(folds)]
    totals = [0] * folds
    for number in sorted(range(len(groups)), key=lambda number: -groups[number].size):
        counts = groups[number].classes.items()
        # The fold that has least of this group's classes, and then the smallest.
        options = [
            (sum(held[fold][name] * n / sizes[name] for name, n in counts), totals[fold], fold)
            for fold in range(folds)
            if all(held[fold][name] + n < sizes[name] for name, n in counts)
        ]
        if options:
            *_, fold = min(options)
            chosen[fold].add(number)
            held[fold].update(groups[number].classes)
            totals[fold] += groups[number].size
    return chosen
