"""CSV and TSV files. Arrow parses them; `csv` looks at the first rows, and finds lines."""

import contextlib
import csv
import gzip
import itertools
import re
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from ihh_er.base.errors import InputError, counted, quoted
from ihh_er.tables import formulas
from ihh_er.tables.readers import layout
from ihh_er.tables.readers.layout import Record, Wanted, filled
from ihh_er.tables.readers.table import FORMATS, Table, check_width

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # for a single column, whose cells may hold any of those
_BLOCK_BYTES = 1 << 20  # also the limit on one row


class DelimitedTable(Table):
    row_word = "line"
    is_text = True

    def __init__(self, path: Path, encoding: str | None, wanted: Wanted, isolated: bool) -> None:
        self.name, self._path, self._encoding = str(path), path, encoding or "utf-8"
        self._gzipped = path.suffix.lower() == ".gz"
        self.isolated = isolated
        self._separator, ((line, header), *body) = self._sniff(wanted)
        if isolated and (fixed := self._fixed_header(wanted)):
            layout.refuse_other_header(self.name, self.row_word, fixed[0], line)
            self._separator = fixed[1]
            head = itertools.dropwhile(lambda r: r[0] < line, self._records(self._separator))
            (_, header), *body = itertools.islice(head, layout.HEAD_ROWS)
        layout.refuse_missing_header(self.name, self.row_word, [(line, header), *body], wanted)
        self.decimal_point_is_usual = self._separator != ";"
        self._first_line = body[0][0] if body else None
        # A trailing separator may be on the header alone, or on the rows alone.
        widths = [len(row) for _, row in body if filled(row)] or [0]
        self._width = max(layout.extent(header), max(widths, key=widths.count))
        self._headed = min(len(header), self._width)
        names = self.as_typed(pa.array(header[: self._headed], pa.string()))
        super().__init__(str(path), names.to_pylist())

    def _sniff(self, wanted: Wanted) -> tuple[str, list[Record]]:
        """The likeliest separator, and the header with the first rows under it."""
        tables, faults = {}, []
        for separator in _SEPARATORS:
            try:
                head = list(itertools.islice(self._records(separator), layout.HEAD_ROWS))
            except InputError as fault:  # a long line is one huge cell to the wrong separator
                faults.append(fault)
                continue
            if any(filled(row) for _, row in head):
                tables[separator] = head[layout.find_header(head, wanted) :]
            elif separator == ",":
                raise InputError(f"{self.name} is empty. Export it again.")
        best = max(tables, key=lambda separator: _merit(tables[separator], wanted), default=None)
        if best is None or (faults and len(tables[best][0][1]) == 1):
            raise faults[0]
        return best, tables[best]

    def _fixed_header(self, wanted: Wanted) -> tuple[int, str] | None:
        """The first line that names every wanted column, and the separator that splits it most."""
        found = []
        for separator in _SEPARATORS:
            with contextlib.suppress(InputError):  # as in `_sniff`
                if header := layout.first_naming_all(self._records(separator), wanted):
                    found.append((header[0], len(header[1]), separator))
        if not found:
            return None
        line, width, separator = min(found, key=lambda own: (own[0], -own[1]))
        return line, separator if width > 1 else _NO_SEPARATOR

    def as_typed(self, cells: pa.Array) -> pa.Array:
        """Arrow takes quotes that follow a space, as in `a, "b"`, to be part of the cell."""
        return formulas.unescape(pc.replace_substring_regex(cells, r'^ +"([^"]*)" *$', r"\1"))

    def batches(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        self.empty_rows, rows, last, has_breaks = 0, 0, None, False
        for batch in self._parsed():
            batch = self._without_empty_rows(batch)
            if not all(_blank(cells).all() for cells in batch.columns[self._headed :]):
                raise self._fault()
            if not batch.num_rows:
                continue
            last = batch.columns
            for position, cells in enumerate(last[: self._headed]):
                for row in _with_line_breaks(cells):
                    self._refuse_swallowed_rows(cells[row].as_py(), rows + row, position)
                    has_breaks = True
            if not self.isolated:
                layout.refuse_second_header(self, last, rows)
            rows += batch.num_rows
            yield [last[position] for position in positions]
        if last and not self.isolated:
            layout.refuse_footer(self, last, rows)
            # With one column, no row of the wrong width gives a stray quote away.
            if len(last[-1][-1].as_py().splitlines()) > 1 or (has_breaks and self._width == 1):
                self._check_quotes()

    def _refuse_swallowed_rows(self, cell: str, row: int, position: int) -> None:
        """Two stray quotes are valid CSV, and make one cell of all the rows between them."""
        if self.isolated:
            raise InputError(
                f"{self.place(row, position)}: this cell runs over several lines, and a release "
                "cannot tell that from a stray quote that hides other people's rows. Remove the "
                "quote, or export the file without this column, or as Parquet."
            )
        first, *whole, last = (line.count(self._separator) for line in re.split(r"[\r\n]+", cell))
        rows_within = sum(n >= self._width - 1 for n in whole)
        ends_fit = self._width > 1 and first >= self._width - 1 - position and last == position
        if rows_within >= 0.9 * len(whole) and (ends_fit or rows_within > 1):
            raise InputError(
                f"{self.place(row, position)}: a stray quote makes one cell of "
                f"{len(whole) + 2:,} lines that look like rows. Remove it."
            )

    def row_numbers(self, rows: Sequence[int]) -> list[object]:
        kept = (line for line, cells in self._body() if any(map(str.strip, cells)))
        wanted = set(rows)
        lines = enumerate(itertools.islice(kept, max(rows, default=-1) + 1))
        found = {row: line for row, line in lines if row in wanted}
        return [found[row] for row in rows]

    def _parsed(self) -> Iterator[pa.RecordBatch]:
        """Arrow's batches, each parsed on another thread while the one before is in use."""
        if self._first_line is None:
            return
        names, skipped = list(map(str, range(self._width))), []

        def ragged(row: arrow_csv.InvalidRow) -> str:
            skipped.append(row.number)
            return "error" if row.text.replace(self._separator, "").strip() else "skip"

        try:
            with (
                pa.input_stream(self._path, "gzip" if self._gzipped else None) as stream,
                arrow_csv.open_csv(
                    stream,
                    arrow_csv.ReadOptions(
                        use_threads=False,
                        block_size=_BLOCK_BYTES,
                        skip_rows=self._first_line - 1,
                        column_names=names,
                        encoding=self._encoding,
                    ),
                    arrow_csv.ParseOptions(
                        delimiter=self._separator,
                        newlines_in_values=True,
                        ignore_empty_lines=False,
                        invalid_row_handler=ragged,
                    ),
                    arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
                ) as reader,
                ThreadPoolExecutor(1) as ahead,
            ):
                coming = ahead.submit(next, reader, None)
                while (batch := coming.result()) is not None:
                    coming = ahead.submit(next, reader, None)
                    yield batch
        except (pa.ArrowException, OSError, UnicodeError):
            raise self._fault() from None
        self.empty_rows += len(skipped)

    def _without_empty_rows(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        empty = np.ones(batch.num_rows, bool)
        for cells in batch.columns:
            empty &= _blank(cells)
            if not empty.any():
                return batch
        self.empty_rows += int(empty.sum())
        return batch.filter(~empty)

    def _records(self, separator: str, strict: bool = False) -> Iterator[Record]:
        line, opener = 1, gzip.open if self._gzipped else open
        try:
            with opener(self._path, "rt", encoding=self._encoding, newline="") as file:
                lines = iter(lambda: file.readline(_BLOCK_BYTES).removeprefix("\ufeff"), "")
                reader = csv.reader(lines, delimiter=separator, strict=strict)
                for cells in reader:
                    check_width(self.name, len(cells))
                    yield line, cells
                    line = reader.line_num + 1
        except UnicodeError:
            raise InputError(
                f"{self.name} is not {self._encoding} text. Name its encoding with the `encoding` "
                'option or spec key, such as encoding = "cp1252" or "utf-16", or save it as UTF-8.'
                f" If it is binary, its format is not supported: make it a {FORMATS} file."
            ) from None
        except csv.Error:
            raise InputError(
                f"{self.name}, line {line}: a quote is never closed, or a cell is longer than "
                f"{csv.field_size_limit():,} characters. Mend that row."
            ) from None
        except (OSError, EOFError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"{self.name}: cannot read it: {reason}.") from None

    def _body(self, strict: bool = False) -> Iterator[Record]:
        first = self._first_line or 0
        return (record for record in self._records(self._separator, strict) if record[0] >= first)

    def _check_quotes(self) -> None:
        for _ in self._body(strict=True):
            pass

    def _fault(self) -> InputError:
        """Why Arrow stopped, found by a slower reading that knows the lines."""
        for line, cells in self._body():
            if filled(cells) and (len(cells) != self._width or filled(cells[self._headed :])):
                return InputError(
                    f"{self.name}, line {line}: this row has {counted(len(cells), 'cell')}, and "
                    f"the table has {counted(self._headed, 'column')}. Look there for a note, "
                    f"a stray quote, or a stray or missing {quoted(self._separator)}."
                )
        return InputError(f"{self.name} has a row of more than {_BLOCK_BYTES:,} bytes. Mend it.")


def _merit(records: list[Record], wanted: Wanted) -> tuple[int, bool, int, int]:
    """How well a separator explains the header, and then the rows under it."""
    header = records[0][1]
    regular = sum(len(row) == len(header) for _, row in records)
    return layout.matches(header, wanted), filled(header) > 1, regular, len(header)


def _with_line_breaks(cells: pa.Array) -> list[int]:
    raw = bytes(cells.buffers()[2] or b"")
    if b"\n" not in raw and b"\r" not in raw:
        return []
    return pc.indices_nonzero(pc.match_substring_regex(cells, r"[\r\n]")).to_pylist()


def _blank(cells: pa.Array) -> np.ndarray:
    blank = pc.or_(pc.equal(pc.binary_length(cells), 0), pc.utf8_is_space(cells))
    return blank.to_numpy(zero_copy_only=False)
