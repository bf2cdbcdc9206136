"""The `format` of times that could pass for numbers or keys, such as 0815, 930101 and 2021-W07."""

import numpy as np
import pandas as pd
import pyarrow as pa

from ihh_er.base import strftime
from ihh_er.guess import headings
from ihh_er.guess.profile import MOST, Profile
from ihh_er.schema.column import FEW
from ihh_er.tables.cells import parsing, times

_UNIX = 6e8, 4e9  # seconds, from 1989 to 2096
# By the shape of the texts. Six random digits are a date once in 27 times.
_CALENDARS = {
    r"^\d{4}-W\d\d$": ["%G-W%V"],
    r"^\d{4}W\d\d$": ["%GW%V"],
    r"^\d{4}-W\d\d-\d$": ["%G-W%V-%u"],
    r"^(19|20)\d\d-\d\d$": ["%Y-%m"],
    r"^\d{6}$": ["%Y%m", "%y%m%d", "%d%m%y", "%m%d%y"],
    r"^\d{8}$": ["%d%m%Y", "%m%d%Y"],
}


def format_of(profile: Profile) -> str | None:
    """The pattern of strftime that a column's times need, or None if they need none or are none."""
    is_stated = profile.rules.kind == "time"
    if not (is_stated or (profile.distinct > FEW and not profile.rules.kind)):
        return None
    texts = pa.array(profile.examples, pa.string())
    if not len(texts) or profile.holds_dates:
        return None
    for shape, patterns in _CALENDARS.items():
        if parsing.matching(texts, shape).mean() > MOST:
            for pattern in patterns:
                days = times.from_pattern(texts, pattern).days
                dates = pd.DatetimeIndex(days[np.isfinite(days)].astype("M8[D]").astype("M8[s]"))
                days_vary = dates.day.nunique() > 2 or "%d" not in pattern
                varies = dates.month.nunique() > 2 and days_vary
                if len(dates) > MOST * len(texts) and (is_stated or varies):
                    return pattern
    return _of_numbers(profile) if is_stated or headings.names_a_time(profile.heading) else None


def _of_numbers(profile: Profile) -> str | None:
    """Unix's seconds and times of day look like any numbers, so they need a heading or a `kind`."""
    digits = profile.texts.filter(parsing.matching(profile.texts, r"^\d+(\.0)?$"))
    if len(digits) <= MOST * len(profile.texts):
        return None
    numbers = parsing.floats(digits.cast(pa.float64()))
    for pattern, unit in strftime.COUNTS.items():
        if np.mean((numbers > _UNIX[0] * unit) & (numbers < _UNIX[1] * unit)) > MOST:
            return pattern
    is_clock = (numbers < 2400) & (numbers % 100 < 60)
    is_spread = np.median(numbers) > 100 and (numbers % 50).any()  # minutes under 60 are neither
    if is_clock.mean() > MOST and (profile.rules.kind or is_spread):
        return "%H%M" if parsing.matching(digits, r"^0\d").any() else "%-H%M"
    return None
