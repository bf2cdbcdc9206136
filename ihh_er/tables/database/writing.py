"""Writing tables into an empty database, with their constraints: all of them, or nothing."""

import contextlib
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import sqlalchemy as sa
from pyarrow import parquet

from ihh_er.base.atomic import replacing
from ihh_er.base.errors import InputError, listing, quoted
from ihh_er.base.progress import progress
from ihh_er.tables.database.column_types import holding, sqlalchemy_type, type_of_cells
from ihh_er.tables.database.connection import Database
from ihh_er.tables.database.declaration import Declaration, ForeignKey

_INSERTED = 1 << 14  # rows at a time, which are some megabytes of Python objects
_OWN_KEYS = sa.PrimaryKeyConstraint, sa.UniqueConstraint


class StagedTable(NamedTuple):
    """A table whose rows wait in a Parquet file."""

    path: Path
    declaration: Declaration

    def read(self, names: Sequence[str]) -> pa.Table:
        return parquet.ParquetFile(self.path).read(list(names)).select(names)


def check_target(address: object, schemas: Collection[str | None] = (None,)) -> None:
    """Raises unless the database can be reached and has no tables in these schemas."""
    database = Database(address)
    if database.file and not database.file.exists():
        return
    with database.explaining("write it"), database.reader() as connection:
        inspector = sa.inspect(connection)
        for schema in (None,) if database.file else schemas:
            if names := inspector.get_table_names(schema) + inspector.get_view_names(schema):
                raise InputError(
                    f"{database.name} already has {listing(names, 3)}, and a stand-in goes only "
                    "into a database with no tables. Choose another, or empty this one."
                )


def write_database(address: object, tables: Mapping[str, StagedTable]) -> None:
    """Creates and fills the tables in one transaction. A SQLite file appears only once it is whole.

    The constraints are added after the rows, so the tables may refer to each other in any order.
    """
    database, metadata = Database(address), sa.MetaData()
    schemas = {None if database.file else x.declaration.schema for x in tables.values()}
    check_target(address, {None, *schemas})
    created = {x: _table(x, tables[x], metadata, is_sqlite=bool(database.file)) for x in tables}
    links = [link for name in tables for link in _foreign_keys(name, tables, created)]
    rows = sum(parquet.read_metadata(table.path).num_rows for table in tables.values())
    with (
        database.explaining("write it"),
        replacing(database.file) if database.file else contextlib.nullcontext() as draft,
        database.writer(draft) as connection,
        progress("Writing", rows) as bar,
    ):
        for schema in filter(None, schemas - {*sa.inspect(connection).get_schema_names()}):
            connection.execute(sa.schema.CreateSchema(schema))
        inline = None if database.file else ()  # SQLite checks none, and cannot add one later
        for name, table in created.items():
            connection.execute(sa.schema.CreateTable(table, inline))
            untyped = sa.table(name, *map(sa.column, table.c.keys()), schema=table.schema)
            for block in _blocks(tables[name].path, as_text=bool(database.file)):
                connection.execute(sa.insert(untyped), block)
                bar.update(len(block))
        for link in () if database.file else links:
            connection.execute(sa.schema.AddConstraint(link))


def _table(name: str, staged: StagedTable, metadata: sa.MetaData, *, is_sqlite: bool) -> sa.Table:
    """The table with its types, and with each of its own keys that the rows keep."""
    declared, columns = staged.declaration, []
    for field in parquet.read_schema(staged.path):
        kind = declared.types.get(field.name) or type_of_cells(field.type)
        cells = staged.read([field.name])[0]
        sql_type = sqlalchemy_type(holding(kind, cells, is_strict=not is_sqlite))
        if (is_required := field.name in declared.required) and cells.null_count:
            _tell_of_loss(name, "NOT NULL", [field.name], "its cells are blanked")
        nullable = bool(cells.null_count) or not is_required
        columns.append(sa.Column(field.name, sql_type, nullable=nullable, autoincrement=False))
    table = sa.Table(name, metadata, *columns, schema=None if is_sqlite else declared.schema)
    for names in filter(None, (declared.key, *declared.unique)):
        cells = staged.read(names)
        filled, is_key = cells.drop_null(), names is declared.key
        if len(filled.group_by(names).aggregate([])) < len(cells if is_key else filled):
            _tell_of_loss(name, "key", names, "some of its rows repeat it")
        else:
            constraint = sa.PrimaryKeyConstraint if is_key else sa.UniqueConstraint
            table.append_constraint(constraint(*names))
    return table


def _foreign_keys(
    name: str, staged: Mapping[str, StagedTable], created: Mapping[str, sa.Table]
) -> Iterator[sa.ForeignKeyConstraint]:
    """Adds each of a table's foreign keys that the rows keep, and yields it."""
    for key in (key for key in staged[name].declaration.foreign_keys if key.table in created):
        own_keys = (x for x in created[key.table].constraints if isinstance(x, _OWN_KEYS))
        has_target = any({*x.columns.keys()} == {*key.targets} for x in own_keys)
        if not has_target or _has_orphans(key, staged[name], staged[key.table]):
            cause = f"some of its rows name no single row of {quoted(key.table)}"
            _tell_of_loss(name, "foreign key", key.columns, cause)
            continue
        link = sa.ForeignKeyConstraint(key.columns, [created[key.table].c[x] for x in key.targets])
        created[name].append_constraint(link)
        yield link


def _has_orphans(key: ForeignKey, child: StagedTable, parent: StagedTable) -> bool:
    as_text = pa.schema([(name, pa.string()) for name in key.columns])
    ours = child.read(key.columns).drop_null().cast(as_text)
    theirs = parent.read(key.targets).rename_columns(key.columns).cast(as_text)
    return bool(len(ours.join(theirs, list(key.columns), join_type="left anti")))


def _tell_of_loss(table: str, constraint: str, columns: Sequence[str], cause: str) -> None:
    logging.getLogger("ihh_er").warning(
        "The stand-in of %s has no %s on %s, since %s.",
        *(quoted(table), constraint, listing(columns), cause),
    )


def _blocks(path: Path, *, as_text: bool) -> Iterator[list[dict[str, object]]]:
    """The rows as Python objects. SQLite has no type for a time or a decimal, so takes its text."""

    def stored(cells: pa.Array) -> pa.Array:
        if pa.types.is_timestamp(cells.type) or pa.types.is_time(cells.type):
            return pa.array([x and str(x) for x in cells.to_pylist()], pa.string())
        is_spelled = pa.types.is_temporal(cells.type) or pa.types.is_decimal(cells.type)
        return cells.cast(pa.string()) if is_spelled else cells

    for batch in parquet.ParquetFile(path).iter_batches(_INSERTED):
        columns = map(stored, batch.columns) if as_text else batch.columns
        yield pa.record_batch(list(columns), batch.schema.names).to_pylist()
