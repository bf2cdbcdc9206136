"""Who is one person, and which of a person's rows a release counts.

A person is the exact text of an identifier. Two texts are never joined into one person: if they
were two people, one's rows would push out the other's.
"""

import logging
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ihh_er.base.arrays import Array, Rows, first, length, take
from ihh_er.base.errors import InputError, counted, quoted
from ihh_er.schema.spec import Spec
from ihh_er.tables.cells.cell_reader import distinct_cells
from ihh_er.tables.cells.parsing import folded, is_text, matching
from ihh_er.tables.readers.arrow_types import exact_below, plain
from ihh_er.tables.readers.footer import TOTALS_WORD
from ihh_er.tables.readers.table import Table

_log = logging.getLogger("ihh_er")

_ROUNDED = r"^\s*-?\d([.,]\d*)?[eE]\+\d+\s*$"  # how `as_text` and spreadsheets write such a number

# The caption of a row of totals, as `_looks` writes it. Everyone changes such a row, so it may not
# count as a person's, wherever it stands.
_TOTALS = rf"^{TOTALS_WORD}([:(].*)?$|[^a-z]totals?$"

# No identifier, as programs and clerks write that. Such rows may not be joined into one person.
_NO_ONE = r"^[^\pL\pN]*(n[/.]?a|na[nt]|\\n|nil|null|none|unk(nown)?|missing)?[^\pL\pN]*$"

# What is taken out of a text, in this order, to see whether it looks like another.
_INCIDENTAL = (
    (r"[\s\"']+", ""),  # spaces and quotes
    (r"(\d)[.,]0{1,2}$", r"\1"),  # the fraction of 7.0
    (r"[.,](\d{3})", r"\1"),  # the marks of 1,234,567
    (r"(^|\D)0+(\d)", r"\1\2"),  # the zeros of 007-A
)


class RowBound(NamedTuple):
    """A person with up to `whole` rows counts as they are. Anyone else counts as `most` rows."""

    whole: int
    most: int

    def counted(self, sizes: Array) -> Array:
        """The rows that count, of people who have so many. It is never above `most`."""
        return np.where(sizes <= min(self.whole, self.most), sizes, self.most)


@dataclass(frozen=True, eq=False)
class People:
    """The rows of a release, with each person's together and in the order of the files.

    Attributes:
        sizes: How many rows each person has.
        keys: For each, a number that is not negative and comes from the identifier alone.
    """

    rows: Rows
    sizes: Array
    keys: Array

    @classmethod
    def of_single_rows(cls, rows: Rows) -> "People":
        return cls(rows, np.broadcast_to(1, length(rows)), np.broadcast_to(0, length(rows)))

    def within(self, bound: RowBound) -> Rows:
        """The rows that count. They are evenly spaced among a person's, and may repeat.

        The key sets where the spacing starts, so that no visit is favoured, first or last.
        """
        counted = bound.counted(self.sizes)
        if np.array_equal(counted, self.sizes):
            return self.rows
        person = np.repeat(np.arange(len(counted)), counted)
        place = np.arange(len(person)) - (counted.cumsum() - counted)[person]
        sizes, first_rows = self.sizes[person], (self.sizes.cumsum() - self.sizes)[person]
        chosen = (place * sizes + self.keys[person] % sizes) // counted[person]
        return take(self.rows, first_rows + chosen)


def unit_position(table: Table, unit: str) -> int:
    position = table.position(unit)
    if position is None:
        raise InputError(
            f"{table.name} has no column {quoted(unit)} to tell whose each row is. In a spec, "
            'set `unit` to the column that names a person, or set unit = "row" to protect '
            "single rows; a person with several rows then has less protection."
        )
    return position


def identifiers(cells: pa.Array, table: Table, position: int, start: int) -> pa.Array:
    """A batch of the unit's column as text. In a column of numbers, 7.0 is written "7"."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_floating(cells.type):
        numbers = cells.to_numpy(zero_copy_only=False)
        is_rounded = np.abs(numbers) >= exact_below(numbers.dtype.type)
        is_whole = ~is_rounded & (np.floor(numbers) == numbers)
        whole = pa.array(np.where(is_whole, numbers, 0).astype(np.int64)).cast(pa.string())
        texts = pc.if_else(is_whole, whole, pa.array(numbers, from_pandas=True).cast(pa.string()))
    else:
        texts = plain(cells).cast(pa.large_string()).fill_null("")
        is_rounded = pc.match_substring_regex(texts, _ROUNDED).to_numpy(zero_copy_only=False)
    if (row := first(is_rounded)) is not None:
        raise InputError(
            f"{table.place(start + row, position)}: {texts[row].as_py()} was stored as a "
            "floating-point number and has lost digits, so different people may share it. "
            "Export the column as text, or read it with dtype=str."
        )
    return texts.cast(pa.large_string()).fill_null("")


def people_of(rows: Rows, batches: Sequence[pa.Array], spec: Spec, unit: str) -> People:
    """The rows by person, from all of their `identifiers`.

    A row that names no one is left out. So are all the rows of identifiers that look alike, such
    as "Ab3" and "aB3". If they are one person, that person then adds nothing. If they are two,
    adding one takes away the other. Either way, the result changes by one person at most.
    """
    encoded = pa.chunked_array(batches, pa.large_string()).combine_chunks().dictionary_encode()
    person, looks = encoded.indices.to_numpy(), _looks(encoded.dictionary)
    nobody = _looks(pa.array(list(map(str, spec.column(unit).missing)), pa.large_string()))
    is_nobody = pc.or_(
        pc.is_in(looks, nobody), pc.match_substring_regex(looks, f"{_NO_ONE}|{_TOTALS}")
    )
    is_unnamed = is_nobody.to_numpy(zero_copy_only=False)
    look = looks.dictionary_encode().indices.to_numpy()
    is_unclear = (np.bincount(look)[look] > 1) & ~is_unnamed
    sizes, name = np.bincount(person, minlength=len(look)), quoted(unit)
    for is_cut, reason in (
        (is_unnamed, f"with no {name}"),
        (is_unclear, f"whose {name} differs from another only in case, spaces, zeros or marks"),
    ):
        if is_cut.any():
            tell_operator(f"left out {counted(int(sizes[is_cut].sum()), 'row')} {reason}")
    keys = np.zeros(len(sizes), np.int64)  # that of a person with one row has no effect
    returning = looks.filter(sizes > 1).to_pylist()
    keys[sizes > 1] = [zlib.crc32(identifier.encode()) for identifier in returning]
    is_person, order = ~(is_unnamed | is_unclear), np.argsort(person, kind="stable")
    return People(take(rows, order[is_person[person[order]]]), sizes[is_person], keys[is_person])


def refuse_totals(cells: pa.Array, table: Table, start: int, labels: Collection[str]) -> None:
    """Raises at a caption of totals in a batch of the first column, unless it is a declared label.

    Where each row is a unit, no identifier would leave such a row out.
    """
    if not is_text(cells.dictionary if pa.types.is_dictionary(cells.type) else cells):
        return
    values, index = distinct_cells(cells, table)
    looks = _looks(values.cast(pa.string()).fill_null(""))
    is_label = pc.is_in(looks, _looks(pa.array(labels, pa.string())))
    is_caption = matching(looks, _TOTALS) & ~is_label.to_numpy(zero_copy_only=False)
    if (row := first(is_caption[index])) is not None:
        raise InputError(
            f"{table.place(start + row, 0)}: {quoted(cells[row].as_py())} looks like a row of "
            "totals. Everyone changes one, so a release cannot take it for a person. Remove the "
            "row or, if it is a visit, this column."
        )


def _looks(texts: pa.Array) -> pa.Array:
    """One key for the texts that could be spellings of one identifier."""
    is_plain = pc.and_not(pc.ascii_is_decimal(texts), pc.starts_with(texts, "0"))
    keys = folded(texts.filter(pc.invert(is_plain)))
    for pattern, replacement in _INCIDENTAL:
        keys = pc.replace_substring_regex(keys, pattern, replacement)
    return pc.replace_with_mask(texts, pc.invert(is_plain), keys)


def tell_operator(message: str) -> None:
    """Exact figures go to the log, and never into the released network."""
    _log.warning("Not for sharing: %s.", message)
