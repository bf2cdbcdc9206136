"""Where a table ends: which of a sheet's last rows are totals and notes, and not visits.

A row is left out only on evidence that no visit would give: its numbers are the sums of their
columns, or its text could not be a value of the column that it stands in. A row that only looks
like totals or a note is an error.
"""

import enum
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property

import numpy as np
import pyarrow as pa

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, quoted
from ihh_er.base.text import fold, number_key
from ihh_er.tables.cells import parsing, times
from ihh_er.tables.readers.table import Batch, Table

FOOTER_ROWS = 500  # a footer is looked for among these, which is room for pages of notes

TOTALS_WORD = (
    r"((grand ?|sub-?)?total[se]?|sum|average|mean|median|"
    r"summe|(ins)?gesamt|mittelwert|moyenne|promedio|totaal)"
)
_TOTALS = re.compile(rf"{TOTALS_WORD}( ?:.*| ?\(.*\)| \d.*| (of|for|all) .*)?")
_NOTE = re.compile(
    r"([-=_*~] ?){3,}"  # a rule
    r"|([*†‡©]+|\[?\d\d?[].)] )\D+ .+"  # a footnote
    r"|(?i:(data )?sources?|(foot)?notes?|caveats)(:.*)?"
)
_PHRASE_WORDS = 3  # a name or a timestamp has two
_FEWEST_VISITS = 20  # fewer do not show what a column cannot hold
_SAMPLE_ROWS = 50  # above a row, to see quickly that its numbers are too small to be sums
_FEWEST_TERMS = 5  # a visit's count of 3 could well be the sum of the three 1s above it
_ROUNDING = 0.005  # relative: a sum that is shown to three digits is off by this at most


class _Role(enum.Enum):
    VISIT = "a visit"
    FOOTER = "surely totals or a note"
    MAYBE_TOTALS = "a row of totals"
    MAYBE_NOTE = "a note under the table"
    TEXT = "a few words alone"  # part of a footer if one has begun, and otherwise a visit


def pattern_of(text: str) -> str:
    """What P17 and P4, or 2025-03-04 and 2024-12-31, have in common."""
    return re.sub(r"\d+", "0", text.strip())


class _Values:
    """How one column is written in the last visits.

    Attributes:
        are_codes: Whether they are numbers, dates or identifiers, which leave no room for words.
    """

    def __init__(self, cells: pa.Array) -> None:
        texts = [text for text in cells[-FOOTER_ROWS:].to_pylist() if text.strip()]
        self.patterns = set(filter(None, map(pattern_of, cells.unique().to_pylist())))
        self.most_words = max((len(pattern.split()) for pattern in self.patterns), default=0)
        seem_codes = self.most_words < _PHRASE_WORDS and all("0" in x for x in self.patterns)
        self.are_codes = seem_codes and len(texts) >= _FEWEST_VISITS
        self.are_times = _has_a_time(texts)
        self.look_like_notes = any(map(_NOTE.fullmatch, self.patterns))

    def could_hold(self, text: str) -> bool:
        """Whether the text is written like a value, or is a time among times, however spelled."""
        return pattern_of(text) in self.patterns or (self.are_times and _has_a_time([text]))


class Tail:
    """The end of a sheet, whose last rows are judged against the visits above them.

    Args:
        columns: Every column of the last rows that have the table's width.
        start: The position of the first of those rows.
        loose_rows: The rows of another width that follow them.
        blocks: Reads all of the rows again, which only a row that may hold sums calls for.
    """

    def __init__(
        self,
        table: Table,
        columns: Batch,
        start: int,
        loose_rows: Sequence[Sequence[str]],
        blocks: Callable[[], Iterator[Batch]],
    ) -> None:
        self._table, self._columns, self._start, self._blocks = table, columns, start, blocks
        self._margin = _first_text(table.header)[0]  # notes start here, or further left
        self._full_rows = visits = len(columns[0])
        while visits > max(self._full_rows - FOOTER_ROWS, 1) and self._is_suspect(visits - 1):
            visits -= 1
        self._visits = visits  # the rows up to the last one that is plainly a visit
        self._suspects = [*map(self._row, range(visits, self._full_rows)), *loose_rows]
        self._values_at = cache(lambda position: _Values(columns[position][:visits]))

    def footer(self) -> list[Sequence[str]]:
        """The last rows that are no part of the table."""
        rows = range(self._visits, self._visits + len(self._suspects))
        upward = map(self._role, reversed(rows), reversed(self._suspects))
        roles = list(itertools.takewhile(lambda role: role is not _Role.VISIT, upward))[::-1]
        for row, role in enumerate(roles, rows.stop - len(roles)):
            if role is _Role.FOOTER:
                return self._suspects[row - self._visits :]
            if role is not _Role.TEXT and row < self._full_rows:
                place, text = self._table.place(self._start + row), _first_text(self._row(row))[1]
                raise InputError(f"{place}: {quoted(text)} looks like {role.value}. Remove it.")
        return []

    def _row(self, row: int) -> list[str]:
        return [cells[row].as_py().strip() for cells in self._columns]

    def _is_suspect(self, row: int) -> bool:
        cells = self._row(row)
        return _says_total(cells) or self._is_text_alone(cells) or self._has_large_numbers(row)

    def _is_text_alone(self, cells: Sequence[str]) -> bool:
        """Whether the row is one text in the margin, or a note's lead-in and what follows it."""
        (position, text), texts = _first_text(cells), sum(map(bool, cells))
        leads_in = text.endswith(":") or bool(_NOTE.fullmatch(text))
        is_alone = texts <= (2 if leads_in else 1) and texts < len(cells)
        return is_alone and position <= self._margin and not number_key(text)

    def _has_large_numbers(self, row: int) -> bool:
        """Whether most of the row's numbers are large enough to be sums of those just above."""
        sample = [cells[max(row - _SAMPLE_ROWS, 0) : row + 1] for cells in self._columns]
        sizes = np.abs(parsing.numbers(pa.concat_arrays(sample))).reshape(2, len(sample), -1)
        last, above = sizes[..., -1], np.nan_to_num(sizes[..., :-1])
        is_large = (last > above.max(-1)) & (last >= above.sum(-1) * (1 - _ROUNDING))
        is_small = np.isfinite(last).any(0) & ~(last >= above.max(-1)).any(0)
        return bool(is_large.any(0).sum() > is_small.sum())

    def _role(self, row: int, cells: Sequence[str]) -> _Role:
        position, text = _first_text(cells)
        if row >= self._full_rows:
            return self._role_of_text(row, 0, text)
        values = self._values_at(position)
        if _says_total(cells):
            if values.could_hold(text):
                return _Role.VISIT
            is_sure = values.are_codes or self._sums_in(cells)[0]
            return _Role.FOOTER if is_sure else _Role.MAYBE_TOTALS
        if self._is_text_alone(cells):
            return self._role_of_text(row, position, text)
        sums, other_numbers = self._sums_in(cells)
        # One sum is enough in a row with no other value. Beside one, such as a name, it takes two.
        is_caption = values.are_codes and not any(map(str.isdigit, text))
        is_totals = sums >= np.clip(sum(map(bool, cells)) - is_caption, 1, 2) and not other_numbers
        return _Role.FOOTER if is_totals and len(cells) > 1 else _Role.VISIT

    def _role_of_text(self, row: int, position: int, text: str) -> _Role:
        values, words = self._values_at(position), len(text.split())
        if values.could_hold(text):
            return _Role.VISIT
        if _NOTE.fullmatch(text) and not values.look_like_notes:
            return _Role.FOOTER
        if words < _PHRASE_WORDS and ":" not in text:
            return _Role.TEXT
        is_outside = position < self._margin and not values.patterns
        if values.are_codes or is_outside or row in self._set_apart:
            return _Role.FOOTER
        return _Role.MAYBE_NOTE if words > max(values.most_words, _PHRASE_WORDS) else _Role.TEXT

    @cached_property
    def _set_apart(self) -> set[int]:
        """The suspects under an empty row, if the last visits have no such gap and no lone text."""
        visits = range(self._visits)[-FOOTER_ROWS:]
        are_lone_texts = (self._is_text_alone(self._row(row)) for row in visits)
        if len(visits) < _FEWEST_VISITS or any(are_lone_texts):
            return set()
        rows = np.arange(visits.start, self._visits + len(self._suspects))
        steps = np.diff(np.array(self._table.row_numbers((self._start + rows).tolist()), int))
        return set(rows[1:][steps > steps[: len(visits) - 1].max()].tolist())

    def _sums_in(self, cells: Sequence[str]) -> tuple[int, int]:
        """How many of the cells are sums that chance would not give, and how many are no sums."""
        numbers, (totals, terms, largest) = parsing.numbers(pa.array(cells)), self._column_sums
        adds_up = np.isclose(numbers, totals, rtol=_ROUNDING)
        is_telling = (terms >= _FEWEST_TERMS) & (np.abs(numbers) > largest)
        is_other = np.isfinite(numbers).any(0) & ~adds_up.any(0)
        return int((adds_up & is_telling).any(0).sum()), int(is_other.sum())

    @cached_property
    def _column_sums(self) -> Array:
        """Over all visits: the sum, the count of values other than 0, and the largest size.

        The shape is (3, 2, columns), where the 2 is for a decimal point and a decimal comma.
        """
        columns, visits = self._columns, self._visits
        has_numbers = [np.isfinite(parsing.numbers(cells[visits:])).any() for cells in columns]
        totals, terms, largest = sums = np.zeros((3, 2, len(columns)))
        remaining = self._start + visits
        for block in self._blocks():
            for i in np.flatnonzero(has_numbers):
                texts, counts = block[i][: max(remaining, 0)].value_counts().flatten()
                values = np.nan_to_num(parsing.numbers(texts))
                totals[:, i] += values @ counts.to_numpy()
                terms[:, i] += (values != 0) @ counts.to_numpy()
                largest[:, i] = np.maximum(largest[:, i], np.abs(values).max(1, initial=0))
            remaining -= len(block[0])
        return sums


def _has_a_time(texts: Sequence[str]) -> bool:
    return bool(np.isfinite(times.from_texts(pa.array(texts, pa.string())).part("hour")).any())


def _says_total(cells: Sequence[str]) -> bool:
    return bool(_TOTALS.fullmatch(fold(_first_text(cells)[1])))


def _first_text(cells: Sequence[str]) -> tuple[int, str]:
    """The position of the first cell that is filled, and its text."""
    return next(((i, cell.strip()) for i, cell in enumerate(cells) if cell.strip()), (0, ""))
