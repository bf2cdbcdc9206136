"""The features whose products a release measures: uncorrelated contrasts of a column's states."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ihh_er.base.arrays import Array, rounded
from ihh_er.regression.features import Features
from ihh_er.schema.column import Column

LARGEST = 63  # of a contrast's integers, which are then within 1% of its full range
_MOST_CURVES, _MOST_LABELS = 8, 60  # tuned; a column's cost grows with its contrasts
_RAREST = 0.001  # tuned: the share of rows that a label needs for a contrast of its own
_HEAP = 0.05  # tuned: the same for one value of a number
_ALONE = 0.3  # tuned: the smoothness of such a contrast, in an ordered column
_FEWEST_ORDERED = 5  # labels; fewer are told apart as cheaply one by one
_FURTHEST = 3.2  # normal score, which 1 row in 700 passes; a larger one would have its rows clipped
_NEW_VARIANCE = 1e-3  # the share of a curve that earlier ones must leave, or it is rounding error


@dataclass(frozen=True, eq=False)
class Contrasts:
    """Functions of the state with a mean of 0, the broadest first.

    Attributes:
        shares: Shape (states,). Of the rows.
        integers: Shape (states, contrasts).
        smoothness: For each, the share of a link that is expected of it: 1/k for the kth curve.
        rest_smoothness: The same for the rest, which is what no contrast tells apart.
        zeros: Each has a row for each state, which marks what the spec never lets it occur with.
    """

    shares: Array
    integers: Array
    smoothness: Array
    rest_smoothness: float
    zeros: Sequence[Array]

    @cached_property
    def sd(self) -> Array:
        return np.sqrt(self.shares @ self.integers**2)

    @cached_property
    def standard(self) -> Array:
        """With a variance of 1, so that the mean product of two is their correlation."""
        return self.integers / self.sd

    @cached_property
    def breadth(self) -> Array:
        """The mean absolute value: near 1 if it splits all rows, and 2√p for a label of share p."""
        return self.shares @ np.abs(self.standard)

    @property
    def rest_breadth(self) -> float:
        """That of a typical state that the contrasts do not tell from the others."""
        shares = self.shares[~self.resolved]
        return 2 * math.sqrt(np.average(shares, weights=shares) if len(shares) else _RAREST)

    @cached_property
    def groups(self) -> tuple[Array, Array]:
        """A state of each group with equal contrasts and zeros, and each state's group."""
        traits = np.hstack([self.integers, *self.zeros])
        return np.unique(traits, return_index=True, return_inverse=True, axis=0)[1:]

    @property
    def resolved(self) -> Array:
        """Whether the contrasts can tell each state from the others: half of its variance."""
        return self.shares * (self.standard**2).sum(1) >= (1 - self.shares) / 2

    def features(self, rows: float) -> Features:
        """As a regression reads them."""
        counts = rounded(self.shares * rows)
        return Features(counts, rounded(self.standard), np.zeros(0, int), self.smoothness < 1)


class _Contrast(NamedTuple):
    values: Array  # for each state
    smoothness: float = 1.0


def contrasts_of(column: Column, counts: Array, least: float, zeros: Sequence[Array]) -> Contrasts:
    """Blank against recorded; then curves along a number, or each label against the rarer ones.

    A contrast that sets apart fewer than `least` rows is left out.
    """
    shares, least_share = counts / counts.sum(), max(least / counts.sum(), _RAREST)
    contrasts = _among_recorded(column, shares[: column.recorded_states], least_share)
    if column.has_blank_state:
        is_blank = np.arange(len(shares)) == column.recorded_states
        padded = [_Contrast(np.append(values, 0), smoothness) for values, smoothness in contrasts]
        contrasts = [_Contrast(is_blank - shares[-1]), *padded]
    values, smoothness = zip(*contrasts or [_Contrast(np.ones(len(shares)))], strict=True)
    matrix = np.transpose(values) / np.abs(values).max(1)
    is_useful = shares @ matrix**2 > least_share / 2
    is_useful[0] = True
    integers = np.round(LARGEST * matrix[:, is_useful]).astype(np.int64)
    return Contrasts(
        shares, integers, np.array(smoothness)[is_useful], _ALONE if column.ranges else 1, zeros
    )


def _among_recorded(column: Column, shares: Array, least: float) -> list[_Contrast]:
    if column.ranges:
        is_heap = np.equal(*column.ranges.bounds) & (shares > _HEAP)
        return _curves(shares / shares.sum(), np.flatnonzero(is_heap))
    if column.is_ordered and _FEWEST_ORDERED <= len(shares) <= _MOST_LABELS:
        return _curves(shares / shares.sum(), np.flatnonzero(shares > least))
    return _against_rarer(shares, least)


def _against_rarer(shares: Array, least: float) -> list[_Contrast]:
    """Helmert contrasts, weighted by the shares. The labels that get none act as one."""
    order, contrasts = np.argsort(-shares, kind="stable"), []
    for rank, label in enumerate(order[:-1][:_MOST_LABELS]):
        values, rarer = np.zeros(len(shares)), order[rank + 1 :]
        values[label], values[rarer] = shares[rarer].sum(), -shares[label]
        if shares[label] > least or rank == 0:
            contrasts.append(_Contrast(values))
    return contrasts


def _curves(shares: Array, alone: Array) -> list[_Contrast]:
    """The contrasts of ordered states.

    They are the normal score, cosines of the rank, and an indicator for each state in `alone`, made
    orthogonal in that order.
    """
    rank, states = shares.cumsum() - shares / 2, np.arange(len(shares))
    along = (rank + (states + 0.5) / len(shares)) / 2
    candidates = [
        _Contrast(np.clip(ndtri(rank), -_FURTHEST, _FURTHEST)),
        *(_Contrast(np.cos(np.pi * k * along), 1 / k) for k in range(2, _MOST_CURVES + 1)),
        *(_Contrast(1.0 * (states == i), _ALONE) for i in alone[np.argsort(-shares[alone])]),
    ]
    curves = [_Contrast(np.ones(len(shares)))]
    for values, smoothness in candidates:
        basis = np.array([curve.values for curve in curves])
        residual = values - (basis @ (shares * values)) @ basis
        variance = shares @ residual**2
        if variance > _NEW_VARIANCE * (shares @ values**2) + 1e-12:
            curves.append(_Contrast(residual / np.sqrt(variance), smoothness))
    return curves[1:]
