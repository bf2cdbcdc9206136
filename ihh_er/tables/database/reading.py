"""A database's tables as sources of rows, with what it declares of each."""

import warnings
import weakref
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from msgspec.structs import replace
from sqlalchemy.engine.interfaces import ReflectedColumn

from ihh_er.base.errors import InputError, quoted, suggestion
from ihh_er.base.text import matching_names
from ihh_er.schema.spec import Spec
from ihh_er.tables.database.column_types import arrow_type, declared_type
from ihh_er.tables.database.connection import Database
from ihh_er.tables.database.declaration import Declaration, DeclaredTable, ForeignKey, SqlType
from ihh_er.tables.readers.arrow_types import plain
from ihh_er.tables.readers.table import Batch

_FETCHED = 1 << 14  # rows at a time, which are some megabytes of Python objects
# What SQLite's `typeof` may say of a cell. The first that a column has gives its type.
_STORAGE_CLASSES = {
    "blob": pa.string(),
    "text": pa.string(),
    "real": pa.float64(),
    "integer": pa.int64(),
}


class _Snapshot:
    """The one read-only transaction that a database's tables share. It ends when they are gone."""

    def __init__(self, address: object, schema: str | None) -> None:
        self.database = Database(address)
        self.connection = self.database.reader()
        weakref.finalize(self, self.connection.close)
        self.is_sqlite = bool(self.database.file)
        self.inspector = sa.inspect(self.connection)
        self.schema = None if self.is_sqlite else schema


class DatabaseTable(DeclaredTable):
    """A table or a view. Its rows come in the order of its primary key, if it has one."""

    def __init__(self, snapshot: _Snapshot, name: str, *, is_skipped: bool) -> None:
        columns = snapshot.inspector.get_columns(name, snapshot.schema)
        names = [column["name"] for column in columns]
        super().__init__(f"{snapshot.database.name}, table {quoted(name)}", names)
        self._snapshot, self._is_skipped = snapshot, is_skipped
        self._table = sa.table(name, *map(sa.column, names), schema=snapshot.schema)
        self.table_name, self.declaration = name, _declaration(snapshot, name, columns)

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema((x.name, self._type(x.name)) for x in self._table.c)

    def _type(self, name: str) -> pa.DataType:
        """SQLite holds any value in any column, so there the values say what the type is."""
        classes: list[str] = []
        if self._snapshot.is_sqlite and not self._is_skipped:
            query = sa.select(sa.func.typeof(self._table.c[name])).distinct()
            classes = [found for rows in self._rows(query) for (found,) in rows]
        declared = arrow_type(self.declaration.types.get(name, SqlType()))
        return next((_STORAGE_CLASSES[x] for x in _STORAGE_CLASSES if x in classes), declared)

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        fields = [self.schema.field(position) for position in positions]
        key = (self._table.c[name] for name in self.declaration.key)
        query = sa.select(*map(self._selected, fields)).order_by(*key)
        for rows in () if self._is_skipped else self._rows(query):
            columns = zip(zip(*rows, strict=True), fields, strict=True)
            yield [plain(pa.array(cells, field.type)) for cells, field in columns]

    def _selected(self, field: pa.Field) -> sa.ColumnElement[Any]:
        """The column in a form whose values the driver gives as Arrow takes them."""
        column: sa.ColumnElement[Any] = self._table.c[field.name]
        if field.type != pa.string():
            is_mixed = self._snapshot.is_sqlite and field.type == pa.float64()
            return sa.cast(column, sa.Double) if is_mixed else column
        if self._snapshot.is_sqlite:  # where bytes would be taken for UTF-8
            column = sa.case((sa.func.typeof(column) == "blob", sa.func.hex(column)), else_=column)
        return sa.cast(column, sa.Text).label(None)

    def _rows(self, query: sa.Select[Any]) -> Iterator[Sequence[sa.Row[Any]]]:
        with (
            self._snapshot.database.explaining(f"read {quoted(self.table_name)}"),
            self._snapshot.connection.execute(query.execution_options(yield_per=_FETCHED)) as rows,
        ):
            yield from rows.partitions()


def open_database(address: object, spec: Spec) -> list[DatabaseTable]:
    """The tables of the spec's `schema`, or its views if it has none. A skipped one is not read."""
    snapshot = _Snapshot(address, spec.schema)
    database, inspector, schema = snapshot.database, snapshot.inspector, snapshot.schema
    with database.explaining("read it"), warnings.catch_warnings():
        warnings.simplefilter("ignore", sa.exc.SAWarning)  # about a type, which is then text
        names = sorted(inspector.get_table_names(schema) or inspector.get_view_names(schema))
        if not names and snapshot.is_sqlite:
            raise InputError(f"{database.name} has no tables. Give the file that has the export.")
        if not names:
            raise InputError(
                f"{database.name} has no tables in the schema "
                f"{quoted(schema or inspector.default_schema_name)}. Name another with `schema` "
                f"in the spec. {suggestion(schema, inspector.get_schema_names())}"
            )
        tables = {
            name: DatabaseTable(snapshot, name, is_skipped=bool(spec.of_table(name).skip))
            for name in names
        }
    for table in tables.values():
        keys = (x for key in table.declaration.foreign_keys for x in _resolved(key, tables))
        table.declaration = replace(table.declaration, foreign_keys=tuple(keys))
    return list(tables.values())


def _declaration(snapshot: _Snapshot, name: str, columns: list[ReflectedColumn]) -> Declaration:
    """A unique index counts as a constraint, unless it is of an expression or of some rows."""
    inspector, schema = snapshot.inspector, snapshot.schema
    unique = [x["column_names"] for x in inspector.get_unique_constraints(name, schema)]
    for index in inspector.get_indexes(name, schema):
        is_partial = any(key.endswith("_where") for key in index.get("dialect_options", {}))
        if index["unique"] and all(index["column_names"]) and not is_partial:
            unique.append(list(map(str, index["column_names"])))
    foreign_keys = (
        ForeignKey((*x["constrained_columns"],), x["referred_table"], (*x["referred_columns"],))
        for x in inspector.get_foreign_keys(name, schema)
        if x["referred_schema"] in (schema, None if schema == inspector.default_schema_name else "")
    )
    return Declaration(
        types={x["name"]: found for x in columns if (found := declared_type(x["type"]))},
        required=tuple(x["name"] for x in columns if not x["nullable"]),
        key=tuple(inspector.get_pk_constraint(name, schema)["constrained_columns"]),
        unique=tuple(sorted(set(map(tuple, unique)))),
        foreign_keys=tuple(sorted(foreign_keys, key=lambda key: key.columns)),
        schema=schema,
    )


def _resolved(key: ForeignKey, tables: Mapping[str, DatabaseTable]) -> Iterator[ForeignKey]:
    """The key with its target's own names, if that is there. SQLite takes any case, or none."""
    for name in matching_names(key.table, tables)[:1]:
        targets = (x for y in key.targets for x in matching_names(y, tables[name].header)[:1])
        found = tuple(targets) if key.targets else tables[name].declaration.key
        if len(found) == len(key.columns):
            yield ForeignKey(key.columns, name, found)
