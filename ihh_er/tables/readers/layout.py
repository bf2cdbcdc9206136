"""Where the table is in a sheet of text: under any title, and over any totals or footer."""

import itertools
import re
from collections.abc import Collection, Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from ihh_er.base.errors import InputError, listing, quoted
from ihh_er.base.text import fold, name_key, number_key
from ihh_er.tables.readers.table import Table

HEAD_ROWS = 100  # the header is looked for among these
_TOTALS = re.compile(r"((grand )?totals?|sum)( ?:.*| ?\(.*\)| \d.*)?")

Record = tuple[int, list[str]]  # a row's number, and its cells
Wanted = Collection[Collection[str]]  # the columns to look for, each by any of its names


def filled(row: Iterable[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def extent(row: Sequence[str]) -> int:
    """The number of cells up to the last one that is filled."""
    return max((i + 1 for i, cell in enumerate(row) if cell.strip()), default=0)


def _places(row: Sequence[str], wanted: Wanted) -> list[int | None]:
    """Where the row names each wanted column. Quotes and escapes may still be on its cells."""

    def key(text: str) -> str:
        return name_key(text.strip(" \"'"))

    place = {key(cell): i for i, cell in enumerate(row)} if wanted else {}
    return [next((place[key(n)] for n in names if key(n) in place), None) for names in wanted]


def matches(row: Sequence[str], wanted: Wanted) -> int:
    """How many of the wanted columns the row names."""
    return sum(place is not None for place in _places(row, wanted))


def first_naming_all(records: Iterable[Record], wanted: Wanted) -> Record | None:
    """The header of an isolated table. No row under it is looked at, so none can move it."""
    head = itertools.islice(records, HEAD_ROWS)
    return next((record for record in head if matches(record[1], wanted) == len(wanted)), None)


def refuse_other_header(name: str, row_word: str, first: int, likeliest: int) -> None:
    """Raises if an isolated table's header is not the row that a fit would take."""
    if first != likeliest:
        raise InputError(
            f"{name}: {row_word}s {first} and {likeliest} could each be the header. "
            "Remove everything above the true one."
        )


def find_header(records: Sequence[Record], wanted: Wanted) -> int:
    """The position of the header among a table's first rows.

    It is the first row that names the most wanted columns, unless that row is a note. If none is
    named, it is the first row that is about as full as any, unless the next reads more like one.
    """
    rows = [row for _, row in records]
    width = max(map(filled, rows))

    def is_full(i: int) -> bool:
        unnamed = len(list(itertools.takewhile(lambda cell: not cell.strip(), rows[i])))  # an index
        return filled(rows[i]) > 0.7 * width or width - unnamed == filled(rows[i]) >= unnamed

    def is_plausible(i: int) -> bool:
        below = [row for row in rows[i + 1 :] if row != rows[i]]
        return not any(
            number_key(cell) or _is_value(cell, j, below) for j, cell in enumerate(rows[i])
        )

    def is_note_above(i: int, j: int) -> bool:
        """A visit can name columns too, as tick boxes do, but only in the header's own places."""
        if any(map(is_full, range(i + 1, j))):
            return False
        if extent(rows[i]) < extent(rows[j]):
            return True
        is_apart = records[j][0] - records[i][0] > sum(map(any, rows[i:j]))
        is_moved = _places(rows[i], wanted) != _places(rows[j], wanted)
        return is_moved and (not is_full(i) or (is_apart and is_plausible(j)))

    named = [matches(row, wanted) for row in rows]
    if most := max(named):
        first, *others = (i for i, own in enumerate(named) if own == most)
        for later in others:
            if not is_note_above(first, later):
                break
            first = later
        return first
    first, *others = filter(is_full, range(len(rows)))
    if not others or is_plausible(first) or _is_data(rows[first], rows[first + 1 :]):
        return first
    return others[0] if rows[others[0]] != rows[first] and is_plausible(others[0]) else first


def refuse_missing_header(
    name: str, row_word: str, records: Sequence[Record], wanted: Wanted
) -> None:
    """Raises if the first of the records, taken for the header, is written like those under it."""
    (number, header), *body = records
    if matches(header, wanted) or _is_series([cell for cell in header if number_key(cell)]):
        return

    if _is_data(header, [row for _, row in body]):
        raise InputError(
            f"{name} has no header: {row_word} {number} holds values like those of the rows under "
            f"it ({listing(header, 3)}). Add a first row that names the columns."
        )


def _is_data(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    return sum(_is_value(cell, j, below) for j, cell in enumerate(row)) > filled(row) / 2


def _is_value(cell: str, position: int, below: Sequence[Sequence[str]]) -> bool:
    """Whether the cell is written like one under it. A tick box's one value may be its heading."""

    def pattern(text: str) -> str:
        return "0" if number_key(text) else re.sub(r"\d+", "0", text.strip())

    values = {row[position] for row in below if filled(row[position : position + 1])}
    return len(values) > 1 and pattern(cell) in map(pattern, values)


def _is_series(numbers: Sequence[str]) -> bool:
    """Whether they could head columns, as years and pandas' 0, 1, 2 do."""
    values = [float(number_key(text) or 0) for text in numbers]
    steps = {b - a for a, b in itertools.pairwise(values)}
    return values == [0] or steps == {1} or (len(values) > 2 and len(steps) == 1 and min(steps) > 0)


def refuse_second_header(table: Table, batch: Sequence[pa.Array], start: int) -> None:
    """Raises at a row that repeats the header, as where two exports were joined."""
    if len(table.header) < 2 or max(map(len, table.header)) < 3:
        return  # such a row could be data
    same = pa.scalar(True)
    for heading, cells in zip(table.header, batch, strict=False):
        same = pc.and_(same, pc.equal(cells, heading))
        if not pc.any(same).as_py():
            return
    elsewhere = (
        pc.any(pc.and_not(pc.equal(cells, heading), same)).as_py()
        for heading, cells in zip(table.header, batch, strict=False)
    )
    if all(elsewhere):
        return  # tick boxes, whose values are their headings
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
