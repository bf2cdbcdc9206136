"""The feature map of a column's states, which a regression reads for its child and its parents."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from ihh_er.base.arrays import Array, ArrayValue, distinct, rounded
from ihh_er.base.cases import CaseSource
from ihh_er.schema.column import Column
from ihh_er.schema.ranges import Ranges

# Bounds on the work of a fit, which grows with the square of the features on each side.
_MOST_INDICATORS, MOST_AS_CHILD, _MOST_BUMPS, _MOST_HEAPS = 200, 64, 16, 12
_MOST_CONTRASTS, _RUNS_OF_NUMBER = 3, 16  # the same for a screen of all columns
# These were set on the development tables of docs/performance.md.
_CURVED_SD = 0.3  # where the prior of a curve starts, as against a trend's
_HEAP_SHARE = 0.03  # of the rows, for one value of a number to get an indicator
_FEWEST_ORDERED = 4  # labels that are numbers; with three, a trend leaves only one contrast


class StateClasses(NamedTuple):
    """A column's states, with those that have the same features as one. The last is for BLANK.

    Attributes:
        matrix: Shape (classes, features), with each feature times its usual sd.
        nonzeros: Of `matrix`, by feature: the values, their classes, and how many each has.
    """

    of_state: Array
    matrix: Array
    nonzeros: tuple[Array, Array, Array]


@dataclass(frozen=True, eq=False)
class Features(ArrayValue):
    """Functions of the state, followed by indicators of single states.

    Attributes:
        counts: Shape (states,). The rows in each state.
        smooth: Shape (states, functions).
        marked: The states that have an indicator, commonest first.
        is_curved: For each feature, whether it only refines a trend, and so is shrunk more.
        ranges: The values in each state, if they are numbers. Only a search needs them.
    """

    counts: Array
    smooth: Array
    marked: Array
    is_curved: Array
    ranges: Ranges | None = field(default=None, compare=False)

    @classmethod
    def of(cls, column: Column, counts: Array) -> Self:
        counts, recorded = counts.astype(float), column.recorded_states
        blank = list(range(recorded, column.states))
        commonest = np.argsort(-counts[:recorded], kind="stable").tolist()
        trends: list[Array] = []
        curves: list[Array] = []
        if column.states <= 2:
            marked = list(range(1, column.states)) or [0]
        elif column.ranges:
            trends, curves = _of_a_number(column.ranges, counts[:recorded])
            marked = blank + _heaps(column.ranges, counts[:recorded], commonest)
        else:
            marked = blank + commonest[:_MOST_INDICATORS]
            if column.is_ordered and recorded >= _FEWEST_ORDERED:
                trends = [_trend_of_labels(counts[:recorded])]
        smooth = np.zeros((column.states, len(trends + curves)))
        smooth[:recorded] = np.reshape(trends + curves, (-1, recorded)).T
        is_curved = [False] * len(trends) + [True] * len(curves)
        is_curved += [bool(trends) and state not in blank for state in marked]
        ranges = column.ranges or column.labels_as_ranges
        return cls(counts, rounded(smooth), np.array(marked, int), np.array(is_curved), ranges)

    @property
    def states(self) -> int:
        return len(self.counts)

    @property
    def size(self) -> int:
        """The number of features."""
        return len(self.is_curved)

    @property
    def unmarked(self) -> Array:
        """The labels that are too rare to have an indicator."""
        has_all = len(self.marked) < _MOST_INDICATORS
        return np.zeros(0, int) if has_all else np.setdiff1d(np.arange(self.states), self.marked)

    @cached_property
    def matrix(self) -> Array:
        """Shape (states, features)."""
        return np.hstack([self.smooth, np.arange(self.states)[:, None] == self.marked])

    @property
    def as_child(self) -> Array:
        """φ: the first columns of `matrix`, which are the ones that parents act on."""
        return self.matrix[:, :MOST_AS_CHILD]

    @cached_property
    def usual_sd(self) -> Array:
        """Each feature's factor in the prior sd of a weight, before the data rescales that."""
        return np.where(self.is_curved, _CURVED_SD, 1.0)

    @cached_property
    def classes(self) -> StateClasses:
        mark = np.zeros(self.states, int)
        mark[self.marked] = 1 + np.arange(len(self.marked))
        of_state = distinct({"mark": mark, "trend": self.smooth[:, :1].sum(1)})[1]
        matrix = np.zeros((of_state.max() + 2, self.size))
        matrix[of_state] = self.matrix * self.usual_sd
        is_set = matrix.T != 0
        nonzeros = matrix.T[is_set], is_set.nonzero()[1], is_set.sum(1)
        return StateClasses(np.append(of_state, len(matrix) - 1).astype(np.int16), matrix, nonzeros)

    @cached_property
    def contrasts(self) -> Array:
        """Shape (states, q), centred: a number's normal score, or the commonest labels' marks."""
        contrasts = self.matrix[:, : 1 if self.smooth.size else _MOST_CONTRASTS]
        return contrasts - self.counts @ contrasts / max(self.counts.sum(), 1)

    @cached_property
    def runs(self) -> Array:
        """Each state's run of neighbours, if it is a number's. A blank has a run of its own."""
        states = np.arange(self.states, dtype=np.int32)
        if not self.ranges:
            return states
        recorded = self.ranges.size
        run = np.minimum(states, recorded - 1) // math.ceil(recorded / _RUNS_OF_NUMBER)
        return run + (states >= recorded)

    @cached_property
    def sorts(self) -> Array:
        """For each feature, one of 0 to 3: straight or curved, and smooth or an indicator."""
        return self.is_curved + 2 * (np.arange(self.size) >= self.smooth.shape[1])

    def with_rare_labels(self, move: Array, states: int) -> Self:
        """With more labels that have no indicator. `move` says where each old state now is."""
        before = np.maximum(np.searchsorted(move, np.arange(states), "right") - 1, 0)
        counts = widened(self.counts, move, states, 0)
        return replace(self, counts=counts, smooth=self.smooth[before], marked=move[self.marked])

    def saved(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("counts", "smooth", "marked", "is_curved")}

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> Self:
        counts, smooth = np.array(saved["counts"], float), np.array(saved["smooth"], float)
        marked, is_curved = np.array(saved["marked"], int), np.array(saved["is_curved"], bool)
        if smooth.ndim != 2 or is_curved.shape != (smooth.shape[1] + len(marked),):
            raise ValueError("the features of a column differ in number")
        return cls(counts, smooth, marked, is_curved)


def widened(values: Array, move: Array, states: int, fill: object) -> Array:
    """A value for each state, from those of the old states and where each of them now is."""
    wider = np.full(states, fill, values.dtype)
    wider[move] = values
    return wider


def features_of(columns: Mapping[str, Column], source: CaseSource) -> dict[str, Features]:
    """Those of each column that has states, from the rows in which it is known."""
    return {
        name: Features.of(column, source.complete([name]).counts([name], [column.states]))
        for name, column in columns.items()
        if column.has_states
    }


def _shares(counts: Array) -> Array:
    """Above 0, so that a state with no rows still has a finite normal score."""
    return (counts + 1e-3) / (counts + 1e-3).sum()


def _normal_scores(counts: Array) -> Array:
    """The standard normal quantile at the middle of each state."""
    shares = _shares(counts)
    return ndtri(shares.cumsum() - shares / 2)


def _trend_of_labels(counts: Array) -> Array:
    """Normal scores. A long list has one for each run of labels, which are then fitted as one."""
    shares, runs = _shares(counts), np.arange(len(counts))
    if len(counts) > _MOST_INDICATORS:
        runs = ((shares.cumsum() - shares / 2) * MOST_AS_CHILD).astype(int)
    return _normal_scores(np.bincount(runs, counts))[runs]


def _of_a_number(ranges: Ranges, counts: Array) -> tuple[list[Array], list[Array]]:
    """The trends and the curves, each centred."""
    shares, z = _shares(counts), _normal_scores(counts)
    # The value itself makes a regression keep each group's mean. Scaling it by its reach keeps
    # a plausible coefficient from sending a group of a few rows to the furthest outlier.
    value = ranges.means - shares @ ranges.means
    value /= max(np.sqrt(shares @ value**2), np.abs(value).max() / 4) or 1
    # As with a histogram's bins, the best number of bumps grows with the cube root of the rows.
    bumps = int(np.clip(counts.sum() ** (1 / 3) / 2, 3, min(_MOST_BUMPS, max(len(counts) // 2, 3))))
    rank = shares.cumsum() - shares / 2
    centres = (np.arange(bumps) + 0.5) / bumps
    curves = [z**2 / 2, *np.exp(-(((rank - centres[:, None]) * bumps) ** 2))]
    curves += [is_round.astype(float) for is_round in _round_values(ranges, counts)]
    return [z - shares @ z, value], [curve - shares @ curve for curve in curves]


def _round_values(ranges: Ranges, counts: Array) -> list[Array]:
    """Which states are single multiples of 2, 5 or 10 steps, if those have a quarter too many."""
    low, high = ranges.bounds
    masks = []
    for multiple in (2, 5, 10):
        is_round = (low == high) & (np.round(low / ranges.step) % multiple == 0)
        typical = np.sort(counts[is_round])[:-1].sum()  # one common value is not rounding
        if typical > 1.25 * counts.sum() / multiple and not is_round.all():
            masks.append(is_round)
    return masks


def _heaps(ranges: Ranges, counts: Array, commonest: list[int]) -> list[int]:
    """The states that are one common value, such as 0 or 100, which stands out from a neighbour.

    It must have half as many rows again, by three standard errors.
    """
    low, high = ranges.bounds
    density = np.pad(counts / ((high - low) / ranges.step + 1), 1)
    stands_out = counts > 1.5 * np.minimum(density[:-2], density[2:]) + 3 * np.sqrt(counts)
    is_heap = (low == high) & (counts >= _HEAP_SHARE * counts.sum()) & stands_out
    return [state for state in commonest if is_heap[state]][:_MOST_HEAPS]
