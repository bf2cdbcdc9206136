"""The grid that a number's values lie on, such as tenths. A tick is one of its points."""

import math

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.limits import MAX_MAGNITUDE
from ihh_er.schema.ranges import power_of_ten

FINEST_STEP = 1 / MAX_MAGNITUDE

_FLOAT64_ERROR = 4e-15  # relative; a few roundings
_FLOAT32_ERROR = 2.0**-23  # relative; two roundings
_MOST_DIGITS = 12  # with more, a float64 would be within its error of a tick by chance
_EXACT_BITS = 49  # of a tick; the last 4 bits of a float64 are left to the errors of scaling it
_MOST_VARIANTS = 10  # of one decimal, that the errors of floats are taken to explain
_LEADING_VALUES = 10  # none of the commonest counts for more than the last of them
_FEWEST_IN_STRETCH = 15  # values; fewer may lie very close by chance


def decimal_step(values: Array, counts: Array, share: float) -> float | None:
    """The step of the coarsest decimal grid that holds `share` of the rows, if there is one.

    The rows of a few very common values, such as 0, cannot outvote all the others.

    >>> decimal_step(np.array([36.5, 37.0, 38.5, 4e15]), np.ones(4), 1)
    0.5
    """
    votes = np.minimum(counts, np.sort(counts)[-_LEADING_VALUES:][0])
    # Most grids are ruled out by a few of the values, at a fraction of the cost.
    most_off_grid, thinned = (1 - share) * votes.sum(), slice(None, None, 16)
    most_decimals = _MOST_DIGITS - 1 - math.floor(math.log10(size_at(values, 0.5)))
    for decimals in range(min(most_decimals, 0), most_decimals + 1):
        per_unit = 10.0**decimals
        if votes[thinned][~_is_whole(values[thinned], per_unit)].sum() > most_off_grid:
            continue
        is_held = _is_whole(values, per_unit)
        if votes[~is_held].sum() > most_off_grid:
            continue
        ticks = np.round(values[is_held] * per_unit)
        ticks = ticks[np.abs(ticks) < 2.0**_EXACT_BITS].astype(np.int64)
        if ticks.any() and not _is_collapsed(ticks):
            return max(float(f"{np.gcd.reduce(ticks)}e{-decimals}"), FINEST_STEP)
    return None


def _is_whole(values: Array, per_unit: float) -> Array:
    """Whether each value, times a power of ten, is a whole number but for the error of a float.

    The error of float32 is allowed up to a quarter in what is still a float32, and up to a
    hundredth in what may once have been one.
    """
    with np.errstate(over="ignore"):
        is_float32 = values.astype(np.float32) == values
    size = np.abs(values * per_unit)
    float32_error = _FLOAT32_ERROR * size
    is_allowed = float32_error < np.where(is_float32, 0.25, 0.01)
    error = np.where(is_allowed, float32_error, _FLOAT64_ERROR * size)
    return np.abs(size - np.round(size)) <= error


def _is_collapsed(ticks: Array) -> bool:
    """Whether so many distinct values share each tick that they differ by more than an error."""
    distinct = 1 + int(np.count_nonzero(np.diff(ticks)))
    return len(ticks) > (_MOST_VARIANTS * distinct if distinct > 1 else 1)


def fine_step(values: Array) -> float:
    """For values on no grid, a power of ten that keeps their shape even where they are densest.

    It is under a thousandth of the distance between their quartiles, and leaves four steps or more
    to each stretch of a hundredth of them. At most a hundredth are within a step of 0.
    """
    lower, upper = np.quantile(values, [0.25, 0.75])
    length = max(len(values) // 100, _FEWEST_IN_STRETCH)
    stretches = values[length:] - values[:-length]
    step = min(
        (upper - lower or size_at(values, 0.5)) / 1000,
        stretches.min(initial=np.inf) / 4,
        size_at(values, 0.01),
    )
    return float(f"1e{math.floor(math.log10(max(step, FINEST_STEP)))}")


def size_at(values: Array, level: float) -> float:
    """A quantile of the sizes of the values other than 0. A stray value cannot move the median."""
    sizes = np.abs(values[values != 0])
    return float(np.quantile(sizes, level, method="higher")) if len(sizes) else 1.0


def without_float_error(values: Array, step: float) -> Array:
    """The values, with 36.6 in place of 36.599998 if the grid has that point."""
    per_unit = power_of_ten(step)
    scaled = values * per_unit
    is_mended = _is_whole(values, per_unit) & (np.abs(scaled) < 2.0**_EXACT_BITS)
    return np.where(is_mended, np.round(scaled) / per_unit, values)


def tick_spacing(ticks: Array) -> Array:
    """1, but more so far from 0 that a float64 could not tell neighbouring ticks apart."""
    return np.ldexp(1.0, np.maximum(np.frexp(ticks)[1] - _EXACT_BITS, 0))


def nearest_ticks(values: Array, step: float, origin: float, limits: tuple[float, ...]) -> Array:
    """The tick of each value's nearest grid point within the limits."""
    least, greatest = (np.array(limits) - origin) / step
    below, above = _FLOAT64_ERROR * (np.abs(limits) + abs(origin)) / step
    ticks = np.round((values - origin) / step)
    ticks = np.clip(ticks, np.ceil(least - min(below, 0.5)), np.floor(greatest + min(above, 0.5)))
    spacing = tick_spacing(ticks)
    return np.round(ticks / spacing) * spacing


def grid_value(ticks: Array, step: float, origin: float) -> Array:
    """The float nearest to each tick's decimal."""
    per_unit = power_of_ten(step, origin)
    return np.round((origin + ticks * step) * per_unit) / per_unit + 0.0  # never -0.0
