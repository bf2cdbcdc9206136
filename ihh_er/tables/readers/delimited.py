"""CSV and TSV files. Arrow parses them; `csv` looks at the first rows, and finds lines."""

import csv
import gzip
import itertools
import re
import statistics
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, counted, quoted
from ihh_er.tables import formulas
from ihh_er.tables.readers import layout
from ihh_er.tables.readers.footer import FOOTER_ROWS
from ihh_er.tables.readers.layout import Record, Sheet, Wanted, filled
from ihh_er.tables.readers.table import FORMATS, Batch, check_width

SEPARATORS = ",;\t|"
_BLOCK_BYTES = 1 << 20  # Arrow's default; also the limit on one row
_MOSTLY = 0.9  # of swallowed lines look like rows; the rest may be empty


class TextFile(NamedTuple):
    """A file of text, which may be gzipped."""

    path: Path
    encoding: str

    @property
    def is_gzipped(self) -> bool:
        return self.path.suffix.lower() == ".gz"

    def lines(self) -> Iterator[str]:
        opener = gzip.open if self.is_gzipped else open
        try:
            with opener(self.path, "rt", encoding=self.encoding, newline="") as file:
                while line := file.readline(_BLOCK_BYTES):
                    yield line.removeprefix("\ufeff")
        except UnicodeError:
            raise InputError(
                f"{self.path} is not {self.encoding} text. Name its encoding, such as cp1252 or "
                "utf-16, with `--encoding` on the command line or `encoding` in Python or the "
                "spec. Or save it as UTF-8. "
                f"If it is binary, its format is not supported: make it a {FORMATS} file."
            ) from None
        except (OSError, EOFError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"{self.path}: cannot read it: {reason}.") from None

    def records(
        self, separator: str, first_line: int = 1, strict: bool = False
    ) -> Iterator[Record]:
        """The rows from `first_line` on. With `strict`, a quote that is never closed raises."""
        lines = itertools.islice(self.lines(), first_line - 1, None)
        reader, line = csv.reader(lines, delimiter=separator, strict=strict), first_line
        try:
            for cells in reader:
                check_width(str(self.path), len(cells))
                yield Record(line, cells)
                line = first_line + reader.line_num
        except csv.Error:
            raise InputError(
                f"{self.path}, line {line}: a quote is never closed, or a cell is longer than "
                f"{csv.field_size_limit():,} characters. Mend that row."
            ) from None

    def head(self, separator: str, first_line: int = 1) -> list[Record]:
        return list(itertools.islice(self.records(separator, first_line), layout.HEAD_ROWS))


class DelimitedTable(Sheet):
    """The rows under a header whose line and separator are known. `head` starts with it."""

    row_word = "line"

    def __init__(self, file: TextFile, separator: str, head: Sequence[Record]) -> None:
        header, *body = head
        self.file, self.separator = file, separator
        self.decimal_point_is_usual = separator != ";"
        # A trailing separator may be on the header alone, or on the rows alone.
        widths = [len(row.cells) for row in body if filled(row.cells)]
        self.width = max(layout.extent(header.cells), statistics.mode(widths or [0]))
        names = self.as_typed(pa.array(header.cells[: self.width], pa.string()))
        super().__init__(str(file.path), names.to_pylist(), head)
        rows = [row for row in body if not self.units or row.number > self.units.number]
        self._first_line = rows[0].number if rows else None
        for position, heading in enumerate(header.cells):
            if self.hides_rows(heading, position):
                raise self.stray_quote(f"{self.name}, line {header.number}")

    def as_typed(self, cells: pa.Array) -> pa.Array:
        """Arrow takes quotes that follow a space, as in `a, "b"`, to be part of the cell."""
        return formulas.unescape(pc.replace_substring_regex(cells, r'^ +"([^"]*)" *$', r"\1"))

    def row_numbers(self, rows: Sequence[int]) -> list[object]:
        lines = (line for line, cells in self._body() if any(map(str.strip, cells)))
        needed = enumerate(itertools.islice(lines, max(rows, default=-1) + 1))
        asked = set(rows)
        line_of = {row: line for row, line in needed if row in asked}
        return [line_of[row] for row in rows]

    def blocks(self, positions: Sequence[int]) -> Iterator[Batch]:
        start, may_be_open = 0, False
        for block in self._filled_blocks():
            if not all(_is_blank(cells).all() for cells in block[len(self.header) :]):
                raise self.misshapen()
            block = block[: len(self.header)]
            broken = [(row, i) for i, cells in enumerate(block) for row in _with_line_breaks(cells)]
            for row, position in broken:
                if self.hides_rows(block[position][row].as_py(), position):
                    raise self.stray_quote(self.place(start + row, position))
            # Only a row of the wrong width gives an open quote away, and in these there is none.
            may_be_open |= any(self.width == 1 or row == len(block[0]) - 1 for row, _ in broken)
            start += len(block[0])
            yield block
        if may_be_open:
            for _ in self._body(strict=True):
                pass

    def hides_rows(self, cell: str, position: int) -> bool:
        """Two stray quotes are valid CSV, and make one cell of all the rows between them."""
        separators = [line.count(self.separator) for line in re.split(r"[\r\n]+", cell)]
        if len(separators) == 1:
            return False
        first, *between, last = separators
        whole_rows = sum(count >= self.width - 1 for count in between)
        ends_fit = self.width > 1 and first >= self.width - 1 - position and last == position
        return whole_rows >= _MOSTLY * len(between) and (ends_fit or whole_rows > 1)

    def stray_quote(self, place: str) -> InputError:
        return InputError(
            f"{place}: a stray quote makes one cell of several lines that look like rows. "
            "Remove it."
        )

    def _filled_blocks(self) -> Iterator[Batch]:
        """The rows that are not empty. Those of another width may only come last."""
        self.empty_rows, self.loose_rows, start = 0, [], 0
        ragged = _RaggedRows(self.separator, self._first_line or 0)
        for batch in self._parsed(ragged.set_aside):
            is_filled = _is_filled(batch)
            self.empty_rows += batch.num_rows - int(is_filled.sum())
            if is_filled[max(ragged.rows_before - start, 0) :].any():
                raise self.misshapen()
            start += batch.num_rows
            if is_filled.any():
                yield (batch if is_filled.all() else batch.filter(is_filled)).columns
        self.empty_rows += ragged.empty
        self.loose_rows = ragged.rows

    def _parsed(self, on_ragged: Callable[[arrow_csv.InvalidRow], str]) -> Iterator[pa.RecordBatch]:
        """Arrow's batches, each parsed on another thread while the one before is in use."""
        if self._first_line is None:
            return
        file, names = self.file, list(map(str, range(self.width)))
        reading = arrow_csv.ReadOptions(
            use_threads=False,
            block_size=_BLOCK_BYTES,
            skip_rows=self._first_line - 1,
            column_names=names,
            encoding=file.encoding,
        )
        parsing = arrow_csv.ParseOptions(
            delimiter=self.separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_ragged,
        )
        as_text = arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        try:
            with (
                pa.input_stream(file.path, "gzip" if file.is_gzipped else None) as stream,
                arrow_csv.open_csv(stream, reading, parsing, as_text) as reader,
                ThreadPoolExecutor(1) as ahead,
            ):
                coming = ahead.submit(next, reader, None)
                while (batch := coming.result()) is not None:
                    coming = ahead.submit(next, reader, None)
                    yield batch
        except (pa.ArrowException, OSError, UnicodeError):
            raise self.misshapen() from None

    def _body(self, strict: bool = False) -> Iterator[Record]:
        return self.file.records(self.separator, self._first_line or 1, strict)

    def misshapen(self) -> InputError:
        """The first row that does not fit, found by a slower reading that knows the lines."""
        columns = len(self.header)
        for line, cells in self._body():
            if filled(cells) and (len(cells) != self.width or filled(cells[columns:])):
                return InputError(
                    f"{self.name}, line {line}: this row has {counted(len(cells), 'cell')}, and "
                    f"the table has {counted(columns, 'column')}. Look there for a note, "
                    f"a stray quote, or a stray or missing {quoted(self.separator)}."
                )
        return InputError(f"{self.name} has a row of more than {_BLOCK_BYTES:,} bytes. Mend it.")


class _RaggedRows:
    """The rows of another width than the table's, which Arrow hands over one at a time.

    Attributes:
        rows: Those with something in them, which may be notes under the table.
        rows_before: How many rows of the table's width come before the first of those.
        empty: How many of the others there are.
    """

    def __init__(self, separator: str, first_line: int) -> None:
        self._separator, self._first_line = separator, first_line
        self.rows: list[list[str]] = []
        self.rows_before, self.empty = np.iinfo(np.int64).max, 0

    def set_aside(self, row: arrow_csv.InvalidRow) -> str:
        if not row.text.replace(self._separator, "").strip():
            self.empty += 1
            return "skip"
        is_line = len(row.text.splitlines()) == 1 and len(row.text) < csv.field_size_limit()
        if not is_line or len(self.rows) == FOOTER_ROWS:
            return "error"
        if not self.rows:
            self.rows_before = row.number - self._first_line - self.empty
        self.rows += csv.reader([row.text], delimiter=self._separator)
        return "skip"


def open_delimited(file: TextFile, wanted: Wanted) -> DelimitedTable:
    """The table, with the separator and the header that best explain the file's first rows."""
    heads, faults = {}, []
    for separator in SEPARATORS:
        try:
            head = file.head(separator)
        except InputError as fault:  # a long line is one huge cell to the wrong separator
            faults.append(fault)
            continue
        if any(filled(row.cells) for row in head):
            heads[separator] = head[layout.find_header(head, wanted) :]
        elif separator == ",":
            raise InputError(f"{file.path} is empty. Export it again.")
    best = max(heads, key=lambda separator: _merit(heads[separator], wanted), default=None)
    if best is None or (faults and len(heads[best][0].cells) == 1):
        raise faults[0]
    layout.refuse_missing_header(str(file.path), "line", heads[best], wanted)
    return DelimitedTable(file, best, heads[best])


def _merit(head: Sequence[Record], wanted: Wanted) -> tuple[int, bool, int, int]:
    """How well a separator explains the header, and then the rows under it."""
    header = head[0].cells
    regular = sum(len(row.cells) == len(header) for row in head)
    return layout.matches(header, wanted), filled(header) > 1, regular, len(header)


def _with_line_breaks(cells: pa.Array) -> list[int]:
    raw = bytes(cells.buffers()[2] or b"")
    if b"\n" not in raw and b"\r" not in raw:
        return []
    return pc.indices_nonzero(pc.match_substring_regex(cells, r"[\r\n]")).to_pylist()


def _is_filled(batch: pa.RecordBatch) -> Array:
    is_filled = np.zeros(batch.num_rows, bool)
    for cells in batch.columns:
        is_filled |= ~_is_blank(cells)
        if is_filled.all():
            break
    return is_filled


def _is_blank(cells: pa.Array) -> Array:
    is_blank = pc.or_(pc.equal(pc.binary_length(cells), 0), pc.utf8_is_space(cells))
    return is_blank.to_numpy(zero_copy_only=False)
