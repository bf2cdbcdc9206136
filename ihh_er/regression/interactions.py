"""Finding interactions among a regression's parents, by growing trees on its residuals.

Each node of a tree is a rule, as in RuleFit (Friedman and Popescu 2008). A split is accepted if its
Bayes factor beats the number of splits that were tried. Trees also start from single conditions,
since the first split of a pure interaction gains nothing by itself.

Other kinds need no tree: how two numbers compare, a number's tails, and products of two parents.
"""

import heapq
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from ihh_er.base.arrays import Array
from ihh_er.regression.bayes_factors import VERY_STRONG, log_bayes_factor
from ihh_er.regression.design import RULE_SD, Comparison, Design, Rule, overlaps
from ihh_er.regression.features import Features
from ihh_er.regression.fit import Fit
from ihh_er.regression.likelihood import uncorrelated
from ihh_er.regression.model import indicators
from ihh_er.schema.column import Column

_FEWEST_ROWS = 20  # on each side of a split, so that a score is about normal
_MOST_RULES, _MOST_CUTS, _MOST_SEED_LABELS, _MOST_COMPARISONS = 60, 24, 4, 3  # bounds on the work
_TAIL = 0.025  # of the rows on each side, as outside a laboratory's reference range
_MOST_OF = 0.9  # of a fit's gain in log-likelihood


class _Region(NamedTuple):
    allowed: dict[int, Array]  # for each source that it restricts, a mask over its states
    groups: Array  # the positions of those that are in it

    def rule(self) -> Rule:
        masks = sorted(self.allowed.items())
        return tuple((source, tuple(np.flatnonzero(mask).tolist())) for source, mask in masks)


class _Grower:
    """Holds each group's residuals, their variances and its rows, side by side."""

    def __init__(self, fit: Fit) -> None:
        likelihood, (sums, variances) = fit.likelihood, _residuals(fit)
        totals = np.column_stack([sums, variances, likelihood.totals]) / fit.task.design_effect
        self._totals, self._p = totals.astype(np.float32), sums.shape[1]
        self._states = fit.design.source_states(likelihood.psi.groups)
        sides = [_sides(features) for features in fit.design.sources]
        self.splits = [(source, side) for source, masks in enumerate(sides) for side in masks]
        starts = np.cumsum([0, *(masks.shape[1] for masks in sides)])
        self._first_states = starts[1]
        self._slots = (np.column_stack(self._states) + starts[:-1]).astype(np.int32)
        on_side = [start + masks.nonzero()[1] for start, masks in zip(starts, sides, strict=False)]
        ends = np.concatenate([[0], *(masks.sum(1) for masks in sides)]).cumsum()
        cells = np.ones(ends[-1], np.float32), np.concatenate(on_side), ends
        self._sides = sparse.csr_array(cells, (len(self.splits), starts[-1]))

    def best_split(self, region: _Region) -> tuple[float, int]:
        """Its log Bayes factor and its position in `splits`."""
        slots, totals = (x.take(region.groups, axis=0) for x in (self._slots, self._totals))
        ends = np.arange(0, slots.size + 1, slots.shape[1], dtype=np.int32)
        shape = self._sides.shape[1], len(slots)
        in_state = sparse.csc_array((np.ones(slots.size, np.float32), slots.ravel(), ends), shape)
        by_state = in_state @ totals
        whole, left = by_state[: self._first_states].sum(0), self._sides @ by_state
        right = whole - left
        parts = np.concatenate([left, right, whole[None]]).T.copy()  # so that sums are over rows
        factors = log_bayes_factor(parts[: self._p].T, parts[self._p : -1].clip(0, np.inf).T)
        gains = factors[: len(left)] + factors[len(left) : -1] - max(factors[-1], 0)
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


def find_comparisons(fit: Fit) -> tuple[Comparison, ...]:
    """Of the pairs of numbers on one scale, those for which it matters how they compare."""
    likelihood, parents, candidates = fit.likelihood, fit.design.parents, []
    for i, j in itertools.combinations(range(len(parents)), 2):
        if (first := parents[i].ranges) and (second := parents[j].ranges):
            edges = np.zeros((parents[i].states, 3), np.int32)
            edges[: first.size] = np.c_[*overlaps(first, second), np.full(first.size, second.size)]
            comparison = Comparison(i, j, edges, parents[i])  # its own features come if it is kept
            states = comparison.states(likelihood.psi.groups, ())
            if likelihood.totals @ (states == 1) >= _FEWEST_ROWS:
                candidates.append((comparison, states.astype(np.int8)))
    if not candidates:
        return ()
    in_state = indicators([states for _, states in candidates], [4] * len(candidates))
    sums, variances = (
        (in_state @ x).reshape(len(candidates), -1) / fit.task.design_effect
        for x in _residuals(fit)
    )
    outcomes = (in_state @ likelihood.outcomes).toarray().reshape(len(candidates), 4, -1)
    factors = np.maximum(log_bayes_factor(sums, variances), _in_place_of_fit(fit, outcomes))
    column = Column("", labels=tuple("<=>?"))
    return tuple(
        replace(candidates[i][0], features=Features.of(column, outcomes[i].sum(1)))
        for i in np.argsort(factors)[::-1][:_MOST_COMPARISONS]
        if factors[i] > VERY_STRONG + np.log(len(candidates))
    )


def _in_place_of_fit(fit: Fit, counts: Array) -> Array:
    """The log Bayes factors, by BIC, of groupings that alone do most of what the fit does, or 0.

    Steep trends that mimic them leave no residual for a score test to see.

    Args:
        counts: Shape (groupings, groups, the child's classes).
    """
    margin = counts[0].sum(0)
    alone = xlogy(margin, margin / (margin.sum() + 1e-9)).sum()
    gains = xlogy(counts, counts / (counts.sum(2, keepdims=True) + 1e-9)).sum((1, 2)) - alone
    is_most = gains > _MOST_OF * (fit.likelihood.evaluate(fit.at).value - alone)
    price = counts[0].size * np.log1p(margin.sum()) / 2
    return np.where(is_most, gains / fit.task.design_effect - price, 0)


def plain_products(fit: Fit) -> tuple[Rule, ...]:
    """The two-way interactions of common labels and of numbers' thirds, whatever the residuals.

    Their prior shrinks those that the rows do not bear out, and what it leaves open reaches the
    intervals. If they are too many, the parents with the largest effects come first.
    """
    design = fit.design
    effects = zip(design.effects(fit.at.weights[1:]), design.parents, strict=False)
    sizes = [
        np.trace(np.atleast_2d(np.cov(x.T, aweights=y.counts + 1e-9, ddof=0))) for x, y in effects
    ]
    pairs = list(itertools.combinations(range(len(sizes)), 2))
    pairs.sort(key=lambda pair: -sizes[pair[0]] * sizes[pair[1]])
    # One of two states is enough, since the parents' own effects are there too.
    sides = [list(_seeds(parent))[parent.states <= 2 :] for parent in design.parents]
    rules = (
        _Region({i: one, j: other}, np.zeros(0)).rule()
        for i, j in pairs
        for one, other in itertools.product(sides[i], sides[j])
    )
    return tuple(itertools.islice((x for x in rules if x not in design.rules), _MOST_RULES))


def plain_tails(design: Design) -> tuple[Rule, ...]:
    """Each number's values below its reference range and above it, which are shrunk likewise.

    The trends reach there from the other rows, and would be too sure of what they find.
    """
    rules = []
    for i, parent in enumerate(design.parents):
        if parent.ranges and parent.smooth.size:
            shares = parent.counts[: parent.ranges.size] / parent.counts[: parent.ranges.size].sum()
            tails = shares.cumsum() - shares / 2 < _TAIL, shares.cumsum() - shares / 2 > 1 - _TAIL
            rules += [((i, tuple(np.flatnonzero(x).tolist())),) for x in tails if x.any()]
    return tuple(rule for rule in rules if rule not in design.rules)


def _residuals(fit: Fit) -> tuple[Array, Array]:
    """Each group's, and their variances, along uncorrelated directions of the child's features."""
    likelihood = fit.likelihood
    directions = uncorrelated(likelihood.covariance(fit.at), fit.task.usual_sd)[1]
    return likelihood.residuals(fit.at) @ directions, likelihood.variances(fit.at, directions)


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
