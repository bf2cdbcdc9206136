"""Opening whatever a caller passes as data: frames and files, one or several."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import pandas as pd
import pyarrow as pa
from pandas.api.extensions import ExtensionArray

from ihh_er.base.arrays import slices
from ihh_er.base.atomic import PathLike
from ihh_er.base.errors import InputError
from ihh_er.base.text import matching_names
from ihh_er.schema.spec import Spec
from ihh_er.tables.database.address import is_database
from ihh_er.tables.readers.arrow_types import from_pandas, plain, with_inferred_type
from ihh_er.tables.readers.delimited import TextFile, open_delimited
from ihh_er.tables.readers.layout import Wanted
from ihh_er.tables.readers.sas_stata_spss import read_sas_stata_spss
from ihh_er.tables.readers.table import BATCH_ROWS, FORMATS, Batch, Table

Data: TypeAlias = pd.DataFrame | PathLike | Sequence[pd.DataFrame | PathLike]
OpenText: TypeAlias = Callable[[TextFile, Wanted], Table]

_UNSUPPORTED = re.compile(
    r"\.(por|rds|rda|rdata|mat|pkl|pickle|npy|npz|h5|hdf5|feather|arrow|orc|avro|json|"
    r"jsonl|duckdb|mdb|accdb|dbf|xlsb|numbers|docx?|pdf|zip|7z|tar|bz2|xz|zst)"
)


class FrameTable(Table):
    """A pandas frame. Each named level of its index counts as a column, after the others."""

    def __init__(self, frame: pd.DataFrame, spec: Spec, name: str = "The frame") -> None:
        headings = list(map(str, frame.columns))
        levels = [
            frame.index.get_level_values(level)
            for level, heading in enumerate(frame.index.names)
            if heading is not None and not matching_names(str(heading), headings)
        ]
        super().__init__(name, headings + [str(level.name) for level in levels])
        self.frame, self._spec = frame, spec
        self._columns = [series.array for _, series in frame.items()] + [x.array for x in levels]

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        columns = [self._in_batches(i, with_inferred_type(self.values(i))) for i in positions]
        return (list(map(plain, batch)) for batch in zip(*columns, strict=True))

    def stored(self, positions: Sequence[int]) -> Iterator[Batch]:
        columns = [self._in_batches(i, self.values(i)) for i in positions]
        return map(list, zip(*columns, strict=True))

    def values(self, position: int) -> ExtensionArray:
        return self._columns[position]

    def _in_batches(self, position: int, values: ExtensionArray) -> Iterator[pa.Array]:
        mark = self._spec.decimal_mark(self.header[position])
        batches = slices(len(values), BATCH_ROWS)
        if isinstance(values, pd.Categorical):
            # Its codes need no copy, so its categories are converted just once.
            return map(from_pandas(values, mark).__getitem__, batches)
        return (from_pandas(values[rows], mark) for rows in batches)

    def row_numbers(self, rows: Sequence[int]) -> list[object]:
        return list(self.frame.index[list(rows)])


class SasStataSpssTable(FrameTable):
    """A file with `stored_codes` beside its frame: its cells before any label or blank is read."""

    def __init__(self, path: Path, spec: Spec) -> None:
        frame, self.stored_codes, self.dictionary = read_sas_stata_spss(path, spec)
        self.encoding = spec.encoding
        super().__init__(frame, spec, str(path))


class ParquetTable(Table):
    """A file, or a folder of parts. A level of folders such as `year=2024` is one more column."""

    def __init__(self, path: Path) -> None:
        from pyarrow import parquet

        self.name = str(path)
        try:
            if path.is_dir():
                self._parts = parquet.ParquetDataset(path)
                self.schema = self._parts.schema
                self._batches = self._batches_of_parts
            else:
                file = parquet.ParquetFile(path, pre_buffer=False)
                self.schema = file.schema_arrow
                self._batches = lambda names: file.iter_batches(BATCH_ROWS, columns=names)
        except (pa.ArrowException, OSError) as error:
            raise self._damaged(error) from None
        super().__init__(str(path), self.schema.names)

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        return (list(map(plain, batch)) for batch in self.stored(positions))

    def stored(self, positions: Sequence[int]) -> Iterator[Batch]:
        names = [self.schema.names[position] for position in positions]
        try:
            for batch in self._batches(list(dict.fromkeys(names))):
                yield [batch[name] for name in names]
        except (pa.ArrowException, OSError) as error:
            raise self._damaged(error) from None

    def _batches_of_parts(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        parts = self._parts.fragments
        for part in parts:
            if set(part.physical_schema.names) != set(parts[0].physical_schema.names):
                raise InputError(
                    f"{part.path} has other columns than {parts[0].path}, so the two are not "
                    "parts of one table. Move one of them out of the folder."
                )
            yield from filter(len, part.to_batches(self.schema, names, batch_size=BATCH_ROWS))

    def _damaged(self, error: Exception) -> InputError:
        return InputError(f"{self.name}: cannot read it as Parquet: {error}")


def open_tables(
    data: Data, spec: Spec, names: Collection[str] = (), *, open_text: OpenText = open_delimited
) -> list[Table]:
    """A table for each frame or file.

    Args:
        names: Columns to expect, which help find a header.
        open_text: Finds the table in a CSV file.
    """
    sources = list(data) if isinstance(data, list | tuple) else [data]
    if not sources:
        raise InputError("The list of data is empty. Pass at least one frame or file.")
    wanted = wanted_columns(spec, names)
    return [_open(source, spec, wanted, open_text) for source in sources]


def wanted_columns(spec: Spec, names: Collection[str]) -> Wanted:
    """A table may hold the column that a name is made from, or the finished column."""
    return [(spec.column(name).origin or name, name) for name in names]


def is_parquet_table(folder: Path) -> bool:
    """Whether a folder holds one table in parts, as Spark, Arrow and DuckDB write it."""
    has_parts = any(folder.glob("part*.parquet")) and (folder / "_SUCCESS").exists()
    is_named = folder.is_dir() and folder.suffix.lower() in (".parquet", ".pq")
    return is_named or has_parts or any(folder.glob("*=*/**/*.parquet"))


def _open(source: object, spec: Spec, wanted: Wanted, open_text: OpenText) -> Table:
    if isinstance(source, pd.DataFrame):
        return FrameTable(source, spec)
    if not isinstance(source, str | os.PathLike):
        fault = f"Data is a pandas frame or a path, not a {type(source).__name__}."
        if isinstance(source, Mapping):
            fault += " `decode(net, rows)` makes a frame of codes."
        raise InputError(fault)
    if is_database(source):
        raise InputError(
            f"{source} is a database, which only a stand-in with no epsilon is made from. Save "
            f"the table as a {FORMATS} file."
        )
    path = Path(source).expanduser()
    if is_parquet_table(path):
        return ParquetTable(path)
    if not path.is_file():
        problem = "is not a regular file" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}. Give the path of a {FORMATS} file.")
    match suffix := path.suffix.lower():
        case ".parquet" | ".pq":
            return ParquetTable(path)
        case ".ods":  # its merged cells cannot be told from blanks
            raise InputError(f"{path} is an OpenDocument sheet. Save it as xlsx or CSV.")
        case ".xlsx" | ".xlsm" | ".xls":
            from ihh_er.tables.readers.workbook import Worksheet

            return Worksheet(path, spec, wanted)
        case ".xpt" | ".sas7bdat" | ".dta" | ".sav" | ".zsav":
            return SasStataSpssTable(path, spec)
    if _UNSUPPORTED.fullmatch(suffix):
        raise InputError(f"{path}: {suffix} files are not supported. Make it a {FORMATS} file.")
    return open_text(TextFile(path, spec.encoding or "utf-8"), wanted)
