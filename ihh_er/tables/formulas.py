"""Text that a spreadsheet would run as a formula is written to CSV behind an apostrophe."""

import pyarrow as pa
import pyarrow.compute as pc

# A spreadsheet may skip spaces and invisible characters first, and may take a full-width sign for
# the plain one. Apostrophes are skipped too, so that text which starts with one reads back whole.
_FORMULA = r"(['\pZ\pC]*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]|'*[\t\r])"
_NUMBER = r"^ *[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)? *$"


def escape(texts: pa.Array) -> pa.Array:
    escaped = pc.replace_substring_regex(texts, f"^{_FORMULA}", r"'\1", max_replacements=1)
    return pc.if_else(pc.match_substring_regex(texts, _NUMBER), texts, escaped)


def unescape(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, f"^'{_FORMULA}", r"\1", max_replacements=1)
