"""What a column is. `_kind_of` decides for every verb, from its values and its ties to the others.

A model holds its labels, so in doubt a column is an identifier: the spec can bring it back.
"""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from ihh_er.base.limits import MAX_LABELS
from ihh_er.base.text import matching_names, name_key
from ihh_er.export.files.columns import BEYOND_FLOATS, PAIR_OF_NUMBERS
from ihh_er.guess import headings, odd_numbers, shapes
from ihh_er.guess.profile import MOST, Profile
from ihh_er.guess.scan import scan
from ihh_er.guess.ties import Agreements, Ties
from ihh_er.guess.time_formats import format_of
from ihh_er.guess.whole_numbers import WholeNumbers
from ihh_er.schema.column import FEW, Kind
from ihh_er.schema.spec import ExportKind, Spec
from ihh_er.tables.cells import censoring, parsing
from ihh_er.tables.cells.times import MINUTES_PER_DAY
from ihh_er.tables.readers.table import Table

# A kind as `inspect` shows it.
Verdict = Literal[
    "categorical",
    "continuous",
    "date",
    "timestamp",
    "time of day",
    "identifier",
    "free text",
    "number with unit",
    "pair of numbers",
    "empty",
]
_VERDICTS: dict[Kind | ExportKind | None, Verdict] = {
    **dict.fromkeys(["categorical", "ordinal"], "categorical"),
    **dict.fromkeys(["number", "normal", "lognormal"], "continuous"),
    **dict.fromkeys(["identifier", "name", "row number"], "identifier"),
    "text": "free text",
    None: "empty",
}

_MOSTLY_OWN = 0.75  # of the values; midway between Zipf's half and all
_RARE = 5  # rows to a value; the usual least cell size in published health statistics
_MANY = 50  # with fewer distinct values, a small file's clinics are as rare as its patients
_CROWD = 30  # rows to a value on average, which few files have for each patient
_COMMON = 0.01  # of the rows; a list of codes has a value this common, and a list of people not
_PHRASE, _SENTENCE = 1.5, 3  # words to a value, on average; a name seldom has more than three
# Zipf's law leaves about half of a long list's values with one row each, and typed text has more.
# The share of rows that have those is the chance that the next is new too (Good 1953). These
# bounds were set on generated lists of both sorts, and checked on public exports.
_NEW_VALUES, _NEARLY_ALL_NEW = 0.5, 0.8
_NEW_ROWS, _NEW_ROWS_IF_SHARED = 0.1, 0.25


class Guess(NamedTuple):
    """What one column is.

    Attributes:
        profile: Its `rules` have any `format` or `exact` that was found.
        kind: As a spec has it. An empty column has none.
        reason: Why, if the values left room for doubt.
    """

    profile: Profile
    kind: Kind | ExportKind | None
    verdict: Verdict
    reason: str = ""

    def keys(self) -> dict[str, Any]:
        """The keys of a spec that read the column so."""
        profile, rules = self.profile, self.profile.rules
        keys: dict[str, Any] = {"kind": self.kind, "format": rules.format, "exact": rules.exact}
        if self.kind == "number" and not rules.kind:
            keys["missing"] = tuple(odd_numbers.missing_codes(profile))
            keys["censored"] = censoring.stand_ins(profile.limits, profile.by_number[0]) or None
        return keys


def guess_kinds(
    tables: Sequence[Table], names: Sequence[str], spec: Spec, whole: bool = True
) -> dict[str, Guess]:
    """Makes one pass over the named columns of a table's files, and says what each one is.

    Ties depend on what the other columns are, so there are three rounds: each column alone, then
    beside the columns that are known to name people, and then beside every key that this showed.
    """
    profiles = scan(tables, names, spec, whole) if names else {}
    profiles = {name: _with_spelling(profile) for name, profile in profiles.items()}
    agreements = Agreements(profiles)
    key = matching_names(spec.key, profiles) if isinstance(spec.key, str) else []

    def judged(earlier: Mapping[str, Guess], **known: frozenset[str]) -> dict[str, Guess]:
        verdicts = {name: guess.verdict for name, guess in earlier.items()}
        ties = (Ties(name, profiles, agreements, verdicts, **known) for name in profiles)
        return {x.name: _kind_of(profiles[x.name], x, x.name in key) for x in ties}

    people = frozenset(name for name in profiles if _names_people(profiles[name], spec))
    beside_people = judged(judged({}), people=people)
    keys = frozenset(name for name in profiles if beside_people[name].verdict == "identifier")
    return judged(beside_people, people=people, keys=keys)


def _with_spelling(profile: Profile) -> Profile:
    found: dict[str, Any] = {}
    if not profile.rules.format and (pattern := format_of(profile)):
        found["format"] = pattern
    if profile.rules.exact is None and shapes.spelling_matters(profile):
        found["exact"] = True
    rules = dataclasses.replace(profile.rules, **found)
    return dataclasses.replace(profile, rules=rules) if found else profile


def _names_people(profile: Profile, spec: Spec) -> bool:
    heading, is_unit = profile.heading, matching_names(profile.heading, spec.unit_columns)
    is_a_person = is_unit and not headings.names_a_code(heading)  # and not a hospital
    return profile.distinct > 2 and bool(is_a_person or headings.names_anyone(heading))


def _kind_of(profile: Profile, ties: Ties, is_key: bool) -> Guess:
    """The first test that a column passes decides. The surest come first."""

    def it_is(kind: Kind | ExportKind | None, reason: str = "") -> Guess:
        return Guess(profile, kind, _VERDICTS[kind], reason)

    def it_is_personal(reason: str = "") -> Guess:
        guess = it_is(_personal_kind(profile), reason)
        is_prose = guess.kind == "text" and _is_prose(profile) and not is_headed
        return guess._replace(verdict="free text" if is_prose else "identifier")

    stated = profile.rules.kind
    if not len(profile.values):
        return it_is(None, "it is empty")
    if stated and stated != "time":
        return it_is(stated)
    is_headed = _is_headed_as_personal(profile, ties) or _is_a_coordinate(profile, ties)
    are_dates = profile.holds_dates and not ((is_headed or is_key) and profile.holds_numbers)
    if stated or profile.rules.format or are_dates or (profile.holds_clock_times and not is_headed):
        return Guess(profile, "time", _verdict_of_time(profile))
    if is_key:  # the tree may yet show that it is a code that many people share
        return it_is("identifier")
    if is_headed:
        return it_is_personal()
    if _are_pairs(profile):
        return Guess(profile, "number", "pair of numbers")
    if profile.holds_numbers and _are_amounts(profile, ties):
        return it_is("number")
    if profile.units:
        return Guess(profile, "number", "number with unit")
    if _are_names(profile):
        return it_is_personal("it holds people's names")
    is_individual = _belong_to_individuals(profile, ties)
    if profile.holds_numbers and _may_be_measured(profile, ties, is_individual):
        return it_is("number", "it is spread as an amount is, though it could be a key or a code")
    if is_individual:
        repeats = profile.rows > profile.distinct
        return it_is_personal("each value seems one person's" if repeats else "")
    if _number_a_few_people(profile):  # whom a network may still compare
        return Guess(profile, "identifier", "categorical", "it is headed as the person")
    if profile.mostly(lambda text: parsing.unit_of(text) == "%"):
        return Guess(profile, "number", "categorical")
    if _is_a_score(profile):
        return it_is("ordinal")
    is_doubtful = profile.holds_numbers and profile.distinct > FEW
    return it_is("categorical", "its numbers repeat as codes do" if is_doubtful else "")


def _verdict_of_time(profile: Profile) -> Verdict:
    if not np.isfinite(profile.instants).any():
        return "time of day"
    return "timestamp" if (profile.instants % MINUTES_PER_DAY > 0).any() else "date"


def _number_a_few_people(profile: Profile) -> bool:
    """Whether labels are the numbers of a small study's subjects."""
    is_headed = headings.names_the_person(profile.heading) or name_key(profile.heading) == "id"
    are_made_up = profile.distinct > 2 and shapes.are_made_up(profile) and not profile.has_fractions
    return is_headed and are_made_up and not shapes.count_from_one(profile)


def _personal_kind(profile: Profile) -> ExportKind:
    """Whether values that belong to individuals are keys, people's whole names, or other text."""
    heading, numbers = profile.heading, profile.numbers
    is_a_count = numbers[0] in (0, 1) and (np.diff(numbers) == 1).all() and not profile.blanks
    if is_a_count and headings.is_an_index(heading) and profile.distinct == profile.rows:
        return "row number"
    if headings.numbers_a_person(heading) or headings.ends_in_id(heading):
        return "identifier"
    has_names = _are_names(profile) and not headings.names_a_part_of_a_name(heading)
    is_a_detail = headings.names_a_contact_detail(heading) or headings.is_only_name(heading)
    is_a_detail = is_a_detail or shapes.are_emails(profile) or shapes.are_degrees(profile)
    are_words = shapes.are_words(profile) and not shapes.are_made_up(profile)
    if not (is_a_detail or are_words or _are_names(profile) or _is_prose(profile)):
        return "identifier"
    are_whole = 2 * sum(bool(re.search(r"\S[\s,^@]+\S", x)) for x in profile.examples)
    is_whole = are_whole > len(profile.examples) or headings.may_name_staff(heading)
    return "name" if is_whole and (has_names or headings.names_a_name(heading)) else "text"


def _are_pairs(profile: Profile) -> bool:
    """As 120/80 is. A few such texts are labels, and "Case no" 153/24 is an identifier."""
    if profile.distinct <= FEW or profile.holds_numbers or headings.suggests_a_key(profile.heading):
        return False
    is_pair = parsing.matching(profile.texts, PAIR_OF_NUMBERS)
    return bool(is_pair.sum() > MOST * parsing.matching(profile.texts, r"\d").sum())


def _are_names(profile: Profile) -> bool:
    """Whether the values are people's names, or parts of names, however many rows share them."""
    if profile.holds_numbers:
        return False
    if shapes.are_names(profile.examples, profile.heading):
        return True
    if headings.names_a_part_of_a_name(profile.heading):
        return profile.distinct > FEW and profile.mostly(lambda text: text[:2].isalpha())
    if profile.distinct <= 2 or not headings.names_a_member_of_staff(profile.heading):
        return False
    are_jobs = 3 * sum(map(headings.names_a_job, profile.examples)) >= len(profile.examples)
    return shapes.are_words(profile) and not (shapes.are_made_up(profile) or are_jobs)


def _may_be_measured(profile: Profile, ties: Ties, is_individual: bool) -> bool:
    """Whether whole numbers that would pass for keys or codes have no other sign of being so."""
    heading, wholes = profile.heading, WholeNumbers(*profile.by_number)
    is_headed_otherwise = headings.suggests_a_key(heading) or headings.names_a_code(heading)
    if profile.distinct <= FEW or is_headed_otherwise:
        return False
    if is_individual and wholes.have_many_widths:
        return True
    if shapes.are_long_numbers(profile):
        return False
    if not is_individual:
        return not headings.names_places_or_codes(heading) and _are_each_persons_own(profile, ties)
    mirrored = wholes.mirrored()  # as the days of a growing epidemic are, counted from 1960
    is_an_order = headings.names_an_order(heading) and not headings.names_a_record(heading)
    if is_an_order or (mirrored.repeat_by_chance and mirrored.thin_out):
        return True
    is_scattered = wholes.are_scattered and bool((np.diff(profile.numbers) < 0).any())
    return is_scattered and _are_each_persons_own(profile, ties)


def _are_each_persons_own(profile: Profile, ties: Ties) -> bool:
    """Whether values repeat only at a heap, or down the rows of one person or record.

    About half of a list's codes are of one person each. As labels, these would all be hidden.
    """
    values, headed = profile.sample, [x for x in ties.keys if headings.suggests_a_key(x)]
    for people in (np.arange(len(values)), *(ties.profiles[key].sample for key in headed)):
        pairs = pd.DataFrame({"value": values, "person": people})[values >= 0].drop_duplicates()
        if np.mean(pairs["value"].value_counts() == 1) > _MOSTLY_OWN:
            return True
    return False


def _is_a_score(profile: Profile) -> bool:
    """Whether a few numbers count, grade or flag something, and are not codes."""
    if not profile.holds_numbers or profile.distinct > FEW or profile.has_fractions:
        return False
    if headings.names_a_code(profile.heading) or headings.ends_in_id(profile.heading):
        return False
    is_stray = profile.is_stray & ~parsing.matching(profile.texts, BEYOND_FLOATS)
    has_grades = parsing.matching(profile.texts.filter(is_stray), r"\d").any()  # as "3a"
    return not has_grades and not shapes.are_long_numbers(profile)


def _is_headed_as_personal(profile: Profile, ties: Ties) -> bool:
    """Whether the heading names a person, a record or a contact detail, and the values agree.

    The values cannot tell here: 100 patients with 80 rows each look like 100 clinics.
    """
    heading, is_unique = profile.heading, profile.distinct == profile.rows
    if profile.distinct <= 2 or (profile.holds_numbers and profile.has_fractions):
        return False  # "Phone" may be yes or no, and "Father" a height
    if headings.numbers_a_person(heading):
        return not shapes.count_from_one(profile)
    if headings.names_a_contact_detail(heading):
        return not (profile.holds_numbers and profile.distinct <= FEW and shapes.are_tiny(profile))
    if headings.is_only_name(heading):
        return not (ties.varies_within_a_person or ties.describes_a_code)
    if headings.names_a_key(heading):
        is_varied = is_unique or profile.distinct > FEW or shapes.are_long_numbers(profile)
        return is_varied and not shapes.count_from_one(profile)
    return is_unique and headings.ends_in_id(heading)


def _is_a_coordinate(profile: Profile, ties: Ties) -> bool:
    """Whether it is a latitude or a longitude, which may point at a home."""
    if headings.names_a_coordinate(profile.heading):
        return shapes.are_degrees(profile)
    return shapes.are_geocoded(profile) and any(map(shapes.are_geocoded, ties.neighbours))


def _are_amounts(profile: Profile, ties: Ties) -> bool:
    """Whether numbers measure something, and do not stand for something."""
    heading, (numbers, counts) = profile.heading, profile.by_number
    is_a_code = headings.names_a_code(heading)
    if profile.has_fractions:
        return not is_a_code and (len(numbers) > FEW or not shapes.spell_a_number_twice(profile))
    if len(numbers) <= FEW:
        return False
    wholes = WholeNumbers(numbers, counts)
    if is_a_code:  # which no list of codes does both of
        return wholes.thin_out and wholes.repeat_by_chance
    if headings.names_an_amount(heading):
        return True
    if wholes.are_long or wholes.avoid_repeats or headings.ends_in_id(heading):
        return False
    if wholes.thin_out or wholes.have_both_signs or wholes.are_rounded or wholes.are_like_ages:
        return True
    is_smooth = wholes.repeat_by_chance or wholes.are_evenly_spaced
    return is_smooth and wholes.are_short and not ties.acts_as_a_key


def _belong_to_individuals(profile: Profile, ties: Ties) -> bool:
    """Whether the values belong to single people or records, where many people share a code.

    The surest evidence comes first.
    """
    if _are_too_many(profile) or shapes.are_emails(profile):
        return True
    if profile.distinct <= FEW:
        return _are_few_keys(profile, ties)
    if profile.singletons > MOST * profile.rows or ties.nests_in_a_person:
        return True
    if headings.is_hospital_number(profile.heading):
        return ties.acts_as_a_key or _have_few_rows_each(profile, ties)
    if headings.names_a_code(profile.heading):
        return False
    if ties.nests_in_a_key or (shapes.are_made_up(profile) and ties.acts_as_a_key):
        return True
    if shapes.are_full_names(profile) and not ties.is_shared:
        return True
    if shapes.are_clinical_codes(profile) or ties.describes_a_code or ties.has_a_description:
        return False
    return _keep_coming(profile, ties) or _have_few_rows_each(profile, ties)


def _are_too_many(profile: Profile) -> bool:
    """For a model, or for the rows, as when a few rows are picked from a frame of names."""
    if len(profile.values) > max(FEW, profile.rows) and not profile.is_ordered:
        return True
    if not profile.is_complete:
        return True
    return len(profile.values) > MAX_LABELS and len(profile.labels) > MAX_LABELS


def _are_few_keys(profile: Profile, ties: Ties) -> bool:
    """Whether a few values are the rows of a small file, or the patients of a small study."""
    if profile.distinct <= 2 or shapes.are_tiny(profile):
        return False
    if headings.names_a_code(profile.heading) or headings.names_an_amount(profile.heading):
        return False
    if shapes.are_long_numbers(profile) and profile.rows <= _RARE * profile.distinct:
        return True
    if profile.distinct == profile.rows:
        return profile.distinct > FEW / 2 and not profile.holds_numbers
    is_suspect = shapes.are_made_up(profile) or shapes.are_full_names(profile)
    return is_suspect and not shapes.are_clinical_codes(profile) and ties.acts_as_a_key


def _keep_coming(profile: Profile, ties: Ties) -> bool:
    """Whether new values keep coming, as in typed text and in names."""
    if shapes.are_tiny(profile):
        return False
    new_values, new_rows = (profile.singletons / n for n in (profile.distinct, profile.rows))
    may_be_a_list = profile.mean_words < _PHRASE and ties.is_shared  # of drugs, or of towns
    most_new_rows = _NEW_ROWS_IF_SHARED if may_be_a_list else _NEW_ROWS
    is_growing = profile.distinct > _MANY and new_values > _NEW_VALUES and new_rows > most_new_rows
    return is_growing or new_values > _NEARLY_ALL_NEW


def _have_few_rows_each(profile: Profile, ties: Ties) -> bool:
    """Where nothing else tells. The more they look like keys, the more rows each one needs."""
    sizes = np.sort(profile.counts)
    is_rare = sizes[np.searchsorted(sizes.cumsum(), profile.rows / 2)] <= _RARE  # the median row's
    has_no_common_value = sizes[-1] < _COMMON * profile.rows
    if shapes.are_long_numbers(profile):
        return bool(is_rare or has_no_common_value or not ties.is_shared)
    if headings.ends_in_id(profile.heading):
        is_crowded = ties.is_shared or profile.rows >= _CROWD * profile.distinct
        return bool(is_rare or has_no_common_value or not is_crowded)
    if shapes.are_words(profile) or shapes.are_tiny(profile):
        return bool(is_rare and profile.distinct > _MANY and not ties.is_shared)
    return bool(is_rare or (has_no_common_value and not ties.is_shared))


def _is_prose(profile: Profile) -> bool:
    """Whether values that are not codes are sentences, or phrases of which some are common."""
    has_common_value = profile.counts.max() >= max(_RARE, _COMMON * profile.rows)
    are_phrases = profile.mean_words > _PHRASE and not shapes.are_full_names(profile)
    return profile.mean_words > _SENTENCE or (are_phrases and has_common_value)
