"""What many people share: whether a key's values are made up, and what is copied of its table.

A column needs a reason to be copied. Its values can always forbid it, and its heading can allow
it only where they do not.
"""

import itertools
import re

import numpy as np

from ihh_er.export.files import Cells, names
from ihh_er.export.files.columns import examples
from ihh_er.export.layout.groups import UNLIKELY, nests
from ihh_er.export.layout.keys import Key, by_place
from ihh_er.export.layout.lookups import is_shared
from ihh_er.export.layout.tree import Joins
from ihh_er.guess import headings, signs
from ihh_er.guess.draft import Draft
from ihh_er.guess.profile import MOST
from ihh_er.guess.shapes import are_names, are_paths, have_a_hierarchy

_SHORT = 6  # words, which a title or a group has on average and a sentence exceeds


def settle_kinds_of_keys(draft: Draft, joins: Joins) -> None:
    """Gives a key's columns one kind: labels if many people share a code, and else identifiers."""
    shared = [key for key in joins.keys if is_shared(key, joins.tree, draft.spec.min_people)]
    codes = list(filter(_is_a_code, shared))
    for key, column in ((x, column) for x in joins.keys for column in x.columns):
        if key in codes:
            draft.set(column.cells, "many people share each of its values", kind="categorical")
        elif column.cells.field:
            draft.set(column.cells, "it holds a key", kind="identifier")
    for inner, outer in itertools.product((x for x in shared if x.home and x not in codes), shared):
        for name in inner.by_file.keys() & outer.by_file.keys() & joins.tree.parents.keys():
            ours, theirs = inner.by_file[name], outer.by_file[name]
            if outer.links_files and theirs.size < ours.size and nests(ours.codes, theirs.codes):
                draft.set(ours.cells, parent=theirs.cells.name)  # as a doctor is at one site


def guess_hierarchies(draft: Draft, joins: Joins) -> None:
    for file in (file for file in draft.files if file.name in joins.tree.parents):
        for cells in (cells for cells in file.columns if cells.rules.kind == "categorical"):
            texts = examples(cells.texts)
            if are_paths(texts):
                draft.set(cells, "its labels spell out their groups", hierarchy=True)
            elif have_a_hierarchy(texts, headings.names_a_code(cells.heading)):
                draft.set(cells, "its codes are written as those of ICD or ATC are", hierarchy=True)


def _is_a_code(key: Key) -> bool:
    """Whether a shared key's real values may be shown. Those of the staff are made up."""
    if any(column.file.spec.public for column in key.columns):
        return True
    if signs.is_staff(key) or (key.home and key.home.file.spec.lookup == "staff"):
        return False
    if key.home and key.home.file.spec.lookup == "codes" and Description(key).has_titles_of_codes:
        return True
    is_personal = any(signs.seems_personal(x) for x in key.columns if x is not key.home)
    return not is_personal or any(map(headings.names_a_vocabulary, signs.titles_of(key)))


def guess_copied_columns(draft: Draft, joins: Joins) -> None:
    """Marks as `public` what describes a lookup table's codes, and where its staff work."""
    linked = {x.place: key for key in joins.keys if key.links_files for x in key.columns}
    for own in (x for x in joins.keys if x.links_files and x.home and x.home.file.spec.lookup):
        file, description = own.columns[0].file, Description(own)
        for place, cells in by_place(file).items():
            if key := linked.get(place):
                is_a_place = key.home is not None and key.home.file.spec.lookup == "places"
                is_a_place |= any(map(headings.names_a_place, signs.titles_of(key)))
                if is_a_place and key is not own and file.spec.lookup == "staff":
                    draft.set(cells, "it says where each works", public=True)
            elif cells.role != "empty" and not _is_a_key(cells):
                draft.set(cells, kind="text" if cells.field is None else None)
                draft.set(cells, "it describes a code", public=description.is_copied(cells))


def _is_a_key(cells: Cells) -> bool:
    is_personal = headings.names_a_contact_detail(cells.heading)
    return cells.role == "identifier" and headings.could_be_a_key(cells.heading) and not is_personal


class Description:
    """What the file that lists a key's values says of each. The key must have such a file."""

    def __init__(self, key: Key) -> None:
        assert key.home
        self._key, self._home = key, key.home
        others = (x for x in key.home.file.columns if x is not key.home.cells)
        self._others = [x for x in others if x.role != "empty"]
        words = [x for x in (*signs.titles_of(key), key.name) if not headings.is_generic(x)]
        self.is_of_places = any(map(headings.names_a_place, words))
        self._is_a_list = any(map(headings.names_places_or_codes, words))
        is_headed = headings.names_staff(key.name) or headings.may_name_staff(key.name)
        has_names = any(self._has_names(x) and _is_mostly_distinct(x) for x in self._others)
        self.is_of_staff = is_headed or signs.is_staff(key) or (has_names and not self._is_a_list)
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

    @property
    def has_titles_of_codes(self) -> bool:
        return self.is_of_codes and any(headings.describes_a_code(x.heading) for x in self._titles)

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
                from scipy.stats import spearmanr  # it takes half a second to import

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
    is_apt = signs.is_a_trait(cells) or headings.describes_a_person(cells.heading)
    return is_apt and len(cells.texts) < len(cells.values)


def _is_never_copied(heading: str) -> bool:
    is_a_detail = headings.names_a_contact_detail(heading) or headings.names_a_coordinate(heading)
    is_of_people = headings.may_name_staff(heading) or headings.names_a_note_or_total(heading)
    return is_a_detail or is_of_people
