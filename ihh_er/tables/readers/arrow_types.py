"""Typed values, as the few Arrow types that the rest of the package reads."""

import contextlib
import datetime
import decimal
import enum
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.extensions import ExtensionArray

EXACT_IN_FLOAT = 2**53  # from here on, a float64 cannot hold every whole number

_ONE_TYPE = ("string", "integer", "floating", "mixed-integer-float", "boolean")
_MINUTE = {"s": 60, "ms": 60e3, "us": 60e6, "ns": 60e9}
_PLAIN = ("string", "large_string", "integer", "float64", "boolean", "temporal", "decimal", "null")


def exact_below(float_type: type[float | np.floating]) -> int:
    """From here on, the type cannot hold every whole number."""
    return 2 ** (np.finfo(float_type).nmant + 1)


def as_text(value: object, mark: str) -> str:
    """A value among others of other types, with `mark` as its decimal mark."""
    if isinstance(value, enum.Enum) and isinstance(value, str | int | float):
        value = value.value
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds() / 60
    if not isinstance(value, float | np.floating | decimal.Decimal):
        return str(value).encode(errors="backslashreplace").decode()
    if isinstance(value, decimal.Decimal):
        text = str(value)
    elif abs(float(value)) >= exact_below(type(value)):
        text = np.format_float_scientific(value)  # not digits that look exact
    else:
        text = str(float(str(value)))  # NumPy writes a float32 of seven digits with an exponent
    if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text):
        text += "0"  # or 1.234 could be taken for thousands
    return text.replace(".", mark)


def from_pandas(values: ExtensionArray, mark: str) -> pa.Array:
    """A column of a frame, in its own type. Python objects become text, each by itself."""
    if isinstance(values, pd.Categorical):
        has_blanks = values.codes.min(initial=0) < 0
        codes = pa.array(values.codes, mask=values.isna() if has_blanks else None)
        labels = from_pandas(values.categories.array, mark)
        return pa.DictionaryArray.from_arrays(codes, labels, ordered=values.ordered, safe=False)
    if isinstance(values, pd.arrays.SparseArray):
        values = pd.arrays.NumpyExtensionArray(values.to_dense())
    series, has_objects = values, _holds_objects(values)
    if not isinstance(values, pd.arrays.ArrowExtensionArray):  # only a Series has NaN as a null
        series = pd.Series(values, dtype=object if has_objects else None, copy=False)
    if not has_objects or set(map(type, series.dropna().to_numpy())) == {str}:
        with contextlib.suppress(pa.ArrowException, OverflowError, UnicodeError):
            cells = pa.array(series)
            if not isinstance(cells.type, pa.BaseExtensionType):
                return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    return pa.array([as_text(value, mark) for value in values], pa.string(), mask=pd.isna(values))


def with_inferred_type(values: ExtensionArray) -> ExtensionArray:
    """Python objects that are all text, all numbers or all booleans, as a column of that type."""
    if isinstance(values, pd.Categorical) and values.categories.dtype == object:
        return values.rename_categories(values.categories.infer_objects())
    if _holds_objects(values) and pd.api.types.infer_dtype(np.asarray(values)) in _ONE_TYPE:
        with contextlib.suppress(pa.ArrowException, OverflowError, UnicodeError):
            return pd.arrays.ArrowExtensionArray(pa.array(np.asarray(values), from_pandas=True))
    return values


def _holds_objects(values: ExtensionArray) -> bool:
    return str(values.dtype) == "object"


def plain(cells: pa.Array) -> pa.Array:
    """Durations become minutes, float32 the decimals that it shows, and other types text."""
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return pa.DictionaryArray.from_arrays(
            cells.indices, plain(cells.dictionary), ordered=kind.ordered, safe=False
        )
    if pa.types.is_duration(kind):
        return pc.divide(cells.cast(pa.int64()).cast(pa.float64(), safe=False), _MINUTE[kind.unit])
    if pa.types.is_decimal32(kind) or pa.types.is_decimal64(kind):  # few kernels take these
        return cells.cast(pa.decimal128(kind.precision, kind.scale))
    if pa.types.is_float32(kind):
        return cells.cast(pa.string()).cast(pa.float64())
    if any(getattr(pa.types, f"is_{name}")(kind) for name in _PLAIN):
        return cells
    if pa.types.is_nested(kind := without_extension(kind)):
        cells = cells.cast(kind).cast(with_text_leaves(kind))
    return pa.array(list(map(_text_or_null, cells.to_pylist())), pa.string())


def without_extension(kind: pa.DataType) -> pa.DataType:
    """The type that stores an extension type, such as pandas' intervals, or else the same type."""
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def with_text_leaves(kind: pa.DataType) -> pa.DataType:
    """A list or a struct with text in place of its times and decimals, which have no literal."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(with_text_leaves(field.type)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.large_list(with_text_leaves(kind.value_type))
    is_spelled = pa.types.is_temporal(kind) or pa.types.is_decimal(kind)
    return pa.int64() if pa.types.is_duration(kind) else pa.string() if is_spelled else kind


def _text_or_null(value: object) -> str | None:
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    return None if value is None else as_text(value, ".")
