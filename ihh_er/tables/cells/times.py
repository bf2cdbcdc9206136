"""Dates and times as people write them, and the parts of them that can be modelled."""

import contextlib
import functools
import re
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ihh_er.base import strftime
from ihh_er.base.arrays import Array
from ihh_er.schema.spec import ColumnSpec, DatePart
from ihh_er.tables.cells.parsing import floats, matching, numbers, trimmed

MINUTES_PER_DAY = 24 * 60

_ISO = r"^[12]\d{3}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,3})?)?Z?)?$"
WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_RESPELLINGS = (
    (rf"(?i)^{WEEKDAY}[., ]+", ""),
    (r"^(\d\S{5,}\d \d\d?)\.(\d\d)\.(\d\d)", r"\1:\2:\3"),  # Oracle's 14-MAR-25 08.15.00
    (r"^(\d\S{5,}\d \d\d?)\.(\d\d)$", r"\1:\2"),
    (r"^(\d{8})\.0$", r"\1"),  # as pandas writes whole numbers beside a blank
    (r"^(\d{8})T?(\d\d)(\d\d)(\d\d)$", r"\1 \2:\3:\4"),  # HL7's 20250314081500
    (r"^(\d{8})T?(\d\d)(\d\d)$", r"\1 \2:\3"),
    (r"^(\d\d?)([A-Za-z]{3})(\d{4}|\d\d)(:|\b)", r"\1 \2 \3 "),  # SAS's 14MAR2025:08:15:00
)
_YEAR_MAY_BE_FIRST = r"^\s*\d\d-\d\d-\d\d\b"  # as in 25-03-14
_TIME = r"(^|[T ,]+)\d{1,2}:\d{2}.*$"
_CLOCK = (
    r"(?i)(?:^|[T ,]+)(?P<hour>\d{1,2}):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))? ?"
    r"(?:(?P<half>[ap])\.?m\.?)? ?(?:z|utc|gmt)?"
    r"(?:(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?$"
)
_OFFSET = r"(Z|[+-]\d\d:?\d\d)$"
_CLEAR_DATES = ("%Y %m %d", "%Y%m%d", "%d %b %Y", "%d %b %y", "%b %d %Y", "%Y %b %d")
_DAY_FIRST, _MONTH_FIRST = ("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y")
_LAST_CLOCK = 2400  # a smaller number is a time of day or a year, unless the `kind` is "time"
_EPOCH = datetime(1970, 1, 1)
_EPOCH_WEEKDAY = _EPOCH.weekday()
_CYCLE = 4_800  # months, after which the calendar repeats
_MONTH_STARTS = np.arange(_CYCLE + 1).astype("datetime64[M]").astype("datetime64[D]").astype(int)
_MONTH_OF_DAY = np.arange(_CYCLE).repeat(np.diff(_MONTH_STARTS))
EXCEL_EPOCH, _EXCEL_END = 25_569, 73_051  # Excel's numbers for 1970-01-01 and 2100-01-01


class CalendarTimes(NamedTuple):
    """Cells as they are written on the calendar and the clock. NaN is unreadable.

    Attributes:
        days: Since 1970. For texts its shape is (2, texts): day first, and month first.
        minutes: Since midnight. A date alone is at midnight.
        offset: From UTC, in minutes.
        is_clock_alone: Whether the cell is a time of day with no date.
    """

    days: Array
    minutes: Array
    offset: Array | float = 0.0
    is_clock_alone: Array | bool = False

    def part(self, part: DatePart) -> Array:
        """A weekday is 0 for Monday and a month 0 for January.

        In minutes: an instant since 1970 in UTC, a local time since 1970 as it is written, and a
        clock since midnight.
        """
        match part:
            case "day":
                return np.where(np.isnan(self.minutes), np.nan, self.days)
            case "weekday":
                return (self.part("day") + _EPOCH_WEEKDAY) % 7
            case "month":
                return month_and_day(self.part("day"))[0] % 12
            case "hour":
                return self.part("clock") // 60
            case "clock":
                return np.where(np.isfinite(self.days) | self.is_clock_alone, self.minutes, np.nan)
            case "local":
                return self.days * MINUTES_PER_DAY + self.minutes
            case "instant":
                return self.part("local") - self.offset


def from_texts(texts: pa.Array, pattern: str | None = None) -> CalendarTimes:
    """The moments that the texts spell. A pattern of strftime reads those that it fits.

    >>> cells = pa.array(["03/04/2025 10:15", "2025-03-04T10:15", "13.04.25"])
    >>> from_texts(cells).part("weekday").tolist()
    [[3.0, 1.0, 6.0], [1.0, 1.0, nan]]
    >>> from_texts(pa.array(["2025-03-04 1:15 PM", "12:05 am"])).part("hour")[0].tolist()
    [13.0, 0.0]
    """
    if pattern:
        stated, usual = from_pattern(trimmed(texts), pattern), from_texts(texts)
        fits = np.isfinite(stated.minutes)
        return CalendarTimes(*(np.where(fits, *parts) for parts in zip(stated, usual, strict=True)))
    recorded = pc.if_else(pc.equal(texts, ""), None, texts)
    if pc.all(pc.match_substring_regex(recorded, _ISO)).as_py():  # which Arrow reads far quicker
        with contextlib.suppress(pa.ArrowInvalid):
            moments = from_typed(pc.ascii_rtrim(recorded, "Z").cast(pa.timestamp("ms")))
            return moments._replace(days=np.stack([moments.days, moments.days]))
    texts = trimmed(texts)
    for spelling, respelling in _RESPELLINGS:
        texts = pc.replace_substring_regex(texts, spelling, respelling)
    dates = pc.replace_substring_regex(texts, _TIME, "")
    encoded = dates.dictionary_encode()
    days = np.array([_days(date) for date in encoded.dictionary.to_pylist()]).reshape(-1, 2)
    is_clock_alone = matching(dates, "^$") & ~matching(texts, "^$")
    return CalendarTimes(days[encoded.indices.to_numpy()].T, *_clock(texts), is_clock_alone)


def from_pattern(texts: pa.Array, pattern: str) -> CalendarTimes:
    if pattern in strftime.COUNTS:
        counts = np.fmax(*numbers(texts))
        minutes = np.where(counts > 0, counts, np.nan) / (60 * strftime.COUNTS[pattern])
        return CalendarTimes(*np.divmod(minutes, MINUTES_PER_DAY))
    pattern, weekday = strftime.for_reading(pattern)
    if pattern == "%H%M":  # as a number, 00:05 is 5
        digits = pc.replace_substring_regex(texts, r"\.0$", "")
        texts = pc.if_else(pc.equal(digits, ""), digits, pc.utf8_lpad(digits, 4, "0"))

    def parsed(cells: pa.Array, layout: str) -> CalendarTimes:
        cells = pc.utf8_replace_slice(cells, 0, 0, weekday)
        stamps = pd.to_datetime(cells.to_pandas(), format=layout, errors="coerce", utc=True)
        return from_typed(pa.array(stamps.dt.tz_localize(None)))

    moments = parsed(texts, pattern)
    if pattern.endswith("%z"):
        local = parsed(pc.replace_substring_regex(texts, _OFFSET, ""), pattern.removesuffix("%z"))
        moments = local._replace(offset=local.part("local") - moments.part("local"))
    if not strftime.has_date(pattern):
        return moments._replace(days=moments.days * np.nan, is_clock_alone=True)
    return moments


def from_typed(cells: pa.Array) -> CalendarTimes:
    """The moments of Arrow's dates and timestamps."""
    utc, written = (
        floats(stamps.cast(pa.timestamp("ms", stamps.type.tz), safe=False).cast(pa.int64()))
        for stamps in (_as_timestamps(cells), as_written(cells))
    )
    days, milliseconds = np.divmod(written, MINUTES_PER_DAY * 60_000)
    minutes, milliseconds = np.divmod(milliseconds, 60_000)
    return CalendarTimes(days, minutes + milliseconds / 1000 / 60, (written - utc) / 60_000)


def from_serials(serials: Array) -> CalendarTimes:
    """The moments of a spreadsheet's serial numbers, which count days."""
    serials = np.where((serials >= 1) & (serials < _EXCEL_END), serials, np.nan)
    seconds = np.round((serials - EXCEL_EPOCH) * MINUTES_PER_DAY * 60)
    return CalendarTimes(*np.divmod(seconds / 60, MINUTES_PER_DAY))


def readings(texts: pa.Array, part: DatePart, rules: ColumnSpec) -> Array:
    """The part of each text or serial number, day first and month first: shape (2, texts)."""
    parts = from_texts(texts, rules.format).part(part)
    is_unread = np.isnan(parts).all(0)
    if is_unread.any() and not rules.format:
        serials = np.fmax(*numbers(texts.filter(is_unread)))
        is_a_day = (serials > _LAST_CLOCK) | (rules.kind == "time")
        parts[:, is_unread] = from_serials(np.where(is_a_day, serials, np.nan)).part(part)
    return parts


def may_start_with_the_year(texts: pa.Array, readings: Array) -> Array:
    """Which of the texts that have a reading may also have a third."""
    return matching(texts, _YEAR_MAY_BE_FIRST) & np.isfinite(readings).any(0)


def is_dated(cells: pa.Array) -> bool:
    return bool(pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type))


def as_written(cells: pa.Array) -> pa.Array:
    """Typed dates and timestamps as the local clock shows them, with no zone."""
    stamps = _as_timestamps(cells)
    if not stamps.type.tz:
        return stamps
    return pa.array(stamps.to_pandas().dt.tz_localize(None))  # Arrow has no summer time after 2037


def elapsed(starts: Array, ends: Array, rules: ColumnSpec) -> Array:
    """The minutes, days or completed years between two columns, given as `rules.date_part`."""
    if rules.years_between:
        return (_calendar_position(ends) - _calendar_position(starts)) // 12
    if rules.days_between:
        return ends - starts
    minutes = np.round(ends - starts, 2)  # which keeps seconds apart, and drops rounding error
    is_same_date = (ends % MINUTES_PER_DAY == 0) & (minutes < 0) & (minutes > -MINUTES_PER_DAY)
    return np.where(is_same_date, 0, minutes)  # an end with no time of day is not before its start


def _as_timestamps(cells: pa.Array) -> pa.Array:
    return cells.cast(pa.timestamp("s")) if pa.types.is_date(cells.type) else cells


def month_and_day(days: Array) -> tuple[Array, Array]:
    """Returns the months since 1970 and the day of the month, from days since 1970 or NaN.

    >>> [x.tolist() for x in month_and_day(np.array([-1.0, 59]))]
    [[-1.0, 2.0], [31.0, 1.0]]
    """
    cycles = np.floor(days / _MONTH_STARTS[-1])
    day = days - cycles * _MONTH_STARTS[-1]
    month = _MONTH_OF_DAY.take(np.fmax(day, 0).astype(np.intp), mode="clip")
    return cycles * _CYCLE + month, day - _MONTH_STARTS.take(month) + 1


def _calendar_position(days: Array) -> Array:
    """Months since 1970, with a fraction that is the same on the same day of any month."""
    months, day = month_and_day(days)
    return months + (day - 1) / 32


def _clock(texts: pa.Array) -> tuple[Array, Array]:
    """The minutes since midnight, and the offset from UTC in minutes."""
    fields = pc.extract_regex(texts, _CLOCK)

    def text(name: str) -> pa.Array:
        return pc.utf8_lower(pc.struct_field(fields, name).fill_null(""))

    def number(name: str) -> Array:
        return floats(pc.binary_join_element_wise("0", text(name).cast(pa.string()), ""))

    half, sign = (text(name).to_numpy(zero_copy_only=False) for name in ("half", "sign"))
    hour = np.where(half == "", number("hour"), number("hour") % 12 + 12 * (half == "p"))
    is_unread = fields.is_null().to_numpy(zero_copy_only=False) & matching(texts, _TIME)
    is_valid = ~is_unread & (number("hour") < np.where(half == "", 24, 13))
    minutes = np.where(is_valid, 60 * hour + number("minute") + number("second") / 60, np.nan)
    return minutes, np.where(sign == "-", -1, 1) * (60 * number("hours") + number("minutes"))


@functools.lru_cache(maxsize=1 << 16)  # the dates of 180 years
def _days(text: str) -> tuple[float, float]:
    """Since 1970, with the day first and with the month first."""
    parts = re.split(r"[-/., ]+", text.strip(". "))
    is_compact = re.fullmatch(r"(19|2[01])\d{6}", text)
    if not is_compact and (len(parts) != 3 or sum(map(str.isdigit, parts)) < 2):
        return np.nan, np.nan
    words = " ".join(part[:3] if part.isalpha() else part for part in parts)

    def day(layouts: tuple[str, ...]) -> float:
        for layout in layouts:
            with contextlib.suppress(ValueError):
                return (datetime.strptime(words, layout) - _EPOCH).days
        return np.nan

    clear = day(_CLEAR_DATES)
    return (day(_DAY_FIRST), day(_MONTH_FIRST)) if np.isnan(clear) else (clear, clear)
