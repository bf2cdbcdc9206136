"""What a database declares of a table: its columns' types, and its keys.

A model file holds these, and may come from anyone. So a type is one of a few names, and no SQL.
"""

import abc
from typing import Literal

import pyarrow as pa
from msgspec import Struct

from ihh_er.tables.readers.table import Table

# The names of SQLAlchemy's types that every dialect has. Any other type is read as text.
TypeName = Literal[
    "SmallInteger",
    "BigInteger",
    "Integer",
    "Double",
    "Float",
    "Numeric",
    "Boolean",
    "DateTime",
    "Date",
    "Time",
    "Interval",
    "Uuid",
    "Text",
    "CHAR",
    "String",
]


class SqlType(Struct, frozen=True, omit_defaults=True):
    """A column's type.

    Attributes:
        size: The length of a text, or the precision and scale of a decimal, if they are declared.
    """

    name: TypeName = "Text"
    size: tuple[int, ...] = ()
    has_zone: bool = False


class ForeignKey(Struct, frozen=True):
    columns: tuple[str, ...]
    table: str
    targets: tuple[str, ...]


class Declaration(Struct, frozen=True, omit_defaults=True):
    """What is declared of one table.

    Attributes:
        types: By column. One that is absent takes the type of its cells.
        required: The columns that are NOT NULL.
        key, unique: The columns of the primary key, and of each unique constraint.
    """

    types: dict[str, SqlType] = {}
    required: tuple[str, ...] = ()
    key: tuple[str, ...] = ()
    unique: tuple[tuple[str, ...], ...] = ()
    foreign_keys: tuple[ForeignKey, ...] = ()
    schema: str | None = None


class DeclaredTable(Table):
    """A database's table, as the code that does without SQLAlchemy sees it."""

    table_name: str
    declaration: Declaration

    @property
    @abc.abstractmethod
    def schema(self) -> pa.Schema:
        """The type of each column's cells."""
