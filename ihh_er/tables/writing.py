"""Rows out to CSV or Parquet, a block at a time."""

import gzip
import itertools
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from ihh_er.base.atomic import PathLike, replacing
from ihh_er.base.errors import InputError
from ihh_er.schema.spec import Spec
from ihh_er.tables import formulas
from ihh_er.tables.cells.parsing import is_text

_SPLITS_A_CELL = '[",;\t\r\n]'  # in some spreadsheet, whatever our separator is


def write_table(path: PathLike | None, blocks: Iterable[pa.Table], spec: Spec) -> None:
    """Writes the blocks to `path`, in the format of its suffix, or as CSV to standard output.

    A CSV file takes the spec's encoding and decimal mark, so that the same model reads it back.
    """
    if path is None:
        return _write_csv(sys.stdout, blocks, ",", spec)
    name = Path(path).name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix not in ("", ".csv", ".tsv", ".txt") and not name.endswith(".parquet"):
        raise InputError(
            f"{path}: rows are written to .csv, .tsv, .csv.gz or .parquet. Choose one."
        )
    with replacing(path) as draft:
        if suffix == ".parquet":
            return _write_parquet(draft, blocks)
        opener = gzip.open if name.endswith(".gz") else open
        try:
            with opener(draft, "wt", encoding=spec.encoding or "utf-8", newline="") as file:
                _write_csv(file, blocks, "\t" if suffix == ".tsv" else ",", spec)
        except UnicodeEncodeError as error:
            raise InputError(
                f"{path}: {error.object[error.start]!r} cannot be written in {spec.encoding}, the "
                "model's encoding. Pass --encoding utf-8, or write Parquet."
            ) from None


def _write_parquet(path: Path, blocks: Iterable[pa.Table]) -> None:
    from pyarrow import parquet

    blocks = iter(blocks)
    first = next(blocks)
    with parquet.ParquetWriter(path, first.schema) as writer:
        for block in itertools.chain([first], blocks):
            writer.write_table(block)


def _write_csv(file: TextIO, blocks: Iterable[pa.Table], separator: str, spec: Spec) -> None:
    for i, block in enumerate(blocks):
        names = block.column_names
        if i == 0:
            file.write(_as_lines([_inert(pa.array([name])) for name in names], separator))
        columns = [
            _with_decimal_mark(_inert(cells.combine_chunks()), spec.column(name).decimal)
            for name, cells in zip(names, block.columns, strict=True)
        ]
        file.write(_as_lines(columns, separator))


def _as_lines(columns: list[pa.Array], separator: str) -> str:
    """Arrow quotes either all text or none of it."""
    needs_quotes = any(
        pc.any(pc.match_substring_regex(_texts(cells), _SPLITS_A_CELL)).as_py() for cells in columns
    )
    options = arrow_csv.WriteOptions(
        include_header=False,
        delimiter=separator,
        quoting_style="needed" if needs_quotes else "none",
    )
    lines = pa.BufferOutputStream()
    arrow_csv.write_csv(pa.table(columns, [""] * len(columns)), lines, options)
    return str(lines.getvalue(), "utf-8")


def _with_decimal_mark(cells: pa.Array, mark: str | None) -> pa.Array:
    if pa.types.is_floating(cells.type) and mark == ",":
        return pc.replace_substring(cells.cast(pa.string()), ".", ",")
    return cells


def _texts(cells: pa.Array) -> pa.Array:
    values = cells.dictionary if pa.types.is_dictionary(cells.type) else cells
    return values if is_text(values) else pa.array([], pa.string())


def _inert(cells: pa.Array) -> pa.Array:
    """The cells with no text that a spreadsheet would run, and booleans as Python spells them."""
    if pa.types.is_dictionary(cells.type):
        return pa.DictionaryArray.from_arrays(cells.indices, _inert(cells.dictionary))
    if pa.types.is_boolean(cells.type):
        return pc.if_else(cells, "True", "False")
    return formulas.escape(cells) if is_text(cells) else cells
