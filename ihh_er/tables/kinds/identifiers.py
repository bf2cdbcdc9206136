"""Telling identifiers and free text, which a model must not hold, from codes, which it should.

A code is shared by many rows and an identifier by few, so the counts decide most columns. The
heading decides only where they cannot: 100 patients with 80 rows each look like 100 clinics.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ihh_er.base.text import fold
from ihh_er.tables.readers.arrow_types import as_text

FEW = 20  # up to this many distinct whole numbers are labels
_MANY = 50  # with fewer distinct values, a small file's clinics are as rare as its patients

_PERSON = (
    "patient|pat|pt|person|subject|subj|participant|respondent|member|client|customer|user|"
    "employee|staff|doctor|physician|clinician|provider|attending|surgeon|nurse|mother|father|"
    "parent|child|spouse|guardian|guarantor|kin|contact"
)
_RECORD = "record|chart|account|acct|case|encounter|insurance|policy|passport|nhs|national"
_NUMBER = "id|identifier|number|nbr|num|no|nr|key|#"
_PERSONAL_DETAIL = re.compile(
    rf"(.* )?({_PERSON}|first|last|middle|given|family|full|maiden|sur|fore|nick|f|l)('?s)? ?name|"
    rf"name( of ({_PERSON}))?|"
    rf"(.* )?(mrn|ssn|social security|e ?mail|(tele)?phone|fax|address|street)( ?({_NUMBER}|\d))?"
)
_ROW_KEY = re.compile(
    rf"|unnamed.*|index|{_NUMBER}|{_PERSON}|(.* )?({_PERSON}|{_RECORD}) ?({_NUMBER})"
)
_SHORT_CODE = re.compile(r"[A-Za-z]{0,2}\d[\dA-Za-z]{0,4}([.-][\dA-Za-z]{1,4})?")  # V57, S72.001A


def _words(heading: str) -> str:
    return fold(re.sub(r"(?<=[a-z])(?=[A-Z])|[_.-]", " ", heading))


def is_personal(heading: str, counts: Counter[Any], numeric: bool) -> bool:
    """Whether the heading names a person, a record or a contact detail, and the values agree."""
    words = _words(heading)
    unique = len(counts) == counts.total() > 2
    varied = unique or len(counts) > FEW
    if _PERSONAL_DETAIL.fullmatch(words):
        return varied or (not numeric and len(counts) > 2)  # "Phone" may be yes or no
    return varied if _ROW_KEY.fullmatch(words) else unique and words.endswith(" id")


def are_numeric_codes(heading: str, counts: Counter[float]) -> bool:
    """Whether whole numbers stand for things, as SNOMED codes do, and do not measure them.

    Large measurements repeat only by chance or by rounding. Codes repeat although most of the
    numbers between them never occur.
    """
    if _words(heading).endswith((" id", " code")):
        return True
    values = np.array(sorted(counts))
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75])
    if median < 10_000 or np.abs(values).max() >= 2**63:
        return False
    possible = (high - low) / np.gcd.reduce(np.diff(values).astype(np.int64))
    repeated = sum(count > 1 and value % 10 != 0 for value, count in counts.items())
    return bool(repeated / len(values) > max(0.1, 10 * len(values) / possible))


def are_open_ended(heading: str, counts: Counter[Any]) -> bool:
    """Whether the values belong to single people or records, as names and notes do."""
    texts = [str(value).strip() for value in counts]
    rows, once = counts.total(), sum(count == 1 for count in counts.values())
    if _most(re.fullmatch(r"\S+@\S+\.\w+", text) for text in texts):
        return True
    if len(texts) <= FEW:
        return False
    if once > 0.9 * rows:
        return True
    sizes = np.sort(list(counts.values()))
    is_rare = sizes[np.searchsorted(sizes.cumsum(), rows / 2)] <= 5  # the median row's value
    is_long = _most(sum(map(str.isdigit, text)) >= 6 for text in texts)
    if is_long or _words(heading).endswith(" id"):
        return bool(is_rare or sizes[-1] < rows / 100)  # any list of codes has a common one
    if len(texts) <= _MANY or _are_short_codes(texts):
        return False
    keeps_growing = once > len(texts) / 3 and (once > rows / 10 or _mean_words(texts) > 3)
    return bool(is_rare or keeps_growing or once > 0.8 * len(texts))


def is_free_text(counts: Counter[Any]) -> bool:
    """Whether values that are not codes are sentences, or phrases of which some are common."""
    has_common = max(counts.values(), default=0) > max(10, counts.total() / 100)
    return _mean_words(counts) > (1 if has_common else 3)


def _mean_words(values: Collection[object]) -> float:
    return sum(len(str(value).split()) for value in values) / max(len(values), 1)


def _are_short_codes(texts: list[str]) -> bool:
    """Whether they are written as diagnoses are, and not as one series such as P001, P002."""
    series = {re.sub(r"\d+", "0", text) for text in texts}
    is_one_series = len(series) == 1 and not re.fullmatch(r"[A-Z]?0\.0", min(series))
    return not is_one_series and _most(map(_SHORT_CODE.fullmatch, texts))


def _most(findings: Iterable[object]) -> bool:
    found = list(map(bool, findings))
    return sum(found) > 0.9 * len(found)


def names_a_person(heading: str) -> bool:
    """Whether the heading is that of a number which one person's rows would share."""
    words = _words(heading)
    return bool(
        re.fullmatch(rf"(.* )?(({_PERSON}) ?({_NUMBER})|mrn|ssn)|patient|person|subject", words)
    )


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
