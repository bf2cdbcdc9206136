"""The spellings of an identifier that name one person."""

import unicodedata

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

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
    beyond_ascii = pc.invert(pc.string_is_ascii(identifiers))
    folded = [  # Arrow's lower case would keep "Weiß" apart from "WEISS"
        "".join(unicodedata.normalize("NFKC", text).casefold().split())
        for text in identifiers.filter(beyond_ascii).to_pylist()
    ]
    keys = pc.replace_with_mask(
        pc.ascii_lower(identifiers), beyond_ascii, pa.array(folded, identifiers.type)
    )
    keys = pc.replace_substring_regex(keys, r"\s+", "")
    return pc.replace_substring_regex(keys, r"(^|\D)0+(\d)", r"\1\2")
