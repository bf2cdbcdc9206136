"""One column of one table, from its cells to codes or numbers."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ihh_er.base.arrays import BLANK, Array, first
from ihh_er.base.errors import InputError, quoted
from ihh_er.schema.column import Column
from ihh_er.schema.spec import ColumnSpec
from ihh_er.tables.cells import parsing, times
from ihh_er.tables.cells.blanks import Blanks
from ihh_er.tables.cells.label_reader import UNREADABLE, LabelReader
from ihh_er.tables.readers.table import Table

_LARGEST = 1e100  # so that sums of squares stay finite


def distinct_cells(cells: pa.Array, table: Table) -> tuple[pa.Array, Array]:
    """The distinct values with a null at their end, and each cell's position among them."""
    if pa.types.is_null(cells.type):
        cells = cells.cast(pa.string())
    encoded = cells if pa.types.is_dictionary(cells.type) else cells.dictionary_encode()
    values, index = table.as_typed(encoded.dictionary), encoded.indices
    if index.null_count:
        index = index.cast(pa.int32()).fill_null(len(values))
    return pa.concat_arrays([values, pa.nulls(1, values.type)]), index.to_numpy()


def is_numeric(cells: pa.Array) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return any(is_kind(cells.type) for is_kind in kinds)


def is_dated(cells: pa.Array) -> bool:
    return bool(pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type))


@dataclass
class _Convention:
    """Which of two rival ways of writing a column follows, such as day first or month first."""

    key: str
    names: tuple[str, str]
    read: Callable[[pa.Array], Array]
    stated: str | None
    shown: set[int] | None = field(default=None)  # those that the column is seen to use


class CellReader:
    """Reads a column's batches, in order.

    With `nearest`, a number that is not among a column's numeric, undeclared labels is read as the
    nearest of them.

    Attributes:
        remark: What was done with the first cell that only `nearest` let pass.
    """

    def __init__(
        self,
        table: Table,
        position: int,
        column: Column,
        rules: ColumnSpec,
        nearest: bool,
    ) -> None:
        self.position, self.positions = position, [position]
        self.remark: str | None = None
        self._table, self._column, self._rules = table, column, rules
        self._blanks = Blanks(rules)
        self._labels = LabelReader(column, rules)
        self._decimal = _Convention("decimal", (".", ","), parsing.numbers, rules.decimal)
        self._dates = _Convention(
            "dates",
            ("day-first", "month-first"),
            functools.partial(times.from_texts, part=rules.date_part or "weekday"),
            rules.dates,
        )
        self._nearest = nearest
        self._start = 0

    def read(self, cells: pa.Array) -> Array:
        """The batch as int16 codes or as float64 values."""
        rules = self._rules
        result = (
            self._plain_numbers(cells)
            if not (self._column.is_categorical or rules.date_part)
            else None
        )
        if result is None:
            values, index = distinct_cells(cells, self._table)
            if rules.bins or rules.date_part or not self._column.is_categorical:
                meaning, unreadable = self._parse(values, index)
            else:
                meaning, unreadable = self._look_up(values, index)
            if unreadable.any():
                self._refuse(unreadable, values, index, self._labels.complaint)
            unchanged = meaning.dtype.kind == "i" and not cells.null_count
            unchanged = unchanged and np.array_equal(meaning[:-1], np.arange(len(meaning) - 1))
            result = index.astype(np.int16) if unchanged else meaning.take(index)
        self._start += len(cells)
        return result

    def _look_up(self, values: pa.Array, index: Array) -> tuple[Array, Array]:
        """The code of each distinct label, and which of them have none."""
        distinct = values.to_pylist()
        codes = np.array(list(map(self._labels.code, distinct)), np.int16)
        for i in np.flatnonzero(codes == UNREADABLE) if self._nearest else ():
            codes[i] = self._labels.nearest(distinct[i])
            if codes[i] != UNREADABLE and not self.remark and i in index:
                self.remark = (
                    f"{self._heading()}: the model has no label {distinct[i]}, so it is read as "
                    f"the nearest, {self._column.labels[codes[i]]}. Other new numbers are too."
                )
        return np.maximum(codes, BLANK), codes == UNREADABLE

    def _heading(self) -> str:
        return f"{self._table.name}, column {quoted(self._table.header[self.position])}"

    def _plain_numbers(self, cells: pa.Array) -> Array | None:
        """The quick way, for cells that are numbers or are written as Python writes them."""
        if not is_numeric(cells):
            if not self._table.is_text or self._rules.decimal == ",":
                return None
            settled = self._rules.decimal or self._decimal.shown == {0}
            if not settled and pc.any(pc.match_substring_regex(cells, r"\.\d{3}$")).as_py():
                return None
            cells = pc.if_else(pc.equal(cells, ""), None, cells)
        with contextlib.suppress(pa.ArrowInvalid):
            numbers = parsing.floats(cells)
            if (np.abs(numbers) < _LARGEST).sum() + cells.null_count == len(cells):
                return np.where(np.isin(numbers, self._blanks.numbers), np.nan, numbers)
        return None

    def _parse(self, values: pa.Array, index: Array) -> tuple[Array, Array]:
        """The meaning of each distinct number or date, and which of them have none."""
        rules = self._rules
        if rules.date_part and is_dated(values):
            parsed = times.from_typed(values, rules.date_part)
        elif is_numeric(values) and not rules.date_part:
            parsed = parsing.floats(values)
        else:
            parsed = self._choose(self._dates if rules.date_part else self._decimal, values, index)
        readable = np.abs(parsed) < _LARGEST
        if not rules.date_part:
            readable &= ~np.isin(parsed, self._blanks.numbers)
        elif rules.missing:
            readable &= [value not in self._blanks for value in values.to_pylist()]
        if rules.bins:
            parsed = np.searchsorted(rules.bins, parsed, side="right") - 1
            readable &= (parsed >= 0) & (parsed < len(self._column.labels))
        rest = np.full(len(values), BLANK, np.int16)
        rest[~readable] = [self._labels.code(v) for v in values.filter(~readable).to_pylist()]
        if not self._column.is_categorical:
            return np.where(readable, parsed, np.nan), rest == UNREADABLE
        codes = np.where(readable, parsed, np.maximum(rest, BLANK)).astype(np.int16)
        return codes, rest == UNREADABLE

    def _choose(self, convention: _Convention, values: pa.Array, index: Array) -> Array:
        """Each value's reading. Where it has two, the spec or the rest of the column decides."""
        texts = values.cast(pa.string())
        both = convention.read(texts)
        if convention.stated:
            return both[convention.names.index(convention.stated)]
        torn = np.isfinite(both).all(0) & (both[0] != both[1])
        if convention is self._dates:  # in 25-03-14, the year may be first too
            short = pc.match_substring_regex(texts.fill_null(""), r"^\s*\d\d-\d\d-\d\d\b")
            either = short.to_numpy(zero_copy_only=False) & np.isfinite(both).any(0)
            self._refuse(either, values, index, lambda value: _two_readings(value, convention))
        if torn.any():
            torn[torn] = [value not in self._blanks for value in texts.filter(torn).to_pylist()]
        if torn.any():
            shown = self._shown(convention)
            if len(shown) == 1:
                return np.where(torn, both[min(shown)], np.fmax(*both))
            if convention is self._decimal and self._table.decimal_point_is_usual and not shown:
                torn &= pc.match_substring(texts.fill_null(""), ",").to_numpy(zero_copy_only=False)
            self._refuse(torn, values, index, lambda value: _two_readings(value, convention))
        return np.where(np.isnan(both[0]), both[1], both[0])

    def _shown(self, convention: _Convention) -> set[int]:
        """The conventions that alone can read some cell, in the first batch that has such cells."""
        if convention.shown is None:
            convention.shown = set()
            for (cells,) in self._table.batches([self.position]):
                texts = distinct_cells(cells, self._table)[0].cast(pa.string())
                readable = np.isfinite(convention.read(texts))
                for i in (0, 1):
                    only = texts.filter(readable[i] & ~readable[1 - i])
                    if any(value.as_py() not in self._blanks for value in only):
                        convention.shown.add(i)
                if convention.shown:
                    break
        return convention.shown

    def _refuse(
        self, bad: Array, values: pa.Array, index: Array, complaint: Callable[[Any], str]
    ) -> None:
        if (row := first(bad[index])) is not None:
            place = self._table.place(self._start + int(row), self.position)
            raise InputError(f"{place}: {complaint(values[int(index[row])].as_py())}")


def _two_readings(value: object, convention: _Convention) -> str:
    first, second = (f"{convention.key} = {quoted(name)}" for name in convention.names)
    return (
        f"{quoted(value)} can be read in two ways, and the column does not settle which. "
        f"Put {first} or {second} in the spec."
    )


class DurationReader:
    """Reads the minutes from one column's timestamps to another's."""

    def __init__(self, table: Table, positions: Sequence[int], rules: ColumnSpec) -> None:
        self.positions, self._table, self._bins = list(positions), table, rules.bins
        instants = Column("", "number"), dataclasses.replace(rules, bins=None, labels=None)
        self._ends = [CellReader(table, i, *instants, False) for i in positions]
        self._start = 0

    @property
    def remark(self) -> str | None:
        return self._ends[0].remark or self._ends[1].remark

    def read(self, starts: pa.Array, ends: pa.Array) -> Array:
        minutes = np.round(self._ends[1].read(ends) - self._ends[0].read(starts), 2)
        start, self._start = self._start, self._start + len(minutes)
        if not self._bins:
            return minutes
        is_inside = (minutes >= self._bins[0]) & (minutes < self._bins[-1])
        if (row := first(~is_inside & ~np.isnan(minutes))) is not None:
            raise InputError(
                f"{self._table.place(start + row, self.positions[1])}: {minutes[row]:g} minutes is "
                "outside the spec's `bins`. Widen them."
            )
        return np.where(is_inside, np.searchsorted(self._bins, minutes, "right") - 1, BLANK).astype(
            np.int16
        )
