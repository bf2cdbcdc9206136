"""Where the table is in a sheet of text: under any title, and over any totals or notes."""

import abc
import itertools
import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ihh_er.base.errors import InputError, counted
from ihh_er.base.text import name_key, number_key
from ihh_er.tables.cells.blanks import means_no_number
from ihh_er.tables.readers.footer import FOOTER_ROWS, Tail, pattern_of
from ihh_er.tables.readers.table import Batch, Table

HEAD_ROWS = 100  # the header is looked for among these
_FULL = 0.7  # of the fullest row's cells: a header may lack a few names, and a title lacks most
_ENOUGH_ROWS = 5  # of numbers, to show that a word above them is no value
_SHORTEST_NAME = 3  # letters; a row of shorter ones, such as A and B, could well be a visit
_TO_ZEROS = str.maketrans("123456789", "0" * 9)

_log = logging.getLogger("ihh_er")

Wanted = Collection[Collection[str]]  # the columns to look for, each by any of its names


class Record(NamedTuple):
    """A row, with the number that a person would give it."""

    number: int
    cells: list[str]


class Sheet(Table):
    """A table in a CSV file or a worksheet, where nothing but the text marks its end.

    Attributes:
        head: The header, and the first rows under it.
        units: The row of units under the header, if there is one. It is not in `head`.
        loose_rows: Rows of another width after the last block, once `blocks` has reached them.
        footer: The rows of totals or notes, once a pass has reached them.
    """

    is_text = True
    loose_rows: Sequence[Sequence[str]] = ()
    footer: Sequence[Sequence[str]] = ()

    def __init__(self, name: str, header: Sequence[str], head: Sequence[Record]) -> None:
        super().__init__(name, header)
        self.units = _row_of_units(head)
        self.head = [record for record in head if record is not self.units]
        self._visits: int | None = None  # known once a pass has reached the end

    @abc.abstractmethod
    def blocks(self, positions: Sequence[int]) -> Iterator[Batch]:
        """Every column of the rows that are not empty. Only those at `positions` will be used."""

    def misshapen(self) -> InputError:
        """The error for a row of another width."""
        return InputError(f"{self.name} has a row that does not fit its header. Mend it.")

    def stored(self, positions: Sequence[int]) -> Iterator[Batch]:
        if self.units:
            raise InputError(
                f"{self.name}, {self.row_word} {self.units.number}: this row seems to hold units. "
                "A release cannot let other rows decide what is left out. Remove it."
            )
        for block in self._above_the_footer(positions, self._refuse_footer):
            yield [block[position] for position in positions]

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        start = 0
        for block in self._above_the_footer(positions, self._remark_on_footer):
            self._refuse_second_header(block, start)
            start += len(block[0])
            yield [block[position] for position in positions]

    def _above_the_footer(
        self, positions: Sequence[int], on_footer: Callable[[int, int], None]
    ) -> Iterator[Batch]:
        """The blocks, of which the last rows are held back until more are seen to follow.

        If there is a footer, `on_footer` is given the number of rows above it, and in it.
        """
        start, tail = 0, None
        for block in self.blocks(positions):
            if tail:
                cut = max(len(tail[0]) - FOOTER_ROWS, 0)
                if cut:
                    yield [cells[:cut] for cells in tail]
                start += cut
                pairs = zip(tail, block, strict=True)
                block = [pa.concat_arrays([held[cut:], cells]) for held, cells in pairs]
            tail = block
        if not tail and self.loose_rows:
            raise self.misshapen()
        if not tail:
            return
        if self._visits is None:
            loose = self.loose_rows
            footer = Tail(self, tail, start, loose, lambda: self.blocks(positions)).footer()
            if len(footer) < len(loose):
                raise self.misshapen()
            visits = start + len(tail[0]) + len(loose) - len(footer)
            if footer:
                on_footer(visits, len(footer))
            self._visits, self.footer = visits, footer
        yield [cells[: self._visits - start] for cells in tail]

    def _remark_on_footer(self, visits: int, footer: int) -> None:
        rows = counted(footer, self.row_word), counted(visits, "row")
        _log.warning("%s: left out %s of totals or notes under the table's %s.", self.name, *rows)

    def _refuse_footer(self, visits: int, footer: int) -> None:
        raise InputError(
            f"{self.place(visits)}: the table ends in {counted(footer, self.row_word)} of totals "
            "or notes. Everyone changes a total, so a release cannot take it for a person, nor "
            "let other rows decide what is left out. Remove everything from here down."
        )

    def _refuse_second_header(self, block: Batch, start: int) -> None:
        """Raises at a row that repeats the header, as where two exports were joined."""
        if len(self.header) < 2 or max(map(len, self.header)) < _SHORTEST_NAME:
            return
        columns = list(zip(self.header, block, strict=False))
        is_header = pa.scalar(True)
        for heading, cells in columns:
            is_header = pc.and_(is_header, pc.equal(cells, heading))
            if not pc.any(is_header).as_py():
                return
        are_tick_boxes = all(
            pc.any(pc.and_not(pc.equal(cells, heading), is_header)).as_py()
            for heading, cells in columns
        )
        if not are_tick_boxes:
            raise InputError(
                f"{self.place(start + pc.index(is_header, True).as_py())}: this row repeats the "
                "header. Remove it, or pass the files separately."
            )


def _row_of_units(head: Sequence[Record]) -> Record | None:
    """The row under the header, if it has no value, and words of its own over columns of numbers.

    So a patient whose every measurement is "refused" or "NA" is not taken for it.
    """
    rows = [record for record in head[1:] if filled(record.cells)]
    if len(rows) <= _ENOUGH_ROWS:
        return None
    first, *below = (record.cells for record in rows)
    columns = list(zip(first, itertools.zip_longest(*below, fillvalue=""), strict=False))
    if any(number_key(cell) or cell in cells for cell, cells in columns if cell.strip()):
        return None
    if any(_is_value(cell, i, below) for i, cell in enumerate(first) if re.search(r"\d", cell)):
        return None
    numeric = [cell.strip() for cell, cells in columns if _are_numbers(cells)]
    units = {cell for cell in numeric if cell and not means_no_number(cell)}
    is_enough = len(units) > 1 or len(units) == filled(first) < len(first)
    return rows[0] if units and is_enough else None


def _are_numbers(cells: Sequence[str]) -> bool:
    return sum(map(bool, map(number_key, cells))) > max(_FULL * filled(cells), _ENOUGH_ROWS - 1)


def filled(row: Iterable[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def extent(row: Sequence[str]) -> int:
    """The number of cells up to the last one that is filled."""
    return max((i + 1 for i, cell in enumerate(row) if cell.strip()), default=0)


def places(row: Sequence[str], wanted: Wanted) -> list[int | None]:
    """Where the row names each wanted column. Quotes and escapes may still be on its cells."""

    def key(text: str) -> str:
        return name_key(text.strip(" \"'"))

    place = {key(cell): i for i, cell in enumerate(row)} if wanted else {}
    return [next((place[key(n)] for n in names if key(n) in place), None) for names in wanted]


def matches(row: Sequence[str], wanted: Wanted) -> int:
    """How many of the wanted columns the row names."""
    return sum(place is not None for place in places(row, wanted))


def find_header(records: Sequence[Record], wanted: Wanted) -> int:
    """The position of the header among a sheet's first rows.

    It is the first row that names the most wanted columns, unless that row is a note. If none is
    named, it is the first row that is about as full as any, unless the next reads more like one.
    """
    head = _Head(records, wanted)
    named = [matches(cells, wanted) for _, cells in records]
    if not any(named):
        return head.likeliest_by_shape()
    header, *candidates = (i for i, count in enumerate(named) if count == max(named))
    for candidate in candidates:
        if not head.is_note_above(header, candidate):
            break
        header = candidate
    return header


class _Head:
    """A sheet's first rows, any of which may be the header."""

    def __init__(self, records: Sequence[Record], wanted: Wanted) -> None:
        self._numbers = [number for number, _ in records]
        self._rows, self._wanted = [cells for _, cells in records], wanted
        self._width = max(map(filled, self._rows))

    def likeliest_by_shape(self) -> int:
        rows = self._rows
        first, *others = filter(self._is_full, range(len(rows)))
        if not others or self._reads_like_names(first) or _is_data(rows[first], rows[first + 1 :]):
            return first
        second = others[0]
        return second if rows[second] != rows[first] and self._reads_like_names(second) else first

    def is_note_above(self, upper: int, lower: int) -> bool:
        """A visit can name columns too, as tick boxes do, but only in the header's own places."""
        rows = self._rows
        if any(map(self._is_full, range(upper + 1, lower))):
            return False
        if extent(rows[upper]) < extent(rows[lower]):
            return True
        if places(rows[upper], self._wanted) == places(rows[lower], self._wanted):
            return False
        is_apart = self._numbers[lower] - self._numbers[upper] > sum(map(any, rows[upper:lower]))
        return not self._is_full(upper) or (is_apart and self._reads_like_names(lower))

    def _is_full(self, i: int) -> bool:
        """The columns of an index, which come first, may have no names."""
        cells = filled(self._rows[i])
        unnamed = len(list(itertools.takewhile(lambda cell: not cell.strip(), self._rows[i])))
        return cells > _FULL * self._width or self._width - unnamed == cells >= unnamed

    def _reads_like_names(self, i: int) -> bool:
        return reads_like_names(self._rows[i], self._rows[i + 1 :])


def reads_like_names(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether no cell is a number, or is written like one under it."""
    below = [other for other in below if other != row]
    return not any(number_key(cell) or _is_value(cell, i, below) for i, cell in enumerate(row))


def refuse_missing_header(
    name: str, row_word: str, records: Sequence[Record], wanted: Wanted
) -> None:
    """Raises if the first of the records, taken for the header, is written like those under it."""
    (number, header), *body = records
    if matches(header, wanted) or _is_series([cell for cell in header if number_key(cell)]):
        return
    if _is_data(header, [cells for _, cells in body]):
        raise InputError(
            f"{name} has no header: {row_word} {number} holds values like those of the rows under "
            "it. Add a first row that names the columns."
        )


def _is_data(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    return sum(_is_value(cell, i, below) for i, cell in enumerate(row)) > filled(row) / 2


def _is_value(cell: str, position: int, below: Sequence[Sequence[str]]) -> bool:
    """Whether the cell is written like one under it. A tick box's one value may be its heading."""

    def pattern(text: str) -> str:
        return "0" if number_key(text) else pattern_of(text)

    values = {row[position] for row in below if position < len(row) and row[position].strip()}
    shapes = {value.translate(_TO_ZEROS) for value in values}  # far fewer to parse
    return len(values) > 1 and pattern(cell) in map(pattern, shapes)


def _is_series(numbers: Sequence[str]) -> bool:
    """Whether they could head columns, as years and pandas' 0, 1, 2 do."""
    values = [float(number_key(text) or 0) for text in numbers]
    steps = {b - a for a, b in itertools.pairwise(values)}
    return values == [0] or steps == {1} or (len(values) > 2 and len(steps) == 1 and min(steps) > 0)
