"""Questions of the kinds that a clinician asks, each put to a model and to the raw rows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from scipy import stats

import ihh_er as ihh

FEWEST = 10  # rows in a group, in each half
_RARE, _TAIL, _SKEWED = 0.02, 0.02, 1.0


class Interval(NamedTuple):
    value: float
    lower: float
    upper: float

    def __sub__(self, other: "Interval") -> "Interval":
        """That of the difference of two independent estimates (MOVER: Zou and Donner 2008)."""
        value = self.value - other.value
        below = np.hypot(self.value - self.lower, other.upper - other.value)
        above = np.hypot(self.upper - self.value, other.value - other.lower)
        return Interval(value, value - below, value + above)

    def __str__(self) -> str:
        return f"{self.value:.3g} ({self.lower:.3g} to {self.upper:.3g})"

    @property
    def width(self) -> float:
        return self.upper - self.lower

    @property
    def distance(self) -> float:
        """From 0, where 1 is the end of the interval."""
        reach = self.value - self.lower if self.value > 0 else self.upper - self.value
        return abs(self.value) / max(reach, 1e-12)


class Event(NamedTuple):
    """A column has a label, or is "<" or ">=" a number. With neither, it stands for its mean."""

    column: str
    value: object = None
    side: str = ""

    def __str__(self) -> str:
        if self.value is None:
            return f"the mean of {self.column}"
        return f"{self.column} {self.side or '='} {self.value}"

    def holds(self, rows: pd.DataFrame) -> pd.Series:
        values = rows[self.column]
        return {"": values.eq, "<": values.lt, ">=": values.ge}[self.side](self.value)

    @property
    def evidence(self) -> object:
        return f"{self.side}{self.value}" if self.side else self.value

    @property
    def bins(self) -> dict[str, list[object]]:
        return {self.column: [-np.inf, self.value, np.inf]} if self.side else {}


class Question(NamedTuple):
    """With `groups`, the outcome among the first less that among the second."""

    kind: str
    outcome: Event
    given: Sequence[Event]
    groups: Sequence[Event] = ()

    def __str__(self) -> str:
        contrast = f", for {' less '.join(map(str, self.groups))}" if self.groups else ""
        return f"{self.outcome}, given {' and '.join(map(str, self.given))}{contrast}"

    def _outcomes(self, rows: pd.DataFrame) -> list[pd.Series]:
        """In each group."""
        among = rows[self.outcome.column].notna()
        for event in self.given:
            among &= event.holds(rows)
        is_mean = self.outcome.value is None
        outcomes = rows[self.outcome.column] if is_mean else self.outcome.holds(rows)
        return [outcomes[among & x.holds(rows)] for x in self.groups] or [outcomes[among]]

    def can_be_counted(self, rows: pd.DataFrame, fewest: int = FEWEST) -> bool:
        is_mean = self.outcome.value is None
        return all(
            len(x) >= fewest and (x.nunique() > 1 or not is_mean) for x in self._outcomes(rows)
        )

    def of_rows(self, rows: pd.DataFrame) -> Interval:
        """Wilson's interval for a share, and Student's for a mean."""
        first, *others = map(_counted, self._outcomes(rows))
        return first - others[0] if others else first

    def of_model(self, net: ihh.Network) -> Interval:
        outcome, given = self.outcome, {x.column: x.evidence for x in self.given}
        if not self.groups:
            median = [0.5] if outcome.value is None else None  # which makes numbers of labels
            answer = ihh.query(net, outcome.column, given, quantiles=median, bins=outcome.bins)
            return Interval(*self._row(answer))
        group, reference = self.groups
        against = None if group.side else reference.value
        bins = outcome.bins | group.bins
        answer = ihh.compare(net, outcome.column, group.column, against, given, bins)
        label = answer.index[0][0] if group.side else group.value
        return Interval(*self._row(answer.xs("difference", level=-1).loc[label]))

    def _row(self, answer: pd.DataFrame) -> pd.Series:
        if self.outcome.side:
            return answer.iloc[int(self.outcome.side == ">=")]
        return answer.loc["mean" if self.outcome.value is None else self.outcome.value]


def _counted(outcomes: pd.Series) -> Interval:
    n, mean = len(outcomes), outcomes.mean()
    if outcomes.dtype == bool:
        return Interval(mean, *stats.binomtest(outcomes.sum(), n).proportion_ci(method="wilson"))
    return Interval(mean, *stats.t(n - 1, mean, outcomes.sem()).interval(0.95))


def _usual(values: pd.Series, rng: np.random.Generator) -> Event:
    """A random row's label or, for numbers, all values from its up or all those below."""
    value = values.dropna().sample(random_state=rng).item()
    if not is_numeric_dtype(values):
        return Event(values.name, value)
    return Event(values.name, *_cut(values, value, rng.choice(["<", ">="])))


def _cut(values: pd.Series, value: float, side: str) -> tuple[float, str]:
    """Never at the least value, which has nothing below it."""
    return max(value, values[values > values.min()].min()), str(side)


def _rare_labels(values: pd.Series) -> list[Event]:
    counts = values.value_counts()
    rare = counts.index[counts.between(FEWEST, max(_RARE * len(values), 2 * FEWEST))]
    return [] if is_numeric_dtype(values) else [Event(values.name, label) for label in rare]


def _tails(values: pd.Series, side: str) -> list[Event]:
    if not is_numeric_dtype(values):
        return []
    ranked = np.sort(values.dropna())
    rows = min(max(int(_TAIL * len(ranked)), 2 * FEWEST), len(ranked) // 4)
    tail = Event(values.name, *_cut(values, ranked[rows if side == "<" else -rows], side))
    return [tail] if tail.holds(values.to_frame()).sum() <= 2 * rows else []


def questions_on(
    rows: pd.DataFrame, target: str, others: Sequence[str], rng: np.random.Generator
) -> Iterator[Question]:
    """Some of each kind that these columns allow. Each column is looked at alone."""

    def usual(most: int, but: str = "") -> list[Event]:
        names = rng.permutation([name for name in others if name != but])[:most]
        return [_usual(rows[name], rng) for name in names]

    def some(events: Sequence[Event]) -> list[Event]:
        return [events[i] for i in rng.permutation(len(events))[:2]]

    for _ in range(2):
        for most, kind in enumerate(("One condition", "Two conditions", "Three conditions"), 1):
            yield Question(kind, _usual(rows[target], rng), usual(most))
        group, given = usual(2)
        rest = rows[group.column][~group.holds(rows)].dropna()
        pair = [group._replace(side=">="), group._replace(side="<")]
        if not group.side:
            pair = [group, _usual(rest, rng)]
        yield Question("Contrast in a subgroup", _usual(rows[target], rng), [given], pair)
        if is_numeric_dtype(rows[target]) and abs(rows[target].skew()) > _SKEWED:
            yield from (Question("Skewed mean", Event(target), usual(most)) for most in (1, 2))
    for kind, find in (
        ("Rare label", _rare_labels),
        ("Lower tail", lambda values: _tails(values, "<")),
        ("Upper tail", lambda values: _tails(values, ">=")),
    ):
        for event in some([event for name in others for event in find(rows[name])]):
            yield Question(kind, _usual(rows[target], rng), [event])
        for event in some(find(rows[target])):
            yield Question(kind, event, usual(1))


def random_question(
    net: ihh.Network, table: pd.DataFrame, part: pd.Index, rng: np.random.Generator
) -> tuple[bool, float, float] | None:
    """For a model of a part of a table, whose whole stands for the truth.

    Gives whether the interval covers, its width, and that from the part's raw counts.
    """
    outcome, given = (_usual(table[x], rng) for x in rng.choice(list(net.columns), 2, False))
    question, rows = Question("", outcome, [given]), table.loc[part]
    varies = 0 < outcome.holds(rows).sum() < rows[outcome.column].count()
    if not (varies and question.can_be_counted(rows, 2 * FEWEST)):
        return None
    answer, truth = question.of_model(net), question.of_rows(table).value
    return answer.lower <= truth <= answer.upper, answer.width, question.of_rows(rows).width
