"""Numbers as people write them: with either decimal mark, with a unit, or as a bare limit."""

import re
import unicodedata
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ihh_er.base.arrays import Array
from ihh_er.base.text import fold, number_key

_WITH_UNIT = re.compile(
    r"-?(?P<before>[$€£¥])\s?-?\d[\d.,]*|"
    r"[+-]?\d[\d.,]*(?P<after>\s?[%$€£¥]|\s?°[CF]?|(\s[^\W\d_]+|[a-zµ][A-Za-z]+|[gm])(/\w+)*)"
)
_LIMIT_SPELLINGS = (
    (r"≥|^at least", ">="),
    (r"≤|^at most", "<="),
    (r"^(over|above|(more|greater|older) than)", ">"),
    (r"^(under|below|(less|younger) than)", "<"),
    (r"^(.+?)(\+| (or|and) (more|over|older|above))$", r">=\1"),
    (r"^(.+) (or|and) (less|under|younger|below)$", r"<=\1"),
)
# Far quicker than `limit_of`, and true of every text that it reads.
MAY_BE_A_LIMIT = r"(?i)[<>≤≥]|\+\s*$|\d (or|and) |(over|above|under|below|than|least|most) *-?\d"


def numbers(texts: pa.Array) -> Array:
    """The values with a decimal point, and with a decimal comma: shape (2, texts), or NaN.

    >>> numbers(pa.array(["1,234", "36,5", "1 200.5", "n/a"])).tolist()
    [[1234.0, nan, 1200.5, nan], [1.234, 36.5, nan, nan]]
    """
    texts = pc.replace_substring(trimmed(texts), "\N{MINUS SIGN}", "-")
    values = []
    for mark, other in (".,", ",."):
        grouped = rf"[1-9]\d{{0,2}}([{other} ']\d{{3}})+([{mark}]\d*)?"
        pattern = rf"^[+-]?({grouped}|(\d+([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?)$"
        valid = pc.if_else(pc.match_substring_regex(texts, pattern), texts, None)
        bare = pc.replace_substring_regex(valid, f"[{other} '+]", "")
        values.append(floats(pc.replace_substring(bare, ",", ".")))
    return np.where(np.isfinite(values), values, np.nan)


def unit_of(text: str) -> str | None:
    """The unit, if the text is a number with one.

    >>> [unit_of(text) for text in ("1234.5 kg", "97%", "$1,200", "5 mmol/L", "12B", "7")]
    ['kg', '%', '$', 'mmol/L', None, None]
    """
    match = _WITH_UNIT.fullmatch(text.strip())
    return match and (match["before"] or match["after"].strip())


class Limit(NamedTuple):
    """What a censored cell says of its value: that it is beyond `number`, or else at it."""

    number: float
    side: int  # 1 for above, and -1 for below
    is_inclusive: bool


def limit_of(text: str) -> Limit | None:
    """The limit, if the text is a censored number.

    >>> limit_of("> 89"), limit_of("90+") == limit_of("90 or older"), limit_of("89")
    (Limit(number=89.0, side=1, is_inclusive=False), True, None)
    """
    text = fold(text)
    for pattern, respelling in _LIMIT_SPELLINGS:
        text = re.sub(pattern, respelling, text)
    match = re.fullmatch(r"([<>])(=?)(.+)", text)
    if not match or not (number := number_key(match[3])):
        return None
    return Limit(float(number), 1 if match[1] == ">" else -1, bool(match[2]))


def with_censored(values: Array, texts: pa.Array, censored: Mapping[str, float] | None) -> Array:
    """The texts' values, with the number that stands for each of the spec's `censored` texts."""
    if not censored:
        return values
    stand_ins = {limit_of(text) or fold(text): number for text, number in censored.items()}
    values, is_unread = values.copy(), np.isnan(values)
    unread = texts.filter(is_unread).fill_null("").to_pylist()
    values[is_unread] = [stand_ins.get(limit_of(text) or fold(text), np.nan) for text in unread]
    return values


def is_numeric(cells: pa.Array) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return any(is_kind(cells.type) for is_kind in kinds)


def is_text(cells: pa.Array) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def as_texts(cells: pa.Array) -> pa.Array:
    """The cells as text, with whole numbers in full where Arrow would give them an exponent."""
    texts = cells.cast(pa.string())
    if not pa.types.is_floating(cells.type):
        return texts
    is_whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**63))
    return pc.coalesce(pc.if_else(is_whole, cells, None).cast(pa.int64()).cast(pa.string()), texts)


def matching(texts: pa.Array, pattern: str) -> Array:
    """Whether the pattern occurs in each text. A null is an empty text."""
    texts = texts.fill_null("") if texts.null_count else texts
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def floats(cells: pa.Array) -> Array:
    if pa.types.is_decimal(cells.type):  # Arrow's own cast can miss the nearest float
        cells = cells.cast(pa.string())
    return pc.cast(cells, pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def trimmed(texts: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(pc.utf8_normalize(texts.fill_null(""), "NFKC"))


def folded(texts: pa.Array) -> pa.Array:
    """In one case and Unicode form. Arrow's lower case would keep "Weiß" apart from "WEISS"."""
    is_beyond_ascii = pc.invert(pc.string_is_ascii(texts))
    beyond = texts.filter(is_beyond_ascii).to_pylist()
    lowered = pa.array([unicodedata.normalize("NFKC", x).casefold() for x in beyond], texts.type)
    return pc.replace_with_mask(pc.ascii_lower(texts), is_beyond_ascii, lowered)
