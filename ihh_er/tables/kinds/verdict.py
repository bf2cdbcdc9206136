"""What a column is. `_verdict` decides, from its profile and its ties to the other columns.

A model holds its labels, so in doubt a column is an identifier: the spec can bring it back.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow.compute as pc

from ihh_er.base.limits import MAX_LABELS
from ihh_er.base.text import fold
from ihh_er.tables.cells import parsing, times
from ihh_er.tables.kinds import headings
from ihh_er.tables.kinds.links import Links
from ihh_er.tables.kinds.profile import FEW, MOST, Profile
from ihh_er.tables.kinds.whole_numbers import WholeNumbers

Verdict = Literal[
    "categorical",
    "continuous",
    "date",
    "timestamp",
    "time of day",
    "identifier",
    "free text",
    "number with unit",
    "empty",
]

_RARE = 5  # rows to a value; the usual least cell size in published health statistics
_MANY = 50  # with fewer distinct values, a small file's clinics are as rare as its patients
_CROWD = 30  # rows to a value on average, which few files have for each patient
_LONG = 6  # digits; postcodes and most clinical codes have five at most
_PHRASE, _SENTENCE = 1.5, 3  # words to a value, on average; a name seldom has more than three
_SEXES = frozenset(["m", "f", "male", "female"])
_EMAIL = re.compile(r"\S+@\S+\.\w+")
_CLINICAL_CODE = re.compile(r"(?i)[a-z]{0,2}\d[\da-z]{0,4}([.-][\da-z]{1,4}|[a-z])?")  # S72.001A
_FULL_NAME = re.compile(r"[^\W\d]{2,},?( [^\W\d]\.?)? [^\W\d][^\s\d]+")


def verdicts(profiles: Mapping[str, Profile], unit: str | None) -> dict[str, Verdict]:
    """What each column is. `unit` names the one that the spec says is the person's.

    Ties depend on what the other columns are, so there are three rounds: each column alone, then
    beside the columns that are known to name people, and then beside every key that this showed.
    """
    links = Links(profiles)
    people = frozenset(name for name in profiles if _names_people(profiles[name], name == unit))

    def judged(earlier: Mapping[str, Verdict], keys: frozenset[str]) -> dict[str, Verdict]:
        return {
            name: _verdict(profile, _Ties(name, profiles, links, earlier, people, keys))
            for name, profile in profiles.items()
        }

    beside_people = judged(judged({}, frozenset()), people)
    keys = frozenset(name for name in profiles if beside_people[name] == "identifier")
    return judged(beside_people, people | keys)


def _names_people(profile: Profile, is_unit: bool) -> bool:
    is_a_person = is_unit and not headings.names_a_code(profile.heading)  # and not a hospital
    return profile.distinct > 2 and (is_a_person or headings.names_a_person(profile.heading))


def _verdict(profile: Profile, ties: "_Ties") -> Verdict:
    if not len(profile.values):
        return "empty"
    if _is_headed_as_personal(profile, ties) or _is_a_coordinate(profile, ties):
        return "identifier"
    if profile.holds_dates:
        return "timestamp" if (profile.instants % times.DAY > 0).any() else "date"
    if profile.holds_clock_times:
        return "time of day"
    if profile.holds_numbers and _are_amounts(profile, ties):
        return "continuous"
    if profile.units:
        return "number with unit"
    if _are_not_shared(profile, ties):
        return "free text" if _is_prose(profile) else "identifier"
    return "categorical"


@dataclass(frozen=True)
class _Ties:
    """What the other columns say of one. Each answer is no until there are `earlier` verdicts."""

    name: str
    profiles: Mapping[str, Profile]
    links: Links
    earlier: Mapping[str, Verdict]
    people: frozenset[str]
    keys: frozenset[str]

    def _others(self, *kinds: Verdict) -> list[str]:
        return [name for name, kind in self.earlier.items() if kind in kinds and name != self.name]

    @property
    def _sexes(self) -> list[str]:
        return [name for name in self._others("categorical") if _holds_sexes(self.profiles[name])]

    @property
    def is_shared(self) -> bool:
        """Whether the rows with one value are of different people, or of different sexes."""
        witnesses = {*self._sexes, *(self.people & self.keys)} - {self.name}
        return bool(witnesses) and not witnesses.isdisjoint(self.links[self.name].free)

    @property
    def nests_in_a_key(self) -> bool:
        """Whether each value belongs to one person or record, as a stay's number does."""
        return bool(self.keys - {self.name}) and bool(self.keys & self.links[self.name].fixed)

    @property
    def acts_as_a_key(self) -> bool:
        """Whether each value has its own sex, age or birth date, or its own short spell of time."""
        if not self.earlier or self.is_shared:
            return False
        link = self.links[self.name]
        traits = self._others("continuous", "date", "timestamp")
        traits += self._sexes
        if self._is_a_long_list(self.name):
            traits += [n for n in self._others("categorical") if not self._is_a_long_list(n)]
        is_a_spell = not link.close.isdisjoint(self._others("timestamp"))
        return is_a_spell or not link.traits.isdisjoint(traits) or self.nests_in_a_key

    @property
    def varies_within_a_person(self) -> bool:
        return any(self.name in self.links[person].free for person in self.people & self.keys)

    @property
    def describes_a_code(self) -> bool:
        """Whether a column of codes that is kept fixes this one, which then tells no more."""
        codes = [name for name in self._others("categorical") if self._is_a_long_list(name)]
        return any(
            _are_made_up(self.profiles[code]) and self.name in self.links[code].fixed
            for code in codes
        )

    @property
    def has_a_description(self) -> bool:
        """Whether it fixes a column of words that is kept, and that has nearly as many values."""
        return any(
            2 * self.profiles[name].distinct >= self.profiles[self.name].distinct
            and _are_words(self.profiles[name])
            and name in self.links[self.name].fixed
            for name in self._others("categorical")
            if self._is_a_long_list(name)
        )

    @property
    def neighbours(self) -> list[Profile]:
        """The columns on each side."""
        names = list(self.profiles)
        position = names.index(self.name)
        return [self.profiles[name] for i, name in enumerate(names) if abs(i - position) == 1]

    def _is_a_long_list(self, name: str) -> bool:
        return self.profiles[name].distinct > FEW


def _is_headed_as_personal(profile: Profile, ties: _Ties) -> bool:
    """Whether the heading names a person, a record or a contact detail, and the values agree.

    The values cannot tell here: 100 patients with 80 rows each look like 100 clinics.
    """
    heading = profile.heading
    if profile.distinct <= 2 or (profile.holds_numbers and profile.has_fractions):
        return False  # "Phone" may be yes or no, and "Father" a height
    is_varied = profile.distinct > FEW or profile.distinct == profile.rows
    if headings.numbers_a_person(heading):
        return not _counts_from_one(profile)
    if headings.names_a_contact_detail(heading):
        return is_varied or not profile.holds_numbers or _are_long(profile)
    if headings.is_only_name(heading):
        return not (ties.varies_within_a_person or ties.describes_a_code)
    if headings.names_a_key(heading):
        return (is_varied and not _counts_from_one(profile)) or _are_long(profile)
    return headings.ends_in_id(heading) and profile.distinct == profile.rows


def _counts_from_one(profile: Profile) -> bool:
    """As a "visit number" does that counts each patient's visits: many rows are the first."""
    if not profile.holds_numbers:
        return False
    numbers, counts = profile.by_number
    return bool(numbers[-1] < 1_000 and counts[0] > max(1, profile.rows / 5))


def _is_a_coordinate(profile: Profile, ties: _Ties) -> bool:
    """Whether it is a latitude or a longitude that is fine enough to point at a home."""
    if not _may_be_degrees(profile):
        return False
    if headings.names_a_coordinate(profile.heading):
        return profile.mostly(lambda text: re.search(r"[.,]\d\d", text))
    return _are_local_degrees(profile) and any(map(_are_local_degrees, ties.neighbours))


def _may_be_degrees(profile: Profile) -> bool:
    is_measured = profile.holds_numbers and profile.has_fractions and profile.distinct > FEW
    return is_measured and bool(np.quantile(np.abs(profile.by_number[0]), MOST) <= 180)


def _are_local_degrees(profile: Profile) -> bool:
    """As a geocoder writes the places of one region: to about a metre, within a few degrees."""
    if not _may_be_degrees(profile) or headings.names_an_amount(profile.heading):
        return False
    low, high = profile.by_number[0][[0, -1]]
    is_local = high - low < min(abs(low), abs(high), 5)
    return is_local and profile.mostly(lambda text: re.search(r"[.,]\d{4,7}$", text))


def _are_amounts(profile: Profile, ties: _Ties) -> bool:
    """Whether numbers measure something, and do not stand for something."""
    heading, (numbers, counts) = profile.heading, profile.by_number
    if headings.names_a_code(heading) and profile.distinct < MOST * profile.rows:
        return False
    if profile.has_fractions:
        return len(numbers) > FEW or not _spells_a_number_twice(profile)
    if len(numbers) <= FEW:
        return False
    if headings.names_an_amount(heading):
        return True
    wholes = WholeNumbers(numbers, counts)
    if wholes.are_long or wholes.avoid_repeats or headings.ends_in_id(heading):
        return False
    if wholes.thin_out or wholes.have_both_signs or wholes.are_rounded or wholes.are_like_ages:
        return True
    is_smooth = wholes.repeat_by_chance or wholes.are_evenly_spaced
    return is_smooth and wholes.are_short and not ties.acts_as_a_key


def _spells_a_number_twice(profile: Profile) -> bool:
    """As the diagnoses 250.0 and 250.00 do."""
    numbers = profile.numbers[parsing.matching(profile.texts, r"\.") & ~np.isnan(profile.numbers)]
    return len(set(numbers)) < len(numbers)


def _are_not_shared(profile: Profile, ties: _Ties) -> bool:
    """Whether the values belong to single people or records, where many people share a code."""
    distinct, heading = profile.distinct, profile.heading
    if _are_too_many(profile) or profile.mostly(_EMAIL.fullmatch):
        return True
    if distinct <= FEW:
        return _are_few_keys(profile, ties)
    if profile.singletons > MOST * profile.rows or ties.nests_in_a_key:
        return True
    if headings.names_a_code(heading):
        return False
    if _are_made_up(profile) and ties.acts_as_a_key:
        return True
    if profile.mostly(_is_a_full_name) and not ties.is_shared:
        return True
    if _are_clinical_codes(profile) or ties.describes_a_code:
        return False
    return _keeps_growing(profile, ties) or _have_few_rows_each(profile, ties)


def _are_too_many(profile: Profile) -> bool:
    """For a model, or for the rows, as when a few rows are picked from a frame of names."""
    if len(profile.values) > max(FEW, profile.rows) and not profile.is_ordered:
        return True
    return not profile.is_complete or (
        len(profile.values) > MAX_LABELS and len(profile.labels) > MAX_LABELS
    )


def _are_few_keys(profile: Profile, ties: _Ties) -> bool:
    """Whether a few values are the rows of a small file, or the patients of a small study."""
    if profile.distinct <= 2 or _are_tiny(profile):
        return False
    if headings.names_a_code(profile.heading) or headings.names_an_amount(profile.heading):
        return False
    if _are_long(profile) and profile.rows <= _RARE * profile.distinct:
        return True
    if profile.distinct == profile.rows:
        return profile.distinct > FEW / 2 and not profile.holds_numbers
    is_suspect = _are_made_up(profile) or profile.mostly(_is_a_full_name)
    return is_suspect and not _are_clinical_codes(profile) and ties.acts_as_a_key


def _keeps_growing(profile: Profile, ties: _Ties) -> bool:
    """Whether most values are new, as typed text is. Short ones come from a list all the same."""
    if _are_tiny(profile):
        return False
    new_values, new_rows = (profile.singletons / n for n in (profile.distinct, profile.rows))
    may_be_a_list = profile.mean_words < _PHRASE and ties.is_shared  # of drugs, or of towns
    is_growing = new_values > 0.5 and new_rows > (0.25 if may_be_a_list else 0.1)
    return new_values > 0.8 or (profile.distinct > _MANY and is_growing)


def _have_few_rows_each(profile: Profile, ties: _Ties) -> bool:
    """Where nothing else tells: a list of codes has common ones, and a list of people does not."""
    sizes = np.sort(profile.counts)
    is_rare = sizes[np.searchsorted(sizes.cumsum(), profile.rows / 2)] <= _RARE  # the median row's
    has_no_common_value = sizes[-1] < profile.rows / 100
    if ties.has_a_description:
        return False
    if _are_long(profile) or headings.ends_in_id(profile.heading):
        is_crowded = ties.is_shared or profile.rows >= _CROWD * profile.distinct
        return bool(is_rare or has_no_common_value or not is_crowded)
    if _are_words(profile) or _are_tiny(profile):
        return bool(is_rare and profile.distinct > _MANY and not ties.is_shared)
    return bool(is_rare or (has_no_common_value and not ties.is_shared))


def _is_prose(profile: Profile) -> bool:
    """Whether values that are not codes are sentences, or phrases of which some are common."""
    has_common_value = profile.counts.max() >= max(_RARE, profile.rows / 100)
    is_phrases = profile.mean_words > _PHRASE and not profile.mostly(_is_a_full_name)
    return profile.mean_words > _SENTENCE or (is_phrases and has_common_value)


def _are_long(profile: Profile) -> bool:
    """Whether each is one long run of digits, perhaps with letters or marks."""
    return profile.mostly(
        lambda text: sum(map(str.isdigit, text)) >= _LONG and not re.search(r"[^\W\d] |, ", text)
    )


def _are_tiny(profile: Profile) -> bool:
    return profile.mostly(lambda text: len(text) <= 3)


def _are_words(profile: Profile) -> bool:
    return profile.mostly(lambda text: re.search(r"[^\W\d]{4}", text))


def _are_made_up(profile: Profile) -> bool:
    """Whether the values were dealt out, as 1014, P001 and NGA were, and are not words."""
    return profile.mostly(lambda text: len(text) <= 3 or re.fullmatch(r"(\w+ )?\S*\d\S*", text))


def _are_clinical_codes(profile: Profile) -> bool:
    """Whether they are written as diagnoses are, and not as one series such as P001, P002."""
    if not profile.mostly(_CLINICAL_CODE.fullmatch):
        return False
    series = set(pc.replace_substring_regex(profile.texts, r"\d+", "0").to_pylist())
    return len(series) > 1 or series.pop().endswith("0.0")


def _is_a_full_name(text: str) -> bool:
    return text.istitle() and bool(_FULL_NAME.fullmatch(text))


def _holds_sexes(profile: Profile) -> bool:
    if headings.names_a_sex(profile.heading):
        return True
    return profile.distinct == 2 and _SEXES.issuperset(map(fold, profile.examples))
