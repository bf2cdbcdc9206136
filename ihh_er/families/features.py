"""The feature map of a column's states, which a regression reads for its child and its parents."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from ihh_er.base.arrays import Array, Value, rounded
from ihh_er.schema.column import Column
from ihh_er.schema.ranges import Ranges

_MOST_INDICATORS = 200  # the rarer labels share one effect
_MOST_AS_CHILD = 64  # features; the work of a fit grows with their square
_CURVED_SD = 0.3
_MOST_BUMPS = 16
_MOST_HEAVY, _HEAVY_SHARE = 12, 0.03
_FEWEST_ORDERED = 4  # labels that are numbers, for a trend along them to be worth a feature


@dataclass(frozen=True, eq=False)
class Features(Value):
    """Functions of the state, followed by indicators of single states.

    Attributes:
        counts: Shape (states,). The rows in each state.
        smooth: Shape (states, functions).
        marked: The states that have an indicator, commonest first.
        is_curved: For each feature, whether it only refines a trend, and so is shrunk more.
    """

    counts: Array
    smooth: Array
    marked: Array
    is_curved: Array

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
            marked = blank + _heavy(column.ranges, counts[:recorded], commonest)
        else:
            marked = blank + commonest[:_MOST_INDICATORS]
            if column.is_ordered and recorded >= _FEWEST_ORDERED:
                trends = [_normal_scores(counts[:recorded])]
        smooth = np.zeros((column.states, len(trends + curves)))
        smooth[:recorded] = np.reshape(trends + curves, (-1, recorded)).T
        is_curved = [False] * len(trends) + [True] * len(curves)
        is_curved += [bool(trends) and state not in blank for state in marked]
        return cls(counts, rounded(smooth), np.array(marked, int), np.array(is_curved))

    @cached_property
    def matrix(self) -> Array:
        """Shape (states, features)."""
        return np.hstack([self.smooth, np.arange(len(self.counts))[:, None] == self.marked])

    @property
    def as_child(self) -> Array:
        """The first columns of `matrix`, which are the ones that parents act on."""
        return self.matrix[:, :_MOST_AS_CHILD]

    @property
    def usual_sd(self) -> Array:
        """Each feature's factor in the prior sd of a weight, before the data rescales that."""
        return np.where(self.is_curved, _CURVED_SD, 1.0)

    def saved(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("counts", "smooth", "marked", "is_curved")}

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> Self:
        counts, smooth = np.array(saved["counts"], float), np.array(saved["smooth"], float)
        marked, is_curved = np.array(saved["marked"], int), np.array(saved["is_curved"], bool)
        if smooth.ndim != 2 or is_curved.shape != (smooth.shape[1] + len(marked),):
            raise ValueError("the features of a column differ in number")
        return cls(counts, smooth, marked, is_curved)


def _normal_scores(counts: Array) -> Array:
    """The standard normal quantile at the middle of each state."""
    counts = counts + 1e-3
    return ndtri((counts.cumsum() - counts / 2) / counts.sum())


def _of_a_number(ranges: Ranges, counts: Array) -> tuple[list[Array], list[Array]]:
    """The trends and the curves, each centred."""
    share = (counts + 1e-3) / (counts + 1e-3).sum()
    z = _normal_scores(counts)
    # The value itself makes a regression keep each group's mean. Scaling it by its reach keeps
    # a plausible coefficient from sending a group of a few rows to the furthest outlier.
    value = ranges.means - share @ ranges.means
    value /= max(np.sqrt(share @ value**2), np.abs(value).max() / 4) or 1
    bumps = int(np.clip(counts.sum() ** (1 / 3) / 2, 3, min(_MOST_BUMPS, max(len(counts) // 2, 3))))
    rank = share.cumsum() - share / 2
    centres = (np.arange(bumps) + 0.5) / bumps
    curves = [z**2 / 2, *np.exp(-(((rank - centres[:, None]) * bumps) ** 2))]
    curves += [own.astype(float) for own in _round_values(ranges, counts)]
    return [z - share @ z, value], [curve - share @ curve for curve in curves]


def _round_values(ranges: Ranges, counts: Array) -> list[Array]:
    """Which states are single multiples of 2, 5 or 10 steps, where rows heap on those."""
    low, high = ranges.bounds
    found = []
    for multiple in (2, 5, 10):
        is_round = (low == high) & (np.round(low / ranges.step) % multiple == 0)
        typical = np.sort(counts[is_round])[:-1].sum()  # one heavy value is not heaping
        if typical > 1.25 * counts.sum() / multiple and not is_round.all():
            found.append(is_round)
    return found


def _heavy(ranges: Ranges, counts: Array, commonest: list[int]) -> list[int]:
    """The states that are one common value which stands out from a neighbour, such as 0 or 100."""
    low, high = ranges.bounds
    density = np.pad(counts / ((high - low) / ranges.step + 1), 1)
    stands_out = counts > 1.5 * np.minimum(density[:-2], density[2:]) + 3 * np.sqrt(counts)
    is_heavy = (low == high) & (counts >= _HEAVY_SHARE * counts.sum()) & stands_out
    return [state for state in commonest if is_heavy[state]][:_MOST_HEAVY]
