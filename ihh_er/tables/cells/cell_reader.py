"""One column of one table, from its cells to codes or numbers."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ihh_er.base.arrays import BLANK, UNKNOWN, Array, first
from ihh_er.base.errors import InputError, counted, quoted
from ihh_er.base.limits import MAX_MAGNITUDE
from ihh_er.schema.column import Column
from ihh_er.schema.spec import ColumnSpec, DatePart
from ihh_er.tables.cells import parsing, times
from ihh_er.tables.cells.blanks import Blanks
from ihh_er.tables.cells.conventions import DATE_ORDERS, DECIMAL_MARKS, Conventions
from ihh_er.tables.cells.label_reader import UNREADABLE, LabelReader
from ihh_er.tables.readers.table import Table

# What becomes of a label that the column lacks. With "nearest", a number among numeric labels that
# the spec does not declare is the nearest of them, and any other label is unknown.
NewLabels = Literal["refuse", "unknown", "nearest"]


def distinct_cells(cells: pa.Array, table: Table) -> tuple[pa.Array, Array]:
    """The distinct values with a null at their end, and each cell's position among them."""
    if pa.types.is_null(cells.type):
        cells = cells.cast(pa.string())
    encoded = cells if pa.types.is_dictionary(cells.type) else cells.dictionary_encode()
    values, index = table.as_typed(encoded.dictionary), encoded.indices
    if index.null_count:
        index = index.cast(pa.int32()).fill_null(len(values))
    return pa.concat_arrays([values, pa.nulls(1, values.type)]), index.to_numpy()


class CellReader:
    """Reads a column's batches, in order.

    A release reads by `numbers` and `dates`, so only `_shown` may let other cells have a say there.
    """

    _DOUBT = "can be read in two ways, and the column does not settle which"

    def __init__(
        self,
        table: Table,
        position: int,
        column: Column,
        rules: ColumnSpec,
        new_labels: NewLabels = "refuse",
    ) -> None:
        self.positions = [position]
        self._table, self._position, self._column, self._rules = table, position, column, rules
        self._name = f"{table.name}, column {quoted(table.header[position])}"
        self._blanks = Blanks(rules, are_typed=not table.is_text)
        self._labels = LabelReader(column, rules)
        self._new_labels = new_labels
        self._start = 0  # the row at which the current batch starts
        self._unknown_cells, self._first_unknown = 0, None
        self._first_moved: tuple[object, object] | None = None  # a number, and its nearest label

    def read(self, cells: pa.Array) -> Array:
        """The batch as int16 codes or as float64 values."""
        meanings = self._plain_numbers(cells)
        if meanings is None:
            meanings = self._by_distinct_values(cells)
        self._start += len(cells)
        return meanings

    def remarks(self) -> list[str]:
        """What was done with the new labels in the batches so far."""
        remarks = []
        if self._first_moved:
            number, label = self._first_moved
            remarks.append(
                f"{self._name}: the model has no label {number}, so it is read as the nearest, "
                f"{label}. Other new numbers are too."
            )
        if self._unknown_cells:
            example = quoted(self._first_unknown)
            remarks.append(
                f"{self._name}: a label that the model lacks, such as {example}, "
                f"is taken as unknown in {counted(self._unknown_cells, 'row')}."
            )
        return remarks

    def _plain_numbers(self, cells: pa.Array) -> Array | None:
        """The quick way, for cells that are numbers or are written as Python writes them."""
        if self._column.is_categorical or self._rules.date_part:
            return None
        if not parsing.is_numeric(cells):
            if not self._table.is_text or not self._points_are_decimal(cells):
                return None
            cells = pc.if_else(pc.equal(cells, ""), None, cells)
        with contextlib.suppress(pa.ArrowInvalid):
            numbers = parsing.floats(cells)
            if (np.abs(numbers) < MAX_MAGNITUDE).sum() + cells.null_count == len(cells):
                return np.where(np.isin(numbers, self._blanks.numbers), np.nan, numbers)
        return None

    def _points_are_decimal(self, texts: pa.Array) -> bool:
        """Whether it is already known that no point in these texts parts thousands."""
        if self._rules.decimal:
            return self._rules.decimal == "."
        shown = self._table.conventions.get((self._position, DECIMAL_MARKS.key))
        if shown == {0} or (shown == set() and self._table.decimal_point_is_usual):
            return True
        return not parsing.matching(texts, r"\.\d{3}$").any()

    def _by_distinct_values(self, cells: pa.Array) -> Array:
        values, index = distinct_cells(cells, self._table)
        if self._rules.bins or self._rules.date_part or not self._column.is_categorical:
            return self._parse(values, index).take(index)
        codes = self._look_up(values, index)
        if not cells.null_count and np.array_equal(codes[:-1], np.arange(len(codes) - 1)):
            return index.astype(np.int16)  # the cells are coded as the column is
        return codes.take(index)

    def _look_up(self, values: pa.Array, index: Array) -> Array:
        """The code of each distinct label."""
        labels = values.to_pylist()
        codes = np.array(list(map(self._labels.code, labels)), np.int16)
        if self._new_labels == "refuse":
            self._refuse(codes == UNREADABLE, values, index, self._labels.complaint)
        if not (codes == UNREADABLE).any():
            return codes
        rows = np.bincount(index, minlength=len(labels))
        for new in np.flatnonzero((codes == UNREADABLE) & (rows > 0)):
            codes[new] = self._code_of_new(labels[new], int(rows[new]))
        return codes

    def _code_of_new(self, label: Any, rows: int) -> int:
        nearest = self._labels.nearest(label) if self._new_labels == "nearest" else None
        if nearest is not None:
            self._first_moved = self._first_moved or (label, self._column.labels[nearest])
            return nearest
        if not self._unknown_cells:
            self._first_unknown = label
        self._unknown_cells += rows
        return UNKNOWN if self._column.has_blank_state else BLANK

    def _parse(self, values: pa.Array, index: Array) -> Array:
        """The meaning of each distinct number or date."""
        rules = self._rules
        if rules.date_part:
            parsed = self.dates(values, index, rules.date_part)
        else:
            parsed = self.numbers(values, index)
        is_read = np.abs(parsed) < MAX_MAGNITUDE
        if rules.bins:
            parsed = np.searchsorted(rules.bins, parsed, side="right") - 1
            is_read &= (parsed >= 0) & (parsed < len(self._column.labels))
        # Each other value must be a blank, or the very label of a bin or a weekday.
        codes = np.full(len(values), BLANK, np.int16)
        codes[~is_read] = list(map(self._labels.code, values.filter(~is_read).to_pylist()))
        self._refuse(codes == UNREADABLE, values, index, self._labels.complaint)
        if self._column.is_categorical:
            return np.where(is_read, parsed, codes).astype(np.int16)
        return np.where(is_read, parsed, np.nan)

    def numbers(self, values: pa.Array, index: Array) -> Array:
        """The number of each of a batch's `distinct_cells`, or NaN."""
        if parsing.is_numeric(values):
            numbers = parsing.floats(values)
        else:
            texts = values.cast(pa.string())
            numbers = self._one_reading(DECIMAL_MARKS, parsing.numbers(texts), texts, index)
            numbers = parsing.with_censored(numbers, texts, self._rules.censored)
        return np.where(np.isin(numbers, self._blanks.numbers), np.nan, numbers)

    def dates(self, values: pa.Array, index: Array, part: DatePart) -> Array:
        """That part of each of a batch's `distinct_cells`, or NaN."""
        if times.is_dated(values):
            parts = times.from_typed(values).part(part)
        else:
            parts = self._written_dates(parsing.as_texts(values), index, part)
        if self._rules.missing:
            return np.where([value in self._blanks for value in values.to_pylist()], np.nan, parts)
        return parts

    def _written_dates(self, texts: pa.Array, index: Array, part: DatePart) -> Array:
        readings = times.readings(texts, part, self._rules)
        if not (self._rules.dates or self._rules.format):
            is_doubtful = times.may_start_with_the_year(texts, readings)
            self._refuse_doubtful(is_doubtful, texts, index, DATE_ORDERS)
        return self._one_reading(DATE_ORDERS, readings, texts, index)

    def _one_reading(
        self, conventions: Conventions, readings: Array, texts: pa.Array, index: Array
    ) -> Array:
        """Each text's reading. Where it has two, the spec or the rest of the column decides."""
        if stated := getattr(self._rules, conventions.key):
            return readings[conventions.names.index(stated)]
        has_two = np.isfinite(readings).all(0) & (readings[0] != readings[1])
        if self._rules.missing:
            is_blank = has_two.copy()
            is_blank[has_two] = [text in self._blanks for text in texts.filter(has_two).to_pylist()]
            readings, has_two = np.where(is_blank, np.nan, readings), has_two & ~is_blank
        if has_two.any():
            shown = self._shown(conventions)
            if len(shown) == 1:
                return np.where(has_two, readings[min(shown)], np.fmax(*readings))
            if conventions is DECIMAL_MARKS and self._table.decimal_point_is_usual and not shown:
                has_two &= parsing.matching(texts, ",")
            self._refuse_doubtful(has_two, texts, index, conventions)
        return np.where(np.isnan(readings[0]), readings[1], readings[0])

    def _shown(self, conventions: Conventions) -> set[int]:
        """The conventions that the column shows. Unless a survey noted them, this reads ahead."""
        key = (self._position, conventions.key)
        if key not in self._table.conventions:
            by_batch = (
                conventions.shown_by(distinct_cells(cells, self._table)[0], self._blanks)
                for (cells,) in self._table.batches([self._position])
            )
            self._table.conventions[key] = next(filter(None, by_batch), set())
        return self._table.conventions[key]

    def _refuse_doubtful(
        self, is_doubtful: Array, texts: pa.Array, index: Array, conventions: Conventions
    ) -> None:
        choices = " or ".join(f"{conventions.key} = {quoted(name)}" for name in conventions.names)
        complaint = f"{self._DOUBT}. Put {choices} in the spec.{conventions.otherwise}"
        self._refuse(is_doubtful, texts, index, lambda text: f"{quoted(text)} {complaint}")

    def _refuse(
        self, is_bad: Array, values: pa.Array, index: Array, complaint: Callable[[Any], str]
    ) -> None:
        """Raises for the first row whose distinct value is bad, if there is one."""
        if is_bad.any() and (row := first(is_bad[index])) is not None:
            place = self._table.place(self._start + row, self._position)
            raise InputError(f"{place}: {complaint(values[int(index[row])].as_py())}")


class DurationReader:
    """Reads the minutes, days or years from one column's dates to another's."""

    def __init__(self, table: Table, positions: Sequence[int], rules: ColumnSpec) -> None:
        self.positions, self._table, self._rules = list(positions), table, rules
        unbinned = dataclasses.replace(rules, bins=None, labels=None)
        self._ends = [CellReader(table, i, Column("", "number"), unbinned) for i in positions]
        self._start = 0

    def read(self, starts: pa.Array, ends: pa.Array) -> Array:
        rules = self._rules
        durations = times.elapsed(self._ends[0].read(starts), self._ends[1].read(ends), rules)
        start, self._start = self._start, self._start + len(durations)
        if not rules.bins:
            return durations
        is_inside = (durations >= rules.bins[0]) & (durations < rules.bins[-1])
        if (row := first(~is_inside & ~np.isnan(durations))) is not None:
            raise InputError(
                f"{self._table.place(start + row, self.positions[1])}: the time between, "
                f"{durations[row]:g}, is outside the spec's `bins`. Widen them."
            )
        codes = np.searchsorted(rules.bins, durations, "right") - 1
        return np.where(is_inside, codes, BLANK).astype(np.int16)

    def remarks(self) -> list[str]:
        return []
