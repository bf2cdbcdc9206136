"""The rows of totals and notes under a table, which decide a reader's types as its own rows do."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from ihh_er.base.arrays import Array
from ihh_er.export.files.columns import READ_AS_BLANK, Cells
from ihh_er.export.files.number_style import NumberStyle, without_units
from ihh_er.export.files.spelling import Below, SpelledColumn, Spelling
from ihh_er.tables.cells import parsing
from ihh_er.tables.readers.arrow_types import EXACT_IN_FLOAT

_SUMS = frozenset(["sum", "sum with decimals", "sum with thousands"])


def with_footer(columns: Sequence[Cells], rows: Sequence[Sequence[str]]) -> list[Cells]:
    """The columns, each spelled with the sort of cell that it has in the footer's rows."""
    below = []
    for row in rows:
        cells = [*row, *[""] * len(columns)]
        sorts = [_sort_of(x.strip(), y.spelling) for x, y in zip(cells, columns, strict=False)]
        if "Note" in sorts and not _SUMS.isdisjoint(sorts):
            sorts[sorts.index("Note")] = "Total"
        below.append(sorts)
    by_column = zip(columns, zip(*below, strict=True), strict=True)
    return [x._replace(spelling=replace(x.spelling, below=sorts)) for x, sorts in by_column]


def _sort_of(cell: str, spelling: Spelling) -> Below:
    if cell in ("", *READ_AS_BLANK):
        return ""
    style, texts = _style(spelling), pa.array([cell])
    texts = without_units(texts) if style.before or style.after else texts
    numbers = _numbers(texts, style)
    if np.isnan(numbers[0]):
        return "Note"
    if parsing.matching(texts, rf"\d[^\d{style.mark}eE]\d")[0]:
        return "sum with thousands"
    return "sum with decimals" if style.mark in cell else "sum"


class Footer:
    """Adds up a table's columns as its blocks are written, and then gives the rows under it."""

    def __init__(self, rows: int, spellings: Sequence[Spelling]) -> None:
        self._rows, self._spellings = rows, spellings
        self._sums = {i: 0.0 for i, x in enumerate(spellings) if not _SUMS.isdisjoint(x.below)}

    def adding(
        self, blocks: Iterable[Sequence[SpelledColumn]]
    ) -> Iterator[Sequence[SpelledColumn]]:
        """The same blocks, each added to the sums as it passes."""
        for block in blocks:
            for i in self._sums:
                texts = without_units(block[i].texts())
                self._sums[i] += float(np.nansum(_numbers(texts, _style(self._spellings[i]))))
            yield block

    def rows(self, *, as_text: bool) -> Iterator[list[str | float]]:
        """The cells of each row. Unless `as_text`, a sum that has no unit is a number."""
        for row in range(self._rows):
            cells = [self._cell(row, i, as_text) for i in range(len(self._spellings))]
            yield cells if any(cell != "" for cell in cells) else ["Note", *cells[1:]]

    def _cell(self, row: int, column: int, as_text: bool) -> str | float:
        below, style = self._spellings[column].below, _style(self._spellings[column])
        sort = below[row] if row < len(below) else ""
        if sort not in _SUMS:
            return sort
        total = self._sums[column] if abs(self._sums[column]) < EXACT_IN_FLOAT else 0.0
        if not (as_text or style.before or style.after):
            return total
        if sort == "sum with decimals" and not style.least_decimals:
            style = replace(style, decimals=max(style.decimals, 1), least_decimals=1)
        if sort == "sum with thousands" and not style.thousands:
            style = replace(style, thousands="." if style.mark == "," else ",")
        return str(style.texts(np.array([total]))[0].as_py())


def _style(spelling: Spelling) -> NumberStyle:
    style = spelling.style
    return style if isinstance(style, NumberStyle) and not style.between else NumberStyle(0)


def _numbers(texts: pa.Array, style: NumberStyle) -> Array:
    return parsing.numbers(texts)[int(style.mark == ",")]
