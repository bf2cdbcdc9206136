"""Opening whatever a caller passes as data: frames and files, one or several."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import pandas as pd
import pyarrow as pa

from ihh_er.base.atomic import PathLike
from ihh_er.base.errors import InputError
from ihh_er.schema.spec import Spec
from ihh_er.tables.arrow_types import from_pandas, plain
from ihh_er.tables.delimited import DelimitedTable
from ihh_er.tables.table import BATCH_ROWS, Table

Data: TypeAlias = pd.DataFrame | PathLike | Sequence[pd.DataFrame | PathLike]


class FrameTable(Table):
    def __init__(self, frame: pd.DataFrame, spec: Spec) -> None:
        super().__init__("The frame", list(map(str, frame.columns)))
        self.frame, self._spec = frame, spec

    def batches(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        columns = [
            (self.frame.iloc[:, i].array, self._spec.decimal_mark(self.header[i]))
            for i in positions
        ]
        for start in range(0, len(self.frame), BATCH_ROWS):
            yield [from_pandas(own[start : start + BATCH_ROWS], mark) for own, mark in columns]

    def row_numbers(self, rows: Sequence[int]) -> list[object]:
        return list(self.frame.index[list(rows)])


class ParquetTable(Table):
    def __init__(self, path: Path) -> None:
        from pyarrow import parquet

        self.name = str(path)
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


def open_tables(data: Data, spec: Spec, names: Collection[str] = ()) -> list[Table]:
    """A table for each frame or file. `names` are columns to expect, which help find a header."""
    wanted = {*names, *filter(None, (spec.column(name).origin for name in names))}
    sources = list(data) if isinstance(data, list | tuple) else [data]
    if not sources:
        raise InputError("The list of data is empty. Pass at least one frame or file.")
    return [_open(source, spec, wanted) for source in sources]


def _open(source: object, spec: Spec, wanted: Collection[str]) -> Table:
    if isinstance(source, pd.DataFrame):
        return FrameTable(source, spec)
    if not isinstance(source, str | os.PathLike):
        advice = " `decode(net, rows)` makes a frame of codes." * isinstance(source, Mapping)
        raise InputError(
            f"Data is a pandas frame or a path, not a {type(source).__name__}.{advice}"
        )
    path = Path(source).expanduser()
    if not path.is_file():
        problem = "is not a regular file" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}. Give the path of a CSV, TSV, Parquet or xlsx file.")
    match path.suffix.lower():
        case ".parquet" | ".pq":
            return ParquetTable(path)
        case ".ods":  # its merged cells cannot be told from blanks
            raise InputError(f"{path} is an OpenDocument sheet. Save it as xlsx or CSV.")
        case ".xlsx" | ".xlsm" | ".xls":
            from ihh_er.tables.workbook import Worksheet

            return Worksheet(path, spec, wanted)
    return DelimitedTable(path, spec.encoding, wanted)
