"""Numbers as people write them. Each text is read under both rival conventions.

A reader returns an array of shape (2, texts), with NaN where a convention cannot read a text.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ihh_er.base.arrays import Array

_WITH_UNIT = re.compile(
    r"-?(?P<before>[$€£¥])\s?-?\d[\d.,]*|"
    r"[+-]?\d[\d.,]*(?P<after>\s?[%$€£¥]|\s?°[CF]?|(\s[^\W\d_]+|[a-zµ][A-Za-z]+|[gm])(/\w+)*)"
)


def numbers(texts: pa.Array) -> Array:
    """The values with a decimal point, and with a decimal comma.

    >>> numbers(pa.array(["1,234", "36,5", "1 200.5", "n/a"])).tolist()
    [[1234.0, nan, 1200.5, nan], [1.234, 36.5, nan, nan]]
    """
    texts = pc.replace_substring(trimmed(texts), "\N{MINUS SIGN}", "-")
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


def trimmed(texts: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(pc.utf8_normalize(texts.fill_null(""), "NFKC"))
