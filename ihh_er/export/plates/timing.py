"""Choosing the parts of a time: what it is measured from, and when the clock matters more."""

from collections.abc import Mapping, Sequence

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.export.contents import DAY
from ihh_er.export.plates.scale import Scale
from ihh_er.export.rules.evidence import ENOUGH_EXPECTED, some_rows
from ihh_er.export.rules.terms import Expression, on_grid, term

_HOUR, _YEAR = 3600.0, 365 * DAY
_NEAR = (_HOUR, 4 * _HOUR, 12 * _HOUR, 2 * DAY, 1000 * _YEAR)
_ROUND_UNITS = (60.0, 300.0, 900.0, 1800.0, _HOUR)
_LIFETIME = 5 * _YEAR  # a date that is typically so long before the others is a birth's
_MOST_ORIGINS, _TRIAL_ROWS = 3, 4_000


def in_order_of_time(names: Sequence[str], values: Mapping[str, Array]) -> list[str]:
    """Those that are seldom blank first, the earliest first among them, and any birth last."""
    recorded = {name: int(np.sum(~np.isnan(values[name]))) for name in names}

    def place(name: str) -> tuple[bool, bool, int]:
        gaps = [(values[name] - values[other]) for other in names]
        typical = [np.nanmedian(x) for x in gaps if not np.isnan(x).all()]
        is_birth = sum(gap < -_LIFETIME for gap in typical) > 0
        is_often_blank = recorded[name] < 0.9 * max(recorded.values())
        return is_birth, is_often_blank, sum(gap > 0 for gap in typical)

    return sorted(names, key=place)


def distance(gaps: Array, step: float) -> float:
    """About how many nats it takes to tell each of these gaps from the others."""
    gaps = gaps[~np.isnan(gaps)]
    sizes = np.abs(gaps - np.median(gaps))
    return float(np.log(sizes + (step or sizes.mean() / 1000 or 1)).mean())


def origin_among(
    own: Array, candidates: Mapping[str, Array], step: float, gain: float = 0.1
) -> Expression | None:
    """The candidate that the values are nearest to, and then others for where that is blank."""
    is_open, chosen = ~np.isnan(own), list[str]()
    while len(chosen) < _MOST_ORIGINS:
        savings = {
            name: distance(own[rows], step) - distance((own - other)[rows], step)
            for name, other in candidates.items()
            if np.count_nonzero(rows := is_open & ~np.isnan(other)) >= ENOUGH_EXPECTED
        }
        best = max(savings, key=savings.__getitem__, default=None)
        if best is None or savings[best] < gain:
            break
        chosen.append(best)
        is_open &= np.isnan(candidates[best])
    return term("first recorded", *chosen) if chosen[1:] else next(iter(chosen), None)


def nearness(times: Array, origins: Array, step: float) -> float:
    """The gap under which to model the gap itself, by the likelihood of held-out times."""
    rows = some_rows(np.flatnonzero(~np.isnan(times + origins) & (times != origins)), _TRIAL_ROWS)
    times, origins = times[rows], origins[rows]
    gaps, days = on_grid(times - origins, step), times // DAY - origins // DAY

    def log_likelihood(near: float) -> float:
        is_near = np.abs(gaps) < near
        share = (is_near.sum() + 0.5) / (len(gaps) + 1)
        of_flags = np.where(is_near, np.log(share), np.log1p(-share))[1::2].sum()
        far = _held_out(days, ~is_near, 1) + _held_out(times % DAY, ~is_near, step)
        return of_flags + _held_out(gaps, is_near, step) + far

    by_count = {np.count_nonzero(np.abs(gaps) < near): near for near in _NEAR}
    return max([0.0, *by_count.values()], key=log_likelihood) if len(rows) > 1 else 0.0


def _held_out(values: Array, where: Array, step: float) -> float:
    """The log-probability of the odd rows, from the histogram of the even ones."""
    seen, held = values[::2][where[::2]], values[1::2][where[1::2]]
    if not len(seen):
        return len(held) * np.log(step / DAY)
    scale = Scale.of(seen, step=step)
    of_states = np.log(scale.counts / len(seen))[scale.states(held)]
    return float((of_states + scale.ranges.log_density(held) + np.log(scale.ranges.step)).sum())


def rounding_of(times: Array, step: float) -> float:
    """The unit that says most about the times, of those that they are often multiples of."""
    times = times[~np.isnan(times)]

    def gain(unit: float) -> float:
        share, by_chance = np.mean(times % unit == 0), step / unit
        if share <= by_chance:
            return 0
        rest = (1 - share) * np.log((1 - share + 1e-12) / (1 - by_chance))
        return share * np.log(share / by_chance) + rest

    best = max((unit for unit in _ROUND_UNITS if unit > step), key=gain, default=0.0)
    return best if best and gain(best) > max(0.05, ENOUGH_EXPECTED / len(times)) else 0.0
