"""A worksheet of an xlsx file, with its cells as text."""

import datetime
import itertools
import zipfile
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from xml.etree.ElementTree import ParseError

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from ihh_er.base.errors import InputError, listing, quoted, suggestion
from ihh_er.base.text import name_key
from ihh_er.schema.spec import Spec
from ihh_er.tables.readers import layout
from ihh_er.tables.readers.arrow_types import EXACT_IN_FLOAT, as_text
from ihh_er.tables.readers.table import Batch
from ihh_er.tables.readers.xlsx_cells import CellDetails, first_formats, read_details

_BATCH_ROWS = 1 << 14
_NOTES_SHARE = 0.1  # of a table's cells: the most that a sheet of notes beside it is taken to have


class SeveralTablesError(InputError):
    """A workbook has a table on each of `sheets`, which are in its order."""

    sheets: Sequence[str] = ()


class Worksheet(layout.Sheet):
    """The sheet that the spec names, or else the visible one with the most wanted columns.

    Attributes:
        heads: The first rows of each sheet that the table was looked for on.
        left: The position in the sheet of the table's first column.
        clocks: The positions of the columns whose times are to be written 8:15:00, not as minutes.
    """

    decimal_point_is_usual = False  # in a cell that is text; `as_text` keeps numbers clear
    clocks: Collection[int] = ()

    def __init__(self, path: Path, spec: Spec, wanted: layout.Wanted) -> None:
        sheets = _candidates(path, spec.sheet)
        self.heads = {
            name: list(itertools.islice(_rows(sheet, itertools.repeat(".")), layout.HEAD_ROWS))
            for name, sheet in sheets.items()
        }
        heads = {name: head for name, head in self.heads.items() if head}
        headers = {name: head[layout.find_header(head, wanted)] for name, head in heads.items()}
        self.sheet_name = name = _sheet_of_table(path, sheets, headers, wanted)
        self._sheet, (self._header_row, header) = sheets[name], headers[name]
        head = [record for record in self.heads[name] if record[0] >= self._header_row]
        super().__init__(str(path), header, head)
        self._header_row = self.units.number if self.units else self._header_row  # its last
        layout.refuse_missing_header(self.name, self.row_word, head, wanted)
        try:
            self._details = read_details(path, name)
        except (KeyError, ValueError, ParseError, zipfile.BadZipFile) as error:
            raise InputError(f"{path}: cannot read it as a workbook: {error}.") from None
        self.left = _left(self._sheet)
        self._marks = list(map(spec.decimal_mark, self.header))

    def _body(self) -> Iterator[layout.Record]:
        """The rows under the header. A cell that is merged down several rows is in each."""
        merges = defaultdict(list)  # by the number of their first row
        for (top, column), (bottom, _) in self._sheet.merged_cell_ranges:
            if 0 <= column - self.left < len(self.header):
                merges[top + 1].append((column - self.left, bottom + 1))
        merged: dict[int, tuple[int, str]] = {}  # by column: the last row of a merge, and its text
        for number, row in _rows(self._sheet, self._marks, self._details, self.clocks):
            if number <= self._header_row:
                continue
            merged |= {column: (bottom, row[column]) for column, bottom in merges.get(number, ())}
            for column, (bottom, text) in merged.items():
                if number <= bottom:
                    row[column] = text
            yield layout.Record(number, row)

    def blocks(self, positions: Sequence[int]) -> Iterator[Batch]:
        if errors := [error for i, error in self.unreadable().items() if i in positions]:
            raise InputError(errors[0])
        body, rows = self._body(), 0
        while batch := list(itertools.islice(body, _BATCH_ROWS)):
            rows += len(batch)
            self.empty_rows = batch[-1][0] - self._header_row - rows
            yield [pa.array(cells) for cells in zip(*(row for _, row in batch), strict=True)]

    def unreadable(self) -> dict[int, str]:
        return {
            i: f"{self.name}, row {number}, column {quoted(self.header[i])}: this formula has no "
            "saved value. Open the file in a spreadsheet and save it."
            for number, column in reversed(self._details.unsaved)
            if 0 <= (i := column - self.left) < len(self.header) and number > self._header_row
        }

    def continued(self) -> dict[int, set[int]]:
        """By a column's position, the numbers of the rows that are merged with the one above."""
        rows = defaultdict[int, set[int]](set)
        for (top, column), (bottom, _) in self._sheet.merged_cell_ranges:
            if 0 <= column - self.left < len(self.header) and self._header_row <= top < bottom:
                rows[column - self.left].update(range(top + 2, bottom + 2))
        return dict(sorted(rows.items()))

    def texts(self, positions: Sequence[int]) -> pd.DataFrame:
        """The cells under the header, by the row's number and the column's position."""
        rows = {number: [row[i] for i in positions] for number, row in self._body()}
        return pd.DataFrame(rows.values(), list(rows), positions)

    def cell_types(self) -> list[type]:
        """For each column, the type of most of its distinct values. Whole numbers are `int`."""
        rows = itertools.islice(self._sheet.iter_rows(), self._header_row, None)
        return [_usual_type(set(cells) - {""}) for cells in zip(*rows, strict=True)]

    def number_formats(self) -> list[str]:
        """For each column, that of its first number, or "". A built-in one is its index."""
        formats = first_formats(Path(self.name), self.sheet_name, self._header_row)
        return [formats.get(self.left + i, "") for i in range(len(self.header))]

    def row_numbers(self, rows: Sequence[int]) -> list[object]:
        numbers = [number for number, _ in self._body()]
        return [numbers[row] for row in rows]


def _candidates(path: Path, named: str | None) -> dict[str, CalamineSheet]:
    """The named sheet, or else all that are visible."""
    try:
        with CalamineWorkbook.from_path(path) as book:
            if named and named not in book.sheet_names:
                advice = suggestion(named, book.sheet_names)
                raise InputError(f"{path} has no sheet {quoted(named)}. {advice}")
            visible = (x for x in book.sheets_metadata if x.visible == SheetVisibleEnum.Visible)
            names = [named] if named else [sheet.name for sheet in visible]
            return {name: book.get_sheet_by_name(name, load_merged_cells=True) for name in names}
    except (CalamineError, OSError) as error:
        raise InputError(f"{path}: cannot read it as a workbook: {error}.") from None


def _sheet_of_table(
    path: Path,
    sheets: Mapping[str, CalamineSheet],
    headers: Mapping[str, layout.Record],
    wanted: layout.Wanted,
) -> str:
    """The sheet with the most wanted columns. Among equals, the largest, if the others are notes.

    A sheet that shares a heading with the largest may hold more of its rows, however small it is.
    """
    if not headers:
        raise InputError(f"{path} is empty, or its table is hidden. Export it again.")
    matches = {name: layout.matches(header, wanted) for name, (_, header) in headers.items()}
    best = [name for name in matches if matches[name] == max(matches.values())]
    cells = {name: sheets[name].height * sheets[name].width for name in best}
    headings = {name: set(map(name_key, headers[name][1])) - {""} for name in best}
    largest, *others = sorted(best, key=cells.__getitem__, reverse=True)
    most_notes = _NOTES_SHARE * cells[largest]
    if tables := [x for x in others if cells[x] > most_notes or headings[x] & headings[largest]]:
        error = SeveralTablesError(
            f"{path}: the table could be on any of the sheets {listing([largest, *tables])}. "
            f"Name one in the spec: sheet = {quoted(largest)}."
        )
        error.sheets = [name for name in best if name == largest or name in tables]
        raise error
    return largest


def _usual_type(values: Collection[object]) -> type:
    counts = Counter(map(type, values))
    usual = max(counts, key=lambda kind: (counts[kind], kind is not str), default=str)
    numbers = (value for value in values if isinstance(value, float))
    are_whole = all(number.is_integer() and abs(number) < EXACT_IN_FLOAT for number in numbers)
    return int if usual is float and are_whole else usual


def _left(sheet: CalamineSheet) -> int:
    """The position of the first column that the sheet's rows have."""
    return (sheet.start or (0, 0))[1]


def _rows(
    sheet: CalamineSheet,
    marks: Iterable[str],
    details: CellDetails | None = None,
    clocks: Collection[int] = (),
) -> Iterator[layout.Record]:
    """The rows that are not empty, with each column's decimal mark in its numbers."""
    left = _left(sheet)
    for number, cells in enumerate(sheet.iter_rows() if sheet.height else (), 1):
        row = list(map(_text, cells, marks))
        if details and (details.percentages or details.durations):
            for i, (value, mark) in enumerate(zip(cells, marks, strict=False)):
                place = number, left + i
                if place in details.durations:
                    row[i] = _text(details.durations[place], mark)
                elif place in details.percentages and isinstance(value, float):
                    row[i] = f"{100 * value:.12g}%"
        for i in clocks:
            clock = details.durations.get((number, left + i), cells[i]) if details else cells[i]
            if isinstance(clock, datetime.time | datetime.timedelta):
                row[i] = str(clock)
        if layout.filled(row):
            yield layout.Record(number, row)


def _text(value: object, mark: str) -> str:
    """A cell as text. Times are minutes, and a whole number has no fraction."""
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds() / 60
    if isinstance(value, float) and value.is_integer() and abs(value) < EXACT_IN_FLOAT:
        return str(int(value))
    return as_text(value, mark)
