"""Hiding the labels that few people hold, and keeping count of what was hidden."""

import itertools
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from ihh_er.base.arrays import Array
from ihh_er.base.errors import counted, quoted
from ihh_er.base.limits import MAX_LABELS
from ihh_er.export.layout.groups import as_codes, as_values, follow, holders

SHARED_LABEL = "Other (rare)"
_NUMBER = re.compile(r"-?\d+([.,]\d+)?")


class Change(Struct, frozen=True, omit_defaults=True):
    """What the stand-in does not show of one column.

    Attributes:
        action: Rare labels are "hidden", identifiers "made up", and texts "replaced".
        values, rows: How many distinct real values that was done to, and in how many rows.
        shared: The label that stands for the hidden ones, if they did not join others.
    """

    file: str
    heading: str
    action: Literal["hidden", "made up", "replaced"]
    values: int
    rows: int
    shared: str | None = None

    def sentence(self) -> str:
        if self.action == "made up":
            return f"{quoted(self.heading)}: {counted(self.values, 'identifier')} made up."
        if self.action == "replaced":
            return f"{quoted(self.heading)}: {counted(self.rows, 'cell')} replaced by placeholders."
        fate = f"written as {quoted(self.shared)}" if self.shared else "joined to common ones"
        return (
            f"{quoted(self.heading)}: {counted(self.values, 'rare label')} in "
            f"{counted(self.rows, 'row')} hidden, and {fate}."
        )


class Pooled(NamedTuple):
    """A column's labels once the rare ones are hidden.

    Attributes:
        codes: For each real label, the position of the one that is shown for it.
        shown: The real labels that are kept, by their codes.
        shared: The label that is not real, if there is one. It is the last.
    """

    labels: tuple[str, ...]
    codes: Array
    shown: Array
    shared: str | None

    def recoded(self, values: Array) -> Array:
        return as_values(follow(as_codes(values), self.codes))


def pooled(
    labels: Sequence[str], values: Array, people: Array, min_people: int, shared: str | None = None
) -> Pooled:
    """Keeps the labels that enough people hold. `people` has the person of each value."""
    counts = holders(as_codes(values), people, len(labels))
    commonest = np.argsort(-counts, kind="stable")[: MAX_LABELS - 1]
    shown = commonest[counts[commonest] >= min_people]
    if shared is None:  # labels that are made up have no order of their own
        shown = np.sort(shown)
    if is_boolean(labels) and not len(shown):
        shown = commonest[:1]
    codes = np.full(len(labels), len(shown))
    codes[shown] = np.arange(len(shown))
    texts = tuple(labels[code] for code in shown)
    if len(shown) and (len(shown) == np.count_nonzero(counts) or is_boolean(labels)):
        return Pooled(texts, np.where(codes < len(shown), codes, codes[commonest[0]]), shown, None)
    shared = shared or shared_label(labels, texts)
    if shared is None:
        return Pooled(texts, nearest(labels, texts), shown, None)
    return Pooled((*texts, shared), codes, shown, shared)


def nearest(labels: Sequence[str], shown: Sequence[str]) -> Array:
    """For each label that is a number, the position of the nearest of those shown."""
    numbers = np.array([_number(label) for label in shown])
    by_size = np.argsort(numbers)
    middles = (numbers[by_size][1:] + numbers[by_size][:-1]) / 2
    return by_size[np.searchsorted(middles, [_number(label) for label in labels])]


def is_boolean(labels: Sequence[str]) -> bool:
    return len(labels) <= 2 and {label.lower() for label in labels} <= {"true", "false"}


def are_numbers(texts: Sequence[str]) -> bool:
    return all(map(_NUMBER.fullmatch, texts))


def _number(text: str) -> float:
    return float(text.replace(",", "."))


def shared_label(real: Sequence[str], shown: Sequence[str]) -> str | None:
    """A label of the same type that no row has. Among numbers, it lies between those shown.

    It is written as the shown number below it is. There is none if those leave no gap.
    """
    if not are_numbers(real):
        options = itertools.chain([SHARED_LABEL], map("Other (rare {})".format, itertools.count(2)))
        taken = {label.casefold() for label in real}
        return next(option for option in options if option.casefold() not in taken)
    numbers = set(map(_number, real))
    ordered = sorted(shown, key=_number)
    if not ordered:
        unused = next(number for number in itertools.count() if number not in numbers)
        return str(unused) + re.sub(r"\d", "0", re.sub(r"^-?\d+", "", real[0]))
    for below, above in reversed(list(itertools.pairwise(ordered))):
        whole, mark, decimals = re.split("([.,]|$)", below, maxsplit=1)
        for steps in itertools.count(1):
            number = round(_number(below) + steps / 10 ** len(decimals), len(decimals))
            if number >= _number(above) or steps > len(real):
                break
            if number not in numbers:
                return f"{number:0{len(below) * (whole[0] != '-')}.{len(decimals)}f}".replace(
                    ".", mark
                )
    return None
