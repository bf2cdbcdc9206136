"""A column of a network: its kind, its labels, and which spellings mean which label."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from ihh_er.base.arrays import BLANK, UNKNOWN
from ihh_er.base.errors import InputError, counted, quoted, suggestion
from ihh_er.base.limits import MAX_LABELS
from ihh_er.base.text import fold, number_key
from ihh_er.schema.ranges import Ranges, span

Label = str | int | float | bool
Kind = Literal["categorical", "number", "normal", "lognormal"]

KINDS = get_args(Kind)
FEW = 20  # up to this many distinct whole numbers are labels: a score, a grade, a short code list
BLANK_NAME = "(blank)"  # of the blank state, in tables

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = (
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
)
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
            matches = codes.get(key(value), ())
            if len(matches) == 1:
                return next(iter(matches))
        return None


@dataclass(frozen=True)
class Column:
    """A named variable, and its states.

    A categorical column has a state for each label, and a label's code is its position. A number
    has a state for each of its `ranges`. In either, one last state may stand for a blank. A normal
    or lognormal column has no states. Methods that take `xp` run on NumPy or on jax.numpy.
    """

    name: str
    kind: Kind = "categorical"
    labels: tuple[Label, ...] = ()
    aliases: Mapping[Label, Sequence[Label]] = field(default_factory=dict, compare=False)
    ranges: Ranges | None = field(default=None, hash=False)  # a number's, once it is fitted
    has_blank_state: bool = False

    def __post_init__(self) -> None:
        if self.is_categorical and not 0 < len(self.labels) <= MAX_LABELS:
            raise InputError(
                f"Column {quoted(self.name)} has {counted(len(self.labels), 'label')}, and it "
                f"needs between 1 and {MAX_LABELS:,}. The spec's `groups` and `bins` merge labels."
            )
        if min(len(set(self.labels)), len(set(map(str, self.labels)))) < len(self.labels):
            raise InputError(f"Column {quoted(self.name)} has the same label twice. Remove one.")

    @property
    def is_categorical(self) -> bool:
        return self.kind == "categorical"

    @property
    def has_states(self) -> bool:
        return self.kind in ("categorical", "number")

    @property
    def recorded_states(self) -> int:
        """The number of states, apart from the blank one."""
        return self.ranges.size if self.ranges else len(self.labels)

    @property
    def states(self) -> int:
        return self.recorded_states + self.has_blank_state

    @property
    def is_discrete(self) -> bool:
        """Whether each state is a single label or value."""
        return self.is_categorical or bool(self.ranges and np.array_equal(*self.ranges.bounds))

    @cached_property
    def is_ordered(self) -> bool:
        """Whether its states hold numbers in rising order, as 2, "Level 2" and "[40, 50)" do."""
        matches = [re.search(r"(?:(?<!\w)-)?\d+(?:\.\d+)?", str(label)) for label in self.labels]
        numbers = [float(match[0]) for match in matches if match]
        return len(numbers) == len(matches) and all(a < b for a, b in itertools.pairwise(numbers))

    @cached_property
    def labels_as_ranges(self) -> Ranges | None:
        """A state for each label, if they are numbers in rising order."""
        if not self.labels or any(type(label) not in (int, float) for label in self.labels):
            return None
        values, states = np.array(self.labels, float), np.arange(len(self.labels))
        step = np.diff(values).min(initial=1)
        return Ranges(step, values, values, np.ones(len(values)), states) if step > 0 else None

    @cached_property
    def state_names(self) -> tuple[Label, ...]:
        names = self.labels
        if self.ranges:
            names = tuple(map(span, *self.ranges.bounds))
        return (*names, BLANK_NAME) if self.has_blank_state else names

    def to_states(self, values: Any, xp: Any = np) -> Any:
        """The state of each code or value. A blank is its own state, or else stays blank.

        An UNKNOWN cell has no state, so it is BLANK even where blanks are a state.
        """
        blank = self.recorded_states if self.has_blank_state else BLANK
        if self.ranges:
            states = xp.where(xp.isnan(values), blank, self.ranges.states(values, xp))
            return states.astype(np.int16)
        if not self.has_blank_state:
            return values
        return xp.where(values == BLANK, blank, xp.where(values == UNKNOWN, BLANK, values))

    def from_states(self, states: Any, uniform: Any = (), xp: Any = np) -> Any:
        """The code of each state or, for a number, a value that two uniform draws pick in it."""
        if self.ranges:
            recorded = xp.minimum(states, self.ranges.size - 1)
            values = self.ranges.values(recorded, uniform[0], uniform[1], xp)
            return xp.where(states == self.ranges.size, xp.nan, values)
        if not self.has_blank_state:
            return states
        return xp.where(states == len(self.labels), BLANK, states)

    def log_density(self, values: Any, xp: Any = np) -> Any:
        """log p(value | its state), which is 0 for a label or a blank."""
        if not self.ranges:
            return 0.0
        is_blank = xp.isnan(values)
        return xp.where(is_blank, 0, self.ranges.log_density(xp.where(is_blank, 0, values), xp))

    def covariate(self, states: Any, xp: Any = np) -> Any:
        """The value that a normal child is linear in. A number's is the mean of its state."""
        if not self.ranges:
            return states
        overall = np.average(self.ranges.means, weights=self.ranges.counts)
        return xp.asarray(np.append(self.ranges.means, overall))[states]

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
            f"{quoted(value)} is not one of its {counted(len(self.labels), 'label')}. "
            f"{suggestion(value, self.labels)}"
        )


def label_index(labels: Sequence[Label], name: str | None = None) -> pd.Index:
    """An index in which each label keeps its type."""
    mixed = len(set(map(type, labels))) > 1
    return pd.Index(labels, dtype=object if mixed else None, name=name)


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
    return tuple(sorted(labels, key=lambda label: (_padded(label), str(label))))


def _padded(label: Label) -> str:
    """With each number as long as the longest int64, so that the alphabet sorts it by value."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), fold(label))
