"""Times of day that have their date in another column, as whole times.

Only a whole time can follow another across midnight. The column is still written as a time of day.
"""

import re
from collections.abc import Collection, Mapping

import numpy as np
from msgspec.structs import replace

from ihh_er.base.arrays import Array
from ihh_er.base.text import name_key
from ihh_er.export.contents import DAY
from ihh_er.export.files import Cells, File, titles
from ihh_er.export.layout.groups import STRAY
from ihh_er.tables.kinds import headings

_WORDS = re.compile("date|time|dt|tm|of|datum|uhrzeit|zeit|heure|fecha|hora|data|tijd")
_CLOSE = 0.5  # the mean resultant length of gaps that have a standard deviation of 4.5 hours
_EARLY = 3600.0  # seconds by which a time that usually follows another may precede it


def days_of(file: File, kept: Collection[int]) -> dict[int, int]:
    """For each clock but those `kept`, the column that gives its day. Both are positions.

    That is the date with the same name, or else a time that it is close to, or else the only date.
    """
    columns = dict(enumerate(file.columns))
    fields = {i: x.field for i, x in columns.items() if x.field and i not in kept}
    clocks = [i for i in fields if fields[i].kind == "clock" and fields[i].step < DAY]
    clocks = [i for i in clocks if not titles.names_a_duration(fields[i].heading)]
    times = [i for i in fields if fields[i].kind == "time"]
    times = [i for i in times if not headings.names_a_birth(fields[i].heading)]
    dates = [i for i in times if fields[i].step == DAY]

    def covers(day: int, clock: int) -> bool:
        return bool(np.isnan(columns[day].values[~np.isnan(columns[clock].values)]).mean() <= STRAY)

    days = {
        clock: date
        for clock in clocks
        for date in dates
        if _stem(columns[date]) == _stem(columns[clock]) and covers(date, clock)
    }
    for clock in (clock for clock in clocks if clock not in days):
        whole = [i for i in sorted([*times, *days]) if i not in dates and covers(i, clock)]
        close = [i for i in whole if abs(_mean_gap(columns[clock], columns[i])) > _CLOSE]
        if close:
            days[clock] = close[0]
        elif len(dates) == 1 and covers(dates[0], clock):
            days[clock] = dates[0]
    return days


def with_days(file: File, days: Mapping[int, int]) -> File:
    """The file in which each of those clocks is a whole time."""
    columns = list(file.columns)

    def complete(position: int) -> None:
        clock = columns[position]
        if position in days and clock.field and clock.field.kind == "clock":
            columns[position] = clock = clock._replace(field=replace(clock.field, kind="time"))
            complete(days[position])
            columns[position] = clock._replace(values=_on_the_day(clock, columns[days[position]]))

    for position in days:
        complete(position)
    return file._replace(columns=columns)


def _on_the_day(clock: Cells, day: Cells) -> Array:
    if day.field is None or day.field.step == DAY:
        return day.values + clock.values
    start = day.values - (_EARLY if _mean_gap(clock, day).imag >= 0 else DAY - _EARLY)
    return clock.values + DAY * np.ceil((start - clock.values) / DAY)


def _mean_gap(clock: Cells, other: Cells) -> complex:
    """On the unit circle, so that its length says how alike the gaps are."""
    gaps = (clock.values - other.values) / DAY
    gaps = gaps[~np.isnan(gaps)]
    return complex(np.exp(2j * np.pi * gaps).sum() / max(len(gaps), 1))


def _stem(cells: Cells) -> str:
    return _WORDS.sub("", name_key(cells.heading))
