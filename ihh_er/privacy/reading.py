"""From files and frames to the rows that a release sums. No row has a say in how another is read.

1. The header is the first row that names every column that the spec needs.
2. In a CSV file, each line under it is one row.
3. A cell's meaning comes from that cell and the spec.
4. Whose a row is comes from the identifiers, by the rule in units.py.

A file that does not allow this is refused, and so is one with totals or notes.
"""

import contextlib
import csv
import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from ihh_er.base.arrays import Array, concatenate
from ihh_er.base.errors import InputError, counted, quoted
from ihh_er.base.progress import progress
from ihh_er.privacy.cells import TickReader
from ihh_er.privacy.declared import Declared, protected_unit
from ihh_er.privacy.units import (
    People,
    identifiers,
    people_of,
    refuse_totals,
    tell_operator,
    unit_position,
)
from ihh_er.schema.spec import Spec
from ihh_er.tables.cells.chunks import check_spec_names
from ihh_er.tables.readers.delimited import SEPARATORS, DelimitedTable, TextFile
from ihh_er.tables.readers.layout import HEAD_ROWS, Record, Wanted, extent, filled, matches, places
from ihh_er.tables.readers.sources import Data, open_tables, wanted_columns
from ihh_er.tables.readers.table import Table
from ihh_er.tables.readers.workbook import Worksheet

ONE_TABLE = (
    "A release takes one table, or several parts of one, and not linked files. Join them into one "
    "file, or release each by itself."
)
_FORMAT = re.compile(r"(?i)\.[a-z]\w*(\.gz)?$")  # a suffix such as .001 numbers a part
_NO_SEPARATOR = "\x1f"  # for a single column, whose cells may hold any of the usual ones


def read_people(data: Data, columns: Mapping[str, Declared], spec: Spec) -> People:
    """Each person's rows, as ticks. A column whose labels are still to be found holds texts."""
    unit = protected_unit(spec)[0]
    names = list(columns) if unit == "row" else [*columns, unit]
    _refuse_copies(data if isinstance(data, list | tuple) else [data])
    tables = open_tables(data, spec, names, open_text=_open_lines)
    wanted = wanted_columns(spec, names)
    lacking = [table for table in tables if matches(table.header, wanted) < len(wanted)]
    if lacking and len({frozenset(table.header) for table in tables}) > 1:
        raise InputError(f"{lacking[0].name} has other columns than the spec. {ONE_TABLE}")
    check_spec_names(tables, list(columns), spec)
    batches = [{name: np.zeros(0, np.int8) for name in columns}]
    labels = [str(label) for declared in columns.values() for label in declared.column.labels]
    owners = []
    for table in tables:
        naming = 0 if unit == "row" else unit_position(table, unit)  # whose a row is, or what
        readers = {name: TickReader(table, column, spec) for name, column in columns.items()}
        positions = sorted({naming}.union(*(reader.positions for reader in readers.values())))
        if isinstance(table, Worksheet):
            _refuse_other_headers(table, wanted)
            _refuse_merged_cells(table, positions)
            clocks = (name for name, column in columns.items() if column.time_kind == "clock")
            table.clocks = [position for name in clocks for position in readers[name].positions]
        for start, cells in _batches(table, positions):
            batches.append({name: read(cells) for name, read in readers.items()})
            if unit == "row":
                refuse_totals(cells[naming], table, start, labels)
            else:
                owners.append(identifiers(cells[naming], table, naming, start))
    rows = concatenate(batches)
    for name, column in columns.items():
        _tell_of_blanks(column, rows[name])
    return People.of_single_rows(rows) if unit == "row" else people_of(rows, owners, spec, unit)


def _refuse_copies(sources: Sequence[object]) -> None:
    """Raises for a file that is given twice, or in two formats. Only the paths are looked at."""
    seen = dict[Path, Path]()
    for path in (Path(x) for x in sources if isinstance(x, str | os.PathLike)):
        real = Path(os.path.realpath(path.expanduser()))
        if (stem := real.parent / _FORMAT.sub("", real.name)) in seen:
            raise InputError(
                f"{seen[stem]} and {path} may hold the same rows, and a row that counts twice has "
                "less protection. Give one of them or, if they differ, rename one."
            )
        seen[stem] = path


def _batches(table: Table, positions: Sequence[int]) -> Iterator[tuple[int, dict[int, pa.Array]]]:
    """The position of each batch's first row, and its cells by the position of their column."""
    start = 0
    with progress("Reading") as bar:
        for batch in table.stored(positions):
            yield start, dict(zip(positions, batch, strict=True))
            start += len(batch[0])
            bar.update(len(batch[0]))


def _tell_of_blanks(declared: Declared, ticks: Array) -> None:
    if blanks := int(np.count_nonzero(ticks == ("" if declared.is_open else declared.points))):
        name = quoted(declared.column.name)
        tell_operator(f"{name} is blank or cannot be read in {counted(blanks, 'row')}")


class _Lines(DelimitedTable):
    """A CSV file in which no cell, and no heading, may run past the end of its line."""

    def hides_rows(self, cell: str, position: int) -> bool:
        return "\n" in cell or "\r" in cell

    def stray_quote(self, place: str) -> InputError:
        return InputError(
            f"{place}: this cell runs over several lines, and a release cannot tell that from a "
            "stray quote that hides other people's rows. Remove the quote, or export the file "
            "without this column, or as Parquet."
        )


def _open_lines(file: TextFile, wanted: Wanted) -> DelimitedTable:
    """Each of the first lines is split by itself, so the header alone sets the separator."""
    separators, records = {}, []
    for number, line in enumerate(itertools.islice(file.lines(), HEAD_ROWS), 1):
        splits = dict(_splits(line))
        separator = max(splits, key=lambda s: (matches(splits[s], wanted), len(splits[s])))
        separators[number] = separator
        records.append(Record(number, splits[separator]))
    header = _header(str(file.path), "line", records, wanted)
    separator = separators[header.number]
    return _Lines(file, separator, file.head(separator, header.number))


def _splits(line: str) -> Iterator[tuple[str, list[str]]]:
    """The line's cells under each separator."""
    yield _NO_SEPARATOR, [line.strip()]
    for separator in SEPARATORS:
        with contextlib.suppress(csv.Error):  # a long line is one huge cell to the wrong separator
            yield separator, next(csv.reader([line], delimiter=separator), [])


def _header(name: str, row_word: str, records: Sequence[Record], wanted: Wanted) -> Record:
    """The first row that names the most wanted columns. If it lacks one, the release stops later.

    A patient's ticks can spell the header. So a second such row is a patient only where it has the
    header's layout, and the header is at the very top, where it cannot be a patient itself.
    """
    records = [record for record in records if filled(record.cells)]
    if not records:
        raise InputError(f"{name} is empty. Export it again.")
    header = max(records, key=lambda record: matches(record.cells, wanted))
    for rival in records:
        if rival is header or matches(rival.cells, wanted) < len(wanted):
            continue
        is_alike = places(rival.cells, wanted) == places(header.cells, wanted)
        if not (is_alike and header is records[0] and extent(rival.cells) <= extent(header.cells)):
            raise _two_headers(name, row_word, header, rival)
    return header


def _two_headers(name: str, row_word: str, upper: Record, lower: Record) -> InputError:
    return InputError(
        f"{name}: {row_word}s {upper.number} and {lower.number} could each be the header. "
        "Remove everything above the true one."
    )


def _refuse_other_headers(sheet: Worksheet, wanted: Wanted) -> None:
    """Raises unless the sheet and the header that `fit` would take are the only ones possible."""
    naming_all = [
        name
        for name, head in sheet.heads.items()
        if any(matches(record.cells, wanted) == len(wanted) for record in head)
    ]
    if len(naming_all) > 1:
        raise InputError(
            f"{sheet.name}: the table could be on several sheets. "
            f"Name one in the spec: sheet = {quoted(naming_all[0])}."
        )
    for name in naming_all:
        header = _header(sheet.name, sheet.row_word, sheet.heads[name], wanted)
        if header != sheet.head[0]:
            raise _two_headers(sheet.name, sheet.row_word, header, sheet.head[0])


def _refuse_merged_cells(sheet: Worksheet, positions: Sequence[int]) -> None:
    for position, continued in sheet.continued().items():
        if position in positions:
            number = min(continued) - 1
            raise InputError(
                f"{sheet.name}, row {number}, column {quoted(sheet.header[position])}: this cell "
                "is merged down, and in a release no row may lend its value to another. Unmerge "
                "it, and fill each row."
            )
