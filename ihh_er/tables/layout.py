"""Where the table is in a sheet of text: under any title, and over any totals or footer."""

import itertools
import re
from collections.abc import Collection, Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from ihh_er.base.errors import InputError, quoted
from ihh_er.base.text import fold, name_key, number_key
from ihh_er.tables.table import Table

HEAD_ROWS = 100  # the header is looked for among these
_TOTALS = re.compile(r"((grand )?totals?|sum)\s*(:.*|\(.*\)|\d.*)?")

Record = tuple[int, list[str]]  # a row's number, and its cells


def filled(row: Iterable[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def matches(row: Iterable[str], wanted: Collection[str]) -> int:
    """How many of the wanted columns the row names."""
    return len(set(map(name_key, wanted)).intersection(map(name_key, row))) if wanted else 0


def find_header(records: Sequence[Record], wanted: Collection[str]) -> int:
    """The position of the header among a table's first rows.

    It is the first row that names the most wanted columns and is about as full as any. A note
    can be that too, so the next such row wins if it reads more like a header.
    """
    rows = [row for _, row in records]
    width = max(map(filled, rows))

    def merit(row: Sequence[str]) -> tuple[int, bool]:
        unnamed = len(list(itertools.takewhile(lambda cell: not cell.strip(), row)))  # an index
        is_full = filled(row) > 0.7 * width or width - unnamed == filled(row) >= unnamed
        return matches(row, wanted), is_full

    def is_plausible(i: int) -> bool:
        below = [row for row in rows[i + 1 :] if row != rows[i]]
        return not any(
            number_key(cell) or any(row[j : j + 1] == [cell] for row in below)
            for j, cell in enumerate(rows[i])
            if cell.strip()
        )

    merits = list(map(merit, rows))
    best = max(merits)
    first, *others = (i for i, own in enumerate(merits) if own == best)
    for second in others[:1]:
        is_apart = records[second][0] - records[first][0] > sum(map(any, rows[first:second]))
        is_doubtful = is_apart if best[0] else not is_plausible(first)
        if is_doubtful and rows[second] != rows[first] and is_plausible(second):
            return second
    return first


def refuse_second_header(table: Table, batch: Sequence[pa.Array], start: int) -> None:
    """Raises at a row that repeats the header, as where two exports were joined."""
    if len(table.header) < 2 or max(map(len, table.header)) < 3:
        return  # such a row could be data
    same = pa.scalar(True)
    for heading, cells in zip(table.header, batch, strict=False):
        same = pc.and_(same, pc.equal(cells, heading))
        if not pc.any(same).as_py():
            return
    raise InputError(
        f"{table.place(start + pc.index(same, True).as_py())}: this row repeats the header. "
        "Remove it, or pass the files separately."
    )


def refuse_footer(table: Table, last_batch: Sequence[pa.Array], rows: int) -> None:
    """Raises if the table ends in totals or a note, which would be read as one more visit."""
    for back in reversed(range(1, min(len(last_batch[0]), 3) + 1)):
        row = [cells[-back].as_py() for cells in last_batch]
        position, text = next((i, cell) for i, cell in enumerate(row) if cell.strip())
        is_note = position == 0 and filled(row) == 1 < len(row) and len(text.split()) > 3
        is_total = _TOTALS.fullmatch(fold(text))
        if (is_note or is_total) and last_batch[position].to_pylist().count(text) == 1:
            looks = "a row of totals" if is_total else "a note under the table"
            raise InputError(
                f"{table.place(rows - back)}: {quoted(text)} looks like {looks}. Remove it."
            )
