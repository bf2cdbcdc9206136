"""Numbers and dates as people write them. Each text is read under both rival conventions.

A reader returns an array of shape (2, texts), with NaN where a convention cannot read a text.
"""

import contextlib
import functools
import re
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ihh_er.base.arrays import Array

_TIME = r"[T ,]+\d{1,2}:\d{2}.*$"
_WITH_UNIT = re.compile(
    r"-?(?P<before>[$€£¥])\s?-?\d[\d.,]*|"
    r"[+-]?\d[\d.,]*(?P<after>\s?[%$€£¥]|\s?°[CF]?|(\s[^\W\d_]+|[a-zµ][A-Za-z]+|[gm])(/\w+)*)"
)
_CLEAR_DATES = ("%Y %m %d", "%Y%m%d", "%d %b %Y", "%d %b %y", "%b %d %Y", "%Y %b %d")
_RIVAL_DATES = (("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y"))


def numbers(texts: pa.Array) -> Array:
    """The values with a decimal point, and with a decimal comma.

    >>> numbers(pa.array(["1,234", "36,5", "1 200.5", "n/a"])).tolist()
    [[1234.0, nan, 1200.5, nan], [1.234, 36.5, nan, nan]]
    """
    texts = pc.replace_substring(_trimmed(texts), "\N{MINUS SIGN}", "-")
    values = []
    for mark, other in (".,", ",."):
        whole = rf"([1-9]\d{{0,2}}([{other} ']\d{{3}})+|\d+)"
        pattern = rf"^[+-]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?$"
        valid = pc.if_else(pc.match_substring_regex(texts, pattern), texts, None)
        bare = pc.replace_substring(
            pc.replace_substring_regex(valid, f"[{other} '+]", ""), ",", "."
        )
        values.append(floats(bare))
    return np.where(np.isfinite(values), values, np.nan)


def unit_of(text: str) -> str | None:
    """The unit, if the text is a number with one.

    >>> [unit_of(text) for text in ("1234.5 kg", "97%", "$1,200", "5 mmol/L", "12B", "7")]
    ['kg', '%', '$', 'mmol/L', None, None]
    """
    found = _WITH_UNIT.fullmatch(text.strip())
    return found and (found["before"] or found["after"].strip())


def floats(cells: pa.Array) -> Array:
    if pa.types.is_decimal(cells.type):  # Arrow's own cast can miss the nearest float
        cells = cells.cast(pa.string())
    return pc.cast(cells, pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def weekdays(texts: pa.Array) -> Array:
    """The weekdays, 0 for Monday, with the day first and with the month first.

    >>> weekdays(pa.array(["03/04/2025 10:15", "2025-03-04T10:15", "13.04.25"])).tolist()
    [[3.0, 1.0, 6.0], [1.0, 1.0, nan]]
    """
    days = pc.replace_substring_regex(_trimmed(texts), _TIME, "").dictionary_encode()
    found = np.array([_weekdays(day) for day in days.dictionary.to_pylist()]).reshape(-1, 2)
    return found[days.indices.to_numpy()].T


@functools.lru_cache(maxsize=1 << 16)
def _weekdays(text: str) -> tuple[float, float]:
    parts = re.split(r"[-/., ]+", text.strip("."))
    if len(parts) not in (1, 3) or (len(parts) == 1 and not re.fullmatch(r"(19|20)\d{6}", text)):
        return np.nan, np.nan
    words = " ".join(part[:3] if part.isalpha() else part for part in parts)

    def weekday(layouts: tuple[str, ...]) -> float:
        for layout in layouts:
            with contextlib.suppress(ValueError):
                return datetime.strptime(words, layout).weekday()
        return np.nan

    return weekday(_CLEAR_DATES + _RIVAL_DATES[0]), weekday(_CLEAR_DATES + _RIVAL_DATES[1])


def _trimmed(texts: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(pc.utf8_normalize(texts.fill_null(""), "NFKC"))
