"""The distribution of a number, in few free numbers, each of which rests on enough people.

    p(value) ∝ a curve * the pull of round numbers, + heaps on single values

The curve is exponential within each of a few blocks, which are chosen together as in the Bayesian
blocks of Scargle and others (2013). A histogram with a few rows in each bar would lean toward the
people in it. The work is done in ticks: the values as multiples of their grid's step.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.special import exprel, xlogy

from ihh_er.base.arrays import Array
from ihh_er.export.gate import Gate
from ihh_er.schema.binning import MOST_STATES, tallied
from ihh_er.schema.grid import decimal_step, fine_step, grid_value
from ihh_er.schema.ranges import Ranges

MOST_LISTED = 12  # values of a number that may be codes, and lie on no curve: a score or a grade
ROUND_STEPS = (2, 5, 10, 50, 100, 1000)  # what people round to, in steps of the last digit
ROUND_SECONDS = (60, 300, 900, 1800, 3600)

_MOSTLY_ON_GRID, _ON_GRID = 0.9, 0.99  # of a number's rows
_SHORT_FLOAT_ERROR = 2.0**-12  # relative, of SAS's numbers of three bytes
_CUTS, _MOST_GAPS = 64, 8  # places where a block may end, which bound the work
_NEIGHBOURS = 4  # values on each side, which show what is usual near a heap
_ROWS_PER_STATE = 6
_MOST_SINGLES = 1_000  # ticks of one block that are pieces by themselves
_EM_ROUNDS = 30
# How far the log density may rise across one block, and where the block's mean then lies.
_SLOPES = np.linspace(-8, 8, 160)
_MEANS = 1 / -np.expm1(-_SLOPES) - 1 / _SLOPES


def step_of(values: Array, gate: Gate) -> float:
    """The step of the coarsest grid that nearly all of the recorded values lie on, or else 0.

    Values off a grid make it finer only if enough people have them.
    """
    distinct, counts = tallied(values)
    for share in (_MOSTLY_ON_GRID, _ON_GRID):
        step = decimal_step(distinct, counts, share) or 0.0
        for coarser in (float(f"{step * x:.12g}") for x in (*ROUND_STEPS[::-1], 1) if step):
            is_off = _is_off_grid(values, coarser)
            if is_off.mean() <= 1 - _MOSTLY_ON_GRID and not gate.passes(is_off):
                return coarser if np.ptp(distinct) > coarser else step
    return step


def _is_off_grid(values: Array, step: float) -> Array:
    """By more than the error of a float32."""
    ticks = values / step
    return np.abs(ticks - np.round(ticks)) > np.minimum(1e-6 * np.abs(ticks), 0.25)


def _without_noise(values: Array, step: float) -> float:
    """The step of the decimals that a short float has blurred, as 13.2 into 13.199219, if any."""
    distinct = np.unique(values)
    errors = _SHORT_FLOAT_ERROR * np.abs(distinct)
    for coarser in 10.0 ** np.arange(0, np.log10(step) + 0.5, -1):
        ticks = np.round(distinct / coarser)
        is_near = np.abs(distinct - ticks * coarser) <= np.minimum(errors, coarser / 6)
        if is_near.mean() >= _MOSTLY_ON_GRID and len(np.unique(ticks)) > len(distinct) / 2:
            return float(coarser)
    return step


def grid_and_limits(values: Array, gate: Gate, step: float) -> tuple[float, float, float] | None:
    """A field's step, which may be 0, and its two limits. None if too few people have a value."""
    is_recorded = ~np.isnan(values)
    values, gate = values[is_recorded], gate.take(is_recorded)
    if not gate.passes():
        return None
    step = step or step_of(values, gate)
    limits = gate.limits(values, step or fine_step(np.unique(values)))
    return limits and (step, *limits)


def folded(values: Array, low: float, high: float) -> Array:
    """Those beyond a limit are spread among as many of the nearest, so that no heap marks it.

    >>> folded(np.array([1.0, 2, 3, 4, 50, 90]), 1, 4).tolist()
    [1.0, 2.0, 3.0, 4.0, 3.25, 3.75]
    """
    result = values.clip(low, high)
    inside = np.sort(values[result == values])
    for limit, is_beyond, nearest in (
        (high, values > high, inside[::-1]),
        (low, values < low, inside),
    ):
        if rows := int(is_beyond.sum()):
            inner = nearest[rows - 1] if 2 * rows <= len(inside) else (low + high) / 2
            result[is_beyond] = inner + (limit - inner) * (np.arange(rows) + 0.5) / rows
    return result


def listed(values: Array, rows: Array, step: float) -> Ranges:
    """With a state for each of these values."""
    return Ranges(step, values, values, rows, np.arange(len(values)))


def density_of(values: Array, gate: Gate, step: float = 0) -> Ranges:
    """Of recorded numbers, which may be known to lie on a grid. Its rows are expected ones."""
    common = gate.common(values)
    is_rare = ~np.isin(values, common)
    is_a_list = 0 < len(common) <= MOST_LISTED and not gate.passes(is_rare)
    if is_a_list and is_rare.mean() < 1 / 2:
        nearest = ((common[1:] + common[:-1]) / 2).searchsorted(values)
        step = step or decimal_step(common, np.ones(len(common)), 1) or fine_step(common)
        return listed(common, gate.rounded(np.bincount(nearest)), step)
    if not step or _is_off_grid(values, step).mean() > 1 - _ON_GRID:
        step = step_of(values, gate) or fine_step(np.unique(values))
    step = _without_noise(values, step)
    limits = gate.limits(values, step)
    if limits is None or limits[0] == limits[1]:
        value = limits[0] if limits else _rough_middle(values, step)
        return listed(np.array([value]), gate.rounded(np.array([len(values)])), step)
    ends, ticks = np.round(np.array(limits) / step), np.round(folded(values, *limits) / step)
    low, high, rows = _pieces(ticks, np.round(common / step), ends, step, gate)
    low, high = (grid_value(x, step, 0).clip(*limits) for x in (low, high))
    for value in common[
        common != grid_value(np.round(common / step), step, 0)
    ]:  # a heap off the grid keeps its own digits
        is_its = (low == high) & (np.abs(low - value) < step / 2) & ~np.isin(low, common)
        low[is_its] = high[is_its] = value
    return Ranges(step, low, high, rows, _states(rows, low == high))


def _rough_middle(values: Array, step: float) -> float:
    """For too few people to have limits: their median, to one digit of their range."""
    unit = 10 ** np.floor(np.log10(max(np.ptp(values) / step / 2, 1)))
    middle = np.round(np.median(values) / step / unit)
    middle = np.clip(middle, np.ceil(values.min() / step / unit), values.max() / step // unit)
    return float(grid_value(middle * unit, step, 0))


def _states(rows: Array, is_single: Array) -> Array:
    """Each piece's state. They are finer in the tails, and a common value has one to itself."""
    parts = _most_states(rows.sum())
    position = np.arcsin(np.sqrt((rows.cumsum() - rows / 2) / rows.sum())) * (2 / np.pi)
    while True:
        is_alone = is_single & (rows >= rows.sum() / parts)
        is_cut = (np.diff(np.floor(position * parts)) > 0) | is_alone[:-1] | is_alone[1:]
        if is_cut.sum() < MOST_STATES:
            return np.append(0, is_cut.cumsum())
        parts -= 1


def _most_states(rows: float) -> int:
    return int(np.clip(rows / _ROWS_PER_STATE, 1, MOST_STATES))


def _pieces(
    ticks: Array, common: Array, ends: Array, step: float, gate: Gate
) -> tuple[Array, Array, Array]:
    """Each uniform piece's first tick, its last, and its expected rows."""
    distinct, position, rows = np.unique(ticks, return_inverse=True, return_counts=True)
    people, price = rows / gate.rows_each, np.log(gate.size) / 2  # of one free number, by BIC
    spread = np.ptp(distinct[rows.cumsum().searchsorted(np.array([0.05, 0.95]) * len(ticks))])
    units = np.unique([*ROUND_STEPS, *(x / step for x in ROUND_SECONDS if x % step == 0)])
    pull = _Pull.of(distinct, people, units[(units > 1) & (units <= spread / 3)], price)

    usual = pull.usual(distinct, people)
    gain = xlogy(people, people / usual) - people + usual
    is_heap = np.isin(distinct, common) & (people > usual) & (gain > price + np.log(len(rows)))
    is_heap[np.argsort(-rows * is_heap, kind="stable")[math.isqrt(gate.size) :]] = False
    heaps, of_heaps, is_on_curve = (
        distinct[is_heap],
        gate.rounded(rows[is_heap]),
        ~is_heap[position],
    )
    if is_heap.any() and not gate.passes(is_on_curve):
        return heaps, heaps, of_heaps

    curve = _Curve.of(ticks[is_on_curve], ends, pull._replace(heaps=heaps), gate.take(is_on_curve))
    single = np.append(heaps, curve.common_ticks(gate.min_people * gate.rows_each))
    edges = np.unique([*curve.knots(_most_states(len(ticks)) / len(ticks)), *single, *(single + 1)])
    expected = np.diff(curve.rows_under(edges)).round(3)
    expected[edges.searchsorted(heaps)] = of_heaps
    return edges[:-1][expected > 0], edges[1:][expected > 0] - 1, expected[expected > 0]


class _Pull(NamedTuple):
    """How much likelier each tick is than its neighbours, since people round what they write.

    Attributes:
        units, shares: The share of the values that are rounded to each unit. The first is 1.
        heaps: Ticks that have no pull, as they are modelled by themselves.
    """

    units: Array
    shares: Array
    heaps: Array = np.zeros(0)

    @classmethod
    def of(cls, ticks: Array, people: Array, units: Array, price: float) -> Self:
        """By forward selection. No value counts for more than the third, as a heap is no habit."""
        people = np.minimum(people, np.sort(people)[-3:][0])
        best, score = cls(np.ones(1), np.ones(1)), 0.0
        for unit in units:
            if people @ (ticks % unit == 0) <= people.sum() / unit + price:
                continue
            tried = np.append(best.units, unit)
            kinds = (ticks[:, None] % tried == 0) @ 2 ** np.arange(len(tried))
            counts = np.bincount(kinds, people)
            pulls = tried * (np.flatnonzero(counts)[:, None] >> np.arange(len(tried)) & 1)
            counts, shares = counts[counts > 0], np.append(best.shares, 1 / len(tried))
            for _ in range(_EM_ROUNDS):
                shares = shares * (counts / (pulls @ shares) @ pulls) / counts.sum()
            if (gain := counts @ np.log(pulls @ shares)) > score + price:
                best, score = cls(tried, shares), gain
        return best

    def at(self, ticks: Array) -> Array:
        return (ticks[..., None] % self.units == 0) @ (self.units * self.shares)

    def under(self, ticks: Array) -> Array:
        """The total pull of the ticks under each of these, which rises by 1 a tick on average."""
        of_heaps = np.append(0, self.at(self.heaps).cumsum())[self.heaps.searchsorted(ticks)]
        return np.ceil(ticks[..., None] / self.units) @ (self.units * self.shares) - of_heaps

    def usual(self, ticks: Array, people: Array) -> Array:
        """How many people each of these ticks would have, were it like its neighbours."""
        place, totals = np.arange(len(ticks)), np.append(0, people.cumsum())
        first, last = (place - _NEIGHBOURS).clip(0), (place + _NEIGHBOURS).clip(max=len(ticks) - 1)
        around = self.under(ticks[last] + 1) - self.under(ticks[first])
        pull = self.at(ticks)
        others = totals[last + 1] - totals[first] - people
        return np.maximum(others * pull / np.maximum(around - pull, pull), 1e-9)


class _Curve(NamedTuple):
    """Blocks of ticks, end to end. Along the total pull, the density in each is exponential.

    Attributes:
        edges: Each block's first tick, and then one past the last.
        slopes: How far the log density rises across each.
    """

    edges: Array
    rows: Array
    slopes: Array
    pull: _Pull

    @classmethod
    def of(cls, ticks: Array, ends: Array, pull: _Pull, gate: Gate) -> Self:
        """The best blocks by BIC, by dynamic programming. Each passes the gate, or is empty."""
        cuts = _round_cuts(ticks, ends, round(2 * gate.min_people * gate.rows_each))
        cell, size = cuts.searchsorted(ticks, "right") - 1, len(cuts) - 1
        along = pull.under(cuts) - pull.under(cuts[:1])
        middles = pull.under(ticks) + pull.at(ticks) / 2 - pull.under(cuts[:1])
        totals = (np.append(0, np.bincount(cell, x, size).cumsum()) for x in (None, middles))
        rows, sums, widths = (x - x[:, None] for x in (*totals, along))  # of cells i up to j
        rows, widths = rows.clip(0), widths.clip(1e-9)

        people, price = rows / gate.rows_each, np.log(gate.size) / 2
        means = ((sums / rows.clip(1) - along[:, None]) / widths).clip(0, 1)
        slopes = np.interp(means, _MEANS, _SLOPES)
        of_slopes = people * (slopes * means - np.log(exprel(slopes))) - price
        scores = xlogy(people, rows / widths) + of_slopes.clip(0) - 2 * price  # its end and height
        is_allowed = gate.passes_runs(cell, size) | (rows == 0)
        is_allowed[0, -1] = True
        scores[~is_allowed] = -np.inf

        best, starts = np.zeros(size + 1), np.zeros(size + 1, int)
        for stop in range(1, size + 1):
            options = best[:stop] + scores[:stop, stop]
            starts[stop], best[stop] = options.argmax(), options.max()
        path = [size]
        while path[0]:
            path.insert(0, starts[path[0]])
        blocks = path[:-1], path[1:]
        counts = np.where(rows[blocks] > 0, gate.rounded(rows[blocks]), 0)
        return cls(cuts[path], counts, (slopes * (of_slopes > 0))[blocks].round(2), pull)

    def rows_under(self, ticks: Array) -> Array:
        block = (self.edges.searchsorted(ticks, "right") - 1).clip(max=len(self.rows) - 1)
        along, slopes = self.pull.under(self.edges), self.slopes[block]
        part = (self.pull.under(ticks) - along[block]) / np.diff(along).clip(1e-9)[block]
        part = part.clip(0, 1) * exprel(slopes * part.clip(0, 1)) / exprel(slopes)
        return (self.rows.cumsum() - self.rows)[block] + self.rows[block] * part

    def knots(self, per_row: float) -> Array:
        """Ticks between which the curve is nearly flat, with at least `per_row` of them."""
        steepness = np.abs(self.slopes)
        counts = np.ceil(2 * steepness + self.rows * per_row * (1.5 + steepness / 2)).astype(int)
        blocks = zip(self.edges, self.edges[1:], counts.clip(1) + 1, strict=False)
        return np.concatenate([np.linspace(*block).round() for block in blocks])

    def common_ticks(self, least: float) -> Array:
        """Those at which it expects at least so many rows."""
        multiples = [
            np.arange(np.ceil(start / unit) * unit, stop, unit)
            for start, stop, rows in zip(self.edges, self.edges[1:], self.rows, strict=False)
            for unit in self.pull.units
            if (stop - start) / unit <= min(_SLOPES[-1] * rows / least, _MOST_SINGLES)
        ]
        ticks = np.concatenate([np.zeros(0), *multiples])
        return ticks[self.rows_under(ticks + 1) - self.rows_under(ticks) >= least]


def _round_cuts(ticks: Array, ends: Array, few: int) -> Array:
    """Where a block may start or stop: evenly by rank and by value, and around the widest gaps.

    Each is rounded to the distance between such cuts, or to that of the `few` values by its gap.
    """
    ticks, cuts = np.sort(ticks), [ends[0], ends[1] + 1]
    levels = np.sin(np.linspace(0, np.pi / 2, min(_CUTS, len(ticks)) + 1)) ** 2
    by_rank = ticks[np.round(levels * (len(ticks) - 1)).astype(int)]
    for places in (by_rank, np.linspace(ends[0], ends[1], _CUTS + 1)):
        unit = 10 ** np.floor(np.log10(np.gradient(places).clip(1)))
        cuts += [*(np.round(places / unit) * unit)[1:-1]]
    widest = np.argsort(np.diff(ticks))[-_MOST_GAPS:]
    for edges, way in ((widest, 1), (widest + 1, -1)):
        inner = ticks[(edges - way * few).clip(0, len(ticks) - 1)]
        unit = 10 ** np.ceil(np.log10(np.abs(ticks[edges] - inner).clip(1)))
        cuts += [*(ticks[edges] // unit + (way > 0)) * unit]
    return np.unique(np.clip(cuts, ends[0], ends[1] + 1))
