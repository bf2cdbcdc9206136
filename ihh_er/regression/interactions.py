"""Finding interactions among a regression's parents, by growing trees on its residuals.

Each node of a tree is a rule, as in RuleFit (Friedman and Popescu 2008). A split is accepted if its
Bayes factor beats the number of splits that were tried. Trees also start from single conditions,
since the first split of a pure interaction gains nothing by itself.
"""

import heapq
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ihh_er.base.arrays import Array
from ihh_er.regression.bayes_factors import log_bayes_factor
from ihh_er.regression.design import Rule
from ihh_er.regression.features import Features
from ihh_er.regression.fit import RULE_SD, Fit
from ihh_er.regression.likelihood import uncorrelated

_FEWEST_ROWS = 20  # on each side of a split, so that a score is about normal
_MOST_RULES, _MOST_CUTS, _MOST_SEED_LABELS = 60, 24, 4  # bounds on the work of one round


class _Region(NamedTuple):
    allowed: dict[int, Array]  # for each source that it restricts, a mask over its states
    groups: Array  # the positions of those that are in it

    def rule(self) -> Rule:
        masks = sorted(self.allowed.items())
        return tuple((source, tuple(np.flatnonzero(mask).tolist())) for source, mask in masks)


class _Grower:
    """Holds each group's residuals, their variances and its rows, side by side."""

    def __init__(self, fit: Fit) -> None:
        likelihood, effect = fit.likelihood, fit.task.design_effect
        expected = likelihood.expectation(fit.at)
        directions = uncorrelated(likelihood.covariance(expected), fit.task.usual_sd)[1]
        sums = likelihood.residuals(expected) @ directions
        parts = sums, likelihood.variances(fit.at, directions), likelihood.totals
        self._totals, self._p = (np.column_stack(parts) / effect).astype(np.float32), sums.shape[1]
        self._states = fit.design.source_states(likelihood.psi.groups)
        sides = [_sides(features) for features in fit.design.sources]
        self.splits = [(source, side) for source, masks in enumerate(sides) for side in masks]
        starts = np.cumsum([0, *(masks.shape[1] for masks in sides)])
        self._slots = (np.column_stack(self._states) + starts[:-1]).astype(np.int32)
        self._sides = sparse.block_diag(list(map(sparse.csr_array, sides)), "csr", np.float32)

    def _log_factor(self, totals: Array) -> Array:
        return log_bayes_factor(totals[..., : self._p], totals[..., self._p : -1])

    def best_split(self, region: _Region) -> tuple[float, int]:
        """Its log Bayes factor and its position in `splits`."""
        slots, totals = self._slots[region.groups], self._totals[region.groups]
        ends = np.arange(0, slots.size + 1, slots.shape[1], dtype=np.int32)
        shape = self._sides.shape[1], len(slots)
        in_state = sparse.csc_array((np.ones(slots.size, np.float32), slots.ravel(), ends), shape)
        whole, left = totals.sum(0), self._sides @ (in_state @ totals)
        right = whole - left
        np.maximum(right[:, self._p :], 0, out=right[:, self._p :])
        gains = self._log_factor(left) + self._log_factor(right) - max(self._log_factor(whole), 0)
        gains[np.minimum(left[:, -1], right[:, -1]) < _FEWEST_ROWS] = -np.inf
        return float(gains.max()), int(gains.argmax())

    def narrowed(self, region: _Region, source: int, side: Array) -> _Region:
        allowed = region.allowed | {source: region.allowed.get(source, True) & side}
        return _Region(allowed, region.groups[side[self._states[source][region.groups]]])

    def absorb(self, region: _Region) -> None:
        """Takes one Newton step on the region's effect, so that no later split finds it again."""
        variances = self._totals[region.groups, self._p : -1]
        step = self._totals[region.groups, : self._p].sum(0) / (variances.sum(0) + RULE_SD**-2)
        self._totals[region.groups, : self._p] -= variances * step


def find_rules(fit: Fit) -> tuple[Rule, ...]:
    """The new rules that the fit's residuals support, best first."""
    grower = _Grower(fit)
    if not grower.splits:
        return ()
    everything = _Region({}, np.arange(fit.likelihood.psi.size))
    seeds = [everything] + [
        grower.narrowed(everything, source, side)
        for source, features in enumerate(fit.design.sources)
        for side in _seeds(features)
    ]
    rules = dict.fromkeys(region.rule() for region in _grown(grower, seeds))
    return tuple(rule for rule in rules if rule not in fit.design.rules)


def _grown(grower: _Grower, seeds: list[_Region]) -> Iterator[_Region]:
    """Both halves of each split that is accepted, always taking the best split of any tree."""
    threshold, tiebreak = np.log(len(grower.splits) * len(seeds)), itertools.count()
    queue: list[tuple[float, int, _Region]] = []

    def offer(region: _Region) -> None:
        gain = grower.best_split(region)[0] if len(region.groups) > 1 else 0
        if gain > threshold:
            heapq.heappush(queue, (-gain, next(tiebreak), region))

    for seed in seeds:
        offer(seed)
    accepted = 0
    while queue and accepted < _MOST_RULES:
        region = heapq.heappop(queue)[2]
        gain, split = grower.best_split(region)  # splits since it was offered may have used it up
        if gain > threshold and queue and gain < -queue[0][0]:
            heapq.heappush(queue, (-gain, next(tiebreak), region))
        elif gain > threshold:
            source, side = grower.splits[split]
            halves = [grower.narrowed(region, source, mask) for mask in (side, ~side)]
            for half in halves:
                grower.absorb(half)
            for half in halves:
                offer(half)
            accepted += len(halves)
            yield from halves


def _sides(features: Features) -> Array:
    """Shape (splits, states): the states on one side of each way to split a source."""
    states = np.arange(features.states)
    singles = features.marked[:_MOST_CUTS, None] == states
    if not features.smooth.shape[1]:
        return singles
    cuts = _cuts(features, (np.arange(_MOST_CUTS) + 0.5) / _MOST_CUTS)
    return np.vstack([singles, states <= cuts[:, None]])


def _seeds(features: Features) -> Iterator[Array]:
    """The conditions to start trees from: common labels, or a number's low and high thirds."""
    states = np.arange(features.states)
    if len(states) == 2:
        yield from (states == 0, states == 1)
    elif features.smooth.shape[1]:
        low, high = _cuts(features, np.array([1 / 3, 2 / 3]))[[0, -1]]
        yield from (states <= low, states > high)
    else:
        yield from features.marked[:_MOST_SEED_LABELS, None] == states


def _cuts(features: Features, levels: Array) -> Array:
    return np.unique(np.searchsorted(features.counts.cumsum(), levels * features.counts.sum()))
