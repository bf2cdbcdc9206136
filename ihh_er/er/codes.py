"""The ER model's codes: from labels, back to labels, and checked."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, quoted
from ihh_er.network.short_names import SHORT_NAMES
from ihh_er.schema.column import Column
from ihh_er.tables.encode import common_shape


def convert_day_of_week_to_int(day: Any) -> Any:
    """0 for Monday to 6 for Sunday, whatever the case and spacing, and also from `Mon`.

    A string gives an int, a Series gives a Series, and a list or an array gives an array.

    >>> convert_day_of_week_to_int("Sunday"), convert_day_of_week_to_int([" tue", "FRIDAY"])
    (6, array([1, 4]))
    """
    return _convert(day, SHORT_NAMES["D"], _to_code, int)


def convert_condition_to_int(condition: Any) -> Any:
    """0 for Entangled Antennas to 4 for Broken Limb, in the same way as for days."""
    return _convert(condition, SHORT_NAMES["C"], _to_code, int)


def convert_int_to_day_of_week(code: Any) -> Any:
    """The inverse of `convert_day_of_week_to_int`."""
    return _convert(code, SHORT_NAMES["D"], _to_label, object)


def convert_int_to_condition(code: Any) -> Any:
    """The inverse of `convert_condition_to_int`."""
    return _convert(code, SHORT_NAMES["C"], _to_label, object)


def _to_code(column: Column, value: object) -> int:
    code = column.lookup.find(value)
    if code is None:
        raise InputError(column.not_a_label(value))
    return code


def _to_label(column: Column, value: Any) -> object:
    if value not in range(len(column.labels)):
        raise InputError(f"{quoted(value)} is not one of its codes, 0 to {len(column.labels) - 1}.")
    return column.labels[int(value)]


def _convert(
    values: Any, column: Column, convert_one: Callable[[Column, Any], object], dtype: type
) -> Any:
    array = np.asarray(values, dtype=object)
    position, unique = pd.factorize(array.ravel(), use_na_sentinel=False)
    converted: Array = np.empty(len(unique), dtype)
    for i, value in enumerate(unique):
        try:
            converted[i] = convert_one(column, value)
        except InputError as error:
            row = int(np.argmax(position == i))
            row = values.index[row] if isinstance(values, pd.Series) else row
            place = f"Row {row}, column" if array.ndim else "Column"
            raise InputError(f"{place} {quoted(column.name)}: {error}") from None
    result = converted[position].reshape(array.shape)
    if isinstance(values, pd.Series):
        return pd.Series(result, values.index, name=values.name)
    return result if array.ndim else result.item()


def checked_codes(**codes: Any) -> dict[str, Any]:
    """The codes by site, as integers that are in range. Traced values cannot be checked."""
    checked = {site: _checked_code(site, code) for site, code in codes.items()}
    arrays = {site: code for site, code in checked.items() if getattr(code, "ndim", 0)}
    if arrays:
        common_shape(arrays)
    return checked


def _checked_code(site: str, code: Any) -> Any:
    size = len(SHORT_NAMES[site].labels)
    if isinstance(code, jax.core.Tracer) or (type(code) is int and 0 <= code < size):
        return code
    array = np.asarray(code)
    # A student's loop passes scalars, for which NumPy's own checks are slow.
    for value in (array.item(),) if array.ndim == 0 else pd.unique(array.ravel()):
        if value is pd.NA or value not in range(size):
            advice = " Convert labels to codes first." if isinstance(value, str) else ""
            raise InputError(
                f"{site} is {quoted(value)}, but the codes of {SHORT_NAMES[site].name} are "
                f"0 to {size - 1}.{advice}"
            )
    return array.astype(np.int32, copy=False)
