"""What many people share: whether a key's values are made up, and what is copied of its table.

A column needs a reason to be copied. Its values can always forbid it, and its heading can allow
it only where they do not.
"""

import itertools
import re
from collections.abc import Sequence

import numpy as np
from scipy.stats import spearmanr

from ihh_er.export.files import Cells, File, names
from ihh_er.export.layout.groups import UNLIKELY, nests
from ihh_er.export.layout.keys import Coded, Key, Place
from ihh_er.export.layout.lookups import is_shared
from ihh_er.export.layout.tree import Joins
from ihh_er.guess import headings, signs
from ihh_er.guess.draft import Draft
from ihh_er.guess.profile import MOST
from ihh_er.guess.shapes import are_names, are_sexes, examples
from ihh_er.schema.column import FEW

_SHORT = 6  # words, which a title or a group has on average and a sentence exceeds


def settle_kinds_of_keys(draft: Draft, structure: Joins) -> None:
    """Gives a key's columns one kind: labels if many people share a code, and else identifiers."""
    shared = [x for x in structure.keys if is_shared(x, structure.tree, draft.spec.min_people)]
    made_up = []
    for key in structure.keys:
        is_staff = signs.is_staff(key) or bool(key.home and key.home.file.spec.lookup == "staff")
        is_a_code = any(map(headings.names_a_vocabulary, signs.titles_of(key))) and not is_staff
        is_personal = is_staff or any(
            signs.seems_personal(x) for x in key.columns if x is not key.home
        )
        is_public = any(column.file.spec.public for column in key.columns)
        if key in shared and (is_public or is_a_code or not is_personal):
            for column in key.columns:
                draft.set_kind(column, "categorical", "many people share each of its values")
            continue
        made_up += [key] if key in shared else []
        for column in (column for column in key.columns if column.cells.field):
            draft.set_kind(column, "identifier", "it holds a key")
    for inner, outer in itertools.product(made_up, (x for x in shared if x.links_files)):
        for name in inner.by_file.keys() & outer.by_file.keys() & structure.tree.parents.keys():
            ours, theirs = inner.by_file[name], outer.by_file[name]
            if inner.home and theirs.size < ours.size and nests(ours.codes, theirs.codes):
                draft.set_column(name, ours.cells.name, parent=theirs.cells.name)


def guess_copied_columns(draft: Draft, files: Sequence[File], structure: Joins) -> None:
    """Marks as `public` what describes a lookup table's codes, and where its staff work."""
    linked = {x.place: key for key in structure.keys if key.links_files for x in key.columns}
    for file in (file for file in files if file.spec.lookup and not file.spec.public):
        keys = [key for key in linked.values() if key.name == file.name]
        description = Description(keys[0]) if keys else None
        for position, cells in enumerate(file.columns):
            is_a_key = headings.could_be_a_key(
                cells.heading
            ) and not headings.names_a_contact_detail(cells.heading)
            if key := linked.get(Place(file.name, position)):
                is_a_place = any(map(headings.names_a_place, signs.titles_of(key)))
                is_a_place |= bool(key.home and key.home.file.spec.lookup == "places")
                is_copied = is_a_place and key not in keys and file.spec.lookup == "staff"
            elif cells.role == "empty" or (cells.role == "identifier" and is_a_key):
                continue
            else:
                is_copied = bool(description and description.is_copied(cells))
                if cells.field is None:
                    draft.set_kind(Coded(file, position), "text", "")
            draft.set_column(
                file.stem, cells.name, "it describes a code or a place", public=is_copied or None
            )


class Description:
    """What the file that lists a key's values says of each. The key must have such a file."""

    def __init__(self, key: Key) -> None:
        assert key.home
        self._key, self._home = key, key.home
        others = (x for x in key.home.file.columns if x is not key.home.cells)
        self._others = [x for x in others if x.role != "empty"]
        words = [
            x for x in (*signs.titles_of(key), key.home.file.name) if not headings.is_generic(x)
        ]
        self.is_of_places = any(map(headings.names_a_place, words))
        self._is_a_list = self.is_of_places or any(map(headings.names_a_vocabulary, words))
        is_headed = (
            signs.is_staff(key)
            or headings.names_staff(key.name)
            or headings.may_name_staff(key.name)
        )
        has_names = any(self._has_names(x) and _is_mostly_distinct(x) for x in self._others)
        self.is_of_staff = is_headed or (has_names and not self._is_a_list)
        options = [x for x in self._others if self._could_be_a_title(x)]
        self._titles = [x for x in options if headings.describes_a_code(x.heading)] or options[:1]
        self._is_personal = has_names or any(map(_is_a_trait, self._others))

    @property
    def lookup(self) -> str:
        """As the spec's key of that name has it."""
        return "staff" if self.is_of_staff else "places" if self.is_of_places else "codes"

    @property
    def is_a_dictionary(self) -> bool:
        return self._is_a_list and bool(self._titles) and not self.is_of_staff

    @property
    def is_of_codes(self) -> bool:
        """Whether its rows are codes or places, and not people or their records."""
        if self.is_of_staff or self.is_a_dictionary:
            return self.is_a_dictionary
        headed = sum(headings.describes_a_code(cells.heading) for cells in self._others)
        is_described = 2 * max(headed, len(self._titles)) >= len(self._others)
        return not self._is_personal and (self.is_of_places or is_described)

    def is_copied(self, cells: Cells) -> bool:
        """Whether one of the file's columns describes its codes."""
        if not self.is_of_codes or _is_never_copied(cells.heading) or self._has_names(cells):
            return False
        is_headed = headings.describes_a_code(cells.heading)
        if not len(cells.texts) or cells.is_code:
            is_someones = headings.describes_a_person(cells.heading)  # as a "max age" is
            return is_headed and not is_someones and not self._follows_the_rows(cells)
        if is_headed or any(cells is title for title in self._titles):
            return True
        return self._is_a_list and self._is_a_group(cells)

    def _tells_of_a_person(self, text: str) -> bool:
        return names.tells_of_a_person(text, is_of_a_place=self.is_of_places)

    def _has_names(self, cells: Cells) -> bool:
        is_its_title = self.is_of_places and headings.describes_a_code(cells.heading)
        return are_names(examples(cells.texts), "site" if is_its_title else cells.heading)

    def _could_be_a_title(self, cells: Cells) -> bool:
        texts = examples(cells.texts)
        if not texts or _is_never_copied(cells.heading) or self._has_names(cells):
            return False
        are_words = np.mean([bool(re.search(r"[^\W\d]{3}|[^\0-~]", x)) for x in texts]) > 0.5
        is_short = np.mean([len(text.split()) for text in texts]) <= _SHORT
        is_plain = is_short and _is_filled(cells) and not any(map(self._tells_of_a_person, texts))
        is_apt = is_plain or headings.describes_a_code(cells.heading)
        return bool(are_words and is_apt and _is_mostly_distinct(cells))

    def _is_a_group(self, cells: Cells) -> bool:
        """Whether nearly every code has one of a few short labels."""
        texts = examples(cells.texts)
        is_plain = all(len(x.split()) <= _SHORT and not self._tells_of_a_person(x) for x in texts)
        return is_plain and _is_filled(cells) and not _is_mostly_distinct(cells)

    def _follows_the_rows(self, cells: Cells) -> bool:
        """Whether a number rises with the use that the export makes of each code, as sums do."""
        key, home, is_known = self._key, self._home, ~np.isnan(cells.values)
        for column in key.columns[1:]:
            rows = key.rows(column)
            uses = np.bincount(rows[rows >= 0], minlength=home.file.size)[is_known]
            if len(uses) > 2 and np.ptp(uses) and np.ptp(cells.values[is_known]):
                test = spearmanr(uses, cells.values[is_known], alternative="greater")
                if test.statistic > 0.5 and test.pvalue < UNLIKELY:
                    return True
        return False


def _is_filled(cells: Cells) -> bool:
    return bool(np.mean(~np.isnan(cells.values)) >= MOST)


def _is_mostly_distinct(cells: Cells) -> bool:
    return bool(2 * len(cells.texts) > np.count_nonzero(~np.isnan(cells.values)))


def _is_a_trait(cells: Cells) -> bool:
    """Whether it has what people have. A list of such things has each of them once."""
    is_apt = are_sexes(cells.texts[:FEW].to_pylist(), "") or headings.describes_a_person(
        cells.heading
    )
    return is_apt and len(cells.texts) < len(cells.values)


def _is_never_copied(heading: str) -> bool:
    is_a_detail = headings.names_a_contact_detail(heading) or headings.names_a_coordinate(heading)
    return (
        is_a_detail or headings.may_name_staff(heading) or headings.names_a_note_or_total(heading)
    )
