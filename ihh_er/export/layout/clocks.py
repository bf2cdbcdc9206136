"""Times of day that have their date in another column, as whole times.

Only a whole time can follow another across midnight. The column is still written as a time of day.
"""

import numpy as np
from msgspec.structs import replace

from ihh_er.base.arrays import Array
from ihh_er.export.contents import DAY
from ihh_er.export.files import Cells, File
from ihh_er.schema.spec import listed

_EARLY = 3600.0  # seconds by which a time that usually follows another may precede it


def with_days(file: File) -> File:
    """The file in which each time of day that has a `day` in the spec is a whole time."""
    columns = list(file.columns)
    days = {i: file.position(day) for i, x in enumerate(columns) for day in listed(x.rules.day)}
    for position in days:
        _complete(position, columns, days)
    return file._replace(columns=columns)


def _complete(position: int, columns: list[Cells], days: dict[int, int]) -> None:
    """Makes one of the columns a whole time, after the one that has its day."""
    clock = columns[position]
    if position in days and clock.field and clock.field.kind == "clock":
        columns[position] = clock = clock._replace(field=replace(clock.field, kind="time"))
        _complete(days[position], columns, days)
        columns[position] = clock._replace(values=_on_the_day(clock, columns[days[position]]))


def _on_the_day(clock: Cells, day: Cells) -> Array:
    if day.field is None or day.field.step == DAY:
        return day.values + clock.values
    start = day.values - (_EARLY if mean_gap(clock, day).imag >= 0 else DAY - _EARLY)
    return clock.values + DAY * np.ceil((start - clock.values) / DAY)


def mean_gap(clock: Cells, other: Cells) -> complex:
    """On the unit circle, so that its length says how alike the gaps are."""
    gaps = (clock.values - other.values) / DAY
    gaps = gaps[~np.isnan(gaps)]
    return complex(np.exp(2j * np.pi * gaps).sum() / max(len(gaps), 1))
