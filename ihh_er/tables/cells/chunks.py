"""Tables as a stream of encoded chunks."""

import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from ihh_er.base.arrays import Rows, concatenate, first
from ihh_er.base.errors import InputError, quoted
from ihh_er.base.progress import progress
from ihh_er.base.text import matching_names
from ihh_er.schema.column import Column
from ihh_er.schema.er_spec import ER_GRAPH
from ihh_er.schema.spec import ColumnSpec, Spec
from ihh_er.tables.cells.cell_reader import CellReader, DurationReader
from ihh_er.tables.readers.table import Table

_log = logging.getLogger("ihh_er")


class Chunk(NamedTuple):
    """Consecutive rows of one table, from position `start`."""

    rows: Rows
    table: Table
    start: int
    size: int
    cells: list[pa.Array]  # every column of the table as it was, if that was asked for

    def place(self, row: int) -> str:
        return self.table.place(self.start + int(row))


def locate(table: Table, name: str, spec: Spec) -> tuple[int | None, ColumnSpec]:
    """Where a network's column is in a table, and the rules for reading it.

    Our own samples hold the finished column, and its origin only if that is modelled too.
    """
    rules = spec.column(name)
    if not rules.origin:
        return table.position(name), rules
    position = table.position(rules.origin)
    if rules.minutes_between and table.position(rules.minutes_between[1]) is None:
        position = None
    is_sampled_too = spec.graph and matching_names(rules.origin, spec.graph.nodes)
    if position is not None and not (
        is_sampled_too and table.position(name) not in (None, position)
    ):
        return position, rules
    finished = ColumnSpec(missing=rules.missing, decimal=rules.decimal, dates=rules.dates)
    return table.position(name), finished


def require(table: Table, name: str, spec: Spec) -> tuple[int, ColumnSpec]:
    position, rules = locate(table, name, spec)
    if position is None:
        error = table.lacks(
            next((x for x in spec.column(name).origins if table.position(x) is None), name)
        )
        if spec.graph is ER_GRAPH:
            raise InputError(f"{error} With no graph given, the ER model's columns are expected.")
        raise error
    return position, rules


def absent(table: Table, names: Sequence[str], spec: Spec) -> list[str]:
    return [name for name in names if locate(table, name, spec)[0] is None]


def read_chunks(
    tables: Sequence[Table],
    columns: Mapping[str, Column],
    spec: Spec,
    *,
    partial: bool = False,
    nearest: bool = False,
    with_cells: bool = False,
) -> Iterator[Chunk]:
    """The tables' rows as codes and floats.

    Args:
        partial: Leave out the columns that a table lacks, so long as it has one of them.
        nearest: In a column whose labels are numbers that the spec does not declare, read any
            other number as the nearest label, and log the first.
        with_cells: Also pass on the cells of all of the table's columns.
    """
    plans = []
    for table in tables:
        lacking = absent(table, list(columns), spec) if partial else []
        readers: dict[str, CellReader | DurationReader] = {}
        for name, column in columns.items():
            if name not in lacking or len(lacking) == len(columns):
                position, rules = require(table, name, spec)
                if rules.minutes_between:
                    ends = [require(table, end, Spec())[0] for end in rules.minutes_between]
                    readers[name] = DurationReader(table, ends, rules)
                else:
                    readers[name] = CellReader(table, position, column, rules, nearest)
        plans.append((table, readers))
    remarked = set()
    with progress("Reading") as bar:
        for table, readers in plans:
            positions = [position for reader in readers.values() for position in reader.positions]
            others = list(range(len(table.header))) if with_cells or not positions else []
            start = 0
            for batch in table.batches(positions + others):
                cells = iter(batch)
                rows = {
                    name: own.read(*itertools.islice(cells, len(own.positions)))
                    for name, own in readers.items()
                }
                for name, reader in readers.items():
                    if reader.remark and name not in remarked:
                        remarked.add(name)
                        _log.warning("%s", reader.remark)
                yield Chunk(rows, table, start, len(batch[0]), batch[len(positions) :])
                start += len(batch[0])
                bar.update(len(batch[0]))


def read_rows(tables: Sequence[Table], columns: Mapping[str, Column], spec: Spec) -> Rows:
    """All of the tables' rows at once, for the jobs that cannot stream."""
    chunks = []
    for chunk in read_chunks(tables, columns, spec):
        refuse_negatives(chunk, columns)
        chunks.append(chunk.rows)
    if not chunks:
        raise no_rows(tables[0].name)
    return concatenate(chunks)


def no_rows(source: str) -> InputError:
    return InputError(f"{source} has no rows under its header. Export it again.")


def refuse_negatives(chunk: Chunk, columns: Mapping[str, Column]) -> None:
    for name, values in chunk.rows.items():
        if columns[name].kind == "lognormal" and (row := first(values < 0)) is not None:
            raise InputError(
                f"{chunk.place(row)}, column {quoted(name)}: {values[row]:g} is negative, and "
                "the column is lognormal. List it in the spec's `missing`, or fit the column "
                "without a `kind`."
            )
