"""What a release takes from the spec: each column's values, its rules, and whom it protects."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import msgspec
import numpy as np

from ihh_er.base.arrays import BLANK, Array
from ihh_er.base.errors import InputError, listing, quoted
from ihh_er.base.limits import MAX_LABELS
from ihh_er.base.text import fold
from ihh_er.export.contents import DAY, Field
from ihh_er.export.files.time_style import TimeStyle
from ihh_er.export.layout import SHARED_LABEL
from ihh_er.export.rules.never import parse_never
from ihh_er.export.rules.terms import Expression
from ihh_er.schema.column import Column
from ihh_er.schema.er_spec import with_er_spellings
from ihh_er.schema.grid import grid_value
from ihh_er.schema.spec import ColumnSpec, Spec

_MOST_POINTS = 10**12  # float64 then places a value to about _SLACK of a step
_EARLIEST, _LATEST = -6e10, 2.5e11  # in seconds since 1970, within the years 1 to 9999
_SLACK = 1e-4  # of a step, for values that were stored as float32
_CONSTANT = re.compile(r"""'([^']*)'|"([^"]*)"|(-?\d+\.?\d*)|\b(True|False)\b""")


@dataclass(frozen=True)
class Declared:
    """A column whose possible values are numbered from 0. The number of a value is its tick.

    Attributes:
        points: How many labels or grid points there are. This is also the tick of a blank.
        low, high, step: A number's range, whose grid starts at `low`.
        is_open: Whether the spec leaves its labels to be found.
        blanks: The spec's key of that name.
        time_kind: That of its field, if its numbers are the seconds of times.
        breaks: Ticks at which a state of a number must start.
    """

    column: Column
    points: int
    blanks: str | None
    low: float = 0.0
    high: float = 0.0
    step: float = 1.0
    is_open: bool = False
    time_kind: Literal["time", "clock"] | None = None
    breaks: tuple[int, ...] = ()

    @property
    def is_labelled(self) -> bool:
        return self.column.is_categorical

    def is_outside(self, values: Array) -> Array:
        slack = _SLACK * self.step
        return ((values < self.low - slack) | (values > self.high + slack)) & (not self.is_labelled)

    def ticks(self, values: Array) -> Array:
        """Of codes, or of numbers at their nearest grid points, which may be the range's ends."""
        if self.is_labelled:
            ticks, is_recorded = values, values >= 0
        else:
            steps = (np.clip(values, self.low, self.high) - float(self.low)) / self.step
            ticks = np.minimum(np.floor(steps + 0.5 + _SLACK), self.points - 1)
            is_recorded = ~np.isnan(values)
        ticks = np.where(is_recorded, ticks, self.points)
        return ticks.astype(np.min_scalar_type(-self.points - 1))

    def with_labels(self, noisy_counts: Mapping[str, int]) -> "Declared":
        """With the commonest spelling of each label that was found, and one label for the rest."""
        commonest = sorted(noisy_counts, key=noisy_counts.__getitem__)[-(MAX_LABELS - 1) :]
        spellings = {fold(label): label for label in commonest if fold(label) != fold(SHARED_LABEL)}
        labels = (*sorted(spellings.values()), SHARED_LABEL)
        return replace(self, column=Column(self.column.name, labels=labels), points=len(labels))

    def ticks_of_texts(self, texts: Array) -> Array:
        """In a column whose labels were found. A text that spells none of them has the last."""
        codes = {text: self.column.lookup.find(text) if text else BLANK for text in set(texts)}
        rare = self.points - 1
        return self.ticks(np.array([rare if codes[x] is None else codes[x] for x in texts], int))

    def values(self, ticks: Array) -> Array:
        return grid_value(ticks, self.step, self.low)

    @property
    def field(self) -> Field:
        """As the spec's `never` sees it. Whole-number labels are numbers, so a rule can compare."""
        name, labels = self.column.name, self.column.labels
        if self.time_kind:
            return Field(name, self.time_kind, step=self.step)
        if all(type(label) is int for label in labels):
            return Field(name, "number")
        return Field(name, "label", tuple(map(str, labels)))

    def field_values(self, ticks: Array) -> Array:
        """The values of these ticks, as its `field` holds them."""
        ticks = ticks.astype(np.int64)
        recorded = np.minimum(ticks, self.points - 1)
        if not self.is_labelled:
            values = self.values(recorded)
        elif self.field.labels:
            values = recorded
        else:
            values = np.array(self.column.labels, float)[recorded]
        return np.where(ticks == self.points, np.nan, values)


def declared_columns(names: Sequence[str], spec: Spec) -> dict[str, Declared]:
    columns = {name: column for name in names if (column := _declared(name, spec))}
    lacking = [name for name in names if name not in columns]
    if lacking:
        heading = f"[columns.{quoted(lacking[0])}]"
        raise InputError(
            f"The spec does not say what values {listing(lacking)} can have, and a release cannot "
            f'take that from the data. Add\n    {heading}\n    labels = ["first", "second"]\n'
            f"or, for numbers, finite limits and a step:\n    {heading}\n    range = [0, 120]\n"
            f"    step = 1\nor, to have its common labels found privately:\n    {heading}\n"
            '    kind = "categorical"'
        )
    return columns


def _declared(name: str, spec: Spec) -> Declared | None:
    rules = spec.column(name)
    if rules.declared_labels is not None:
        column = with_er_spellings(rules.column(name, "categorical", rules.declared_labels), spec)
        return Declared(column, len(column.labels), rules.blanks)
    if rules.kind == "categorical":
        return Declared(Column(name, labels=(SHARED_LABEL,)), 1, rules.blanks, is_open=True)
    if rules.kind == "time":
        return _declared_time(name, rules)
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


def _declared_time(name: str, rules: ColumnSpec) -> Declared:
    """Its grid is the times that its format can write, down to whole seconds."""
    style = TimeStyle(rules.format) if rules.format else TimeStyle()
    if style.pattern.endswith(("%z", "%:z")):
        raise InputError(
            f"Column {quoted(name)}: a release cannot look at the rows for the offset that %z "
            "stands for. Write the offset itself in `format`, such as +01:00."
        )
    low, high = rules.range or (0, DAY - 1)
    if style.has_date == (0 <= low < high < DAY) or not _EARLIEST <= low < high <= _LATEST:
        example = '["2024-01-01", "2024-12-31"]' if style.has_date else '["08:00", "18:00"]'
        raise InputError(
            f"Column {quoted(name)}: a release needs the first and the last time that it can have, "
            f"such as range = {example}."
        )
    step = max(style.step, 1)
    low, high = low // step * step, high // step * step
    points, column = round((high - low) / step) + 1, Column(name, "number")
    kind: Literal["time", "clock"] = "time" if style.has_date else "clock"
    return Declared(column, points, rules.blanks, low, high, step, time_kind=kind)


def parsed_rule(text: str, columns: Mapping[str, Declared]) -> Expression:
    """A label that was not found gets a position that no row has, so the rule can still name it."""
    constants = {"".join(groups) for groups in _CONSTANT.findall(text)} - {""}
    fields = {name: declared.field for name, declared in columns.items()}
    for name, declared in columns.items():
        if declared.is_open:
            unfound = sorted(x for x in constants if declared.column.lookup.find(x) is None)
            labels = (*fields[name].labels, *unfound)
            fields[name] = msgspec.structs.replace(fields[name], labels=labels)
    return parse_never(text, fields)


def protected_unit(spec: Spec) -> tuple[str, int | None]:
    """The unit, and the most rows that count of one, unless that is left to the release."""
    if not isinstance(spec.unit, str):
        raise InputError(
            'The spec must say whom the release protects. Add unit = "Patient ID", with the '
            'one column that names a person, or unit = "row" if no one has more than one row.'
        )
    if spec.unit == "row" and (spec.max_rows or 1) > 1:
        raise InputError('`max_rows` needs a column as the `unit`, not "row". Change one of them.')
    return spec.unit, 1 if spec.unit == "row" else spec.max_rows
