"""What every source of rows offers: a header, batches of cells, and each row's place."""

import abc
from collections.abc import Iterator, Sequence
from functools import cached_property

import pyarrow as pa

from ihh_er.base.errors import InputError, listing, quoted, suggestion
from ihh_er.base.limits import MAX_FILE_COLUMNS
from ihh_er.base.text import matching_names

BATCH_ROWS = 1 << 17  # a megabyte of each numeric column
FORMATS = "CSV, TSV, Parquet, xlsx, SAS, Stata or SPSS"

Batch = list[pa.Array]  # some columns of consecutive rows


class Table(abc.ABC):
    """A table that can be read more than once, a batch at a time."""

    row_word = "row"
    is_text = False  # every cell is text, so "2" may be the number 2
    decimal_point_is_usual = True
    empty_rows = 0  # skipped in the latest pass

    def __init__(self, name: str, header: Sequence[str]) -> None:
        check_width(name, len(header))
        self.name = name
        self.header = [heading.strip() for heading in header]
        # By position and spec key: the decimal marks or date orders that a column was seen to use.
        self.conventions: dict[tuple[int, str], set[int]] = {}

    @abc.abstractmethod
    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        """The cells of the columns at `positions`, without empty rows, totals or notes."""

    def stored(self, positions: Sequence[int]) -> Iterator[Batch]:
        """The same columns of every row that is not empty, in the types that they are stored in.

        Nothing is inferred, so no row changes what is given for another. A release needs that.
        So totals or notes, which only the other rows can tell from a visit, are an error.
        """
        raise NotImplementedError

    def unreadable(self) -> dict[int, str]:
        """By position, the error that reading a column would raise, if that is known beforehand."""
        return {}

    def row_numbers(self, rows: Sequence[int]) -> list[object]:
        """What a person would call the rows at these positions of the batches."""
        return [row + 1 for row in rows]

    def as_typed(self, cells: pa.Array) -> pa.Array:
        """The cells without any marks that the format put on them."""
        return cells

    def place(self, row: int, position: int | None = None) -> str:
        """As in: visits.csv, line 212, column "Condition"."""
        column = "" if position is None else f", column {quoted(self.header[position])}"
        return f"{self.name}, {self.row_word} {self.row_numbers([row])[0]}{column}"

    def position(self, name: str) -> int | None:
        """Where the column that `name` means is, if there is one."""
        if len(exact := self._positions.get(name, [])) == 1:
            return exact[0]
        headings = matching_names(name, self.header)
        if len(headings) > 1:
            raise InputError(
                f"{self.name}: the columns {listing(headings)} could each be {quoted(name)}. "
                "Rename all but one."
            )
        return self.header.index(headings[0]) if headings else None

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for i, heading in enumerate(self.header):
            positions.setdefault(heading, []).append(i)
        return positions

    def lacks(self, name: str) -> InputError:
        advice = suggestion(name, filter(None, self.header))
        return InputError(f"{self.name} has no column {quoted(name)}. {advice}")


def check_width(name: str, columns: int) -> None:
    if columns > MAX_FILE_COLUMNS:
        raise InputError(
            f"{name} has {columns:,} columns or more, and the limit is {MAX_FILE_COLUMNS:,}. "
            "Export only the columns that you need."
        )
