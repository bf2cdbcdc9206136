"""What a release takes from the spec: each column's possible values, and whom it protects."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, listing, quoted
from ihh_er.schema.column import Column
from ihh_er.schema.er_spec import with_er_spellings
from ihh_er.schema.grid import grid_value
from ihh_er.schema.spec import Spec

_MOST_POINTS = 10**12  # float64 then places a value to about _SLACK of a step
_SLACK = 1e-4  # of a step, for values that were stored as float32


@dataclass(frozen=True)
class Declared:
    """A column whose possible values are numbered from 0. The number of a value is its tick.

    Attributes:
        points: How many labels or grid points there are. This is also the tick of a blank.
        low, high, step: A number's range, whose grid starts at `low`.
        blanks: The spec's key of that name.
    """

    column: Column
    points: int
    blanks: str | None
    low: float = 0.0
    high: float = 0.0
    step: float = 1.0

    @property
    def is_labelled(self) -> bool:
        return self.column.is_categorical

    def ticks(self, values: Array) -> Array:
        """Of codes, or of numbers at their nearest grid points. One outside the range is blank."""
        if self.is_labelled:
            ticks, is_allowed = values, values >= 0
        else:
            steps = (values - float(self.low)) / self.step
            ticks = np.minimum(np.floor(steps + 0.5 + _SLACK), self.points - 1)
            is_allowed = (steps >= -_SLACK) & (values <= self.high + _SLACK * self.step)
        ticks = np.where(is_allowed, ticks, self.points)
        return ticks.astype(np.min_scalar_type(-self.points - 1))

    def values(self, ticks: Array) -> Array:
        return grid_value(ticks, self.step, self.low)


def declared_columns(names: Sequence[str], spec: Spec) -> dict[str, Declared]:
    columns = {name: column for name in names if (column := _declared(name, spec))}
    lacking = [name for name in names if name not in columns]
    if lacking:
        heading = f"[columns.{quoted(lacking[0])}]"
        raise InputError(
            f"The spec does not say what values {listing(lacking)} can have, and a release cannot "
            f'take that from the data. Add\n    {heading}\n    labels = ["first", "second"]\n'
            f"or, for numbers, finite limits and a step:\n    {heading}\n    range = [0, 120]\n"
            "    step = 1"
        )
    return columns


def _declared(name: str, spec: Spec) -> Declared | None:
    rules = spec.column(name)
    if rules.declared_labels is not None:
        column = with_er_spellings(rules.column(name, "categorical", rules.declared_labels), spec)
        return Declared(column, len(column.labels), rules.blanks)
    if not (rules.range and rules.step and math.isfinite(rules.range[1] - rules.range[0])):
        return None
    low, high = rules.range
    if max(high - low, abs(low), abs(high)) / rules.step > _MOST_POINTS:
        raise InputError(
            f"Column {quoted(name)}: its `range` reaches more than {_MOST_POINTS:,} steps. "
            "Narrow it, or raise `step`."
        )
    steps = (high - low) / rules.step * (1 + 1e-14) + 1e-9  # 0.3 / 0.1 falls just short of 3
    points = math.floor(steps) + 1
    return Declared(Column(name, "number"), points, rules.blanks, low, high, rules.step)


def protected_unit(spec: Spec) -> tuple[str, int]:
    """The unit, and the most rows that are kept of one."""
    if spec.weight:
        raise InputError("A release takes no survey weights. Remove `weight` from the spec.")
    if spec.count:
        raise InputError(
            "A release protects a person's rows, so it takes no `count`. Pass the rows."
        )
    if not spec.unit:
        raise InputError(
            'The spec must say whom the release protects. Add unit = "Patient ID", with the '
            'column that names a person, or unit = "row" if no one has more than one row.'
        )
    if spec.unit == "row" and (spec.max_rows or 1) > 1:
        raise InputError('`max_rows` needs a column as the `unit`, not "row". Change one of them.')
    return spec.unit, spec.max_rows or 1
