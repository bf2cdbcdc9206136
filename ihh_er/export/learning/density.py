"""The distribution of a number, in few free numbers, each of which rests on enough people.

    p(value) ∝ a curve * the pull of round numbers, + heaps on single values

A histogram with a few rows in each bar would lean toward the people in it. The work is done in
ticks: the values as multiples of their grid's step.
"""

import math

import numpy as np
import pandas as pd
from scipy.special import xlogy

from ihh_er.base.arrays import Array
from ihh_er.export.gate import Gate
from ihh_er.export.learning.curve import Curve, Pull
from ihh_er.schema.binning import MOST_STATES, tallied
from ihh_er.schema.grid import decimal_step, fine_step, grid_value
from ihh_er.schema.ranges import Ranges

MOST_LISTED = 12  # values of a number that may be codes, and lie on no curve: a score or a grade
ROUND_STEPS = (2, 5, 10, 50, 100, 1000)  # what people round to, in steps of the last digit
ROUND_SECONDS = (60, 300, 900, 1800, 3600)

_MOSTLY_ON_GRID, _ON_GRID = 0.9, 0.99  # of a number's rows
_SHORT_FLOAT_ERROR = 2.0**-12  # relative, of SAS's numbers of three bytes
_MOST_TICKS = 2.0**48  # which leaves a float64 five bits for sums of them
_ROWS_PER_STATE = 6


def step_of(values: Array, gate: Gate) -> float:
    """Returns the step of the coarsest grid that nearly all recorded values lie on, or else 0.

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
    """Marks the values that miss the grid by more than the error of a float32."""
    ticks = values / step
    return np.abs(ticks - np.round(ticks)) > np.minimum(1e-6 * np.abs(ticks), 0.25)


def _without_noise(values: Array, step: float) -> float:
    """Returns the step of decimals that a short float has blurred, as 13.2 into 13.199219."""
    distinct = np.unique(values)
    errors = _SHORT_FLOAT_ERROR * np.abs(distinct)
    for coarser in 10.0 ** np.arange(0, np.log10(step) + 0.5, -1):
        ticks = np.round(distinct / coarser)
        is_near = np.abs(distinct - ticks * coarser) <= np.minimum(errors, coarser / 6)
        is_grid = is_near.mean() >= _MOSTLY_ON_GRID and len(np.unique(ticks)) > len(distinct) / 2
        if is_grid and np.mean(distinct != grid_value(ticks, coarser, 0)) > 1 / 2:
            return float(coarser)
    return step


def _usable(step: float, values: Array, gate: Gate) -> float:
    """Returns the step, or a power of ten that is coarse enough for a float64 to count ticks."""
    finest = np.abs(gate.reach(values)).max() / _MOST_TICKS
    return step if step >= finest else float(f"1e{math.ceil(math.log10(finest))}")


def tick_of(values: Array, gate: Gate, step: float) -> float:
    """Returns the step that a density of these values works in. Their field's `step` may be 0."""
    if not step or _is_off_grid(values, step).mean() > 1 - _ON_GRID:
        step = step_of(values, gate) or fine_step(np.unique(values))
    return _usable(_without_noise(values, step), values, gate)


def grid_and_limits(values: Array, gate: Gate, step: float) -> tuple[float, float, float] | None:
    """Returns a field's step, which may be 0, and its limits. None if too few people have it."""
    is_recorded = ~np.isnan(values)
    values, gate = values[is_recorded], gate.take(is_recorded)
    if not gate.passes():
        return None
    step = step or step_of(values, gate)
    limits = gate.limits(values, _usable(step or fine_step(np.unique(values)), values, gate))
    return limits and (step, *limits)


def folded(values: Array, low: float, high: float) -> Array:
    """Spreads the values beyond a limit among as many of the nearest, so that no heap marks it.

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
    """Returns ranges that have a state for each of these values."""
    return Ranges(step, values, values, rows, np.arange(len(values)))


def density_of(values: Array, gate: Gate, step: float = 0) -> Ranges:
    """Fits a density to recorded numbers, on the grid of `step` if that is not 0."""
    common = gate.common(values)
    is_rare = ~np.isin(values, common)
    is_a_list = 0 < len(common) <= MOST_LISTED and not gate.passes(is_rare)
    if is_a_list and is_rare.mean() < 1 / 2:
        nearest = ((common[1:] + common[:-1]) / 2).searchsorted(values)
        step = step or decimal_step(common, np.ones(len(common)), 1) or fine_step(common)
        return listed(common, gate.rounded(np.bincount(nearest)), step)
    step = tick_of(values, gate, step)
    limits = gate.limits(values, step)
    if limits is None or limits[0] == limits[1]:
        value = limits[0] if limits else _rough_middle(values, step)
        return listed(np.array([value]), gate.rounded(np.array([len(values)])), step)
    if gate.rows_each > 1:
        evened = _evened(values, is_rare, gate)
        values, gate = values[evened], gate.take(evened)
    ends, ticks = np.round(np.array(limits) / step), np.round(values / step)
    of_common = np.round(common / step)
    first, last, rows = _pieces(ticks, of_common, ends, step, gate)
    low, high = (grid_value(x, step, 0).clip(*limits) for x in (first, last))
    has_own_digits = (first == last) & np.isin(first, of_common) & ~np.isin(low, common)
    low[has_own_digits] = high[has_own_digits] = common[
        of_common.searchsorted(first[has_own_digits])
    ]
    return Ranges(step, low, high, rows, _states(rows, low == high))


def _evened(values: Array, is_rare: Array, gate: Gate) -> Array:
    """Picks as many rows again, among which no one person's rare value is repeated more often.

    Otherwise the curve would rise at a charge that one person has on each of many visits.
    """
    rows, rare = np.arange(len(values)), np.flatnonzero(is_rare)
    is_repeat = pd.Index(gate.people[rare] * len(rare) + pd.factorize(values[rare])[0]).duplicated()
    firsts = np.random.default_rng(0).permutation(rare[~is_repeat])
    rows[rare[is_repeat]] = np.resize(firsts, is_repeat.sum())
    return rows


def _rough_middle(values: Array, step: float) -> float:
    """Returns the median to one digit of the range, for people who are too few to have limits."""
    unit = 10 ** np.floor(np.log10(max(np.ptp(values) / step / 2, 1)))
    middle = np.round(np.median(values) / step / unit)
    middle = np.clip(middle, np.ceil(values.min() / step / unit), values.max() / step // unit)
    return float(grid_value(middle * unit, step, 0))


def _states(rows: Array, is_single: Array) -> Array:
    """Gives each piece its state. States are finer in the tails, and a common value has its own."""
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
    """Returns the first tick of each uniform piece, its last tick, and its expected rows."""
    is_inside, ticks = ticks == ticks.clip(*ends), np.round(folded(ticks, *ends))
    distinct, position, rows = np.unique(ticks, return_inverse=True, return_counts=True)
    people, price = rows / gate.rows_each, np.log(gate.size) / 2  # of one free number, by BIC
    spread = np.ptp(distinct[rows.cumsum().searchsorted(np.array([0.05, 0.95]) * len(ticks))])
    units = np.unique([*ROUND_STEPS, *(x / step for x in ROUND_SECONDS if x % step == 0)])
    pull = Pull.of(distinct, people, units[(units > 1) & (units <= spread / 3)], price)

    usual = pull.usual(distinct, people)
    gain = xlogy(people, people / usual) - people + usual
    is_heap = np.isin(distinct, common) & (people > usual) & (gain > price + np.log(len(rows)))
    # Only the largest stay, since which of many small ones pass would depend on single people.
    is_heap[np.argsort(-rows * is_heap, kind="stable")[math.isqrt(gate.size) :]] = False
    heaps, of_heaps = distinct[is_heap], gate.rounded(rows[is_heap])
    is_on_curve = ~is_heap[position]
    if is_heap.any() and not gate.passes(is_on_curve):
        return heaps, heaps, of_heaps

    pull, of_curve = pull._replace(heaps=heaps), gate.take(is_on_curve)
    curve = Curve.of(ticks[is_on_curve], is_inside[is_on_curve], ends, pull, of_curve)
    single = np.append(heaps, curve.common_ticks(gate.min_people * gate.rows_each))
    edges = np.unique([*curve.knots(_most_states(len(ticks)) / len(ticks)), *single, *(single + 1)])
    expected = np.diff(curve.rows_under(edges)).round(3)
    expected[edges.searchsorted(heaps)] = of_heaps
    return edges[:-1][expected > 0], edges[1:][expected > 0] - 1, expected[expected > 0]
