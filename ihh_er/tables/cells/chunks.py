"""Tables as a stream of encoded chunks."""

import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ihh_er.base.arrays import Rows
from ihh_er.base.errors import InputError
from ihh_er.base.progress import progress
from ihh_er.base.text import matching_names
from ihh_er.schema.column import Column
from ihh_er.schema.er_spec import ER_GRAPH
from ihh_er.schema.spec import ColumnSpec, Spec
from ihh_er.tables.cells.cell_reader import CellReader, DurationReader, NewLabels
from ihh_er.tables.readers.table import Table

_log = logging.getLogger("ihh_er")

_Readers = dict[str, CellReader | DurationReader]


class Chunk(NamedTuple):
    """Consecutive rows of one table, from position `start`."""

    rows: Rows
    table: Table
    start: int
    size: int
    cells: list[pa.Array]  # of the columns that were asked for as they are in the table

    def place(self, row: int) -> str:
        return self.table.place(self.start + int(row))


def locate(table: Table, name: str, spec: Spec) -> tuple[int | None, ColumnSpec]:
    """Where a network's column is in a table, and the rules for reading it.

    Our own samples hold the finished column, and its origin only if that is modelled too.
    """
    rules = spec.column(name)
    if not rules.origin:
        return table.position(name), rules
    origins = [table.position(origin) for origin in rules.origins]
    origin_is_modelled = spec.graph and matching_names(rules.origin, spec.graph.nodes)
    holds_both = origin_is_modelled and table.position(name) not in (None, origins[0])
    if None not in origins and not holds_both:
        return origins[0], rules
    finished = ColumnSpec(
        missing=rules.missing, decimal=rules.decimal, dates=rules.dates, censored=rules.censored
    )
    return table.position(name), finished


def require(table: Table, name: str, spec: Spec) -> tuple[int, ColumnSpec]:
    """As `locate`, for a column that must be there."""
    position, rules = locate(table, name, spec)
    if position is not None:
        return position, rules
    lacking = (origin for origin in spec.column(name).origins if table.position(origin) is None)
    error = table.lacks(next(lacking, name))
    if spec.graph is ER_GRAPH:
        raise InputError(f"{error} With no graph given, the ER model's columns are expected.")
    raise error


def absent(table: Table, names: Sequence[str], spec: Spec) -> list[str]:
    return [name for name in names if locate(table, name, spec)[0] is None]


def read_chunks(
    tables: Sequence[Table],
    columns: Mapping[str, Column],
    spec: Spec,
    *,
    partial: bool = False,
    new_labels: NewLabels = "refuse",
    with_cells: bool = False,
    cells_of: Sequence[str] = (),
) -> Iterator[Chunk]:
    """The tables' rows as codes and floats.

    Args:
        partial: Leave out the columns that a table lacks, so long as it has one of them.
        new_labels: What becomes of a label that a column lacks. An unknown cell has a code that
            `Column.to_states` makes BLANK. After the last chunk, the log says how many there were.
        with_cells: Also pass on the cells of all of the table's columns.
        cells_of: Or pass on those of these columns.
    """
    readers_by_table = [_readers(table, columns, spec, partial, new_labels) for table in tables]
    with progress("Reading") as bar:
        for table, readers in zip(tables, readers_by_table, strict=True):
            every = list(range(len(table.header)))
            named = [require(table, name, Spec())[0] for name in cells_of]
            passed_on = every if with_cells or not readers else named
            for chunk in _chunks(table, readers, passed_on, spec.count):
                yield chunk
                bar.update(chunk.size)
    for readers in readers_by_table:
        for remark in (remark for reader in readers.values() for remark in reader.remarks()):
            _log.warning("%s", remark)


def _readers(
    table: Table, columns: Mapping[str, Column], spec: Spec, partial: bool, new_labels: NewLabels
) -> _Readers:
    lacking = absent(table, list(columns), spec) if partial else []
    readers: _Readers = {}
    for name in [name for name in columns if name not in lacking] or columns:
        position, rules = require(table, name, spec)
        if rules.between:
            ends = [require(table, end, Spec())[0] for end in rules.between]
            readers[name] = DurationReader(table, ends, rules)
        else:
            readers[name] = CellReader(table, position, columns[name], rules, new_labels)
    return readers


def _chunks(
    table: Table, readers: _Readers, passed_on: list[int], count: str | None
) -> Iterator[Chunk]:
    """A row whose `count` is 0 stands for no visit, so its other cells are read as blank."""
    positions = [position for reader in readers.values() for position in reader.positions]
    start = 0
    for batch in table.batches(positions + passed_on):
        remaining = iter(batch)
        cells = {n: list(itertools.islice(remaining, len(x.positions))) for n, x in readers.items()}
        rows: Rows = {}
        if count and count in readers:
            rows[count] = readers[count].read(*cells.pop(count))
            visits = pa.array(np.arange(len(batch[0])), mask=rows[count] == 0)
            cells = {name: [x.take(visits) for x in origins] for name, origins in cells.items()}
        rows |= {name: readers[name].read(*origins) for name, origins in cells.items()}
        yield Chunk(rows, table, start, len(batch[0]), list(remaining))
        start += len(batch[0])


def no_rows(source: str) -> InputError:
    return InputError(f"{source} has no rows under its header. Export it again.")


def check_spec_names(tables: Sequence[Table], names: Sequence[str], spec: Spec) -> None:
    """Raises for a `[columns.NAME]` that applies to nothing, since its name is likely mistyped."""
    for name, rules in spec.columns.items():
        if not rules.origin and not matching_names(name, [*names, *tables[0].header]):
            raise InputError(f"The spec has rules for a column, but {tables[0].lacks(name)}")
