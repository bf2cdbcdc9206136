"""Bounding what one person can contribute to a private release."""

import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, counted, quoted
from ihh_er.schema.spec import Spec
from ihh_er.tables.arrow_types import as_text
from ihh_er.tables.table import Table

operator_log = logging.getLogger("ihh_er")


def rows_to_keep(tables: Sequence[Table], spec: Spec, unit: str, max_rows: int) -> Array:
    """A mask of each person's first `max_rows` rows. A row that names no one is not kept.

    Whether a row is kept depends on that person's rows alone.
    """
    keys = []
    for table in tables:
        position = table.position(unit)
        if position is None:
            raise InputError(
                f"{table.name} has no column {quoted(unit)} to tell whose each row is. In a spec, "
                'set `unit` to the column that names a person, or set unit = "row" to protect '
                "single rows; a person with several rows then has less protection."
            )
        keys += [_keys(cells) for (cells,) in table.batches([position])]
    people = pa.chunked_array(keys, pa.large_string()).combine_chunks()
    nobody = _keys(pa.array(["", *map(str, spec.column(unit).missing)]))
    unnamed = pc.is_in(people, nobody).to_numpy(zero_copy_only=False)
    person = pd.Series(people.dictionary_encode().indices.to_numpy())
    surplus = (person.groupby(person).cumcount().to_numpy() >= max_rows) & ~unnamed
    for cut, reason in (
        (unnamed, f"with no {quoted(unit)}"),
        (surplus, f"past the first {max_rows:,} of one {quoted(unit)}"),
    ):
        if cut.any():
            tell_operator(f"left out {counted(int(np.sum(cut)), 'row')} {reason}")
    return ~(unnamed | surplus)


def _keys(cells: pa.Array) -> pa.Array:
    """One spelling for each person, whatever the case and spacing, and for 7, 007 and 7.0."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_floating(cells.type):  # Arrow would write a long one with an exponent
        cells = pa.array([None if pd.isna(x) else as_text(x, ".") for x in cells.to_pylist()])
    texts = pc.utf8_normalize(cells.cast(pa.large_string()).fill_null(""), "NFKC")
    texts = pc.replace_substring_regex(pc.utf8_lower(texts), r"\s+", "")
    return pc.replace_substring_regex(texts, r"^0*(\d+)([.,]0*)?$", r"\1")


def tell_operator(message: str) -> None:
    """Exact figures go to the log, and never into the released network."""
    operator_log.warning("Not for sharing: %s.", message)
