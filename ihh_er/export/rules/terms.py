"""Expressions over a row's variables. They are data, so they can be saved, and are never run.

An expression is a number, the name of a variable, or one of the three Structs below. A blank is
NaN, and no comparison with one is true.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from ihh_er.base.arrays import Array
from ihh_er.export.contents import DAY
from ihh_er.schema.ranges import power_of_ten
from ihh_er.tables.cells.times import month_and_day

_FLOAT_ERROR = 1e-9  # relative: far above that of float64, and far below any recorded precision
_REMEMBERED = 4_096  # expressions, whose names a draw asks for at every row of a long history
_THURSDAY = 3  # the weekday of 1970-01-01, with 0 for Monday


class Term(Struct, frozen=True, tag="term"):
    """One of `OPERATIONS`, on other expressions."""

    operation: str
    arguments: "tuple[Expression, ...]"

    def __post_init__(self) -> None:
        if self.operation not in OPERATIONS:
            raise ValueError(f"{self.operation!r} is not an operation")


class TableLookup(Struct, frozen=True, eq=False, dict=True, tag="lookup"):
    """The value that is listed for a key, and otherwise a blank. `keys` are in rising order."""

    key: "Expression"
    keys: Array
    values: Array

    @functools.cached_property
    def _table(self) -> tuple[Array, Array]:
        table = np.full(2 * len(self.keys) + 1, np.nan)
        table[1::2] = self.values
        return _edges(self.keys), table

    def at(self, keys: Array) -> Array:
        edges, table = self._table
        return table.take(edges.searchsorted(keys, "right"))


class ListedPairs(Struct, frozen=True, eq=False, dict=True, tag="pairs"):
    """Whether two variables have a pair of values that `is_listed[i, j]` marks."""

    first: str
    second: str
    first_values: Array
    second_values: Array
    is_listed: Array

    @functools.cached_property
    def _table(self) -> tuple[Array, Array, Array]:
        table = np.zeros(2 * np.array(self.is_listed.shape) + 1, bool)
        table[1::2, 1::2] = self.is_listed
        return _edges(self.first_values), _edges(self.second_values), table

    def at(self, first: Array, second: Array) -> Array:
        down, across, table = self._table
        row, column = down.searchsorted(first, "right"), across.searchsorted(second, "right")
        return table.take(row * table.shape[1] + column)


def _edges(keys: Array) -> Array:
    """Returns edges among which the keys have the odd places, and all other values even ones."""
    return np.column_stack([keys, np.nextafter(keys, np.inf)]).ravel()


Expression = Term | TableLookup | ListedPairs | str | float


def term(operation: str, *arguments: Expression) -> Term:
    return Term(operation, tuple(float(x) if isinstance(x, int) else x for x in arguments))


@np.errstate(all="ignore")
def evaluate(expression: Expression, values: Mapping[str, Array]) -> Any:
    """Returns an expression's value in each row. The variables' arrays are broadcast."""
    return _evaluated(expression, values)


def _evaluated(expression: Expression, values: Mapping[str, Array]) -> Any:
    if isinstance(expression, str):
        return values[expression]
    if isinstance(expression, Term):
        arguments = [_evaluated(x, values) for x in expression.arguments]
        return OPERATIONS[expression.operation](*arguments)
    if isinstance(expression, TableLookup):
        return expression.at(_evaluated(expression.key, values))
    if isinstance(expression, ListedPairs):
        return expression.at(values[expression.first], values[expression.second])
    return np.float64(expression)


@functools.lru_cache(_REMEMBERED)
def names_in(expression: Expression) -> frozenset[str]:
    match expression:
        case str():
            return frozenset([expression])
        case Term(_, arguments):
            return frozenset().union(*map(names_in, arguments))
        case TableLookup(key):
            return names_in(key)
        case ListedPairs(first, second):
            return frozenset([first, second])
    return frozenset()


def matches_any(rules: Sequence[Expression], values: Mapping[str, Array]) -> Any:
    """Marks the rows that match one of the rules. With no rules, it returns a plain False."""
    return evaluate(Term("or", tuple(rules)), values) if rules else np.False_


def on_grid(values: Array, step: float, rounding: Callable[[Array], Array] = np.rint) -> Array:
    """Rounds values to multiples of a step, as the floats nearest those decimals. 0 is no grid.

    >>> on_grid(np.array([0.1 + 0.2, 0.38]), 0.1, np.floor).tolist()
    [0.3, 0.3]
    """
    if not step:
        return values
    per_unit = _per_unit(float(step))
    ticks = rounding(np.rint(values / step * 1e6) / 1e6)
    return np.rint(ticks * step * per_unit) / per_unit + 0.0


_per_unit = functools.lru_cache(power_of_ten)


def are_equal(first: Array, second: Array) -> Array:
    """Marks values that are equal but for rounding error. Times a millisecond apart differ."""
    return np.abs(first - second) <= _rounding_error(second)


def _rounding_error(values: Array) -> Array:
    return np.minimum(_FLOAT_ERROR * np.abs(values), 1e-4)


def _is_below(first: Array, second: Array) -> Array:
    return second - first > _rounding_error(second)


def _is_at_most(first: Array, second: Array) -> Array:
    return first - second <= _rounding_error(second)


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, np.nan)


def _days(times: Array) -> Array:
    """Counts the days since 1970. NumPy's `//` is ten times slower, and more so on blanks."""
    return np.floor(times / DAY)


def _completed_years(start: Array, end: Array) -> Array:
    (first_month, first_day), (last_month, last_day) = (
        month_and_day(_days(x)) for x in (start, end)
    )
    return np.floor((last_month - first_month - (last_day < first_day)) / 12)


def _first_recorded(*choices: Array) -> Array:
    return functools.reduce(lambda best, other: np.where(np.isnan(best), other, best), choices)


OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": lambda *parts: functools.reduce(np.add, parts),
    "-": np.subtract,
    "*": np.multiply,
    "/": lambda a, b: _finite(a / b),
    "**": lambda a, b: _finite(a**b),
    "%": np.mod,
    "<": _is_below,
    "<=": _is_at_most,
    ">": lambda a, b: _is_below(b, a),
    ">=": lambda a, b: _is_at_most(b, a),
    "==": are_equal,
    "!=": lambda a, b: np.abs(a - b) > _rounding_error(b),
    "and": lambda *parts: functools.reduce(np.logical_and, parts),
    "or": lambda *parts: functools.reduce(np.logical_or, parts),
    "not": np.logical_not,
    "in": lambda a, *choices: functools.reduce(np.logical_or, (a == x for x in choices)),
    "blank": np.isnan,
    "abs": np.abs,
    "logarithm": lambda a: _finite(np.log(a)),
    "first recorded": _first_recorded,
    "round": on_grid,
    "floor": lambda a, step: on_grid(a, step, np.floor),
    "ceil": lambda a, step: on_grid(a, step, np.ceil),
    "band": lambda a, *cuts: np.where(np.isnan(a), np.nan, np.searchsorted(cuts, a, "right")),
    "date": lambda time: _days(time) * DAY,
    "time of day": lambda time: time - _days(time) * DAY,
    "hour": lambda time: np.floor((time - _days(time) * DAY) / 3600),
    "weekday": lambda time: (_days(time) + _THURSDAY) % 7,
    "day": lambda time: month_and_day(_days(time))[1],
    "month": lambda time: month_and_day(_days(time))[0] % 12 + 1,
    "year": lambda time: month_and_day(_days(time))[0] // 12 + 1970,
    "days": lambda start, end: _days(end) - _days(start),
    "years": _completed_years,
}
