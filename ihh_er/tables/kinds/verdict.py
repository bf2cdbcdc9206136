"""What a column is. `_verdict` decides, from its profile and its ties to the other columns.

A model holds its labels, so in doubt a column is an identifier: the spec can bring it back.
"""

from collections.abc import Mapping

import numpy as np

from ihh_er.base.limits import MAX_LABELS
from ihh_er.tables.cells.times import MINUTES_PER_DAY
from ihh_er.tables.kinds import headings, shapes
from ihh_er.tables.kinds.links import Links
from ihh_er.tables.kinds.profile import FEW, MOST, Profile, Verdict
from ihh_er.tables.kinds.ties import Ties
from ihh_er.tables.kinds.whole_numbers import WholeNumbers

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


def verdicts(profiles: Mapping[str, Profile], unit: str | None) -> dict[str, Verdict]:
    """What each column is. `unit` is the one that the spec says names the person.

    Ties depend on what the other columns are, so there are three rounds: each column alone, then
    beside the columns that are known to name people, and then beside every key that this showed.
    """
    links = Links(profiles)

    def judged(earlier: Mapping[str, Verdict], **known: frozenset[str]) -> dict[str, Verdict]:
        return {
            name: _verdict(profile, Ties(name, profiles, links, earlier, **known))
            for name, profile in profiles.items()
        }

    people = frozenset(name for name in profiles if _names_people(profiles[name], name == unit))
    beside_people = judged(judged({}), people=people)
    keys = frozenset(name for name in profiles if beside_people[name] == "identifier")
    return judged(beside_people, people=people, keys=keys)


def _verdict(profile: Profile, ties: Ties) -> Verdict:
    if not len(profile.values):
        return "empty"
    match profile.rules.kind:
        case "identifier":
            return "identifier"
        case "text":
            return "free text"
        case "time":
            return _kind_of_time(profile) if np.isfinite(profile.instants).any() else "time of day"
    if _is_headed_as_personal(profile, ties) or _is_a_coordinate(profile, ties):
        return "identifier"
    if profile.holds_dates:
        return _kind_of_time(profile)
    if profile.holds_clock_times:
        return "time of day"
    if profile.holds_numbers and _are_amounts(profile, ties):
        return "continuous"
    if profile.units:
        return "number with unit"
    if _belong_to_individuals(profile, ties):
        return "free text" if _is_prose(profile) else "identifier"
    return "categorical"


def _kind_of_time(profile: Profile) -> Verdict:
    return "timestamp" if (profile.instants % MINUTES_PER_DAY > 0).any() else "date"


def _names_people(profile: Profile, is_unit: bool) -> bool:
    is_a_person = is_unit and not headings.names_a_code(profile.heading)  # and not a hospital
    return profile.distinct > 2 and (is_a_person or headings.names_a_person(profile.heading))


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
    if headings.names_a_code(heading):
        return False
    if profile.has_fractions:
        return len(numbers) > FEW or not shapes.spell_a_number_twice(profile)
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
    return not profile.is_complete or (
        len(profile.values) > MAX_LABELS and len(profile.labels) > MAX_LABELS
    )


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
