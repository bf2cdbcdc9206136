"""A variable's values as the states that a regression reads and gives."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from msgspec import Struct

from ihh_er.base.arrays import Array, Rows
from ihh_er.export.rules.terms import on_grid
from ihh_er.regression.features import Features
from ihh_er.schema.binning import MOST_STATES, ranges_of, tallied
from ihh_er.schema.column import Column
from ihh_er.schema.grid import decimal_step, fine_step
from ihh_er.schema.ranges import Ranges
from ihh_er.schema.spec import ColumnSpec

_MOST_CONTRASTS = 8  # labels; the rest are the reference, as in a regression that a person writes
_MOST_AS_LABELS = 12  # values of a number, which may be codes: a score, a grade or a month
# A label has a weight of its own against each feature of a child, if it is among the commonest or
# has enough rows. The others act through exceptions, and through what is typical for them.
_FEWEST_MARKS, _ROWS_PER_MARK = 32, 50
_MOST_LONE, _ROWS_PER_RUN = 0.1, 5  # a tenth of new rows would have a value that none has had


class Scale(Struct, frozen=True, eq=False, dict=True, omit_defaults=True):
    """A label, like each value of a short list of numbers, is a state by itself.

    Attributes:
        blanks: The rows that are blank. If there are any, that is one last state.
        features: Only a variable that a regression uses keeps them.
    """

    ranges: Ranges
    blanks: int
    is_label: bool
    features: Features | None = None

    @classmethod
    def of(cls, values: Array, labels: tuple[str, ...] = (), step: float = 0) -> Self:
        """Of a label's codes, or of numbers, which may be on a grid of `step`."""
        recorded = values[~np.isnan(values)]
        blanks = len(values) - len(recorded)
        ranges = _singles(*tallied(recorded), 1) if labels else ranges_for(recorded, step)
        column = Column("", "number", ranges=ranges, has_blank_state=blanks > 0)
        if labels or (_is_discrete(ranges) and ranges.size <= _MOST_AS_LABELS):
            # Their texts may show an order.
            names = [labels[int(code)] for code in ranges.low] if labels else ranges.low.tolist()
            column = replace(column, kind="categorical", labels=tuple(names), ranges=None)
        features = Features.of(column, np.append(ranges.counts, blanks)[: column.states])
        return cls(ranges, blanks, bool(labels), features)

    def as_parent(self) -> Self:
        """With indicators for fewer labels, since a fit's work grows with their square."""
        features = self.regressed
        marks = max(_FEWEST_MARKS, int(np.sum(features.counts >= _ROWS_PER_MARK)))
        is_curved = features.is_curved[: features.smooth.shape[1] + marks]
        features = replace(features, marked=features.marked[:marks], is_curved=is_curved)
        return type(self)(self.ranges, self.blanks, self.is_label, features)

    def to_keep(self, is_regressed: bool) -> Self:
        """Without what only fitting needs."""
        features = without_ranges(self.regressed) if is_regressed else None
        return type(self)(self.ranges, self.blanks, self.is_label, features)

    @property
    def regressed(self) -> Features:
        if self.features is None:
            raise ValueError("a regression uses a variable that has no features")
        return self.features

    @cached_property
    def counts(self) -> Array:
        """The rows in each state."""
        return np.append(self.ranges.counts, self.blanks) if self.blanks else self.ranges.counts

    @cached_property
    def _cuts(self) -> Array:
        low, high = self.ranges.bounds
        cuts = (high[:-1] + low[1:]) / 2
        return np.append(cuts, np.inf) if self.blanks else cuts  # NaN sorts after infinity

    def states(self, values: Array) -> Array:
        """The state that holds each value, or else the nearest."""
        return self._cuts.searchsorted(values, "right").astype(np.int16)

    @cached_property
    def _is_discrete(self) -> bool:
        return _is_discrete(self.ranges)

    def values(self, states: Array, rng: np.random.Generator) -> Array:
        """A value in each state."""
        if self._is_discrete:
            return self.ranges.low[states]
        return self.ranges.values(states, *rng.random((2, *states.shape)))

    @cached_property
    def contrasts(self) -> Array:
        """Shape (q, states), with mean 0 and sd 1: what an ordinary regression would have of it.

        That is a number's rank, or indicators of the common labels, and whether it is blank.
        """
        counts, shares = self.ranges.counts, self.counts / self.counts.sum()
        states, rows = np.arange(len(shares)), []
        if self.is_label:
            commonest = np.argsort(-counts, kind="stable")[1 : 1 + _MOST_CONTRASTS]
            rows += [states == state for state in commonest]
        elif len(counts) > 1:
            ranks = (counts.cumsum() - counts / 2) / counts.sum()
            rows.append(np.append(ranks, 0.5)[states])
        if self.blanks:
            rows.append(states == len(counts))
        contrasts = np.array(rows, float).reshape(-1, len(shares))
        contrasts -= (contrasts @ shares)[:, None]
        return (contrasts / np.sqrt(contrasts**2 @ shares)[:, None]).astype(np.float32)


def ranges_for(values: Array, step: float) -> Ranges:
    """Of recorded numbers. Where many are one of a kind, they are spread out rather than copied."""
    distinct, counts = tallied(values)
    step = step if step and np.array_equal(on_grid(distinct, step), distinct) else 0
    if len(distinct) > MOST_STATES:
        return ranges_of(distinct, ColumnSpec(step=step or None), counts)
    step = step or decimal_step(distinct, counts, 1) or fine_step(distinct)
    if np.sum(counts == 1) <= _MOST_LONE * len(values) or len(distinct) < 3:
        return _singles(distinct, counts, step)
    # Runs of a few rows each, which meet halfway between their values. A heap stays as it is.
    is_heap = counts >= _ROWS_PER_RUN
    is_cut = (np.diff((counts.cumsum() - 1) // _ROWS_PER_RUN) > 0) | is_heap[:-1] | is_heap[1:]
    ends = np.flatnonzero(is_cut)
    below, above = distinct[ends], distinct[ends + 1]
    halfway = np.maximum(on_grid((below + above) / 2 - step / 2, step, np.floor), below)
    high = np.where(is_heap[ends] | is_heap[ends + 1], below, halfway)
    low = np.where(is_heap[ends] | is_heap[ends + 1], above, on_grid(halfway + step, step))
    low, high = np.append(distinct[0], np.minimum(low, above)), np.append(high, distinct[-1])
    return Ranges(
        step, low, high, np.add.reduceat(counts, np.append(0, ends + 1)), np.arange(len(low))
    )


def _singles(distinct: Array, counts: Array, step: float) -> Ranges:
    return Ranges(step, distinct, distinct, counts, np.arange(len(distinct)))


def _is_discrete(ranges: Ranges) -> bool:
    return bool(np.array_equal(*ranges.bounds))


def without_ranges(features: Features) -> Features:
    """Only a search needs those."""
    return replace(features, ranges=None)


class Known:
    """Some rows' variables as conditionals read them, each worked out once."""

    def __init__(self, values: Rows, scales: Mapping[str, Scale], size: int) -> None:
        self._values, self.scales, self.size = values, scales, size
        self._whole: tuple[Known, Array] | None = None
        self._states: Rows = {}
        self._contrasts: Rows = {}

    def take(self, rows: Array) -> "Known":
        """The rows are in rising order."""
        if len(rows) == self.size:
            return self
        part = Known({}, self.scales, len(rows))
        part._whole = self, rows
        return part

    def states(self, name: str) -> Array:
        if name not in self._states:
            if self._whole:
                self._states[name] = self._whole[0].states(name).take(self._whole[1])
            else:
                self._states[name] = self.scales[name].states(self._values[name])
        return self._states[name]

    def contrasts(self, names: tuple[str, ...]) -> Array:
        """Shape (those of all the names, rows)."""
        for name in names:
            if name not in self._contrasts:
                self._contrasts[name] = self.scales[name].contrasts.take(self.states(name), 1)
        return np.concatenate([self._contrasts[name] for name in names])

    def forget(self, name: str) -> None:
        self._states.pop(name, None)
        self._contrasts.pop(name, None)
