"""A cell of a release, as a tick. Its meaning comes from that cell and the spec, and nothing else.

`fit` settles a doubtful cell by looking at the rest of its column. Here such a cell is an error,
and one that cannot be read is a blank.
"""

import dataclasses
from collections.abc import Mapping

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
from ihh_er.tables.cells.cell_reader import CellReader, distinct_cells
from ihh_er.tables.cells.chunks import require
from ihh_er.tables.cells.conventions import Conventions
from ihh_er.tables.cells.label_reader import UNREADABLE
from ihh_er.tables.readers.arrow_types import plain
from ihh_er.tables.readers.table import Table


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

    def __call__(self, cells: Mapping[int, pa.Array]) -> Array:
        """The ticks of the table's next batch, or else its texts."""
        declared, rules = self._declared, self._rules
        if declared.is_open:
            return self._sources[0].texts(cells[self.positions[0]])
        values, *ends = (source.read(cells[source.positions[0]]) for source in self._sources)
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


class _Source(CellReader):
    """One column of a table, read as codes or as numbers. No cell has a say in another's."""

    _DOUBT = "can be read in two ways"

    def __init__(
        self, table: Table, position: int, column: Column, rules: ColumnSpec, time_kind: str | None
    ) -> None:
        super().__init__(table, position, column, rules)
        self._time_kind, self._has_told = time_kind, False

    def _shown(self, conventions: Conventions) -> set[int]:
        """None, since what the rest of the column shows must not settle a cell."""
        return set()

    def _written_dates(self, texts: pa.Array, index: Array, part: DatePart) -> Array:
        # Given one cell with nanoseconds, pandas would take far years for blanks in all.
        texts = pc.replace_substring_regex(texts, r"([.,]\d{6})\d+", r"\1")
        return super()._written_dates(texts, index, part)

    def texts(self, cells: pa.Array) -> Array:
        """Each cell as a label would be written, and "" for a blank. The number 7.0 is "7"."""
        values, index = distinct_cells(plain(cells), self._table)
        spell = number_key if parsing.is_numeric(values) else lambda value: tidy(str(value))
        texts = ["" if x in self._blanks else spell(x) or "" for x in values.to_pylist()]
        return np.array(texts, object).take(index)

    def read(self, cells: pa.Array) -> Array:
        if self._time_kind == "clock" and pa.types.is_duration(cells.type):  # as SAS stores one
            cells = cells.cast(pa.int64()).cast(pa.timestamp(cells.type.unit))
        values, index = distinct_cells(plain(cells), self._table)
        meanings = self._meanings(values, index).take(index)
        self._start += len(cells)
        return meanings

    def _meanings(self, values: pa.Array, index: Array) -> Array:
        rules = self._rules
        if self._column.is_categorical and not (rules.bins or rules.date_part):
            if parsing.is_numeric(values):
                self._refuse_labels_that_are_one_number()
            return self._codes(values)
        if rules.date_part:
            numbers = self.dates(values, index, rules.date_part)
        elif kind := self._time_kind:
            minutes = self.dates(values, index, "local" if kind == "time" else "clock")
            numbers = np.round(60 * minutes, 3)
        else:
            numbers = self.numbers(values, index)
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
