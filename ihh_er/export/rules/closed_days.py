"""Finding the days on which nothing happens: a clinic's weekends and its holidays."""

from collections.abc import Iterator

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.export.contents import DAY
from ihh_er.export.rules.evidence import ENOUGH_EXPECTED
from ihh_er.export.rules.terms import OPERATIONS, Expression, term

_BUSY = 2 * ENOUGH_EXPECTED  # people on a usual day, since days differ by more than chance
_AROUND = 5  # open days on each side of a holiday, which show what is usual there
_LONGEST = 100_000  # days


def closed_days(name: str, times: Array, people: Array) -> Iterator[Expression]:
    """Yields rules against the weekdays and dates that no one has, while similar days are busy."""
    is_recorded = ~np.isnan(times)
    days = (times[is_recorded] // DAY).astype(np.int64)
    if not len(days) or np.ptp(days) > _LONGEST:
        return
    span = np.ptp(days) + 1
    visits = np.unique(people[is_recorded] * span + days - days.min()) % span
    counts, dates = np.bincount(visits), (days.min() + np.arange(span)) * DAY
    weekdays = OPERATIONS["weekday"](dates).astype(int)
    by_weekday, open_days = np.bincount(weekdays, counts, 7), np.flatnonzero(counts)
    # Dates that are all the first of a month, say, miss a weekday by chance alone.
    has_evidence = np.median(by_weekday[by_weekday > 0]) >= _BUSY and len(open_days) >= _BUSY / 2
    is_shut = (by_weekday == 0) & has_evidence
    if is_shut.any():
        yield term("in", term("weekday", name), *np.flatnonzero(is_shut).tolist())

    empty = np.flatnonzero((counts == 0) & ~is_shut[weekdays])
    nearest = open_days.searchsorted(empty)[:, None] + np.arange(-_AROUND, _AROUND)
    nearest = open_days[nearest.clip(0, len(open_days) - 1)]
    is_close = np.abs(nearest - empty[:, None]).max(1, initial=0) <= 4 * _AROUND
    holidays = dates[empty[is_close & (np.median(counts[nearest], axis=1) >= _BUSY)]]
    if len(holidays):
        yield term("in", term("date", name), *holidays.tolist())
