"""Choosing a number column's grid, states and pieces from its values."""

import math

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.schema.ranges import Ranges, power_of_ten
from ihh_er.schema.spec import ColumnSpec

MOST_STATES, _ROWS_PER_STATE = 100, 6
_MOST_SINGLE_VALUES = 1_000
_MOST_PIECES, _ROWS_PER_PIECE = 400, 15
_HEAP = 5  # rows with one value, at the least
_ON_GRID = 0.99  # the share of rows that sets the grid; a stray finer value is rounded
_WIDE_GAP = 0.05  # of the range; no state reaches across one


def ranges_of(
    values: Array, rules: ColumnSpec, earlier: Ranges | None = None, weights: Array | None = None
) -> Ranges:
    """The ranges of the values that are not blank, together with the rows behind `earlier`."""
    if weights is None:
        values, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    else:
        values, counts = _merged(values[weights > 0], weights[weights > 0])
    if earlier:
        old_values, old_counts = earlier.weighted_values()
        values, counts = _merged(np.append(values, old_values), np.append(counts, old_counts))
    counts = counts.astype(float)
    limits = rules.range or (-math.inf, math.inf)
    origin = limits[0] if rules.step and math.isfinite(limits[0]) else 0.0
    if rules.step:
        values, counts = _on_grid(values, counts, rules.step, origin, limits)
    if _has_few_values(counts) and not (earlier and (earlier.points > 1).any()):
        step = rules.step or min(
            _step(values, counts, 1), np.diff(values).min(initial=math.inf) * 2
        )
        return Ranges(float(step), values, values, counts, _states(values, counts))
    step = rules.step or _step(values, counts, _ON_GRID)
    values, counts = _on_grid(values, counts, step, origin, (values[0], values[-1]))
    ticks = np.round((values - origin) / step)
    low, high, rows, state = _pieces(ticks, counts, _states(values, counts))
    return Ranges(step, grid_value(low, step, origin), grid_value(high, step, origin), rows, state)


def _merged(values: Array, counts: Array) -> tuple[Array, Array]:
    distinct, position = np.unique(values, return_inverse=True)
    return distinct, np.bincount(position, counts)


def _has_few_values(counts: Array) -> bool:
    """Whether a new row would repeat a value. The share of singletons is the chance that not."""
    unseen = np.count_nonzero(counts == 1) / counts.sum()
    return len(counts) <= MOST_STATES or (len(counts) <= _MOST_SINGLE_VALUES and unseen < 0.01)


def _step(values: Array, counts: Array, share: float) -> float:
    """The coarsest decimal grid that holds `share` of the rows; failing that, a fine one.

    >>> _step(np.array([36.5, 37.0, 38.5]), np.ones(3), 1)
    0.5
    """
    largest = np.abs(values).max() or 1.0
    digits = math.floor(math.log10(largest))
    for decimals in range(-max(digits - 11, 0), 12 - digits):
        scaled = values * 10.0**decimals
        is_whole = np.abs(scaled - np.round(scaled)) <= 1e-15 * np.abs(scaled) * 4
        if counts[is_whole].sum() >= share * counts.sum() and np.any(scaled[is_whole]):
            common = int(np.gcd.reduce(np.round(scaled[is_whole]).astype(np.int64)))
            return float(f"{common}e{-decimals}")
    # The quartiles of the distinct values, so that a common one such as 0 does not set the scale.
    lower, upper = np.quantile(values, [0.25, 0.75])
    fine = math.floor(math.log10(upper - lower or largest)) - 3
    return float(f"1e{max(fine, digits - 14)}")


def grid_value(ticks: Array, step: float, origin: float) -> Array:
    per_unit = power_of_ten(step, origin)
    return np.round((origin + ticks * step) * per_unit) / per_unit + 0.0  # never -0.0


def _on_grid(
    values: Array, counts: Array, step: float, origin: float, limits: tuple[float, ...]
) -> tuple[Array, Array]:
    """The values at their nearest grid points within the limits."""
    least, greatest = (np.array(limits) - origin) / step
    slack = 1e-6 + 1e-15 * np.abs(values).max() / step
    ticks = np.round((values - origin) / step)
    ticks = np.clip(ticks, np.ceil(least - slack), np.floor(greatest + slack))
    return _merged(grid_value(ticks, step, origin), counts)


def _cuts(counts: Array, parts: int, is_alone: Array) -> Array:
    """Whether a new part starts after each value. The arcsine spacing makes the tails finer."""
    below = (counts.cumsum() - counts / 2) / counts.sum()
    part = np.floor(np.arcsin(np.sqrt(below)) * (2 / np.pi) * parts)
    return (np.diff(part) > 0) | is_alone[:-1] | is_alone[1:]


def _states(values: Array, counts: Array) -> Array:
    """The state of each distinct value. A common value has its own."""
    if len(values) <= MOST_STATES:
        return np.arange(len(values))
    is_wide = np.diff(values) > _WIDE_GAP * np.ptp(values)
    parts = int(min(MOST_STATES, counts.sum() / _ROWS_PER_STATE))
    while True:
        cuts = _cuts(counts, parts, counts >= max(counts.sum() / parts, _HEAP)) | is_wide
        if cuts.sum() < MOST_STATES:
            return np.append(0, cuts.cumsum())
        parts -= 1


def _pieces(ticks: Array, counts: Array, states: Array) -> tuple[Array, Array, Array, Array]:
    """The ends, rows and state of each piece, with the ends counted in steps.

    Each run of values spreads into the gaps beside it, though no further than its own spacing
    suggests. It is then split at its mean into two uniform pieces, weighted to keep that mean.
    """
    is_heap = counts >= max(counts.sum() / _MOST_PIECES, _HEAP)
    in_state = np.bincount(states, counts)
    along = (counts.cumsum() - counts / 2 - (in_state.cumsum() - in_state)[states]) / in_state[
        states
    ]
    part = np.floor(
        along * np.clip(in_state // _ROWS_PER_PIECE, 1, _MOST_PIECES // MOST_STATES)[states]
    )
    cuts = (np.diff(states) > 0) | (np.diff(part) != 0) | is_heap[:-1] | is_heap[1:]
    starts = np.flatnonzero(np.append(True, cuts))
    low, high = ticks[starts], ticks[np.append(starts[1:], len(ticks)) - 1]
    rows = np.add.reduceat(counts, starts)
    offsets = ticks - np.repeat(low, np.diff(starts, append=len(ticks)))
    mean = np.minimum(low + np.add.reduceat(counts * offsets, starts) / rows, high)

    free, spreads = low[1:] - high[:-1] - 1, ~is_heap[starts]
    reach = np.maximum(high - low, np.minimum(np.append(np.inf, free), np.append(free, np.inf)))
    reach = np.where(spreads, 2 * reach + 1, 0)
    upward = np.minimum(np.where(spreads[1:], free // 2, free), reach[:-1])
    high = high + np.append(upward, 0)
    low = low - np.append(0, np.minimum(free - upward, reach[1:]))

    split = np.clip(np.floor(mean), low, np.maximum(high - 1, low))
    below, above = (low + split) / 2, (split + 1 + high) / 2
    upper_share = np.where(split < high, (mean - below) / (above - below), 0)
    halves = (low, split + 1), (split, high), (rows * (1 - upper_share), rows * upper_share)
    low, high, rows = (np.column_stack(pair).ravel() for pair in halves)
    used = rows > 0
    return low[used], high[used], rows[used], np.repeat(states[starts], 2)[used]
