"""Opening an export: which files it has, with the cells of each in memory as they are written."""

import dataclasses
import logging
import math
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, listing, quoted
from ihh_er.base.limits import MAX_STAND_IN_COLUMNS
from ihh_er.base.progress import progress
from ihh_er.base.text import name_key
from ihh_er.export.files.form import Form, form_of
from ihh_er.export.files.storage import Storage
from ihh_er.schema.spec import Spec
from ihh_er.tables.cells.chunks import no_rows
from ihh_er.tables.database.address import is_database, require_sqlalchemy
from ihh_er.tables.readers.sources import Data, FrameTable, is_parquet_table, open_tables
from ihh_er.tables.readers.table import BATCH_ROWS, FORMATS, Batch, Table
from ihh_er.tables.readers.workbook import SeveralTablesError

ExportData: TypeAlias = Data | Mapping[str, pd.DataFrame]

_DATA_FILE = re.compile(
    r"(?i).+\.((csv|tsv|tab|psv|txt)(\.gz)?|parquet|pq|xls[xm]?|xpt|sas7bdat|dta|z?sav)"
)
# Hidden files, the lock files of Office, and what comes with a download.
_NO_DATA = re.compile(r"(?i)[._~]|(read_?me|licen[cs]e|changelog|sha\d+sums|notes?\.txt)")
_DOCUMENT = re.compile(r"(?i)\.(md|rst|pdf|docx?|html?|xsl|png|jpe?g|svg|toml|py|r|do|sas|sps|sql)")


class OpenFile(Table):
    """A file, a sheet or a frame in memory, in which each column has a name of its own.

    Attributes:
        stem: The file's name without its suffix, a dict's key, or "rows" for a lone frame.
        source: The reader that it came from, which has the headings as they are written.
        is_cut: Whether it has only the source's first rows.
        share: Of the people, if it has the rows of a sample of them.
        samples: The first of the nested samples of people that has each row, if there are several.

    Args:
        most_rows: Keep only so many of the first rows.
        names: Read only these columns, with the others as blanks, and nothing of the file's form.
    """

    def __init__(
        self,
        source: Table,
        stem: str,
        file_name: str,
        most_rows: float = math.inf,
        names: Collection[str] | None = None,
    ) -> None:
        super().__init__(source.name, distinct_names(source.header))
        self.source, self.stem, self.file_name = source, stem, file_name
        self.row_word, self.is_text = source.row_word, source.is_text
        self.decimal_point_is_usual = source.decimal_point_is_usual
        self._has_form, self.is_cut, self.share = names is None, False, 1.0
        self.samples: Array | None = None
        self._rows: Array | None = None  # in the source
        positions = [i for i, name in enumerate(self.header) if names is None or name in names]
        batches, size = list[Batch](), 0
        with progress(f"Reading {quoted(stem)}") as bar:
            for batch in source.batches(positions) if most_rows else ():
                batches.append(batch)
                bar.update(len(batch[0]))
                if (size := size + len(batch[0])) > most_rows:
                    self.is_cut = True
                    break
        self._hold(batches, positions, int(min(size, most_rows)))

    def _hold(self, batches: Sequence[Batch], positions: Iterable[int], size: int) -> None:
        self.size, self.columns = size, [pa.repeat("", size)] * len(self.header)
        filled = (batch for batch in batches if len(batch[0]))
        for i, parts in zip(positions, zip(*filled, strict=True), strict=False):
            self.columns[i] = pa.concat_arrays(parts)[:size]

    def whole(self, names: Collection[str] | None = None) -> "OpenFile":
        """The file with all the rows of its source, in all of its columns or at least in these."""
        if not self.is_cut:
            return self
        return OpenFile(self.source, self.stem, self.file_name, names=names)

    def with_rows(
        self, batches: Sequence[Batch], rows: Sequence[Array], share: float
    ) -> "OpenFile":
        """The file with only these batches, which hold the source's `rows` for a sample."""
        file = OpenFile(self.source, self.stem, self.file_name, 0)
        file._rows, file.share = np.concatenate([np.empty(0, int), *rows]), share
        file._hold(batches, range(len(self.header)), len(file._rows))
        return file

    def streamed(self, positions: Sequence[int]) -> Iterator[Batch]:
        """The batches of all the source's rows."""
        return (self.source if self.is_cut else self).batches(positions)

    @cached_property
    def form(self) -> tuple[Form, Sequence[Storage | None]]:
        """How it is written, and the type of each column that has one."""
        if self._has_form:
            return form_of(self.source, self.file_name)
        return Form(tuple(self.header)), [None] * len(self.header)

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        for start in range(0, self.size, BATCH_ROWS):
            yield [self.columns[i][start : start + BATCH_ROWS] for i in positions]

    @property
    def rows(self) -> Array:
        """The position of each of its rows in the source."""
        return np.arange(self.size) if self._rows is None else self._rows

    def row_numbers(self, rows: Sequence[int]) -> list[object]:
        return self.source.row_numbers(self.rows[list(rows)].tolist())

    def as_typed(self, cells: pa.Array) -> pa.Array:
        return self.source.as_typed(cells)


class OpenExport(NamedTuple):
    """The files of an export.

    Attributes:
        is_alone: Whether it was given as one file, and not as a folder.
        sheets: If that file is a workbook of several tables, a file's name for each sheet.
        is_named: Whether the caller named each table, so that none is a part of another.
    """

    files: list[OpenFile]
    is_alone: bool = False
    sheets: tuple[str, ...] = ()
    is_named: bool = False


def open_export(data: ExportData, spec: Spec, most_rows: float = math.inf) -> OpenExport:
    """Reads the cells of files, a folder, a database, a frame, or a dict of named frames."""
    entries = data if isinstance(data, list | tuple) else [data]
    is_named = isinstance(data, Mapping) or any(map(is_database, entries))
    is_alone = len(entries) == 1 and not _is_a_folder(entries[0]) and not is_named
    try:
        sources, sheets = list(_sources(data, spec)), tuple[str, ...]()
    except SeveralTablesError as error:
        if not is_alone:
            raise
        sources = [_sheet(entries[0], name, spec) for name in error.sheets]
        sheets = tuple(file_name for *_, file_name in sources)
    if not sources:
        raise InputError("There is no data. Pass at least one frame or file.")
    for table, *_ in sources:
        if len(table.header) > MAX_STAND_IN_COLUMNS:
            raise InputError(
                f"{table.name} has {len(table.header):,} columns, and the limit for a stand-in is "
                f"{MAX_STAND_IN_COLUMNS:,}. Leave out those that are not needed."
            )
    files = [OpenFile(*source, most_rows) for source in sources]
    if not any(file.size for file in files):
        raise no_rows(files[0].name)
    return OpenExport(files, is_alone, sheets, is_named)


def same_headings(header: Sequence[str | int]) -> tuple[str, ...]:
    """What two headers share if they differ only in order and spelling."""
    return tuple(sorted(name_key(str(heading)) for heading in header))


def _sheet(workbook: Data, name: str, spec: Spec) -> tuple[Table, str, str]:
    table_spec = dataclasses.replace(spec.of_table(name), sheet=name)
    return open_tables(workbook, table_spec)[0], name, f"{name}.xlsx"


def _is_a_folder(entry: object) -> bool:
    return isinstance(entry, str | os.PathLike) and Path(entry).expanduser().is_dir()


def _sources(data: ExportData, spec: Spec) -> Iterator[tuple[Table, str, str]]:
    """Each table, with its stem and the name of its file."""
    if isinstance(data, Mapping):
        for name, frame in data.items():
            if not isinstance(frame, pd.DataFrame):
                raise InputError(f"{quoted(name)} is not a frame. Pass a dict of pandas frames.")
            table = FrameTable(frame, spec.of_table(str(name)), f"The frame {quoted(name)}")
            yield table, str(name), _csv_name(name)
        return
    for entry in data if isinstance(data, list | tuple) else [data]:
        if is_database(entry):
            require_sqlalchemy(entry)
            from ihh_er.tables.database.reading import open_database

            tables = open_database(entry, spec)
            yield from ((x, x.table_name, _csv_name(x.table_name)) for x in tables)
            continue
        sources = files_in(entry)
        if _is_a_folder(entry):
            _warn_of_unread(Path(str(entry)).expanduser(), sources)
        for source in sources:
            file_name = source.name if isinstance(source, Path) else "rows.csv"
            name = Path(re.sub(r"(?i)\.gz$", "", file_name)).stem
            table_spec = spec.of_table(name)
            parts = [source]
            if _is_a_folder(source) and is_parquet_table(source):
                file_name = f"{name}.parquet" if name == file_name else file_name
            elif _is_a_folder(source):
                parts = files_in(source)
            for part in open_tables(parts, table_spec, table_spec.columns):
                yield part, name, file_name


def _csv_name(table: object) -> str:
    return re.sub(r"[/\\\0]", "_", f"{table}.csv")


def files_in(entry: object) -> list[Path | pd.DataFrame]:
    """A folder's data files, or else the file or frame itself.

    A folder that holds one table in parts, such as `visits.parquet/`, counts as a file.
    """
    if not isinstance(entry, str | os.PathLike):
        return [entry]
    path = Path(entry).expanduser()
    if not path.is_dir() or any(path.glob("*=*/**/*.parquet")):
        return [path]
    files = [x for x in _listed(path) if _DATA_FILE.fullmatch(x.name) or is_parquet_table(x)]
    if not files:
        raise InputError(f"{path} holds no {FORMATS} file. Give the folder that has them.")
    return files


def _listed(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if not _NO_DATA.match(path.name)]


def _warn_of_unread(folder: Path, read: Sequence[object]) -> None:
    """Names each other file or folder in it that may hold a table in some format."""

    def holds_data(path: Path) -> bool:
        files = (x for x in (path, *path.rglob("*")) if x.is_file() and not _NO_DATA.match(x.name))
        return any(not _DOCUMENT.fullmatch(file.suffix) for file in files)

    unread = [path.name for path in _listed(folder) if path not in read and holds_data(path)]
    if unread and folder not in read:
        logging.getLogger("ihh_er").warning(
            "%s: left out %s. Only the %s files directly in a folder are read. To include other "
            "data, save it there in one of those formats, or name its folder too.",
            *(folder, listing(unread), FORMATS),
        )


def distinct_names(header: Sequence[str]) -> list[str]:
    """The headings, with the names that pandas gives to a missing or a repeated one."""
    names: dict[str, None] = {}
    for i, heading in enumerate(header):
        name = heading if heading and "__index_level_" not in heading else f"Unnamed: {i}"
        while name in names:
            name += f".{i}"
        names[name] = None
    return list(names)
