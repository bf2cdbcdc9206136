"""A worksheet of an xlsx file, with its cells as text."""

import datetime
import itertools
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import ParseError

import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from ihh_er.base.errors import InputError, listing, quoted, suggestion
from ihh_er.schema.spec import Spec
from ihh_er.tables.readers import layout
from ihh_er.tables.readers.arrow_types import EXACT_IN_FLOAT, as_text
from ihh_er.tables.readers.table import Batch
from ihh_er.tables.readers.xlsx_cells import Remarks, read_remarks

_BATCH_ROWS = 1 << 14
_DAY_ZERO = datetime.datetime(1899, 12, 31)  # of a spreadsheet's dates


class Worksheet(layout.Sheet):
    """The sheet that the spec names, or else the visible one with the most wanted columns.

    Attributes:
        heads: The first rows of each sheet that the table was looked for on.
    """

    decimal_point_is_usual = False  # in a cell that is text; `as_text` keeps numbers clear

    def __init__(self, path: Path, spec: Spec, wanted: layout.Wanted) -> None:
        sheet = spec.sheet
        try:
            with CalamineWorkbook.from_path(path) as book:
                if sheet and sheet not in book.sheet_names:
                    advice = suggestion(sheet, book.sheet_names)
                    raise InputError(f"{path} has no sheet {quoted(sheet)}. {advice}")
                shown = [
                    own.name
                    for own in book.sheets_metadata
                    if own.visible == SheetVisibleEnum.Visible
                ]
                sheets = {
                    name: book.get_sheet_by_name(name, load_merged_cells=True)
                    for name in ([sheet] if sheet else shown)
                }
        except (CalamineError, OSError) as error:
            raise InputError(f"{path}: cannot read it as a workbook: {error}.") from None
        self.heads = heads = {
            name: list(itertools.islice(_rows(cells, itertools.repeat(".")), layout.HEAD_ROWS))
            for name, cells in sheets.items()
        }
        headers = {n: head[layout.find_header(head, wanted)] for n, head in heads.items() if head}
        if not headers:
            raise InputError(f"{path} is empty, or its table is hidden. Export it again.")
        merit = {name: layout.matches(header, wanted) for name, (_, header) in headers.items()}
        best = [name for name in merit if merit[name] == max(merit.values())]
        if len(best) > 1:
            raise InputError(
                f"{path}: the table could be on any of the sheets {listing(best)}. "
                f"Name one in the spec: sheet = {quoted(best[0])}."
            )
        self._sheet, (self._header_row, header) = sheets[best[0]], headers[best[0]]
        head = [record for record in heads[best[0]] if record[0] >= self._header_row]
        super().__init__(str(path), header, head)
        layout.refuse_missing_header(self.name, self.row_word, head, wanted)
        try:
            self._remarks = read_remarks(path, best[0])
        except (KeyError, ValueError, ParseError, zipfile.BadZipFile) as error:
            raise InputError(f"{path}: cannot read it as a workbook: {error}.") from None
        self._left = _left(self._sheet)
        self._marks = list(map(spec.decimal_mark, self.header))

    def _body(self) -> Iterator[layout.Record]:
        """The rows under the header. A cell that is merged down several rows is in each."""
        merges = defaultdict(list)  # by the number of their first row
        for (top, column), (bottom, _) in self._sheet.merged_cell_ranges:
            if 0 <= column - self._left < len(self.header):
                merges[top + 1].append((column - self._left, bottom + 1))
        held: dict[int, tuple[int, str]] = {}  # by column: the last row of a merge, and its text
        for number, row in _rows(self._sheet, self._marks, self._remarks):
            if number <= self._header_row:
                continue
            held |= {column: (bottom, row[column]) for column, bottom in merges.get(number, ())}
            for column, (bottom, text) in held.items():
                if number <= bottom:
                    row[column] = text
            yield layout.Record(number, row)

    def blocks(self, positions: Sequence[int]) -> Iterator[Batch]:
        self._refuse_unsaved_formulas(positions)
        body, rows = self._body(), 0
        while batch := list(itertools.islice(body, _BATCH_ROWS)):
            rows += len(batch)
            self.empty_rows = batch[-1][0] - self._header_row - rows
            yield [pa.array(cells) for cells in zip(*(row for _, row in batch), strict=True)]

    def _refuse_unsaved_formulas(self, positions: Sequence[int]) -> None:
        for number, column in self._remarks.unsaved:
            if column - self._left in positions and number > self._header_row:
                raise InputError(
                    f"{self.name}, row {number}, column {quoted(self.header[column - self._left])}"
                    ": this formula has no saved value. Open the file in a spreadsheet and save it."
                )

    def merged_down(self) -> Iterator[tuple[int, int]]:
        """The row's number and the column's position, of each cell that lends its value below."""
        for (top, column), (bottom, _) in self._sheet.merged_cell_ranges:
            if 0 <= column - self._left < len(self.header) and self._header_row <= top < bottom:
                yield top + 1, column - self._left

    def row_numbers(self, rows: Sequence[int]) -> list[object]:
        numbers = [number for number, _ in self._body()]
        return [numbers[row] for row in rows]


def _left(sheet: CalamineSheet) -> int:
    """The position of the first column that the sheet's rows have."""
    return (sheet.start or (0, 0))[1]


def _rows(
    sheet: CalamineSheet, marks: Iterable[str], remarks: Remarks | None = None
) -> Iterator[layout.Record]:
    """The rows that are not empty, with each column's decimal mark in its numbers."""
    left = _left(sheet)
    for number, cells in enumerate(sheet.iter_rows() if sheet.height else (), 1):
        row = list(map(_text, cells, marks))
        if remarks and (remarks.percentages or remarks.clock_times):
            for i, (value, mark) in enumerate(zip(cells, marks, strict=False)):
                if isinstance(value, float) and (number, left + i) in remarks.percentages:
                    row[i] = f"{100 * value:.12g}%"
                elif isinstance(value, datetime.date) and (number, left + i) in remarks.clock_times:
                    row[i] = _hours_past_a_day(value, mark) or row[i]
        if layout.filled(row):
            yield layout.Record(number, row)


def _hours_past_a_day(value: datetime.date, mark: str) -> str | None:
    """The minutes of an h:mm duration of 24 hours or more, which arrives as a date in 1900."""
    if value.year > 1900:
        return None  # a timestamp whose date is not shown
    return _text(datetime.datetime.fromisoformat(value.isoformat()) - _DAY_ZERO, mark)


def _text(value: object, mark: str) -> str:
    """A cell as text. Times are minutes, and a whole number has no fraction."""
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(_DAY_ZERO, value) - _DAY_ZERO
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds() / 60
    if isinstance(value, float) and value.is_integer() and abs(value) < EXACT_IN_FLOAT:
        return str(int(value))
    return as_text(value, mark)
