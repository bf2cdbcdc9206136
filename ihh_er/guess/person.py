"""Whose the rows are. `find_person` decides that for every verb."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ihh_er.export.layout.groups import STRAY, Pairs
from ihh_er.export.layout.keys import Coded, Key
from ihh_er.guess import headings, signs
from ihh_er.guess.compound import is_an_occasion, site_of
from ihh_er.guess.keyless import identifying_columns
from ihh_er.guess.levels import Levels
from ihh_er.guess.links import COVER
from ihh_er.guess.lookups import Description
from ihh_er.schema.column import FEW

_HOUSEHOLD = 5  # people; a key with fewer for each value could not be shown as a label


class Person(NamedTuple):
    """The level whose rows are people.

    Attributes:
        columns: Those that tell them apart. With none, each row of the level is a person.
    """

    level: str
    columns: Sequence[Coded]
    reason: str


def find_person(levels: Levels, among: Collection[str], *, by_rows: bool = False) -> Person:
    """The people at the top of some levels: a key's, or else the rows of the largest file.

    Args:
        by_rows: Whether the spec says that a lone file's rows are independent.
    """
    for link in (x for x in levels.links if x.parent in among and not x.others):
        file = levels.files[link.parent]
        number, scope = (Coded(file, position) for _, position in link.columns)
        if not is_an_occasion(scope.cells) and not signs.is_staff(Key([number], False, "")):
            return Person(file.name, [scope, number], "each site numbers its own people")

    keys = [x for x in levels.keys if x.name in among and (x.home or x.links_files or not by_rows)]
    reasons = {key: reason for key in keys if (reason := _reason_to_be_people(key, keys))}
    if reasons:
        key = _likeliest(list(reasons), levels)
        column, level, reason = key.columns[0], key.name, reasons[key]
        if not key.links_files and (site := site_of(column)):
            return Person(level, [site, column], "one number has two sexes, but not at one site")
        columns = [column]
        if signs.is_headed_as_person(key) or key.home is None:
            return Person(level, columns, reason)
    else:
        files = [levels.files[level] for level in among if level in levels.files]
        tops = [x for x in files if not any(x.name in levels.targets[y.name] for y in files)]
        level = max(tops or files, key=lambda file: file.size).name
        columns, reason = [], "no column names a person"
    file = levels.files[level]
    if alike := () if by_rows else identifying_columns(file):
        reason = "rows agree in these far more often than strangers would"
        return Person(level, [Coded(file, position) for position in alike], reason)
    return Person(level, columns, reason)


def _reason_to_be_people(key: Key, keys: Sequence[Key]) -> str | None:
    """Why a key's values could be people, or None. The surest evidence comes first."""
    if _is_outranked(key, keys):
        return None
    if signs.is_headed_as_person(key):
        return "its heading names a person"
    if (key.home and not key.links_files) or signs.is_staff(key):
        return None
    if _has_a_trait(key):
        return "each of its values has one sex or date of birth"
    if headings.names_the_person(key.name):
        return "its table's name is that of people"
    column = key.columns[0]
    if not key.links_files and headings.is_generic(column.heading) and site_of(column):
        return "its values are people's within each site"
    if _has_crowds(key):
        return None
    if _lists_records(key):
        return "other tables refer to its rows, which do not read as a list of codes"
    titles = signs.titles_of(key)
    if any(headings.names_a_vocabulary(x) or headings.names_a_place(x) for x in titles):
        return None
    if key.home is None:
        is_apt = key.links_files or (signs.is_filled(column) and not _is_a_category(column))
        return "it is an identifier that repeats" if is_apt else None
    return None if _is_a_short_list(key.home) else "other tables refer to its rows"


def _is_outranked(key: Key, keys: Sequence[Key]) -> bool:
    """Two patients may have one name, so names count only where nothing else tells them apart."""

    def has_names(key: Key) -> bool:
        return all(column.cells.role == "text" for column in key.columns)

    ours = key.columns[0]
    others = (
        x for x in keys if not (has_names(x) or signs.is_staff(x)) and ours.file.name in x.by_file
    )
    sizes = {
        x: x.by_file[ours.file.name].size for x in others if not all(y.is_unique for y in x.columns)
    }
    return has_names(key) and (
        (ours.is_unique and not key.links_files)
        or any(
            COVER * ours.size <= size and (signs.is_headed_as_person(x) or COVER * size < ours.size)
            for x, size in sizes.items()
        )
    )


def _has_a_trait(key: Key) -> bool:
    """Whether each of its values has a sex or a date of birth."""
    return any(
        column is key.home or Pairs(key.codes[column.place]).agree_in(cells.values)
        for column in key.by_file.values()
        for cells in signs.traits_of(column.file)
    )


def _has_crowds(key: Key) -> bool:
    """Whether its values have many rows each, in a file where those differ in sex or birth."""
    return any(x.file.size > FEW * x.size and signs.traits_of(x.file) for x in key.by_file.values())


def _lists_records(key: Key) -> bool:
    """Whether a key has a file of more than a few rows, which does not read as a list of codes."""
    if key.home is None or key.size <= FEW:
        return False
    description = Description(key)
    return not (description.is_of_codes or description.is_of_places)


def _is_a_category(column: Coded) -> bool:
    """Whether a code has many rows to a value, and no time or measurement that goes with it."""
    if column.file.size <= FEW * column.size or signs.seems_personal(column):
        return False
    pairs = Pairs(column.codes)
    measured = (c for c in column.file.columns if c.field and c.field.kind != "label")
    return not any(pairs.are_close_in(cells.values) for cells in measured)


def _is_a_short_list(home: Coded) -> bool:
    """Whether a file has a name for each of a key's values, and measures nothing of them."""
    others = [cells for cells in home.file.columns if cells is not home.cells]
    names = [x for x in others if x.field is None or len(np.unique(x.values)) == len(x.values)]
    return bool(names) and not any(cells.field and cells.field.kind != "label" for cells in others)


def _likeliest(keys: Sequence[Key], levels: Levels) -> Key:
    """The likeliest key or, if its values come a few to each of another's, that one."""
    best = max(keys, key=lambda x: (signs.is_headed_as_person(x), _has_a_trait(x), x.size))

    def is_wider(key: Key) -> bool:
        if signs.is_headed_as_person(key) < signs.is_headed_as_person(best):  # as a household is
            return key.size / (1 - STRAY) < best.size < _HOUSEHOLD * key.size
        is_of_people = _lists_records(key) and not _has_a_trait(best)
        return best.size <= FEW * key.size or _has_a_trait(key) or is_of_people

    wider = {
        key.name: key
        for key in reversed(keys)
        if key.name in levels.above(best.name) and is_wider(key)
    }
    return min(reversed(wider.values()), key=lambda key: len(levels.above(key.name) & wider.keys()))
