"""Where a table ends: which of a sheet's last rows are totals and notes, and not visits.

A row is left out only on evidence that no visit would give: its numbers are the sums of their
columns, or its text could not be a value of the column that it stands in. A row that only looks
like totals or a note is an error.
"""

import enum
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, quoted
from ihh_er.base.text import fold
from ihh_er.tables.cells import parsing
from ihh_er.tables.readers.table import Batch, Table

_TOTALS = re.compile(
    r"((grand |sub-?)?totals?|sum|average|mean|median)( ?:.*| ?\(.*\)| \d.*| (of|for|all) .*)?"
)
# A rule, a footnote's sign or number, or a lead-in such as "Source:".
_NOTE = re.compile(r"([-=_*~] ?){3,}|[*†‡#©].+|\[?\d\d?[].)] \D+ .+|[^\W\d][\w ]+:( .*)?|Notes")
_PHRASE_WORDS = 3  # a name or a timestamp has two
_SAMPLE_ROWS = 50  # above a row, to see quickly that its numbers are too small to be sums
_FEWEST_TERMS = 5  # a visit's count of 3 could well be the sum of the three 1s above it
_ROUNDING = 0.005  # of a sum as it is shown, and of the cells that it was made from


class _Role(enum.Enum):
    VISIT = "a visit"
    FOOTER = "surely totals or a note"
    MAYBE_TOTALS = "a row of totals"
    MAYBE_NOTE = "a note under the table"
    TEXT = "a word or two alone"  # part of a footer if one has begun


def footer_rows(
    table: Table,
    tail: Batch,
    start: int,
    loose_rows: Sequence[Sequence[str]],
    blocks: Callable[[], Iterator[Batch]],
) -> int:
    """How many of the last rows are no part of the table.

    Args:
        tail: Every column of the last rows that have the table's width.
        start: The position of the first of them.
        loose_rows: The rows of another width that follow them.
        blocks: Reads all of the rows again, which only a row that may be sums calls for.
    """
    end = _End(table, tail, start, blocks)
    roles = end.roles(loose_rows)
    begins = roles.index(_Role.FOOTER) if _Role.FOOTER in roles else len(roles)
    first_row = len(tail[0]) + len(loose_rows) - len(roles)
    for row, role in enumerate(roles[:begins], first_row):
        if role is not _Role.TEXT and row < len(tail[0]):
            raise InputError(
                f"{table.place(start + row)}: {quoted(_first_text(end.row(row))[1])} looks like "
                f"{role.value}. Remove it."
            )
    return len(roles) - begins


class _End:
    """A table's last rows, each judged against the visits above it."""

    def __init__(
        self, table: Table, tail: Batch, start: int, blocks: Callable[[], Iterator[Batch]]
    ) -> None:
        self._table, self._tail, self._start, self._blocks = table, tail, start, blocks
        self._margin = _first_text(table.header)[0]  # notes start here, or further left

    def row(self, row: int) -> list[str]:
        return [cells[row].as_py().strip() for cells in self._tail]

    def roles(self, loose_rows: Sequence[Sequence[str]]) -> list[_Role]:
        """Of the rows after the last one that is plainly a visit, in order."""
        rows = visits = len(self._tail[0])
        while visits > 1 and self._is_unlike_a_visit(visits - 1):
            visits -= 1
        roles = [self._role(row, visits) for row in range(visits, rows)]
        for row, cells in enumerate(loose_rows, rows):
            roles.append(self._role_of_text(row, 0, _first_text(cells)[1], visits))
        while _Role.VISIT in roles:
            del roles[: roles.index(_Role.VISIT) + 1]
        return roles

    def _is_unlike_a_visit(self, row: int) -> bool:
        cells = self.row(row)
        is_labelled = _TOTALS.fullmatch(fold(_first_text(cells)[1]))
        return bool(is_labelled) or self._is_text_alone(cells) or self._is_large(row)

    def _is_text_alone(self, cells: Sequence[str]) -> bool:
        """Whether the row is one text in the margin, or a lead-in and what follows it."""
        (position, text), texts = _first_text(cells), list(filter(None, cells))
        is_alone = len(texts) == 1 or (len(texts) == 2 and text.endswith(":"))
        is_words = np.isnan(parsing.numbers(pa.array([text]))).all()
        return len(cells) > 1 and position <= self._margin and is_alone and bool(is_words)

    def _is_large(self, row: int) -> bool:
        """Whether most of the row's numbers are large enough to be sums, by the rows just above."""
        sample = [cells[max(row - _SAMPLE_ROWS, 0) : row + 1] for cells in self._tail]
        sizes = np.abs(parsing.numbers(pa.concat_arrays(sample))).reshape(2, len(sample), -1)
        last, above = sizes[..., -1], np.nan_to_num(sizes[..., :-1])
        is_large = (last > above.max(-1)) & (last >= np.median(above, -1) * above.shape[-1] / 2)
        is_small = (last <= above.max(-1)) & (above.max(-1) > 0)
        return bool(is_large.any(0).sum() > is_small.any(0).sum())

    def _role(self, row: int, visits: int) -> _Role:
        cells = self.row(row)
        position, text = _first_text(cells)
        if _TOTALS.fullmatch(fold(text)):
            if text in self._values(position, visits):
                return _Role.VISIT
            is_sure = self._holds_codes(position, visits) or self._sums(row, visits)[1].any()
            return _Role.FOOTER if is_sure else _Role.MAYBE_TOTALS
        if self._is_text_alone(cells):
            return self._role_of_text(row, position, text, visits)
        is_other, is_sum = self._sums(row, visits)
        # One sum is enough where the row has nothing else. Beside a name, it takes two.
        needed = 1 if is_sum.sum() == sum(map(bool, cells)) else 2
        is_totals = len(cells) > 1 and is_sum.sum() >= needed and not is_other.any()
        return _Role.FOOTER if is_totals else _Role.VISIT

    def _role_of_text(self, row: int, position: int, text: str, visits: int) -> _Role:
        values = self._values(position, visits)
        if pattern_of(text) in set(map(pattern_of, values)):
            return _Role.VISIT
        is_marked = _NOTE.fullmatch(text) and not any(map(_NOTE.fullmatch, values))
        if is_marked:
            return _Role.FOOTER
        if len(text.split()) < _PHRASE_WORDS:
            return _Role.TEXT
        if self._holds_codes(position, visits) or self._follows_a_gap(row):
            return _Role.FOOTER
        is_longest = len(text.split()) > max(_PHRASE_WORDS, *(len(v.split()) for v in values))
        return _Role.MAYBE_NOTE if is_longest else _Role.TEXT

    def _values(self, position: int, visits: int) -> set[str]:
        cells = self._tail[position][:visits].unique().to_pylist()
        return set(filter(None, map(str.strip, cells)))

    def _holds_codes(self, position: int, visits: int) -> bool:
        """Whether the column has only numbers, dates or identifiers, and so no room for words."""
        return all(
            re.search(r"\d", value) and len(value.split()) < _PHRASE_WORDS
            for value in self._values(position, visits)
        )

    def _follows_a_gap(self, row: int) -> bool:
        """Whether the row comes after an empty one, in a table whose visits do not."""
        if row < 2:
            return False
        numbers = self._table.row_numbers(range(self._start + row - 2, self._start + row + 1))
        usual_step, step = np.diff(np.array(numbers, int))
        return bool(step > usual_step)

    def _sums(self, row: int, visits: int) -> tuple[Array, Array]:
        """For each cell: whether it is a number and not its column's sum, and whether it is a sum
        that chance would not give."""
        numbers = parsing.numbers(pa.array(self.row(row)))
        totals, terms, largest = np.zeros((3, *numbers.shape))
        remaining = self._start + visits
        for block in self._blocks():
            for position in np.flatnonzero(np.isfinite(numbers).any(0)):
                values = np.nan_to_num(parsing.numbers(block[position][: max(remaining, 0)]))
                totals[:, position] += values.sum(1)
                terms[:, position] += np.count_nonzero(values, axis=1)
                largest[:, position] = np.abs(np.c_[values, largest[:, position]]).max(1)
            remaining -= len(block[0])
        adds_up = np.isclose(numbers, totals, rtol=_ROUNDING)
        is_telling = (terms >= _FEWEST_TERMS) & (np.abs(numbers) > 2 * largest)
        return np.isfinite(numbers).any(0) & ~adds_up.any(0), (adds_up & is_telling).any(0)


def pattern_of(text: str) -> str:
    """What P17 and P4, or 2025-03-04 and 2024-12-31, have in common."""
    return re.sub(r"\d+", "0", text.strip())


def _first_text(cells: Sequence[str]) -> tuple[int, str]:
    """The first cell that is filled, and its position."""
    return next(((i, cell.strip()) for i, cell in enumerate(cells) if cell.strip()), (0, ""))
