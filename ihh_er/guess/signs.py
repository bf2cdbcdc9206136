"""What the headings and the values of a key's columns say of it."""

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from ihh_er.export.files import Cells, File
from ihh_er.export.layout.groups import STRAY, nests
from ihh_er.export.layout.keys import Coded, Key
from ihh_er.guess import headings, shapes
from ihh_er.schema.column import FEW

_SHORT_CODE = 5  # characters, which postcodes and most clinical codes have at most


def is_a_trait(cells: Cells) -> bool:
    """Whether it has what a person has, and a site or a code has not: a sex or a date of birth."""
    is_a_sex = shapes.are_sexes(cells.texts[:FEW].to_pylist(), cells.heading)
    return cells.role != "empty" and (is_a_sex or headings.names_a_birth(cells.heading))


def traits_of(file: File) -> list[Cells]:
    return list(filter(is_a_trait, file.columns))


def has_one_sex_each(column: Coded) -> bool:
    """Whether the rows with one value agree in all of their file's traits, if it has any."""
    traits = (pd.factorize(cells.values)[0] for cells in traits_of(column.file))
    return column.is_unique or all(nests(column.codes, codes) for codes in traits)


def is_a_site(column: Coded, position: int) -> bool:
    """Whether each label of the column at `position` may have its own series of a key's numbers."""
    cells = column.file.columns[position]
    if cells.rules.kind not in ("categorical", "ordinal") or is_a_trait(cells):
        return False
    if not traits_of(column.file):
        return headings.names_a_place(cells.heading)
    within = Coded(column.file, column.place.column, position)
    return not has_one_sex_each(column) and has_one_sex_each(within)


def is_an_occasion(cells: Cells) -> bool:
    return cells.rules.kind == "time" or headings.names_an_occasion(cells.heading)


def is_filled(column: Coded) -> bool:
    return bool(np.mean(column.codes < 0) <= STRAY)


def titles_of(key: Key) -> list[str]:
    """The headings, and the name of the home's file if its heading says nothing."""
    words = [column.heading for column in key.columns]
    return [*words, key.name] if key.home and headings.is_generic(words[0]) else words


def is_headed_as_person(key: Key) -> bool:
    return any(map(headings.names_the_person, titles_of(key)))


def is_staff(key: Key) -> bool:
    """Whether it is headed so, or has names whose rows differ in sex or, with no sex, are many."""

    def has_staff(column: Coded) -> bool:
        if column.cells.rules.kind != "name" or headings.names_a_name(column.heading):
            return False
        if headings.may_name_staff(column.heading):
            return True
        has_traits = traits_of(column.file)
        return not has_one_sex_each(column) if has_traits else column.file.size > FEW * column.size

    return any(map(headings.names_staff, titles_of(key))) or any(map(has_staff, key.columns))


def seems_personal(column: Coded) -> bool:
    """Whether it is headed or written as an identifier is, and not as a short code is."""
    cells = column.cells
    if cells.field is not None:
        return False
    is_headed = headings.suggests_a_key(cells.heading)
    is_long = pc.mean(pc.utf8_length(column.texts)).as_py() > _SHORT_CODE
    return is_headed or is_long or cells.role == "text" or not cells.is_guessed
