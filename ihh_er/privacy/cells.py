"""A cell of a release, as a tick. Its meaning comes from that cell and the spec, and nothing else.

`fit` settles a doubtful cell by looking at the rest of its column. Here such a cell is an error,
and one that cannot be read is a blank.
"""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ihh_er.base.arrays import BLANK, Array, first
from ihh_er.base.errors import InputError, quoted
from ihh_er.base.text import number_key, tidy
from ihh_er.privacy.declared import Declared
from ihh_er.privacy.units import tell_operator
from ihh_er.schema.column import Column
from ihh_er.schema.spec import ColumnSpec, DatePart, Spec
from ihh_er.tables.cells import parsing, times
from ihh_er.tables.cells.blanks import Blanks
from ihh_er.tables.cells.cell_reader import distinct_cells
from ihh_er.tables.cells.chunks import require
from ihh_er.tables.cells.conventions import DATE_ORDERS, DECIMAL_MARKS, Conventions
from ihh_er.tables.cells.label_reader import UNREADABLE, LabelReader
from ihh_er.tables.readers.arrow_types import plain
from ihh_er.tables.readers.table import Table

Refuse = Callable[[Array, Conventions], None]  # takes a mask of the distinct values


class TickReader:
    """Reads one released column from the one or two columns of a table that it is made of."""

    def __init__(self, table: Table, declared: Declared, spec: Spec) -> None:
        position, rules = require(table, declared.column.name, spec)
        self._declared, self._rules, column = declared, rules, declared.column
        self.positions = [position]
        if rules.between:
            self.positions = [require(table, end, Spec())[0] for end in rules.between]
            column = Column(column.name, "number")
            rules = dataclasses.replace(rules, bins=None, labels=None)
        self._sources = [
            _Source(table, position, column, rules, declared.time_kind)
            for position in self.positions
        ]
        self._has_told = False

    def __call__(self, cells: Mapping[int, pa.Array], start: int) -> Array:
        """The ticks of a batch, whose first row is the table's row `start`. Or else its texts."""
        declared, rules = self._declared, self._rules
        if declared.is_open:
            return self._sources[0].texts(cells[self.positions[0]])
        values, *ends = (source.read(cells[source.position], start) for source in self._sources)
        if ends:
            elapsed = times.elapsed(values, ends[0], rules)
            values = _binned(elapsed, rules) if rules.bins else elapsed
        if declared.time_kind:
            values = values // declared.step * declared.step
        if not self._has_told and declared.is_outside(values).any():
            name = quoted(declared.column.name)
            tell_operator(f"{name} has values outside its range, which count at the nearer end")
            self._has_told = True
        return declared.ticks(values)


class _Source:
    """One column of a table, read as codes or as numbers."""

    def __init__(
        self, table: Table, position: int, column: Column, rules: ColumnSpec, time_kind: str | None
    ) -> None:
        self._time_kind = time_kind
        self.position, self._table, self._column, self._rules = position, table, column, rules
        self._name = f"{table.name}, column {quoted(table.header[position])}"
        self._blanks = Blanks(rules, are_typed=not table.is_text)
        self._labels = LabelReader(column, rules)
        self._has_told = False

    def texts(self, cells: pa.Array) -> Array:
        """Each cell as a label would be written, and "" for a blank. The number 7.0 is "7"."""
        values, index = distinct_cells(plain(cells), self._table)
        spell = number_key if parsing.is_numeric(values) else lambda value: tidy(str(value))
        texts = ["" if x in self._blanks else spell(x) or "" for x in values.to_pylist()]
        return np.array(texts, object).take(index)

    def read(self, cells: pa.Array, start: int) -> Array:
        if self._time_kind == "clock" and pa.types.is_duration(cells.type):  # as SAS stores one
            cells = cells.cast(pa.int64()).cast(pa.timestamp(cells.type.unit))
        values, index = distinct_cells(plain(cells), self._table)

        def refuse(is_doubtful: Array, conventions: Conventions) -> None:
            if is_doubtful.any() and (row := first(is_doubtful[index])) is not None:
                choices = " or ".join(
                    f"{conventions.key} = {quoted(name)}" for name in conventions.names
                )
                raise InputError(
                    f"{self._table.place(start + row, self.position)}: "
                    f"{quoted(values[int(index[row])].as_py())} can be read in two ways. "
                    f"Put {choices} in the spec."
                )

        return self._meanings(values, refuse).take(index)

    def _meanings(self, values: pa.Array, refuse: Refuse) -> Array:
        rules = self._rules
        if self._column.is_categorical and not (rules.bins or rules.date_part):
            if parsing.is_numeric(values):
                self._refuse_labels_that_are_one_number()
            return self._codes(values)
        if rules.date_part:
            numbers = self._dates(values, rules.date_part, refuse)
        elif kind := self._time_kind:
            minutes = self._dates(values, "local" if kind == "time" else "clock", refuse)
            numbers = np.round(60 * minutes, 3)
        else:
            numbers = self._numbers(values, refuse)
        if rules.bins:
            numbers = _binned(numbers, rules)
        is_unread = ~np.isfinite(numbers)
        codes = self._codes(values.filter(is_unread))  # a bin's or a weekday's own label
        numbers[is_unread] = codes if self._column.is_categorical else np.nan
        return numbers

    def _codes(self, values: pa.Array) -> Array:
        codes = np.array(list(map(self._labels.code, values.to_pylist())), np.int16)
        if not self._has_told and (unread := first(codes == UNREADABLE)) is not None:
            complaint = self._labels.complaint(values[unread].as_py()).splitlines()[0]
            tell_operator(f"read as blank in {self._name}: {complaint.removesuffix('.')}")
            self._has_told = True
        return np.maximum(codes, BLANK)

    def _numbers(self, values: pa.Array, refuse: Refuse) -> Array:
        if parsing.is_numeric(values):
            numbers = parsing.floats(values)
        else:
            texts = values.cast(pa.string())
            readings = parsing.numbers(texts)
            if self._table.decimal_point_is_usual and not self._rules.decimal:
                is_plain = ~parsing.matching(texts, ",") & np.isfinite(readings[0])
                readings = np.where(is_plain, readings[0], readings)
            numbers = self._one_reading(texts, readings, DECIMAL_MARKS, refuse)
            numbers = parsing.with_censored(numbers, texts, self._rules.censored)
        return np.where(np.isin(numbers, self._blanks.numbers), np.nan, numbers)

    def _dates(self, values: pa.Array, part: DatePart, refuse: Refuse) -> Array:
        rules = self._rules
        if times.is_dated(values):
            numbers = times.from_typed(values).part(part)
        else:
            # Given one cell with nanoseconds, pandas would take far years for blanks in all.
            texts = pc.replace_substring_regex(parsing.as_texts(values), r"([.,]\d{6})\d+", r"\1")
            readings = times.readings(texts, part, self._rules)
            if not (rules.dates or rules.format):
                refuse(times.may_start_with_the_year(texts, readings), DATE_ORDERS)
            numbers = self._one_reading(texts, readings, DATE_ORDERS, refuse)
        is_missing = bool(rules.missing) and [value in self._blanks for value in values.to_pylist()]
        return np.where(is_missing, np.nan, numbers)

    def _one_reading(
        self, texts: pa.Array, readings: Array, conventions: Conventions, refuse: Refuse
    ) -> Array:
        """The reading that the spec states, or else the only one that a text has."""
        if stated := getattr(self._rules, conventions.key):
            return readings[conventions.names.index(stated)]
        has_two = np.isfinite(readings).all(0) & (readings[0] != readings[1])
        is_missing = [text in self._blanks for text in texts.filter(has_two).to_pylist()]
        is_doubtful = has_two.copy()
        is_doubtful[has_two] = np.logical_not(is_missing)
        refuse(is_doubtful, conventions)
        return np.where(has_two, np.nan, np.fmax(*readings))

    def _refuse_labels_that_are_one_number(self) -> None:
        """Whether pandas or Arrow turns a column of codes into numbers can depend on one row."""
        rules, column = self._rules, self._column
        spellings = [*rules.members(), *((code, BLANK) for code in rules.missing)]
        for code, label in enumerate(() if rules.groups and rules.source else column.labels):
            spellings += [(way, code) for way in (label, *column.aliases.get(label, ()))]
        earliest: dict[float, tuple[object, int]] = {}
        for spelling, code in spellings:
            if key := number_key(spelling):
                other, other_code = earliest.setdefault(float(key), (spelling, code))
                if other_code != code and str(other) != str(spelling):
                    raise InputError(
                        f"{self._name} holds numbers, and as numbers {quoted(other)} and "
                        f"{quoted(spelling)} are the same. Pass the CSV file itself, or read the "
                        "column with dtype=str."
                    )


def _binned(numbers: Array, rules: ColumnSpec) -> Array:
    """The bin of each number, or else the nearest bin. NaN stays NaN."""
    inner_edges = np.array(rules.bins)[1:-1]
    return np.where(np.isfinite(numbers), np.searchsorted(inner_edges, numbers, "right"), np.nan)
