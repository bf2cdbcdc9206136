"""Opening whatever a caller passes as data: frames and files, one or several."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import pandas as pd
import pyarrow as pa

from ihh_er.base.atomic import PathLike
from ihh_er.base.errors import InputError
from ihh_er.base.text import matching_names
from ihh_er.schema.spec import Spec
from ihh_er.tables.readers.arrow_types import from_pandas, plain
from ihh_er.tables.readers.delimited import DelimitedTable
from ihh_er.tables.readers.layout import Wanted
from ihh_er.tables.readers.sas_stata import read_sas_or_stata
from ihh_er.tables.readers.table import BATCH_ROWS, FORMATS, Table

Data: TypeAlias = pd.DataFrame | PathLike | Sequence[pd.DataFrame | PathLike]

_UNSUPPORTED = re.compile(
    r"\.(sav|zsav|por|rds|rda|rdata|mat|pkl|pickle|npy|npz|h5|hdf5|feather|arrow|orc|avro|json|"
    r"jsonl|db|sqlite|duckdb|mdb|accdb|dbf|xlsb|numbers|docx?|pdf|zip|7z|tar|bz2|xz|zst)"
)


class FrameTable(Table):
    """A pandas frame. Each named level of its index counts as a column, after the others."""

    def __init__(
        self, frame: pd.DataFrame, spec: Spec, isolated: bool, name: str = "The frame"
    ) -> None:
        headings = list(map(str, frame.columns))
        self._levels = [
            level
            for level, own in enumerate(frame.index.names)
            if own is not None and not matching_names(str(own), headings)
        ]
        super().__init__(name, headings + [str(frame.index.names[i]) for i in self._levels])
        self._frame, self._spec, self.isolated = frame, spec, isolated
        self._columns = [own.array for _, own in frame.items()]

    def _values(self, position: int) -> pd.api.extensions.ExtensionArray:
        if position < (width := len(self._columns)):
            return self._columns[position]
        return self._frame.index.get_level_values(self._levels[position - width]).array

    def batches(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        columns = [(self._values(i), self._spec.decimal_mark(self.header[i])) for i in positions]
        # A Categorical's codes need no copy, so its categories are converted just once.
        coded = {
            i: from_pandas(own, mark, self.isolated)
            for i, (own, mark) in enumerate(columns)
            if isinstance(own, pd.Categorical) and len(own)
        }
        for start in range(0, len(self._frame), BATCH_ROWS):
            rows = slice(start, start + BATCH_ROWS)
            yield [
                coded[i][rows] if i in coded else from_pandas(own[rows], mark, self.isolated)
                for i, (own, mark) in enumerate(columns)
            ]

    def row_numbers(self, rows: Sequence[int]) -> list[object]:
        return list(self._frame.index[list(rows)])


class ParquetTable(Table):
    def __init__(self, path: Path, isolated: bool) -> None:
        from pyarrow import parquet

        self.name, self.isolated = str(path), isolated
        try:
            self._file = parquet.ParquetFile(path, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            raise self._damaged(error) from None
        super().__init__(str(path), self._file.schema_arrow.names)

    def batches(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        names = [self._file.schema_arrow.names[position] for position in positions]
        try:
            for batch in self._file.iter_batches(BATCH_ROWS, columns=list(dict.fromkeys(names))):
                yield [plain(batch[name]) for name in names]
        except (pa.ArrowException, OSError) as error:
            raise self._damaged(error) from None

    def _damaged(self, error: Exception) -> InputError:
        return InputError(f"{self.name}: cannot read it as Parquet: {error}")


def open_tables(
    data: Data, spec: Spec, names: Collection[str] = (), *, isolated: bool = False
) -> list[Table]:
    """A table for each frame or file.

    Args:
        names: Columns to expect, which help find a header.
        isolated: Let no row change how another is read. The header must then have all of `names`.
    """
    wanted = [(spec.column(name).origin or name, name) for name in names]
    sources = list(data) if isinstance(data, list | tuple) else [data]
    if not sources:
        raise InputError("The list of data is empty. Pass at least one frame or file.")
    return [_open(source, spec, wanted, isolated) for source in sources]


def _open(source: object, spec: Spec, wanted: Wanted, isolated: bool) -> Table:
    if isinstance(source, pd.DataFrame):
        return FrameTable(source, spec, isolated)
    if not isinstance(source, str | os.PathLike):
        advice = (
            " `decode(net, rows)` makes a frame of codes." if isinstance(source, Mapping) else ""
        )
        raise InputError(
            f"Data is a pandas frame or a path, not a {type(source).__name__}.{advice}"
        )
    path = Path(source).expanduser()
    if not path.is_file():
        problem = "is not a regular file" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}. Give the path of a {FORMATS} file.")
    match suffix := path.suffix.lower():
        case ".parquet" | ".pq":
            return ParquetTable(path, isolated)
        case ".ods":  # its merged cells cannot be told from blanks
            raise InputError(f"{path} is an OpenDocument sheet. Save it as xlsx or CSV.")
        case ".xlsx" | ".xlsm" | ".xls":
            from ihh_er.tables.readers.workbook import Worksheet

            return Worksheet(path, spec, wanted, isolated)
        case ".xpt" | ".sas7bdat" | ".dta":
            return FrameTable(read_sas_or_stata(path, spec.encoding), spec, isolated, str(path))
    if _UNSUPPORTED.fullmatch(suffix):
        raise InputError(f"{path}: {suffix} files are not supported. Make it a {FORMATS} file.")
    return DelimitedTable(path, spec.encoding, wanted, isolated)
