"""One value of a column, to the code of its label. No other value has a say."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ihh_er.base.arrays import BLANK, Array
from ihh_er.base.errors import quoted
from ihh_er.base.limits import MAX_MAGNITUDE
from ihh_er.base.text import number_key
from ihh_er.schema.column import Column, Label, Lookup
from ihh_er.schema.spec import ColumnSpec
from ihh_er.tables.cells import parsing
from ihh_er.tables.cells.blanks import Blanks, means_no_number

UNREADABLE = -3  # neither a code, nor BLANK, nor UNKNOWN
UNIT_REMEDY = "Keep the number alone in each cell; in a workbook, format it as a plain number."


class LabelReader:
    """Finds labels, members of groups and blanks, and says why another value is none of them."""

    def __init__(self, column: Column, rules: ColumnSpec) -> None:
        self._column, self._rules = column, rules
        self._blanks = Blanks(rules)
        self._labels = {str(label): code for code, label in enumerate(column.labels)}
        self._groups = Lookup(rules.members())
        # In a column of another name, a group's label is not one of the groups' members.
        self._takes_labels = not (rules.groups and rules.source)
        self._known: dict[str, int] = {}

    def code(self, value: object) -> int:
        """The value's code, or BLANK, or UNREADABLE."""
        if value is None or value != value:
            return BLANK
        text = str(value)  # True, 1 and 1.0 are one key of a dict, and need not be one label
        if text not in self._known:
            if (code := self._find(text)) is None:
                return UNREADABLE
            self._known[text] = code
        return self._known[text]

    def _find(self, text: str) -> int | None:
        if not self._rules.groups and text in self._labels:
            return self._labels[text]
        if text in self._blanks:
            return BLANK
        code = self._groups.find(text)
        if code is None and self._takes_labels:
            code = self._column.lookup.find(text)
        if code is None and means_no_number(text) and self._holds_numbers:
            return BLANK
        return code

    @cached_property
    def _holds_numbers(self) -> bool:
        """Whether the model expects numbers or dates in the cells."""
        rules, column = self._rules, self._column
        if rules.bins or rules.date_part or not column.is_categorical:
            return True
        if rules.groups:
            return _are_numbers([member for member, _ in rules.members()])
        spellings = ((label, *column.aliases.get(label, ())) for label in column.labels)
        return all(any(map(number_key, ways)) for ways in spellings)

    @cached_property
    def _values(self) -> Array | None:
        """The labels as numbers, if they all are and they came from the data."""
        if self._rules.declared_labels is not None or not _are_numbers(self._column.labels):
            return None
        return np.array([float(number_key(label) or "nan") for label in self._column.labels])

    def nearest(self, value: object) -> int | None:
        """The code of the numeric label that is nearest a number. A tie takes the first."""
        number = float(number_key(value) or "nan")
        if self._values is None or not np.isfinite(number):
            return None
        return int(np.abs(self._values - number).argmin())

    def complaint(self, value: object) -> str:
        """What is wrong with an unreadable value, and the remedy."""
        rules, shown = self._rules, quoted(value)
        if self._holds_numbers and (unit := parsing.unit_of(str(value))):
            return f"{shown} is a number with the unit {quoted(unit)}. {UNIT_REMEDY}"
        if self._holds_numbers and not rules.groups and (limit := parsing.limit_of(str(value))):
            return (
                f"{shown} is a limit, not a number. Say which number stands for it: put "
                f"censored = {{ {shown} = {limit.number:g} }} in the spec's table for this column, "
                "with a number just beyond that one."
            )
        is_too_large = abs(float(number_key(value) or 0)) >= MAX_MAGNITUDE
        if rules.groups:
            problem = f"{shown} is in none of the spec's `groups`. Add it to one."
        elif rules.date_part:
            problem = f"{shown} is not a date or time. Write it like 2025-03-14 08:15."
            if rules.dates:
                problem += f" The spec says that dates are {rules.dates}."
        elif rules.bins and number_key(value):
            problem = (
                f"{shown} is outside the spec's `bins`, which run from {rules.bins[0]} to "
                f"just under {rules.bins[-1]}. Widen them."
            )
        elif is_too_large and not self._column.is_categorical:
            problem = f"{shown} is beyond the limit of {MAX_MAGNITUDE:g}. Change the column's unit."
        elif rules.bins or not self._column.is_categorical:
            problem = f"{shown} is not a number."
            if rules.decimal:
                problem += f" The spec says that the decimal mark is {quoted(rules.decimal)}."
        else:
            problem = self._column.not_a_label(value)
        return f"{problem}\nIf it stands for no value, put missing = [{shown}] in the spec."


def _are_numbers(labels: Sequence[Label]) -> bool:
    return bool(labels) and all(map(number_key, labels))
