"""Drawn rows as a worksheet, with real numbers and dates, and text that is never a formula."""

import contextlib
import datetime
import io
import re
import tempfile
import traceback
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ihh_er.base.atomic import PathLike, replacing
from ihh_er.base.errors import InputError
from ihh_er.export.contents import DAY
from ihh_er.export.files.form import Form, Merged
from ihh_er.export.files.number_style import NumberStyle
from ihh_er.export.files.spelling import SpelledColumn, Spelling
from ihh_er.export.files.time_style import TimeStyle
from ihh_er.export.files.totals import Footer
from ihh_er.tables.cells.times import EXCEL_EPOCH
from ihh_er.tables.readers.arrow_types import EXACT_IN_FLOAT

_MARCH_1900 = 61  # Excel counts a 29 February before it, and has no date before that year


@contextlib.contextmanager
def new_workbook(path: PathLike) -> Iterator[Any]:
    import xlsxwriter

    packed = io.BytesIO()  # on a full disk, a ZipFile would raise again as it is collected
    with replacing(path) as draft, tempfile.TemporaryDirectory() as folder:
        book = xlsxwriter.Workbook(packed, {"constant_memory": True, "tmpdir": folder})
        book.set_properties({"created": datetime.datetime(2000, 1, 1)})  # so that a seed fixes it
        try:
            yield book
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            (cause,) = error.args  # an OSError
            traceback.clear_frames(cause.__traceback__)  # which closes the ZipFile before `packed`
            raise cause from None
        except xlsxwriter.exceptions.XlsxWriterException as error:
            raise InputError(f"{path}: a workbook cannot hold it: {error} Write CSV.") from None
        draft.write_bytes(packed.getbuffer())


class _Merger:
    """Merges the runs of one column as its rows are written, at the share that the real one did."""

    def __init__(self, merged: Merged, sheet: Any, left: int) -> None:
        self._merged, self._sheet, self._column = merged, sheet, left + merged.column
        self._previous: list[Any] = []
        self._range: list[int] | None = None  # of the current run, once it has two rows
        self._owed = 1.0  # so the first run is merged, since one blank decides a reader's type

    def joins(self, row: int, cells: Sequence[Any]) -> bool:
        """Whether the column's cell in this row is merged with the one above."""
        values = [cells[i] for i in self._merged.within]
        if values != self._previous or cells[self._merged.column] == "":
            self._previous, self._range = values, None
            return False
        if self._range is None:
            self._range = []
            if self._owed >= 1:  # `merge_range` would write to rows that are already on disk
                self._range = [row - 1, self._column, row, self._column]
                self._sheet.merge.append(self._range)
                self._owed -= 1
            self._owed += self._merged.share
        if self._range:
            self._range[2] = row
        return bool(self._range)


def write_sheet(
    book: Any,
    sheet: Any,
    form: Form,
    spellings: Sequence[Spelling],
    blocks: Iterable[Sequence[SpelledColumn]],
) -> None:
    formats = [book.add_format({"num_format": _number_format(form, x)}) for x in spellings]
    writers = {str: sheet.write_string, bool: sheet.write_boolean}
    row, left = form.corner

    def write_row(cells: Iterable[Any], cell_formats: Iterable[Any]) -> None:
        nonlocal row
        if row == sheet.xls_rowmax:
            raise InputError(f"A worksheet holds {row:,} rows at most. Write fewer, or write CSV.")
        for column, (cell, cell_format) in enumerate(zip(cells, cell_formats, strict=False)):
            if cell != "":
                write = writers.get(type(cell), sheet.write_number)
                write(row, left + column, cell, cell_format)
        row += 1

    if row:
        sheet.write_string(0, left, "Title")
    write_row(form.header, [None] * len(spellings))
    if form.units:
        write_row(form.units, [None] * len(spellings))
    mergers = {merged.column: _Merger(merged, sheet, left) for merged in form.merged}
    footer = Footer(form.footer_rows, spellings)
    for block in footer.adding(blocks):
        for cells in map(list, zip(*(_cells(column, form) for column in block), strict=True)):
            for column in [i for i, merger in mergers.items() if merger.joins(row, cells)]:
                cells[column] = ""
            write_row(cells, formats)
    for cells in footer.rows(as_text=False):
        write_row(cells, [None] * len(spellings))


def _number_format(form: Form, spelling: Spelling) -> str | int:
    display, style = spelling.storage.display, spelling.style
    if form.is_workbook and display:
        return int(display) if re.fullmatch(r"[1-9]\d?", display) else display
    if not pa.types.is_temporal(spelling.storage.type):
        return "General"
    if not isinstance(style, TimeStyle):
        return "[h]:mm:ss"
    clock = "hh:mm:ss" if style.step >= 1 else "hh:mm:ss.000"
    return {"date": "yyyy-mm-dd", "timestamp": f"yyyy-mm-dd {clock}", "clock": clock}[style.sort]


def _cells(column: SpelledColumn, form: Form) -> list[Any]:
    """Each cell's number or truth, or else its text."""
    storage, style = column.spelling.storage, column.spelling.style
    if column.has_numbers and pa.types.is_temporal(storage.type):
        days = column.numbers() / DAY
        if isinstance(style, TimeStyle) and style.has_date:
            days = days + EXCEL_EPOCH - (days + EXCEL_EPOCH < _MARCH_1900)
            days[days < 1] = np.nan
        values = pa.array(days, from_pandas=True)
    elif not form.is_typed and isinstance(style, NumberStyle) and style.is_bare:
        values = pa.array(column.numbers(), from_pandas=True)  # also beside "??" and "> 89"
    else:
        values = column.typed()
        values = values.cast(pa.float64()) if pa.types.is_decimal(values.type) else values
    return [
        value if _fits_a_cell(value) else text
        for value, text in zip(values.to_pylist(), column.texts().to_pylist(), strict=True)
    ]


def _fits_a_cell(value: object) -> bool:
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < EXACT_IN_FLOAT)
