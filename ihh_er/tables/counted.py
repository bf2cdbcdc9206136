"""A table of counts, read as the rows that it stands for."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from ihh_er.base.arrays import Array, first
from ihh_er.base.errors import InputError, quoted
from ihh_er.base.limits import MAX_COUNTED_ROWS
from ihh_er.schema.column import Column
from ihh_er.schema.spec import Spec
from ihh_er.tables.cells.chunks import read_chunks
from ihh_er.tables.readers.table import BATCH_ROWS, Table


class CountedTable(Table):
    """Each row of another table, as many times as its count says."""

    def __init__(self, table: Table, name: str, spec: Spec) -> None:
        super().__init__(table.name, table.header)
        self._table, self.row_word = table, table.row_word
        self.is_text, self.decimal_point_is_usual = table.is_text, table.decimal_point_is_usual
        chunks = read_chunks([table], {name: Column(name, "number")}, spec)
        counts = np.concatenate([np.zeros(0), *(chunk.rows[name] for chunk in chunks)])
        if (row := first(~(counts >= 0) | (counts % 1 != 0))) is not None:
            shown = "a blank" if np.isnan(counts[row]) else f"{counts[row]:g}"
            raise InputError(
                f"{table.place(row, table.position(name))}: a count is a whole number, 0 or more, "
                f"not {shown}. Mend it, or remove the row."
            )
        if counts.sum() > MAX_COUNTED_ROWS:
            raise InputError(
                f"{table.name}, column {quoted(name)} counts {counts.sum():,.0f} rows, and the "
                f"limit is {MAX_COUNTED_ROWS:,}. Fit a part of the table."
            )
        self._ends: Array = counts.astype(np.int64).cumsum()
        self.empty_rows = table.empty_rows

    def batches(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        done, start = 0, 0
        for batch in self._table.batches(positions):
            ends = self._ends[done : done + len(batch[0])]
            for low in range(start, ends[-1], BATCH_ROWS):
                copies = np.diff(ends.clip(low, low + BATCH_ROWS), prepend=low)
                yield [cells.take(np.arange(len(ends)).repeat(copies)) for cells in batch]
            done, start = done + len(ends), ends[-1]

    def row_numbers(self, rows: Sequence[int]) -> list[object]:
        return self._table.row_numbers(np.searchsorted(self._ends, rows, side="right").tolist())

    def as_typed(self, cells: pa.Array) -> pa.Array:
        return self._table.as_typed(cells)


def as_counted(tables: list[Table], spec: Spec) -> list[Table]:
    """The tables as rows, if the spec names a `count`."""
    if not spec.count:
        return tables
    return [CountedTable(table, spec.count, spec) for table in tables]
