"""How nearly all of a column's values are written."""

import re

import numpy as np
import pyarrow.compute as pc

from ihh_er.base.text import fold
from ihh_er.tables.cells import parsing
from ihh_er.tables.kinds import headings
from ihh_er.tables.kinds.profile import FEW, MOST, Profile

_LONG = 6  # digits; postcodes and most clinical codes have five at most
_TINY = 3  # characters, which leave room only for a list of abbreviations or small numbers
_REGION = 5  # degrees, or about 500 km
_SEXES = frozenset(["m", "f", "male", "female"])
_CLINICAL_CODE = re.compile(r"(?i)[a-z]{0,2}\d[\da-z]{0,4}([.-][\da-z]{1,4}|[a-z])?")  # S72.001A
_FULL_NAME = re.compile(r"[^\W\d]{2,},?( [^\W\d]\.?)? [^\W\d][^\s\d]+")


def are_long_numbers(profile: Profile) -> bool:
    """Whether each is one long run of digits, perhaps with letters or marks."""
    return profile.mostly(
        lambda text: sum(map(str.isdigit, text)) >= _LONG and not re.search(r"[^\W\d] |, ", text)
    )


def are_tiny(profile: Profile) -> bool:
    return profile.mostly(lambda text: len(text) <= _TINY)


def are_words(profile: Profile) -> bool:
    return profile.mostly(lambda text: re.search(r"[^\W\d]{4}", text))


def are_made_up(profile: Profile) -> bool:
    """Whether the values were dealt out, as 1014, P001, "Patient 7" and NGA were."""
    return profile.mostly(lambda text: len(text) <= _TINY or re.fullmatch(r"(\w+ )?\S*\d\S*", text))


def are_clinical_codes(profile: Profile) -> bool:
    """Whether they are written as diagnoses are, and not as one series such as P001, P002."""
    if not profile.mostly(_CLINICAL_CODE.fullmatch):
        return False
    series = set(pc.replace_substring_regex(profile.texts, r"\d+", "0").to_pylist())
    return len(series) > 1 or series.pop().endswith("0.0")


def are_full_names(profile: Profile) -> bool:
    return profile.mostly(lambda text: text.istitle() and _FULL_NAME.fullmatch(text))


def are_emails(profile: Profile) -> bool:
    return profile.mostly(lambda text: re.fullmatch(r"\S+@\S+\.\w+", text))


def are_sexes(profile: Profile) -> bool:
    if headings.names_a_sex(profile.heading):
        return True
    return profile.distinct == 2 and _SEXES.issuperset(map(fold, profile.examples))


def spell_a_number_twice(profile: Profile) -> bool:
    """As the diagnoses 250.0 and 250.00 do."""
    numbers = profile.numbers[parsing.matching(profile.texts, r"\.") & ~np.isnan(profile.numbers)]
    return len(set(numbers)) < len(numbers)


def count_from_one(profile: Profile) -> bool:
    """As a "visit number" does that counts each patient's visits: many rows are the first."""
    if not (profile.holds_numbers and are_tiny(profile)):
        return False
    return bool(profile.by_number[1][0] > max(1, profile.rows / 5))


def are_degrees(profile: Profile) -> bool:
    """Whether they could be latitudes or longitudes, to a kilometre or finer."""
    if not (profile.holds_numbers and profile.distinct > FEW):
        return False
    is_in_range = np.quantile(np.abs(profile.by_number[0]), MOST) <= 180
    return bool(is_in_range) and profile.mostly(lambda text: re.search(r"[.,]\d\d", text))


def are_geocoded(profile: Profile) -> bool:
    """As a geocoder writes the places of one region: to within metres, and not far apart."""
    if not are_degrees(profile) or headings.names_an_amount(profile.heading):
        return False
    low, high = profile.by_number[0][[0, -1]]
    is_local = high - low < min(abs(low), abs(high), _REGION)
    return is_local and profile.mostly(lambda text: re.search(r"[.,]\d{4,7}$", text))
