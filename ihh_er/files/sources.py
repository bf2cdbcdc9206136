"""Opening whatever a caller passes as data: frames and files, one or several."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import pandas as pd
import pyarrow as pa

from ihh_er.files.atomic import PathLike
from ihh_er.files.delimited import DelimitedTable
from ihh_er.files.table import BATCH_ROWS, Table
from ihh_er.structure.errors import InputError
from ihh_er.structure.spec import Spec

Data: TypeAlias = pd.DataFrame | PathLike | Sequence[pd.DataFrame | PathLike]


class FrameTable(Table):
    def __init__(self, frame: pd.DataFrame) -> None:
        super().__init__("The frame", list(map(str, frame.columns)))
        self.frame = frame

    def batches(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        columns = [self.frame.iloc[:, position].array for position in positions]
        for start in range(0, len(self.frame), BATCH_ROWS):
            yield [_as_arrow(column[start : start + BATCH_ROWS]) for column in columns]

    def row_numbers(self, rows: Sequence[int]) -> list[object]:
        return list(self.frame.index[list(rows)])


def _as_arrow(values: pd.api.extensions.ExtensionArray) -> pa.Array:
    """Cells that Arrow has no type for, such as mixed objects and intervals, become text."""
    if isinstance(values, pd.Categorical):
        codes = pa.array(values.codes, mask=values.isna() if values.codes.min() < 0 else None)
        labels = _as_arrow(values.categories.array)
        return pa.DictionaryArray.from_arrays(codes, labels, ordered=values.ordered, safe=False)
    try:
        cells = pa.array(pd.Series(values, copy=False))
        if not isinstance(cells.type, pa.BaseExtensionType) and not pa.types.is_nested(cells.type):
            return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    except (pa.ArrowException, OverflowError):
        pass
    return pa.array(list(map(str, values)), mask=pd.isna(values))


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
                columns = [batch[name] for name in names]
                yield [
                    _as_arrow(pd.array(c.to_pandas())) if pa.types.is_nested(c.type) else c
                    for c in columns
                ]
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
        return FrameTable(source)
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
        case ".xlsx" | ".xlsm" | ".xls" | ".ods":
            from ihh_er.files.workbook import Worksheet

            return Worksheet(path, spec, wanted)
    return DelimitedTable(path, spec.encoding, wanted)
