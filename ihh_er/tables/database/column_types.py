"""A column's type in three forms: SQLAlchemy's, Arrow's, and the `SqlType` that a model keeps."""

from typing import Any, get_args

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from ihh_er.tables.database.declaration import SqlType, TypeName

_ARROW: dict[TypeName, pa.DataType] = {
    "SmallInteger": pa.int16(),
    "Integer": pa.int32(),
    "BigInteger": pa.int64(),
    "Double": pa.float64(),
    "Float": pa.float64(),
    "Boolean": pa.bool_(),
    "Date": pa.date32(),
    "DateTime": pa.timestamp("us"),
    "Time": pa.time64("us"),
    "Interval": pa.duration("us"),
}
_MOST_DIGITS = 38  # of Arrow's decimal128
_UUID = r"^[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}$"


def declared_type(reflected: sa.types.TypeEngine[Any]) -> SqlType | None:
    """A column's type, or None for one such as an enumeration, JSON, an array or bytes."""
    names = (x for x in get_args(TypeName) if isinstance(reflected, getattr(sa, x)))
    is_interval = type(reflected).__name__ == "INTERVAL"
    name: TypeName | None = "Interval" if is_interval else next(names, None)
    has_zone = getattr(reflected, "timezone", False)
    if name is None or isinstance(reflected, sa.Enum) or (name == "Time" and has_zone):
        return None
    keys = {"Numeric": ("precision", "scale"), "String": ("length",), "CHAR": ("length",)}
    size = tuple(x for key in keys.get(name, ()) if (x := getattr(reflected, key)) is not None)
    return SqlType(name, size, has_zone)


def arrow_type(declared: SqlType) -> pa.DataType:
    """The type that holds a column's values. A decimal of no stated size is read as its digits."""
    if declared.name == "Numeric" and declared.size and declared.size[0] <= _MOST_DIGITS:
        return pa.decimal128(*declared.size)
    if declared.has_zone:
        return pa.timestamp("us", "UTC")
    return _ARROW.get(declared.name, pa.string())


def sqlalchemy_type(declared: SqlType) -> sa.types.TypeEngine[Any]:
    zone = {"timezone": True} if declared.has_zone else {}
    return getattr(sa, declared.name)(*declared.size, **zone)


def type_of_cells(kind: pa.DataType) -> SqlType:
    """The type of a column that no database declared."""
    if pa.types.is_timestamp(kind):
        return SqlType("DateTime", has_zone=kind.tz is not None)
    if pa.types.is_decimal(kind):
        return SqlType("Numeric", (kind.precision, kind.scale))
    tests: dict[TypeName, str] = {
        "BigInteger": "signed_integer",
        "Numeric": "unsigned_integer",
        "Double": "floating",
        "Boolean": "boolean",
        "Date": "date",
        "Time": "time",
        "Interval": "duration",
    }
    return SqlType(next((x for x in tests if getattr(pa.types, f"is_{tests[x]}")(kind)), "Text"))


def holding(declared: SqlType, cells: pa.ChunkedArray, *, is_strict: bool) -> SqlType:
    """The declared type if it can hold the cells, or else the least change to it that can.

    The label for rare values may be too long for a column, or not of its type.

    Args:
        is_strict: Whether the database refuses a value of another type, as SQLite does not.
    """
    if declared.name in ("String", "CHAR") and declared.size:
        longest = pc.max(pc.utf8_length(cells.cast(pa.string()))).as_py() or 0
        return declared if longest <= declared.size[0] else SqlType("String", (longest,))
    if not is_strict or declared.name in ("Text", "String") or cells.null_count == len(cells):
        return declared
    try:
        if declared.name == "Uuid":
            is_held = pc.all(pc.match_substring_regex(cells, _UUID)).as_py()
            return declared if is_held else SqlType()
        wanted = arrow_type(declared)
        cells.cast(pa.float64() if wanted == pa.string() else wanted)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return type_of_cells(cells.type)
    is_a_number = pa.types.is_integer(cells.type)  # which Arrow would cast to a flag or a date
    is_wanted = not is_a_number or declared.name not in ("Boolean", "Date", "DateTime", "Time")
    return declared if is_wanted else type_of_cells(cells.type)
