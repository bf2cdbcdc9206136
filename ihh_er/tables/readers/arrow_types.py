"""Typed values, as the few Arrow types that the rest of the package reads.

Each value is converted by itself, so that no row changes how another is read.
"""

import contextlib
import datetime
import decimal
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

EXACT_IN_FLOAT = 2**53  # from here on, a float64 cannot hold every whole number

_UNIFORM = ("string", "integer", "floating", "mixed-integer-float", "boolean", "empty")
_MINUTE = {"s": 60, "ms": 60e3, "us": 60e6, "ns": 60e9}
_PLAIN = ("string", "large_string", "integer", "float64", "boolean", "temporal", "decimal", "null")


def as_text(value: object, mark: str) -> str:
    """A value among others of other types, with `mark` as its decimal mark."""
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds() / 60
    if not isinstance(value, float | np.floating | decimal.Decimal):
        return str(value).encode(errors="backslashreplace").decode()
    text = str(value)
    if not isinstance(value, decimal.Decimal) and abs(float(value)) >= EXACT_IN_FLOAT:
        text = np.format_float_scientific(value)  # not digits that look exact
    if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text):
        text += "0"  # or 1.234 could be taken for thousands
    return text.replace(".", mark)


def from_pandas(values: pd.api.extensions.ExtensionArray, mark: str, isolated: bool) -> pa.Array:
    """A column of a frame. If `isolated`, its objects are text even when all have one type."""
    if isinstance(values, pd.Categorical):
        codes = pa.array(values.codes, mask=values.isna() if values.codes.min() < 0 else None)
        labels = from_pandas(values.categories.array, mark, isolated)
        return pa.DictionaryArray.from_arrays(codes, labels, ordered=values.ordered, safe=False)
    if isinstance(values, pd.arrays.ArrowStringArray):
        cells = pa.array(values)
        return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    if isinstance(values, pd.arrays.SparseArray):
        values = values.to_dense()
    series = pd.Series(values, dtype=object if str(values.dtype) == "object" else None, copy=False)
    uniform = ("string",) if isolated else _UNIFORM
    if series.dtype != object or pd.api.types.infer_dtype(series) in uniform:
        with contextlib.suppress(pa.ArrowException, OverflowError, UnicodeError):
            cells = pa.array(series)
            if not isinstance(cells.type, pa.BaseExtensionType):
                return plain(
                    cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
                )
    return pa.array([as_text(value, mark) for value in values], pa.string(), mask=pd.isna(values))


def plain(cells: pa.Array) -> pa.Array:
    """Durations become minutes, float32 the decimals that it shows, and other types text."""
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return pa.DictionaryArray.from_arrays(
            cells.indices, plain(cells.dictionary), ordered=kind.ordered
        )
    if pa.types.is_duration(kind):
        return pc.divide(cells.cast(pa.int64()).cast(pa.float64(), safe=False), _MINUTE[kind.unit])
    if pa.types.is_decimal32(kind) or pa.types.is_decimal64(kind):  # few kernels take these
        return cells.cast(pa.decimal128(kind.precision, kind.scale))
    if pa.types.is_float32(kind):
        return cells.cast(pa.string()).cast(pa.float64())
    if any(getattr(pa.types, f"is_{name}")(kind) for name in _PLAIN):
        return cells
    texts = (
        x.decode(errors="backslashreplace") if isinstance(x, bytes) else x
        for x in cells.to_pylist()
    )
    return pa.array([None if x is None else as_text(x, ".") for x in texts], pa.string())
