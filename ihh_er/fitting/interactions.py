"""Finding interactions among a regression's parents, by growing trees on its residuals.

Each node of a tree is a rule, as in RuleFit (Friedman and Popescu 2008). A split is kept if its
Bayes factor beats the number of splits that were tried. Trees also start from single conditions,
since the first split of a pure interaction gains nothing by itself.
"""

import heapq
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ihh_er.base.arrays import Array
from ihh_er.families.design import Design, Rule
from ihh_er.families.features import Features
from ihh_er.fitting.evidence import evidence

_MOST_RULES = 60  # in one round
_FEWEST_ROWS = 20  # on each side of a split
_MOST_CUTS, _MOST_SEED_LABELS = 24, 4


class Residuals(NamedTuple):
    """For each group of rows, in directions of the child's features that are uncorrelated."""

    sums: Array  # (groups, p): observed less expected
    variances: Array  # (groups, p)
    rows: Array  # (groups,)


class _Region(NamedTuple):
    allowed: dict[int, Array]  # for each parent that it restricts, a mask over its states
    members: Array  # the positions of its groups

    def rule(self) -> Rule:
        masks = sorted(self.allowed.items())
        return tuple((parent, tuple(np.flatnonzero(mask).tolist())) for parent, mask in masks)


class _Grower:
    def __init__(
        self, design: Design, groups: Sequence[Array], residuals: Residuals, sd: float
    ) -> None:
        self._groups, self._sd, self._p = groups, sd, residuals.sums.shape[1]
        self._totals = np.column_stack(residuals).astype(np.float32)
        sides = [_sides(features) for features in design.sources]
        self.splits = [(parent, side) for parent, own in enumerate(sides) for side in own]
        starts = np.cumsum([0, *(own.shape[1] for own in sides)])
        self._slots = (np.column_stack(groups) + starts[:-1]).astype(np.int32)
        self._sides = sparse.block_diag(list(map(sparse.csr_array, sides)), "csr", np.float32)

    def _evidence(self, totals: Array) -> Array:
        return evidence(totals[..., : self._p], totals[..., self._p : -1])

    def best_split(self, region: _Region) -> tuple[float, int]:
        """Its log Bayes factor and its position in `splits`."""
        slots, totals = self._slots[region.members], self._totals[region.members]
        ends = np.arange(0, slots.size + 1, slots.shape[1], dtype=np.int32)
        shape = self._sides.shape[1], len(slots)
        in_state = sparse.csc_array((np.ones(slots.size, np.float32), slots.ravel(), ends), shape)
        whole, left = totals.sum(0), self._sides @ (in_state @ totals)
        right = whole - left
        np.maximum(right[:, self._p :], 0, out=right[:, self._p :])
        gains = self._evidence(left) + self._evidence(right) - max(self._evidence(whole), 0)
        gains[np.minimum(left[:, -1], right[:, -1]) < _FEWEST_ROWS] = -np.inf
        return float(gains.max()), int(gains.argmax())

    def narrowed(self, region: _Region, parent: int, side: Array) -> _Region:
        allowed = region.allowed | {parent: region.allowed.get(parent, True) & side}
        return _Region(allowed, region.members[side[self._groups[parent][region.members]]])

    def absorb(self, region: _Region) -> None:
        """Takes one Newton step on the region's effect, so that no later split finds it again."""
        variances = self._totals[region.members, self._p : -1]
        sums = self._totals[region.members, : self._p].sum(0)
        self._totals[region.members, : self._p] -= (
            variances * sums / (variances.sum(0) + self._sd**-2)
        )


def find_rules(
    design: Design, groups: Sequence[Array], residuals: Residuals, prior_sd: float
) -> list[Rule]:
    """New rules, best first. `groups` has each parent's state in each group."""
    grower = _Grower(design, groups, residuals, prior_sd)
    if not grower.splits:
        return []
    everything = _Region({}, np.arange(len(residuals.rows)))
    seeds = [everything] + [
        grower.narrowed(everything, parent, side)
        for parent, features in enumerate(design.sources)
        for side in _seeds(features)
    ]
    threshold, tiebreak = np.log(len(grower.splits) * len(seeds)), itertools.count()
    queue: list[tuple[float, int, _Region]] = []

    def offer(region: _Region) -> None:
        if len(region.members) > 1 and (gain := grower.best_split(region)[0]) > threshold:
            heapq.heappush(queue, (-gain, next(tiebreak), region))

    for seed in seeds:
        offer(seed)
    found: dict[Rule, None] = {}
    while queue and len(found) < _MOST_RULES:
        region = heapq.heappop(queue)[2]
        gain, split = grower.best_split(
            region
        )  # the splits since it was offered may have used it up
        if gain <= threshold:
            continue
        if queue and gain < -queue[0][0]:
            heapq.heappush(queue, (-gain, next(tiebreak), region))
            continue
        parent, side = grower.splits[split]
        halves = [grower.narrowed(region, parent, own) for own in (side, ~side)]
        for half in halves:
            grower.absorb(half)
            found[half.rule()] = None
        for half in halves:
            offer(half)
    return [rule for rule in found if rule not in design.rules]


def _sides(features: Features) -> Array:
    """Shape (splits, states): the states on one side of each way to split a parent."""
    states = np.arange(len(features.counts))
    singles = features.marked[:_MOST_CUTS, None] == states
    if not features.smooth.shape[1]:
        return singles
    cuts = _cuts(features, (np.arange(_MOST_CUTS) + 0.5) / _MOST_CUTS)
    return np.vstack([singles, states <= cuts[:, None]])


def _seeds(features: Features) -> Iterator[Array]:
    """The conditions to start trees from: common labels, or a number's low and high thirds."""
    states = np.arange(len(features.counts))
    if len(states) == 2:
        yield from (states == 0, states == 1)
    elif features.smooth.shape[1]:
        low, high = _cuts(features, np.array([1 / 3, 2 / 3]))[[0, -1]]
        yield from (states <= low, states > high)
    else:
        yield from features.marked[:_MOST_SEED_LABELS, None] == states


def _cuts(features: Features, levels: Array) -> Array:
    return np.unique(np.searchsorted(features.counts.cumsum(), levels * features.counts.sum()))
