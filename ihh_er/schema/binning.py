"""Choosing a number column's states and pieces from its values."""

import math
from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, quoted
from ihh_er.base.limits import MIN_MAGNITUDE
from ihh_er.schema import grid
from ihh_er.schema.ranges import Ranges, Span
from ihh_er.schema.spec import ColumnSpec

# The most states and pieces bound the work of a regression and the size of a model file. The rows
# in each keep a small sample from being copied value by value.
MOST_STATES, _ROWS_PER_STATE = 100, 6
_MOST_PIECES, _ROWS_PER_PIECE = 400, 15
_MOST_SINGLE_VALUES = 1_000
_HEAP = 5  # rows with one value, at the least
_STRAY = 0.01  # the share of rows that may be off the grid, or have a value that was never seen
_MOST_WIDE_GAPS = 20
_CLUSTER = 16  # gaps; one that is twice their sum comes by chance once in 3¹⁶ times


def ranges_of(
    values: Array, rules: ColumnSpec, weights: Array | None = None, name: str = ""
) -> Ranges:
    """The ranges of the values that are not blank.

    Each number that stands for a censored value is a state by itself.
    """
    values, counts = tallied(values, weights)
    is_censored = np.isin(values, list((rules.censored or {}).values()))
    if is_censored.all():
        return Ranges(1.0, values, values, counts, np.arange(len(values)))
    ranges = _of_measurements(values[~is_censored], counts[~is_censored], rules, name)
    for value, rows in zip(values[is_censored], counts[is_censored], strict=True):
        ranges = _with_state_at(ranges, value, rows)
    return ranges


def _with_state_at(ranges: Ranges, value: float, rows: float) -> Ranges:
    below, above = (
        [ranges.clipped(side)[0]] if ranges.shares(side).any() else []
        for side in (Span(-math.inf, value), Span(math.nextafter(value, math.inf), math.inf))
    )
    point = np.array([value])
    parts = [*below, Ranges(ranges.step, point, point, np.array([rows]), np.array([0])), *above]
    first_states = np.cumsum([0, *(part.size for part in parts)])
    pieces = [(p.low, p.high, p.rows, p.state + first_states[i]) for i, p in enumerate(parts)]
    low, high, counts, state = map(np.concatenate, zip(*pieces, strict=True))
    return Ranges(ranges.step, low, high, counts, state)


def _of_measurements(values: Array, counts: Array, rules: ColumnSpec, name: str) -> Ranges:
    if (size := grid.size_at(values, 0.5)) < MIN_MAGNITUDE:
        raise InputError(
            f"Column {quoted(name)} has values near {size:.0e}, and the least that can be modelled "
            f"is {MIN_MAGNITUDE:g}. Change their unit, or take their logarithm."
        )
    if rules.step:
        step, limits = rules.step, rules.range or (-math.inf, math.inf)
        origin = limits[0] if math.isfinite(limits[0]) else 0.0
        ticks = grid.nearest_ticks(values, step, origin, limits)
        values, counts = _merged(grid.grid_value(ticks, step, origin), counts)
    elif decimal_step := grid.decimal_step(values, counts, 1 - _STRAY):
        step, origin = decimal_step, 0.0
        values, counts = _merged(grid.without_float_error(values, step), counts)
    else:
        step, origin = grid.fine_step(values), 0.0

    if _has_few_values(counts):
        step = rules.step or _step_of_single_values(values, counts)
        return Ranges(step, values, values, counts, _states(values, counts))
    ends = values[0], values[-1]
    ticks, counts = _merged(grid.nearest_ticks(values, step, origin, ends), counts)
    low, high, rows, state = _split_at_mean(_spread(_runs(ticks, counts)))
    low, high = (np.clip(grid.grid_value(end, step, origin), *ends) for end in (low, high))
    return Ranges(step, low, high, rows, state)


def tallied(values: Array, weights: Array | None = None) -> tuple[Array, Array]:
    """The distinct values in rising order, and the rows with each. Blanks are left out."""
    if weights is None:
        values, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    else:
        is_counted = (weights > 0) & ~np.isnan(values)
        values, counts = _merged(values[is_counted], weights[is_counted])
    return values, counts.astype(float)


def _merged(values: Array, counts: Array) -> tuple[Array, Array]:
    distinct, position = np.unique(values, return_inverse=True)
    return distinct, np.bincount(position, counts)


def _has_few_values(counts: Array) -> bool:
    """Whether a new row would repeat a value. The share of singletons is the chance that not."""
    unseen = np.count_nonzero(counts == 1) / counts.sum()
    return len(counts) <= MOST_STATES or (len(counts) <= _MOST_SINGLE_VALUES and unseen < _STRAY)


def _step_of_single_values(values: Array, counts: Array) -> float:
    """Where each value is kept as it is, the step only turns its mass into a density."""
    step = grid.decimal_step(values, counts, 1) or grid.fine_step(values)
    return float(np.clip(2 * np.diff(values).min(initial=math.inf), grid.FINEST_STEP, step))


def _states(values: Array, counts: Array) -> Array:
    """The state of each distinct value. A common value has its own, and the tails are finer."""
    if len(values) <= MOST_STATES:
        return np.arange(len(values))
    share_below = (counts.cumsum() - counts / 2) / counts.sum()
    position = np.arcsin(np.sqrt(share_below)) * (2 / np.pi)
    is_wide = _wide_gaps(values)
    parts = int(min(MOST_STATES, counts.sum() / _ROWS_PER_STATE))
    while True:
        is_alone = counts >= max(counts.sum() / parts, _HEAP)
        cuts = (np.diff(np.floor(position * parts)) > 0) | is_alone[:-1] | is_alone[1:] | is_wide
        if cuts.sum() < MOST_STATES:
            return np.append(0, cuts.cumsum())
        parts -= 1


def _wide_gaps(values: Array) -> Array:
    """Whether the gap after each value is one that no state should reach across.

    Such a gap is a twentieth of the range. One stray value can stretch the range without end, so a
    gap is also wide if it exceeds its own distance from the further quartile. So is the gap at the
    edge of a cluster, which is twice as long as the many on one side of it together.
    """
    lower, upper = np.quantile(values, [0.25, 0.75])
    to_quartile = np.maximum(values[:-1] - lower, upper - values[1:])
    allowed = np.minimum(np.ptp(values) / _MOST_WIDE_GAPS, to_quartile)
    spans = 2 * (values[_CLUSTER:] - values[:-_CLUSTER])
    allowed[_CLUSTER:] = np.minimum(allowed[_CLUSTER:], spans[:-1])
    allowed[:-_CLUSTER] = np.minimum(allowed[:-_CLUSTER], spans[1:])
    gaps = np.diff(values)
    wide = np.flatnonzero(gaps > allowed)
    widest = wide[np.argsort(allowed[wide] / gaps[wide])[:_MOST_WIDE_GAPS]]
    return np.isin(np.arange(len(gaps)), widest)


class _Runs(NamedTuple):
    """Runs of neighbouring values, each within one state. The ends and means are in ticks."""

    low: Array
    high: Array
    mean: Array
    rows: Array
    state: Array
    is_heap: Array  # one common value


def _runs(ticks: Array, counts: Array) -> _Runs:
    """Each state, cut into a few runs with about equal rows. A heap is a run by itself."""
    states = _states(ticks, counts)
    is_heap = counts >= max(counts.sum() / _MOST_PIECES, _HEAP)
    state_rows = np.bincount(states, counts)
    rows_below = counts.cumsum() - counts / 2 - (state_rows.cumsum() - state_rows)[states]
    runs_in_state = np.clip(state_rows // _ROWS_PER_PIECE, 1, _MOST_PIECES // MOST_STATES)
    run = np.floor(rows_below / state_rows[states] * runs_in_state[states])
    cuts = (np.diff(states) > 0) | (np.diff(run) != 0) | is_heap[:-1] | is_heap[1:]

    starts = np.flatnonzero(np.append(True, cuts))
    low, high = ticks[starts], ticks[np.append(starts[1:], len(ticks)) - 1]
    rows = np.add.reduceat(counts, starts)
    offsets = ticks - np.repeat(low, np.diff(starts, append=len(ticks)))
    mean = np.minimum(low + np.add.reduceat(counts * offsets, starts) / rows, high)
    return _Runs(low, high, mean, rows, states[starts], is_heap[starts])


def _spread(runs: _Runs) -> _Runs:
    """Each run, widened into the gaps beside it, though no further than its spacing suggests."""
    low, high = runs.low, runs.high
    spacing = np.maximum(grid.tick_spacing(low[1:]), grid.tick_spacing(high[:-1]))
    free = np.maximum(low[1:] - high[:-1] - spacing, 0)
    narrower_gap = np.minimum(np.append(np.inf, free), np.append(free, np.inf))
    reach = np.where(runs.is_heap, 0, 2 * np.maximum(high - low, narrower_gap) + 1)
    upward = np.minimum(np.where(runs.is_heap[1:], free, free // 2), reach[:-1])
    downward = np.minimum(free - upward, reach[1:])
    return runs._replace(low=low - np.append(0, downward), high=high + np.append(upward, 0))


def _split_at_mean(runs: _Runs) -> tuple[Array, Array, Array, Array]:
    """Two uniform pieces for each run, weighted to keep its mean: their ends, rows and state."""
    low, high = runs.low, runs.high
    spacing = np.maximum(grid.tick_spacing(low), grid.tick_spacing(high))
    is_split = high - low >= spacing
    split = np.where(is_split, np.clip(np.floor(runs.mean), low, high - spacing), high)
    after_split = np.where(is_split, np.minimum(split + spacing, high), high + spacing)
    lower_mean, upper_mean = (low + split) / 2, (after_split + high) / 2
    upper_share = is_split * np.clip((runs.mean - lower_mean) / (upper_mean - lower_mean), 0, 1)

    def in_turn(lower: Array, upper: Array) -> Array:
        return np.column_stack([lower, upper]).ravel()

    rows = in_turn(runs.rows * (1 - upper_share), runs.rows * upper_share)
    pieces = in_turn(low, after_split), in_turn(split, high), rows, runs.state.repeat(2)
    low, high, rows, state = (part[rows > 0] for part in pieces)
    return low, high, rows, state
