"""Text that a spreadsheet would run as a formula is written to CSV behind an apostrophe."""

import pyarrow as pa
import pyarrow.compute as pc

_FORMULA = r"('*[=+\-@\t\r])"
_NUMBER = r"^[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?$"


def escape(texts: pa.Array) -> pa.Array:
    escaped = pc.replace_substring_regex(texts, f"^{_FORMULA}", r"'\1", max_replacements=1)
    return pc.if_else(pc.match_substring_regex(texts, _NUMBER), texts, escaped)


def unescape(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, f"^'{_FORMULA}", r"\1", max_replacements=1)
