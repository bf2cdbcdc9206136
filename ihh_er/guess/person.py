"""Whose the rows are. `find_person` decides that for every verb."""

import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from ihh_er.base.arrays import Array
from ihh_er.export.files import Cells, File
from ihh_er.export.layout.groups import STRAY, UNLIKELY, Pairs, groups_of
from ihh_er.export.layout.keys import Coded, Key
from ihh_er.guess import headings, signs
from ihh_er.guess.levels import Levels
from ihh_er.guess.links import COVER
from ihh_er.guess.lookups import Description
from ihh_er.schema.column import FEW

_HOUSEHOLD = 5  # people; a key with fewer for each value could not be shown as a label


class Person(NamedTuple):
    """The level whose rows are people, and the columns that tell them apart, if any do."""

    level: str
    columns: Sequence[Cells]
    reason: str


def find_person(levels: Levels, among: Collection[str], *, by_rows: bool = False) -> Person:
    """The people at the top of some levels: a key's, or else the rows of the largest file.

    Args:
        by_rows: Whether the spec says that a lone file's rows are independent.
    """
    for link in (link for link in levels.links if link.parent in among and not link.others):
        file = levels.files[link.parent]
        for number, site in itertools.permutations(link.parent_key):
            own = file.columns[number]
            is_apt = own.role == "identifier" and not headings.names_staff(own.heading)
            if is_apt and not own.rules.references and signs.is_a_site(Coded(file, number), site):
                return Person(file.name, [file.columns[site], own], "each site numbers its own")

    keys = [x for x in levels.keys if x.name in among and (x.home or x.links_files or not by_rows)]
    if reasons := {key: reason for key in keys if (reason := _reason_to_be_people(key, keys))}:
        key = _likeliest(list(reasons), levels)
        person = Person(key.name, [*_sites(key), key.columns[0].cells], reasons[key])
        if signs.is_headed_as_person(key) or key.home is None:
            return person
    else:
        files = [levels.files[level] for level in among if level in levels.files]
        tops = [x for x in files if not any(x.name in levels.targets[y.name] for y in files)]
        person = Person(max(tops or files, key=lambda x: x.size).name, [], "no column names one")
    alike = [] if by_rows else _identifying_columns(levels.files[person.level])
    reason = "rows agree in these far more often than strangers would"
    return Person(person.level, alike, reason) if alike else person


def _sites(key: Key) -> list[Cells]:
    """The column of sites, if one number has two sexes in a flat file, but never at one site."""
    column, file = key.columns[0], key.columns[0].file
    if key.links_files or column.is_unique or not signs.traits_of(file):
        return []
    places = (i for i, cells in enumerate(file.columns) if headings.names_a_place(cells.heading))
    return [file.columns[i] for i in places if signs.is_a_site(column, i)][:1]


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
    if headings.is_generic(column.heading) and _sites(key):
        return "its values are people's within each site"
    if _has_crowds(key):
        return None
    if _lists_records(key):
        return "other tables refer to its rows, which do not read as a list of codes"
    if any(map(headings.names_places_or_codes, signs.titles_of(key))):
        return None
    if key.home is None:
        is_apt = key.links_files or (signs.is_filled(column) and not _is_a_category(column))
        return "it is an identifier that repeats" if is_apt else None
    return None if _is_a_short_list(key.home) else "other tables refer to its rows"


def _is_outranked(key: Key, keys: Sequence[Key]) -> bool:
    """Two patients may have one name, so names count only where nothing else tells them apart."""
    ours = key.columns[0]
    if any(column.cells.role != "text" for column in key.columns):
        return False
    for other in (x for x in keys if x.home is None or x.links_files):
        theirs = other.by_file.get(ours.file.name)
        if theirs and theirs.cells.role != "text" and not signs.is_staff(other):
            is_as_coarse = signs.is_headed_as_person(other) or COVER * theirs.size < ours.size
            if is_as_coarse and theirs.size >= COVER * ours.size:
                return True
    return ours.is_unique and not key.links_files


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

    wider = [key for key in keys if key.name in levels.above(best.name) and is_wider(key)]
    return min(wider, key=lambda key: len(levels.above(key.name) & {x.name for x in wider}))


def _identifying_columns(file: File) -> list[Cells]:
    """The columns by which some rows plainly share a person, in a file with no key for people.

    The first is a date of birth, and the others are sexes, names and addresses. Rows with one
    birth date must agree in those far more than strangers would, and strangers must seldom agree.
    """
    sizes = {i: len(pd.unique(x.values)) for i, x in enumerate(file.columns) if x.role != "empty"}
    births = [
        i
        for i, cells in enumerate(file.columns)
        if headings.names_a_birth(cells.heading) and sizes.get(i, 0) > FEW
        if cells.field is None or cells.field.kind == "time"
    ]
    birth = max(births, key=sizes.__getitem__, default=None)
    telling = (i for i in sizes if headings.helps_to_identify(file.columns[i].heading))
    others = [i for i in telling if i != birth]
    if birth is None or not others:
        return []
    is_known = ~np.isnan(file.columns[birth].values)
    dates, details, people = (
        pd.factorize(groups_of(file.columns[i].values for i in columns)[is_known])[0]
        for columns in ([birth], others, [birth, *others])
    )
    shares = np.bincount(details) / len(details)
    chance = float(shares @ shares)  # that two strangers agree in the details
    first_rows = np.unique(people, return_index=True)[1]
    confused = _pairs(dates[first_rows]) * chance  # times 1 - chance, pairs of strangers who agree
    if confused >= STRAY * len(first_rows) * (1 - chance):
        return []
    of_all = bdtrc(_pairs(people) - 1, _pairs(dates), chance)
    rows, born = np.bincount(people), np.bincount(dates)[dates[first_rows]]
    of_each = bdtrc(rows - 2, born - 1, shares[details[first_rows]])
    is_plain = _pairs(people) and min(of_all, of_each.min() * len(rows)) < UNLIKELY
    return [file.columns[i] for i in (birth, *others)] if is_plain else []


def _pairs(groups: Array) -> int:
    """The number of pairs of rows that are in one group."""
    sizes = np.bincount(groups)
    return int(sizes @ (sizes - 1)) // 2
