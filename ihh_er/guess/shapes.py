"""How nearly all of a column's values are written."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ihh_er.base.text import fold
from ihh_er.export.files import names
from ihh_er.export.layout.labels import PATH_MARK
from ihh_er.guess import headings
from ihh_er.guess.profile import MOST, Profile
from ihh_er.schema.column import FEW
from ihh_er.tables.cells import parsing
from ihh_er.tables.cells.identifiers import folded_keys

_LONG = 6  # digits; postcodes and most clinical codes have five at most
_TINY = 3  # bytes, which leave room only for a list of abbreviations or small numbers
_REGION = 5  # degrees, or about 500 km
_SEXES = {"m", "f"}, {"male", "female"}
_CLINICAL_CODE = re.compile(r"(?i)[a-z]{0,2}\d[\da-z]{0,4}([.-][\da-z]{1,4}|[a-z])?")  # S72.001A
_NESTED_CODE = re.compile(r"[A-Z]?\d[\dA-Z]{1,6}(\.[\dA-Z]{1,4})?")  # 0389, S72.001A, N02BE01
_FULL_NAME = re.compile(r"[^\W\d]{2,},?( [^\W\d]\.?)? [^\W\d][^\s\d]+")


def are_long_numbers(profile: Profile) -> bool:
    """Whether each is one long run of digits, perhaps with letters or marks."""
    return profile.mostly(
        lambda text: sum(map(str.isdigit, text)) >= _LONG and not re.search(r"[^\W\d] |, ", text)
    )


def _is_tiny(text: str) -> bool:
    return len(text.encode()) <= _TINY


def are_tiny(profile: Profile) -> bool:
    return profile.mostly(_is_tiny)


def are_words(profile: Profile) -> bool:
    """Whether each has four letters in a row, or two characters that are whole syllables."""
    return profile.mostly(lambda text: re.search(r"[^\W\d]{4}|[\u2e80-\ud7ff]{2}", text))


def are_made_up(profile: Profile) -> bool:
    """Whether the values were dealt out, as 1014, P001, "Patient 7" and NGA were."""
    return profile.mostly(lambda text: _is_tiny(text) or re.fullmatch(r"(\w+ )?\S*\d\S*", text))


def are_clinical_codes(profile: Profile) -> bool:
    """Whether they are written as diagnoses are, and not as one series such as P001, P002."""
    if not profile.mostly(_CLINICAL_CODE.fullmatch):
        return False
    series = set(pc.replace_substring_regex(profile.texts, r"\d+", "0").to_pylist())
    return len(series) > 1 or series.pop().endswith("0.0")


def have_a_hierarchy(texts: Sequence[str], is_headed_as_code: bool) -> bool:
    """Whether a code's first characters give its group, as in ICD and ATC.

    In a counter, such as T1 to T70 or a list of DRGs, they do not: 64 is no group of 640. Digits
    alone may as well be readings, so there the heading decides.
    """
    if len(texts) <= FEW or np.mean([bool(_NESTED_CODE.fullmatch(x)) for x in texts]) <= MOST:
        return False
    starts = {text[0] if text[0].isalpha() else "" for text in texts}
    is_padded = any(text[0] == "0" for text in texts) and len({*map(len, texts)}) > 1
    is_dotted = all("." in text for text in texts)
    return len(starts) > 1 or ((is_padded or is_dotted) and (is_headed_as_code or starts != {""}))


def are_paths(texts: Sequence[str]) -> bool:
    """Whether they spell out their groups, as "heart|valve|stenosis" does.

    In a list of answers, such as "asthma|gout", a later part is often another text's first.
    """
    paths = [[part.strip() for part in PATH_MARK.split(text) if part] for text in texts]
    firsts = {path[0] for path in paths if path}
    is_nested = [len(path) > 1 and path[1] not in firsts for path in paths]
    return len(texts) > max(FEW, 2 * len(firsts)) and bool(np.mean(is_nested) > MOST)


def are_names(texts: Sequence[str], heading: str) -> bool:
    """Whether they are people's names. Under a place's or a code's heading they need titles."""
    if 2 * sum(map(names.is_a_titled_name, texts)) > len(texts):
        return True
    is_staff = headings.may_name_staff(heading)
    may_be_people = is_staff or not headings.names_places_or_codes(heading)
    return may_be_people and names.are_names(texts, may_be_surnames=is_staff)


def are_full_names(profile: Profile) -> bool:
    return profile.mostly(lambda text: text.istitle() and _FULL_NAME.fullmatch(text))


def are_emails(profile: Profile) -> bool:
    return profile.mostly(lambda text: re.fullmatch(r"\S+@\S+\.\w+", text))


def are_sexes(labels: Sequence[str], heading: str) -> bool:
    """Whether they are headed so, or are the two usual labels and a few for neither."""
    folded = set(map(fold, labels)) if len(labels) <= FEW else set()
    return headings.names_a_sex(heading) or (len(folded) < 6 and any(x <= folded for x in _SEXES))


def spell_a_number_twice(profile: Profile) -> bool:
    """As the diagnoses 250.0 and 250.00 do."""
    numbers = profile.numbers[parsing.matching(profile.texts, r"\.") & ~np.isnan(profile.numbers)]
    return len(set(numbers)) < len(numbers)


def spelling_matters(profile: Profile) -> bool:
    """Whether two values differ only in case or leading zeros, and yet mean two things.

    A list has each code once, so its 0389 is not its 389. And no slip of the shift key gives mU.
    """
    if profile.distinct == profile.rows > FEW:
        return len(pc.unique(folded_keys(profile.texts))) < len(profile.texts)
    first, second = (pc.utf8_slice_codeunits(profile.texts, i, i + 1) for i in (0, 1))
    symbols = profile.texts.filter(pc.and_(pc.utf8_is_lower(first), pc.utf8_is_upper(second)))
    twins = [x[0].upper() + x[1:] for x in symbols.to_pylist() if not re.match(r"..[^\W\d_]{2}", x)]
    return bool(pc.is_in(pa.array(twins, pa.string()), profile.texts).true_count)


def count_from_one(profile: Profile) -> bool:
    """As a "visit number" does that counts each patient's visits: many rows are the first."""
    if not (profile.holds_numbers and are_tiny(profile)):
        return False
    numbers, counts = profile.by_number
    return bool(numbers[0] <= 1 and counts[0] > max(1, profile.rows / 5))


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
