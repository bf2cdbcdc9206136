"""What a value is best measured from, and for a time, when the clock matters more than the gap."""

import functools
from collections.abc import Callable, Mapping

import numpy as np

from ihh_er.base.arrays import Array, subsample
from ihh_er.export.contents import DAY
from ihh_er.export.gate import Gate
from ihh_er.export.learning.density import density_of
from ihh_er.export.rules.evidence import ENOUGH_EXPECTED
from ihh_er.export.rules.terms import Expression, on_grid, term

Saving = Callable[[Array, Array, float], float]  # nats a row, of values, their origins and a step

# Nats a row by which `by_distance` leaves no doubt: the values lie e times nearer to their origins.
# A smaller saving or lead is tested on held-out rows.
CLEAR = 1.0

_HOUR = 3600.0
_NEAR = (_HOUR, 4 * _HOUR, 12 * _HOUR, 2 * DAY, 365_000 * DAY)
_MOST_ORIGINS, _SHORTLIST, _TRIAL_ROWS = 3, 3, 3_000
_LEAST_SAVING = 0.1
_REMEMBERED = 64  # densities' scores, since the origins of one time share many


def origin_among(
    values: Array, candidates: Mapping[str, Array], step: float, saving: Saving
) -> Expression | None:
    """Picks the origin that saves the most nats, and others for the rows where that is blank."""
    is_open, chosen = ~np.isnan(values), list[str]()
    while len(chosen) < _MOST_ORIGINS:
        pairs = {}
        for name, origins in candidates.items():
            rows = subsample(is_open & ~np.isnan(origins), _TRIAL_ROWS)
            if len(rows) >= ENOUGH_EXPECTED:
                pairs[name] = values[rows], origins[rows]
        savings = {name: by_distance(*pair, step) for name, pair in pairs.items()}
        lead = max(savings.values(), default=0)
        close = [name for name in savings if savings[name] > max(lead - CLEAR, 0)]
        close.sort(key=lambda name: -savings[name])
        if len(close) > 1 or lead < CLEAR:
            savings = {name: saving(*pairs[name], step) for name in close[:_SHORTLIST]}
        best = max(savings, key=savings.__getitem__, default=None)
        if best is None or savings[best] < _LEAST_SAVING:
            break
        chosen.append(best)
        is_open &= np.isnan(candidates[best])
    return term("first recorded", *chosen) if chosen[1:] else next(iter(chosen), None)


def by_distance(values: Array, origins: Array, step: float) -> float:
    """Estimates the nats saved from how far values and changes each lie from their median."""

    def nats(numbers: Array) -> float:
        sizes = np.abs(numbers - np.median(numbers))
        return float(np.log(sizes + (step or sizes.mean() / 1000 or 1)).mean())

    return nats(values) - nats(values - origins)


def by_held_out_times(times: Array, origins: Array, step: float) -> float:
    everywhere = np.ones(len(times), bool)
    alone = _held_out(times // DAY, everywhere, 1) + _of_clock(times, everywhere, step)
    return (max(_by_nearness(times, origins, step).values()) - alone) / (len(times) // 2)


def nearness(times: Array, origins: Array, step: float) -> float:
    """Returns the gap under which a time is better modelled by its gap than by the clock."""
    rows = subsample(~np.isnan(times + origins) & (times != origins), _TRIAL_ROWS)
    likelihoods = _by_nearness(times[rows], origins[rows], step)
    return max(likelihoods, key=likelihoods.__getitem__)


def _by_nearness(times: Array, origins: Array, step: float) -> dict[float, float]:
    """Maps each limit that parts the rows differently to the log-likelihood of held-out times."""
    gaps, days = on_grid(times - origins, step), times // DAY - origins // DAY

    def log_likelihood(near: float) -> float:
        is_near = np.abs(gaps) < near
        share = (is_near.sum() + 0.5) / (len(gaps) + 1)
        of_flags = np.where(is_near, np.log(share), np.log1p(-share))[1::2].sum()
        far = _held_out(days, ~is_near, 1) + _of_clock(times, ~is_near, step)
        return of_flags + _held_out(gaps, is_near, step) + far

    limits = {int(np.sum(np.abs(gaps) < near)): near for near in _NEAR if step < DAY} | {0: 0.0}
    return {near: log_likelihood(near) for near in limits.values()}


def _of_clock(times: Array, where: Array, step: float) -> float:
    return _held_out(times % DAY, where, step) if step < DAY else 0.0


def _held_out(values: Array, where: Array, step: float) -> float:
    """Returns the log-probability of the odd rows, under the density of the even ones."""
    halves = (values[i::2][where[i::2]].tobytes() for i in (0, 1))
    return _log_probability(*halves, step)


@functools.lru_cache(_REMEMBERED)
def _log_probability(seen_bytes: bytes, held_bytes: bytes, step: float) -> float:
    seen, held = np.frombuffer(seen_bytes), np.frombuffer(held_bytes)
    if not (len(seen) and len(held)):
        return len(held) * np.log(step / DAY)
    ranges = density_of(seen, Gate(np.arange(len(seen)), 1), step)  # which is not kept
    of_states = np.log(ranges.counts / ranges.counts.sum())[ranges.states(held)]
    return float((of_states + ranges.log_density(held) + np.log(step)).sum())
