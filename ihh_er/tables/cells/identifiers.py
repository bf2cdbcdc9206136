"""The spellings of an identifier that name one person."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ihh_er.tables.cells.parsing import folded
from ihh_er.tables.readers.arrow_types import as_text


def spelled(cells: pa.Array) -> pa.Array:
    """Identifiers as trimmed text. 7, "007" and 7.0 are all "7", as the type of a column varies."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_floating(cells.type):  # Arrow would give an exponent to exact ones too
        cells = pa.array([None if pd.isna(x) else as_text(x, ".") for x in cells.to_pylist()])
    texts = pc.utf8_trim_whitespace(cells.cast(pa.large_string()).fill_null(""))
    return pc.replace_substring_regex(texts, r"^(-?)0*(\d+)([.,]0*)?$", r"\1\2")


def people_of(identifiers: pa.Array) -> pa.Array:
    """One key for all the identifiers that differ only in case, spaces or leading zeros."""
    if pc.all(pc.ascii_is_decimal(identifiers)).as_py():
        return identifiers
    keys = pc.replace_substring_regex(folded(identifiers), r"\s+", "")
    return pc.replace_substring_regex(keys, r"(^|\D)0+(\d)", r"\1\2")


def folded_keys(cells: pa.Array) -> pa.Array:
    """Identifiers in one spelling: 7, "007" and 7.0 are equal, and so are "p7" and "P07"."""
    return people_of(spelled(cells)).cast(pa.large_string())
