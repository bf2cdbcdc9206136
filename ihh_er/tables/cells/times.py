"""Dates and times as people write them, and the parts of them that can be modelled."""

import contextlib
import functools
import re
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ihh_er.base.arrays import Array
from ihh_er.schema.spec import DatePart
from ihh_er.tables.cells.parsing import floats, trimmed

_TIME = r"[T ,]+\d{1,2}:\d{2}.*$"
_CLOCK = (
    r"(?i)[T ,]+(?P<hour>\d{1,2}):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))? ?"
    r"(?:(?P<half>[ap])\.?m\.?)? ?(?:z|utc|gmt)?"
    r"(?:(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?$"
)
_CLEAR_DATES = ("%Y %m %d", "%Y%m%d", "%d %b %Y", "%d %b %y", "%b %d %Y", "%Y %b %d")
_RIVAL_DATES = (("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y"))
_EPOCH, _DAY = datetime(1970, 1, 1), 24 * 60


def from_texts(texts: pa.Array, part: DatePart) -> Array:
    """Shape (2, texts): with the day first and with the month first. NaN is unreadable.

    A weekday is 0 for Monday and a month 0 for January. They and the hour are as written. An
    instant is in minutes, and allows for an offset from UTC. A date alone is at midnight.

    >>> cells = pa.array(["03/04/2025 10:15", "2025-03-04T10:15", "13.04.25"])
    >>> from_texts(cells, "weekday").tolist()
    [[3.0, 1.0, 6.0], [1.0, 1.0, nan]]
    >>> from_texts(pa.array(["2025-03-04 1:15 PM", "2025-03-04 12:05 am"]), "hour")[0].tolist()
    [13.0, 0.0]
    """
    texts = trimmed(texts)
    dates = pc.replace_substring_regex(texts, _TIME, "").dictionary_encode()
    days = np.array([_days(date) for date in dates.dictionary.to_pylist()]).reshape(-1, 2)
    if part == "month":
        months = np.nan_to_num(days).astype("datetime64[D]").astype("datetime64[M]").astype(int)
        days = np.where(np.isnan(days), np.nan, months % 12)
    days = days[dates.indices.to_numpy()].T
    if part in ("weekday", "month"):
        return (days + 3) % 7 if part == "weekday" else days
    minutes, offset = _clock(texts)
    return 0 * days + minutes // 60 if part == "hour" else days * _DAY + minutes - offset


def from_typed(cells: pa.Array, part: DatePart) -> Array:
    """The same, for Arrow's dates and timestamps."""
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("s"))
    if part == "instant":
        return (
            floats(cells.cast(pa.timestamp("ms", cells.type.tz), safe=False).cast(pa.int64()))
            / 60_000
        )
    if part == "month":
        return floats(pc.month(cells)) - 1
    return floats(pc.hour(cells) if part == "hour" else pc.day_of_week(cells))


def _clock(texts: pa.Array) -> tuple[Array, Array]:
    """The minutes since midnight, and the offset from UTC in minutes."""
    found = pc.extract_regex(texts, _CLOCK)

    def text(name: str) -> pa.Array:
        return pc.utf8_lower(pc.struct_field(found, name).fill_null(""))

    def number(name: str) -> Array:
        return floats(pc.binary_join_element_wise("0", text(name).cast(pa.string()), ""))

    half, sign = (text(name).to_numpy(zero_copy_only=False) for name in ("half", "sign"))
    hour = np.where(half == "", number("hour"), number("hour") % 12 + 12 * (half == "p"))
    is_unread = pc.and_(found.is_null(), pc.match_substring_regex(texts, _TIME))
    is_valid = ~is_unread.to_numpy(zero_copy_only=False) & (
        number("hour") < np.where(half == "", 24, 13)
    )
    minutes = np.where(is_valid, 60 * hour + number("minute") + number("second") / 60, np.nan)
    return minutes, np.where(sign == "-", -1, 1) * (60 * number("hours") + number("minutes"))


@functools.lru_cache(maxsize=1 << 16)
def _days(text: str) -> tuple[float, float]:
    """Since 1970, with the day first and with the month first."""
    parts = re.split(r"[-/., ]+", text.strip("."))
    if len(parts) not in (1, 3) or (len(parts) == 1 and not re.fullmatch(r"(19|20)\d{6}", text)):
        return np.nan, np.nan
    words = " ".join(part[:3] if part.isalpha() else part for part in parts)

    def day(layouts: tuple[str, ...]) -> float:
        for layout in layouts:
            with contextlib.suppress(ValueError):
                return (datetime.strptime(words, layout) - _EPOCH).days
        return np.nan

    return day(_CLEAR_DATES + _RIVAL_DATES[0]), day(_CLEAR_DATES + _RIVAL_DATES[1])
