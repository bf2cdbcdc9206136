"""Bounding what one person can contribute to a private release."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, counted, quoted
from ihh_er.schema.spec import Spec
from ihh_er.tables.kinds.identifiers import people_of, spelled
from ihh_er.tables.readers.table import Table

operator_log = logging.getLogger("ihh_er")

_ROUNDED = r"^-?\d[.,]\d*[eE]\+\d+$"  # how `as_text` and spreadsheets write such a number


def rows_to_keep(tables: Sequence[Table], spec: Spec, unit: str, max_rows: int) -> Array:
    """A mask of each person's first `max_rows` rows.

    A row that names no one is not kept, nor are those of a person whose identifier is written in
    several ways. Whether a row is kept depends on that person's rows alone.
    """
    parts = [part for table in tables for part in _identifiers(table, unit)]
    encoded = pa.chunked_array(parts, pa.large_string()).combine_chunks().dictionary_encode()
    spelling = encoded.indices.to_numpy()
    people = people_of(encoded.dictionary)
    nobody = people_of(spelled(pa.array(["", *map(str, spec.column(unit).missing)])))
    unnamed = pc.is_in(people, nobody).to_numpy(zero_copy_only=False)[spelling]
    # "Ab3" and "aB3" may be one person or two. Keeping rows of both would double one person's
    # share, and keeping the first few would let one person's rows push out the other's.
    person = people.dictionary_encode().indices.to_numpy()
    unclear = (np.bincount(person)[person] > 1)[spelling] & ~unnamed
    earlier = pd.Series(spelling).groupby(spelling).cumcount().to_numpy()
    surplus = (earlier >= max_rows) & ~unnamed & ~unclear
    for cut, reason in (
        (unnamed, f"with no {quoted(unit)}"),
        (unclear, f"whose {quoted(unit)} differs from another only in case, spaces or zeros"),
        (surplus, f"past the first {max_rows:,} of one {quoted(unit)}"),
    ):
        if cut.any():
            tell_operator(f"left out {counted(int(np.sum(cut)), 'row')} {reason}")
    return ~(unnamed | unclear | surplus)


def _identifiers(table: Table, unit: str) -> Iterator[pa.Array]:
    """The unit's column as text, a batch at a time."""
    position, start = table.position(unit), 0
    if position is None:
        raise InputError(
            f"{table.name} has no column {quoted(unit)} to tell whose each row is. In a spec, "
            'set `unit` to the column that names a person, or set unit = "row" to protect '
            "single rows; a person with several rows then has less protection."
        )
    for (cells,) in table.batches([position]):
        if _are_plain_numbers(cells):
            yield cells.cast(pa.large_string())
        else:
            texts = spelled(table.as_typed(cells))
            row = pc.index(pc.match_substring_regex(texts, _ROUNDED), True).as_py()
            if row >= 0:
                raise InputError(
                    f"{table.place(start + row, position)}: {texts[row].as_py()} was stored as a "
                    "floating-point number and has lost digits, so different people may share it. "
                    "Export the column as text, or read it with dtype=str."
                )
            yield texts
        start += len(cells)


def _are_plain_numbers(cells: pa.Array) -> bool:
    """Whether the cells are digits that `spelled` would leave as they are, only more slowly."""
    if not pa.types.is_string(cells.type) or cells.null_count:
        return False
    plain = pc.and_not(pc.ascii_is_decimal(cells), pc.starts_with(cells, "0"))
    return bool(pc.all(plain).as_py())


def tell_operator(message: str) -> None:
    """Exact figures go to the log, and never into the released network."""
    operator_log.warning("Not for sharing: %s.", message)
