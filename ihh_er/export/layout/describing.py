"""Which columns of a lookup table describe its codes. Only those are copied.

A column needs a reason to be copied. Its values can always forbid it, and its heading can allow
it only where they do not.
"""

import re

import numpy as np
import pyarrow.compute as pc
from scipy.stats import spearmanr

from ihh_er.export.files import Cells, titles
from ihh_er.export.files.names import are_names, examples, is_a_titled_name, mentions_a_person
from ihh_er.export.layout.groups import UNLIKELY
from ihh_er.export.layout.keys import Key
from ihh_er.tables.kinds import headings
from ihh_er.tables.kinds.profile import MOST

_SHORT = 6  # words, which a title or a group has on average and a sentence exceeds
_OF_A_RECORD = re.compile(r"\S@\S|[^\W\d][ :#]+\d{6}|\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4}")


class Description:
    """What the file that lists a key's values says of each. The key must have such a file."""

    def __init__(self, key: Key) -> None:
        assert key.home
        self._key, self._home = key, key.home
        others = (x for x in key.home.file.columns if x is not key.home.cells)
        self._others = [x for x in others if x.role != "empty"]
        words = [x for x in (*key.titles, key.home.file.name) if not titles.is_generic(x)]
        self.is_of_places = any(map(titles.names_a_place, words))
        self._is_a_list = self.is_of_places or any(map(titles.names_a_code, words))
        is_headed = key.is_staff or titles.names_staff(key.name) or titles.may_name_staff(key.name)
        names = [x for x in self._others if self._has_names(x) and _is_mostly_distinct(x)]
        self.is_of_staff = is_headed or (bool(names) and not self._is_a_list)
        options = [x for x in self._others if self._could_be_a_title(x)]
        self._titles = [x for x in options if titles.describes_a_code(x.heading)] or options[:1]
        self._is_personal = bool(names) or any(map(_is_a_trait, self._others))

    @property
    def is_of_codes(self) -> bool:
        """Whether its rows are codes or places, and not people or their records."""
        if self.is_of_staff:
            return False
        if self._is_a_list and self._titles:
            return True
        headed = sum(titles.describes_a_code(cells.heading) for cells in self._others)
        is_described = 2 * max(headed, len(self._titles)) >= len(self._others)
        return not self._is_personal and (self.is_of_places or is_described)

    def is_copied(self, cells: Cells) -> bool:
        """Whether one of the file's columns describes its codes."""
        if not self.is_of_codes or _is_never_copied(cells.heading) or self._has_names(cells):
            return False
        is_headed = titles.describes_a_code(cells.heading)
        if not len(cells.texts) or cells.is_code:
            is_someones = titles.describes_a_person(cells.heading)  # as a "max age" is
            return is_headed and not is_someones and not self._follows_the_rows(cells)
        if is_headed or any(cells is title for title in self._titles):
            return True
        return self._is_a_list and self._is_a_group(cells)

    def tells_of_a_person(self, text: str) -> bool:
        """Whether one cell names someone, or has a number or a date. A place may bear a name."""
        is_a_place = self.is_of_places and text.istitle() and not is_a_titled_name(text)
        return bool(_OF_A_RECORD.search(text)) or (not is_a_place and mentions_a_person(text))

    def _has_names(self, cells: Cells) -> bool:
        is_its_title = self.is_of_places and titles.describes_a_code(cells.heading)
        return are_names(examples(cells.texts), "site" if is_its_title else cells.heading)

    def _could_be_a_title(self, cells: Cells) -> bool:
        texts = examples(cells.texts)
        if not texts or _is_never_copied(cells.heading) or self._has_names(cells):
            return False
        are_words = np.mean([bool(re.search(r"[^\W\d]{3}|[^\0-~]", x)) for x in texts]) > 0.5
        is_short = np.mean([len(text.split()) for text in texts]) <= _SHORT
        is_plain = is_short and _is_filled(cells) and not any(map(self.tells_of_a_person, texts))
        is_apt = is_plain or titles.describes_a_code(cells.heading)
        return bool(are_words and is_apt and _is_mostly_distinct(cells))

    def _is_a_group(self, cells: Cells) -> bool:
        """Whether nearly every code has one of a few short labels."""
        texts = examples(cells.texts)
        is_plain = all(len(x.split()) <= _SHORT and not self.tells_of_a_person(x) for x in texts)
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
    texts = set(pc.utf8_lower(cells.texts[:3]).to_pylist())
    is_apt = texts in ({"f", "m"}, {"female", "male"}) or titles.describes_a_person(cells.heading)
    return is_apt and len(cells.texts) < len(cells.values)


def _is_never_copied(heading: str) -> bool:
    is_a_detail = headings.names_a_contact_detail(heading) or headings.names_a_coordinate(heading)
    return is_a_detail or titles.may_name_staff(heading) or titles.names_a_note_or_total(heading)
