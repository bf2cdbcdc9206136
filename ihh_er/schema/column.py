"""A column of a network: its kind, its labels, and which spellings mean which label."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from ihh_er.base.errors import InputError, counted, quoted, suggestion
from ihh_er.base.limits import MAX_LABELS
from ihh_er.base.text import fold, number_key

Label = str | int | float | bool
Kind = Literal["categorical", "normal", "lognormal"]

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_BITS = {"False": (0,), "True": (1,)}  # other spellings of the two booleans


class Lookup:
    """Finds a value's code: by exact spelling, then up to case and spacing, then as a number.

    A looser match counts only if it leads to one code, so "250.0" and "250.00" can both be labels.
    """

    _KEYS: tuple[Callable[[object], str | None], ...] = (str, fold, number_key)

    def __init__(self, spellings: Iterable[tuple[object, int]]) -> None:
        self._codes: list[dict[str | None, set[int]]] = [defaultdict(set) for _ in self._KEYS]
        for spelling, code in spellings:
            for key, codes in zip(self._KEYS, self._codes, strict=True):
                codes[key(spelling)].add(code)
        self._codes[-1].pop(None, None)

    def find(self, value: object) -> int | None:
        for key, codes in zip(self._KEYS, self._codes, strict=True):
            found = codes.get(key(value), ())
            if len(found) == 1:
                return next(iter(found))
        return None


@dataclass(frozen=True)
class Column:
    """A named variable. A categorical one has labels, and a label's code is its position."""

    name: str
    kind: Kind = "categorical"
    labels: tuple[Label, ...] = ()
    aliases: Mapping[Label, Sequence[Label]] = field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        if self.is_categorical and not 0 < self.size <= MAX_LABELS:
            raise InputError(
                f"Column {quoted(self.name)} has {counted(self.size, 'label')}, and it needs "
                f"between 1 and {MAX_LABELS:,}. The spec's `groups` and `bins` merge labels."
            )
        if len(set(map(str, self.labels))) < self.size or len(set(self.labels)) < self.size:
            raise InputError(f"Column {quoted(self.name)} has the same label twice. Remove one.")

    @property
    def is_categorical(self) -> bool:
        return self.kind == "categorical"

    @property
    def size(self) -> int:
        """The number of labels; 0 for a continuous column."""
        return len(self.labels)

    @cached_property
    def lookup(self) -> Lookup:
        return Lookup(
            (spelling, code)
            for code, label in enumerate(self.labels)
            for spelling in (label, *self.aliases.get(label, ()), *_BITS.get(repr(label), ()))
        )

    def code(self, value: object) -> int:
        """The code of the label that `value` spells."""
        code = self.lookup.find(value)
        if code is None:
            raise InputError(f"Column {quoted(self.name)}: {self.not_a_label(value)}")
        return code

    def not_a_label(self, value: object) -> str:
        return (
            f"{quoted(value)} is not one of its {counted(self.size, 'label')}. "
            f"{suggestion(value, self.labels)}"
        )


def natural_order(labels: Iterable[Label]) -> tuple[Label, ...]:
    """Labels in an order that does not depend on the rows: by weekday, by value or by alphabet.

    >>> natural_order(["Bay 10", "bay 9"]), natural_order(["Sun", "Fri", "Mon"])
    (('bay 9', 'Bay 10'), ('Mon', 'Fri', 'Sun'))
    """
    labels = list(labels)
    days = {fold(day[:n]): i for i, day in enumerate(WEEKDAYS) for n in (3, len(day))}
    if all(fold(label) in days for label in labels):
        return tuple(sorted(labels, key=lambda label: days[fold(label)]))
    if all(number_key(label) for label in labels):
        return tuple(sorted(labels, key=lambda x: (float(number_key(x) or 0), str(x))))
    return tuple(
        sorted(labels, key=lambda x: (re.sub(r"\d+", lambda m: m[0].zfill(20), fold(x)), str(x)))
    )
