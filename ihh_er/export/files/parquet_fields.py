"""The Arrow field of a Parquet column whose type has no plain name, such as a list or an interval.

Such a column is modelled as the text of its values, from which the values are made again here.
"""

import ast
import base64
import hashlib

import pyarrow as pa

from ihh_er.tables.readers.arrow_types import with_text_leaves, without_extension

_NOT_A_VALUE = (SyntaxError, ValueError, TypeError, OverflowError, pa.ArrowException)


def saved_field(field: pa.Field) -> str:
    """The field as an Arrow IPC schema in base64. Its only metadata is any extension type."""
    metadata = {k: v for k, v in (field.metadata or {}).items() if k.startswith(b"ARROW:extension")}
    return base64.b64encode(pa.schema([field.with_metadata(metadata)]).serialize()).decode()


def restored_field(saved: str) -> pa.Field:
    """The inverse of `saved_field`. Raises ValueError for any other text."""
    try:
        return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(saved))).field(0)
    except (OSError, LookupError, pa.ArrowException):
        raise ValueError("a column's type is unknown") from None


def as_type(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    """The cells, which are the texts of compound values or else plain values, in the given type."""
    stored = without_extension(kind)
    if pa.types.is_nested(stored) or pa.types.is_fixed_size_binary(stored):
        encoded = cells.cast(pa.string()).dictionary_encode()
        values = [_value(text, stored) for text in encoded.dictionary.to_pylist()]
        cells = pa.concat_arrays([pa.array([], stored), *values]).take(encoded.indices)
    return cells.cast(stored).cast(kind)


def without_nulls(cells: pa.Array) -> pa.Array:
    """For a column that is declared `not null`, in which a blank is NaN or an empty value."""
    if not cells.null_count:
        return cells
    kind = without_extension(cells.type)
    values = pa.concat_arrays([cells.cast(kind), pa.array([_made_up("", kind)], kind)])
    rows = pa.array(range(len(cells)), mask=cells.is_null().to_numpy(zero_copy_only=False))
    return values.take(rows.fill_null(len(cells))).cast(cells.type)


def _value(text: str, kind: pa.DataType) -> pa.Array:
    """An array of the one value that the text spells, or else of one that stands for the text."""
    try:
        return pa.array([ast.literal_eval(text)], with_text_leaves(kind)).cast(kind)
    except _NOT_A_VALUE:
        return pa.array([_made_up(text, kind)], kind)


def _made_up(text: str, kind: pa.DataType) -> object:
    """A value of the type that holds a placeholder, a made-up key or the label for rare values.

    A type with no room for text gets an empty list, NaN or zero.
    """
    if pa.types.is_struct(kind):
        return {field.name: _made_up(text, field.type) for field in kind}
    if pa.types.is_fixed_size_binary(kind):  # different keys stay different
        return hashlib.shake_128(text.encode()).digest(kind.byte_width)
    if pa.types.is_fixed_size_list(kind):
        return [_made_up(text, kind.value_type)] * kind.list_size
    if pa.types.is_nested(kind):
        holds_text = text and not pa.types.is_map(kind) and "string" in str(kind)
        return [_made_up(text, kind.value_type)] if holds_text else []
    if pa.types.is_floating(kind):
        return float("nan")
    if pa.types.is_boolean(kind):
        return False
    return text if "string" in str(kind) or "binary" in str(kind) else 0
