"""Finding exceptions: the cells of one parent against the child that the smooth part gets wrong.

An exception adds one weight to the logits of a run of the child's states, for a run of the
parent's. That gives a rare label its effect, a threshold its step, codes with one prefix a shared
effect, and an impossible pair its zero. For two numbers, the child's run may also follow the
parent's state: it is below it, overlaps it, or is above it.

Each enters on its own Bayes factor, which must beat the number of exceptions that are as narrow.
The likelihood is binomial and not normal, since these cells often hold few rows or none.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import logit, xlogy

from ihh_er.base.arrays import Array
from ihh_er.regression.bayes_factors import STRONG
from ihh_er.regression.design import EXCEPTION_SD, Block, ExceptionTerm, by_state, overlaps
from ihh_er.regression.features import Features
from ihh_er.regression.fit import Fit
from ihh_er.schema.ranges import Ranges

MOST_CELLS = 4_000_000  # of one parent against the child; a larger pair has no exceptions
FEWEST_ROWS = 3  # in cells that the fit thinks unlikely: one or two may be errors of entry
# Bounds on the work for one parent in one round.
_MOST_SEEDS, _MOST_EXCEPTIONS, _MOST_STEPS = 1_000, 200, 8
# A value is far from a label's if it is beyond them all by so many times the range of their middle
# 90%. That counts where the label would have had so many rows there, were it like the others.
_FAR, _FEWEST_AVOIDED = 3, 20


class Tally(NamedTuple):
    """The rows that are in some cells, as many as the fit expects, and all that could be."""

    observed: Array
    expected: Array
    rows: Array

    def _clipped(self) -> "Tally":
        rows = np.maximum(self.rows, 1e-9)
        expected = np.clip(self.expected, 1e-12 * rows, (1 - 1e-12) * rows)
        return Tally(np.clip(self.observed, 0, rows), expected, rows)

    def weight(self) -> Array:
        """The log odds ratio. Cells with no row are given a quarter of one, as the prior leaves."""
        observed, expected, rows = self._clipped()
        least = np.minimum(np.minimum(expected, rows - expected), 0.25)
        return logit(np.clip(observed, least, rows - least) / rows) - logit(expected / rows)

    def log_bayes_factor(self) -> Array:
        """For a weight of their own under its normal prior, by Laplace's method."""
        (observed, expected, rows), weight = self._clipped(), self.weight()
        others = rows - observed
        gain = xlogy(observed, observed / expected) + xlogy(others, others / (rows - expected))
        information = np.maximum(observed * others / rows, 0.25)
        price = ((weight / EXCEPTION_SD) ** 2 + np.log1p(information * EXCEPTION_SD**2)) / 2
        is_enough = np.where(weight > 0, observed, others) >= FEWEST_ROWS
        return np.where(is_enough, gain - price, -price)

    def may_reach(self, log_factor: float) -> Array:
        """A quick test: the gain in log-likelihood is at most Pearson's chi-squared."""
        variance = self.expected * (1 - self.expected / np.maximum(self.rows, 1e-9))
        return np.square(self.observed - self.expected) > log_factor * np.maximum(variance, 1e-9)


class Runs(NamedTuple):
    """Runs of states: each single one, each pair, each four, and so on, but never all of them."""

    starts: Array
    stops: Array

    @classmethod
    @functools.lru_cache
    def of(cls, states: int) -> "Runs":
        widths = [2**level for level in range(max(states - 1, 1).bit_length())]
        starts = [np.arange(0, states, width) for width in widths]
        stops = [np.minimum(x + width, states) for x, width in zip(starts, widths, strict=True)]
        return cls(np.concatenate(starts), np.concatenate(stops))

    def sums(self, values: Array, axis: int) -> Array:
        totals = _running(values, axis)
        return totals.take(self.stops, axis) - totals.take(self.starts, axis)


def _running(values: Array, axis: int) -> Array:
    """The running totals along an axis, from 0."""
    zeros = np.zeros_like(values.take([0], axis), float)
    return np.concatenate([zeros, values.cumsum(axis, float)], axis)


def log_candidates(width: Array | int, states: Array | int) -> Array:
    """The log of the prior odds against a run: all widths are equally likely, and then all runs."""
    widths = np.ceil(np.log2(np.maximum(states, 2)))
    return np.log(states / width * widths / (1 + (states == 2)))


def find_exceptions(fit: Fit, least: float = 0) -> dict[ExceptionTerm, float]:
    """The new ones with a log Bayes factor of `least` to spare, each with a first weight."""
    task, terms = fit.task, dict[ExceptionTerm, float]()
    threshold = least + math.log(len(fit.parents))
    scanned = [
        i for i, x in enumerate(fit.design.parents) if x.states * task.child.states <= MOST_CELLS
    ]
    for i, by_class in fit.likelihood.tables(fit.at, scanned).items():
        parent, child = fit.design.parents[i], task.child
        observed = task.cases.counts([fit.parents[i], task.name], (parent.states, child.states))
        expected = by_class[:, fit.classes.of_state] * fit.classes.shares_within
        table = _Table(observed / task.design_effect, expected / task.design_effect)
        steps = _steps(fit, i, observed, expected, threshold)
        terms |= {ExceptionTerm(i, (block,)): 0.0 for block in steps}
        for blocks in _accepted(table, _relations(parent, child), threshold):
            term = ExceptionTerm(i, blocks, "relation" if blocks[1:] else "found")
            terms[term] = table.absorb(blocks)
    return {term: weight for term, weight in terms.items() if term not in fit.design.exceptions}


def small_effects(fit: Fit) -> dict[ExceptionTerm, float]:
    """A term for each label that is too rare for a feature, so that its effect is shrunk and not 0.

    It is on the child's broadest split: the upper half of a number, or the commonest label.
    """
    child = fit.task.child
    split = int(child.counts.argmax()), int(child.counts.argmax()) + 1
    if child.smooth.size:
        upper = np.flatnonzero(child.smooth[:, 0] > 0)
        split = (int(upper[0]), int(upper[-1]) + 1) if len(upper) else split
    return {
        ExceptionTerm(i, ((state, state + 1, *split),), "rare"): 0.0
        for i, parent in enumerate(fit.design.parents)
        if parent.states * child.states <= MOST_CELLS
        for state in parent.unmarked.tolist()
    }


def own_scales(fit: Fit) -> tuple[dict[ExceptionTerm, float], dict[ExceptionTerm, float]]:
    """For the labels whose values have a scale of their own, as a pH has among sodiums.

    Each gets a term on the span of its values. Then come zeros far from it, since the fraction of
    a row that any other exception leaves there would swamp the label's spread.
    """
    task, ranges, spans, zeros = fit.task, fit.task.child.ranges, {}, {}
    for i, parent in enumerate(fit.design.parents):
        shape = parent.states, task.child.states
        if ranges and not parent.ranges and math.prod(shape) <= MOST_CELLS:
            rows = task.cases.counts([fit.parents[i], task.name], shape)[:, : ranges.size]
            term = ExceptionTerm(i, _avoided(rows / task.design_effect, ranges), "zero")
            for state, *_ in term.blocks:
                first, last = np.flatnonzero(rows[state])[[0, -1]].tolist()
                spans[ExceptionTerm(i, ((state, state + 1, first, last + 1),))] = 0.0
                zeros[term] = term.prior[0]
    return {term: x for term, x in spans.items() if term not in fit.design.exceptions}, zeros


def _avoided(rows: Array, ranges: Ranges) -> tuple[Block, ...]:
    """The states far below each label's rows and far above, where it would have had many."""
    means, totals, label = ranges.means, rows.sum(1), np.arange(len(rows))
    shares = rows.cumsum(1) / (totals[:, None] + 1e-9)
    middle = means[(shares >= 0.95).argmax(1)] - means[(shares > 0.05).argmax(1)]
    reach = _FAR * (middle + ranges.step)
    starts = np.searchsorted(means, np.where(rows, ranges.bounds[0], np.inf).min(1) - reach)
    stops = np.searchsorted(means, np.where(rows, ranges.bounds[1], -np.inf).max(1) + reach)
    sides = (0 * starts, starts), (stops, np.full_like(stops, ranges.size))
    blocks = np.vstack([np.column_stack([label, label + 1, *side]) for side in sides])
    below = np.append(0, rows.sum(0).cumsum()) / (rows.sum() + 1e-9)
    expected = totals[blocks[:, 0]] * (below[blocks[:, 3]] - below[blocks[:, 2]])
    return tuple(map(tuple, blocks[expected >= _FEWEST_AVOIDED].tolist()))


def _steps(fit: Fit, i: int, observed: Array, expected: Array, threshold: float) -> list[Block]:
    """For each common label of the child, the best threshold in a number, if it is good enough.

    A curve bends to follow a step, and so hides it from a tally. A score test takes the curve out.
    """
    parent, child, blocks = fit.design.parents[i], fit.task.child, []
    has_curve = parent.smooth.size and fit.task.earlier is None  # in an update it is settled
    if child.smooth.size or not has_curve or not parent.ranges:
        return []
    k, x = parent.ranges.size, np.insert(parent.matrix, 0, 1, axis=1)
    effect = fit.task.design_effect
    prior_sd = np.vstack([fit.prior_sd[0], fit.prior_sd[1:][fit.design.spans[i]]])
    pulls = np.insert(fit.at.weights[1:][fit.design.spans[i]], 0, 0, axis=0) / prior_sd**2
    states = np.arange(parent.states)
    is_above = (states >= np.arange(1, k)[:, None]) & (states < k)
    for j, label in enumerate(child.marked[:_MOST_STEPS].tolist()):
        variance = expected[:, label] * (1 - expected[:, label] / (expected.sum(1) + 1e-9)).clip(0)
        above, shared = is_above @ variance, is_above @ (variance[:, None] * x)
        precision = (x.T * variance) @ x + np.diag(prior_sd[:, j] ** -2)
        bends, residuals = np.linalg.solve(precision, shared.T).T, (observed - expected)[:, label]
        information = (above - np.sum(shared * bends, 1)).clip(0) / effect + EXCEPTION_SD**-2
        # The fit stops short of its mode, and what the curve has yet to gain is no step's.
        score = (is_above @ residuals - bends @ (residuals @ x - pulls[:, j])) / effect
        odds = (score**2 / information - np.log(information * EXCEPTION_SD**2)) / 2 - math.log(k)
        odds[np.minimum(above, variance[:k].sum() - above) < 1] = -np.inf  # too few for a normal
        if odds.max() > threshold + math.log(min(len(child.marked), _MOST_STEPS)):
            cut = int(odds.argmax()) + 1
            run = (cut, k) if above[cut - 1] < variance[:k].sum() / 2 else (0, cut)
            blocks.append((*run, label, label + 1))
    return blocks


def _relations(parent: Features, child: Features) -> list[tuple[Block, ...]]:
    """For numbers on one scale, the child's states that overlap, are below and are above."""
    if not (parent.ranges and child.ranges):
        return []
    starts, stops = overlaps(parent.ranges, child.ranges)
    if not (starts < stops).any():
        return []
    ends = np.zeros_like(starts), np.full_like(stops, child.ranges.size)
    relations = [
        tuple((state, state + 1, a, b) for state, (a, b) in enumerate(np.c_[x].tolist()) if a < b)
        for x in ((starts, stops), (ends[0], starts), (stops, ends[1]))
    ]
    return list(filter(None, relations))


class _Table:
    """One parent against the child. Each row is held as its running total, from 0."""

    def __init__(self, observed: Array, expected: Array) -> None:
        self.shape, self._rows = observed.shape, observed.sum(1)
        self._observed, self._expected = _running(observed, 1), _running(expected, 1)

    def tally(self, blocks: tuple[Block, ...]) -> Tally:
        state, start, stop = by_state(blocks)
        observed, expected = (
            x[state, stop] - x[state, start] for x in (self._observed, self._expected)
        )
        return Tally(observed.sum(), expected.sum(), self._rows[state].sum())

    def absorb(self, blocks: tuple[Block, ...]) -> float:
        """Gives the cells their weight, so that no later exception finds them again."""
        weight, (state, start, stop) = float(self.tally(blocks).weight()), by_state(blocks)
        child = np.arange(self.shape[1])
        is_inside = (start[:, None] <= child) & (child < stop[:, None])
        totals = (np.diff(self._expected[state]).clip(0) * np.exp(weight * is_inside)).cumsum(1)
        self._expected[state, 1:] = totals * self._rows[state, None] / (totals[:, -1:] + 1e-300)
        return weight

    def _odds(self, tally: Tally, height: Array | int, width: Array | int) -> Array:
        """The log posterior odds of blocks with these sides."""
        candidates = log_candidates(height, self.shape[0]) + log_candidates(width, self.shape[1])
        return tally.log_bayes_factor() - candidates

    def odds(self, block: Block) -> float:
        return float(self._odds(self.tally((block,)), block[1] - block[0], block[3] - block[2]))

    def seeds(self) -> Iterator[Block]:
        """The aligned blocks that may be most of an exception, best first."""
        down, across = map(Runs.of, self.shape)
        observed, expected = (
            down.sums(x[:, across.stops] - x[:, across.starts], 0)
            for x in (self._observed, self._expected)
        )
        rows = down.sums(self._rows, 0)
        i, j = np.nonzero(Tally(observed, expected, rows[:, None]).may_reach(2 * STRONG))
        blocks = np.column_stack([down.starts[i], down.stops[i], across.starts[j], across.stops[j]])
        tally = Tally(observed[i, j], expected[i, j], rows[i])
        odds = self._odds(tally, blocks[:, 1] - blocks[:, 0], blocks[:, 3] - blocks[:, 2])
        best = np.argsort(-odds, kind="stable")[:_MOST_SEEDS]
        return map(tuple, blocks[best[odds[best] > -STRONG]].tolist())

    def refined(self, block: Block) -> Block:
        """With one edge at a time moved to its best place, until none moves."""
        while (better := self._best_across(self._best_down(block))) != block:
            block = better
        return block

    def _best_down(self, block: Block) -> Block:
        top, bottom, left, right = block
        down = [x[:, right] - x[:, left] for x in (self._observed, self._expected)]
        totals = _running(np.array([*down, self._rows]), 1)
        starts, stops = _neighbouring_runs(top, bottom, self.shape[0])
        tally = Tally(*(totals[:, stops] - totals[:, starts]))
        best = self._odds(tally, stops - starts, right - left).round(6).argmax()
        return int(starts[best]), int(stops[best]), left, right

    def _best_across(self, block: Block) -> Block:
        top, bottom, left, right = block
        starts, stops = _neighbouring_runs(left, right, self.shape[1])
        totals = (x[top:bottom].sum(0) for x in (self._observed, self._expected))
        observed, expected = (x[stops] - x[starts] for x in totals)
        tally = Tally(observed, expected, self._rows[top:bottom].sum())
        best = self._odds(tally, bottom - top, stops - starts).round(6).argmax()
        return top, bottom, int(starts[best]), int(stops[best])


def _neighbouring_runs(start: int, stop: int, states: int) -> Runs:
    """The run itself, and then each that has one of its ends."""
    starts = np.concatenate([[start], np.arange(stop), np.full(states - start, start)])
    stops = np.concatenate([[stop], np.full(stop, stop), np.arange(start + 1, states + 1)])
    return Runs(starts, stops)


def _accepted(
    table: _Table, relations: list[tuple[Block, ...]], threshold: float
) -> Iterator[tuple[Block, ...]]:
    """Each is to be absorbed before the next is looked for."""
    for blocks in relations:
        if table.tally(blocks).log_bayes_factor() > threshold + STRONG:
            yield blocks
    blocks_so_far = 0
    for seed in table.seeds():
        if blocks_so_far < _MOST_EXCEPTIONS and table.odds(seed) > -STRONG:
            block = table.refined(seed)
            if table.odds(block) > threshold:
                blocks_so_far += 1
                yield (block,)
